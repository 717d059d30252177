import datasets
import peft
import pytest
import torch
import trl

import sparsetext
from sparsetext import InputError, disable, enable, enable_entmax
from tests import tiny, truth
from tests.models.runtimes import decoder_of

TEXTS = ["The cat sees the moon.", "A dog paints"]
PROBE = torch.tensor([[5, 6, 7, 8]])


def trainer_for(model, folder, **options):
    quiet = {"use_cpu": True, "bf16": False, "save_strategy": "no", "disable_tqdm": True, "max_grad_norm": 0}
    arguments = trl.SFTConfig(str(folder), optim="sgd", learning_rate=1.0, max_steps=1, **quiet, **options)
    data = datasets.Dataset.from_dict({"text": TEXTS})
    return trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tiny.tokenizer())


@pytest.mark.parametrize("family", ["llama", "granite"])
@pytest.mark.parametrize("enabled_first", [True, False])
@pytest.mark.parametrize("spec", ["entmax:1.3@1.5", "floormax:3e-3"])
def test_sft_trainer_takes_the_exact_step(tmp_path, family, enabled_first, spec):
    model, twin = tiny.model(family), tiny.model(family)
    trainer = trainer_for(enable(model, spec) if enabled_first else model, tmp_path)
    enable(model, spec)
    reported = trainer.train().training_loss
    rows = [torch.tensor(tiny.tokenizer()(text + tiny.END).input_ids) for text in TEXTS]
    loss = torch.cat([truth.loss_of(spec)(twin(row[None]).logits[0, :-1], row[1:]) for row in rows]).mean()
    loss.backward()
    truth.assert_near(reported, loss, 1e-5)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        truth.assert_near(ours, theirs - theirs.grad, 1e-5)


@pytest.mark.filterwarnings("ignore:`label_smoothing_factor` is deprecated:FutureWarning")
@pytest.mark.parametrize(("setting", "fix"), [({"loss_type": "dft"}, "nll"), ({"label_smoothing_factor": 0.1}, "=0")])
def test_a_setting_that_would_bypass_the_loss_names_its_fix(tmp_path, setting, fix):
    with pytest.raises(InputError, match=f"bypass.*{fix}"):
        trainer_for(enable_entmax(tiny.model("llama"), 1.3), tmp_path, **setting).train()


def test_a_loss_function_of_ones_own_is_refused(tmp_path):
    trainer = trainer_for(enable_entmax(tiny.model("llama"), 1.3), tmp_path)
    trainer.compute_loss_func = lambda outputs, labels, **_: outputs.logits.mean()
    with pytest.raises(InputError, match="compute_loss_func"):
        trainer.train()


def other_trainer(name, model, folder, **options):
    tokenizer = tiny.tokenizer()
    model.config.name_or_path = model.config.name_or_path or str(tiny.save(folder / "base", "llama"))
    columns = {
        "DPO": {"chosen": [" sees"] * 2, "rejected": [" paints"] * 2},
        "KTO": {"completion": [" sees", " paints"], "label": [True, False]},
    }.get(name, {})
    sampling = {} if columns else {"num_generations": 2, "max_completion_length": 4}
    quiet = {"use_cpu": True, "bf16": False, "save_strategy": "no", "max_steps": 1, "per_device_train_batch_size": 2}
    reward = {} if columns else {"reward_funcs": lambda completions, **_: list(range(len(completions)))}
    return getattr(trl, f"{name}Trainer")(
        model=model,
        args=getattr(trl, f"{name}Config")(str(folder), **quiet | sampling | options),
        train_dataset=datasets.Dataset.from_dict({"prompt": ["The cat", "A dog"], **columns}),
        processing_class=tokenizer,
        **reward,
    )


@pytest.mark.parametrize("name", ["DPO", "KTO", "GRPO", "RLOO"])
def test_trainers_that_need_log_probabilities_are_refused_as_they_are_built_or_at_their_first_step(tmp_path, name):
    with pytest.raises(InputError, match=f"{name.lower()} trainer needs log-probabilities"):
        other_trainer(name, enable_entmax(tiny.model("llama"), 1.3), tmp_path)
    trainer = other_trainer(name, tiny.model("llama"), tmp_path)
    enable_entmax(trainer.model, 1.3)
    with pytest.raises(InputError, match="needs log-probabilities"):
        trainer.train()


def test_a_folder_that_trl_trained_by_its_name_is_a_plain_model(trained, tmp_path):
    trainer = trainer_for(str(trained), tmp_path)
    trainer.save_model(tmp_path / "untouched")
    trainer.train()
    trainer.save_model(tmp_path / "further")
    assert decoder_of(tmp_path / "untouched") == decoder_of(trained)
    assert decoder_of(tmp_path / "further") == "softmax"


def test_lora_through_the_trainer_keeps_the_settings(base, tmp_path):
    model, tokenizer = sparsetext.load(base)
    arguments = trl.SFTConfig(str(tmp_path), use_cpu=True, bf16=False, max_steps=1)
    lora, data = peft.LoraConfig(fan_in_fan_out=True), datasets.Dataset.from_dict({"text": TEXTS})
    model = enable_entmax(model, 1.3, 2)
    trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer, peft_config=lora).train()
    assert sparsetext.generate(tmp_path / "checkpoint-1", "A", max_new_tokens=1)[0]["decoder"] == "entmax:1.3@2"


@pytest.fixture(scope="module")
def folders(tmp_path_factory, corpus):
    """A floormax model, and a floormax adapter."""
    home = tmp_path_factory.mktemp("trl")
    base, settings = tiny.save(home / "base", "llama"), {"distribution": "floormax:3e-3", "max_steps": 2, "lr": 1e-2}
    for name, rank in ("whole", None), ("adapter", 2):
        sparsetext.train(base, corpus, home / name, block_size=16, lora_rank=rank, **settings)
    return home


def assert_has_the_loss(model, spec, tolerance=1e-5):
    expected = truth.loss_of(spec)(model.eval()(PROBE).logits[0, :-1], PROBE[0, 1:]).mean()
    truth.assert_near(model(PROBE, labels=PROBE).loss, expected, tolerance)


def test_a_loaded_adapter_trains_and_a_frozen_one_is_refused(folders, tmp_path):
    model = sparsetext.load(folders / "adapter")[0]
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    trainer_for(model, tmp_path).train()
    changed = {name for name, weight in model.named_parameters() if not weight.equal(before[name])}
    assert changed == {name for name in before if "lora_" in name} != set()
    with pytest.raises(InputError, match="nothing would train"):
        trainer_for(model.requires_grad_(False), tmp_path).train()


@pytest.mark.parametrize("kind", ["whole", "adapter"])
@pytest.mark.parametrize(("name", "bf16"), [("DPO", True), ("GRPO", False)])
def test_a_model_goes_plain_for_a_trainer_and_back_to_either_distribution(folders, tmp_path, kind, name, bf16):
    model, tokenizer = sparsetext.load(folders / kind)
    before = model(PROBE).logits
    assert_has_the_loss(disable(model), "entmax:1")
    assert (model.generation_config.temperature, model.generation_config.min_p) == (1, 0)
    trainer = other_trainer(name, model, tmp_path, learning_rate=1e-2, bf16=bf16)
    trainer.train()
    trainer.save_model(tmp_path / "plain")
    assert sparsetext.generate(tmp_path / "plain", "A", max_new_tokens=1)[0]["decoder"] == "softmax"

    stays_in_16_bits = bf16 and kind == "adapter"  # the Trainer leaves its autocast on PEFT's wrapper
    assert_has_the_loss(enable(model, "floormax:3e-3"), "floormax:3e-3", 1e-2 if stays_in_16_bits else 1e-5)
    model.save_pretrained(tmp_path / "floormax")
    tokenizer.save_pretrained(tmp_path / "floormax")
    reloaded = sparsetext.load(tmp_path / "floormax")[0]
    assert_has_the_loss(reloaded, "floormax:3e-3")
    assert not torch.allclose(reloaded(PROBE).logits, before, atol=1e-3)

    summary = sparsetext.calibrate((model, tokenizer), [tiny.text(5)], tmp_path / "entmax", alpha=1.2)
    assert_has_the_loss(sparsetext.load(tmp_path / "entmax")[0], f"entmax:1.2@{summary['temperature']}")


def test_a_model_keeps_its_loss_after_mixed_precision_and_can_still_go_plain(corpus, tmp_path):
    model = tiny.model("llama")
    options = {"distribution": "floormax:3e-3", "precision": "bf16", "block_size": 16, "max_steps": 1}
    sparsetext.train((model, tiny.tokenizer()), corpus, tmp_path, **options)
    assert_has_the_loss(model, "floormax:3e-3")
    assert_has_the_loss(disable(model), "entmax:1")
    assert type(model) is type(tiny.model("llama"))
