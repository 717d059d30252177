import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers

import sparsetext
from sparsetext import InputError, enable, enable_entmax
from sparsetext.models.head import is_untouched
from tests import tiny, truth

TOKENS = torch.randint(1, tiny.VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS.clone()
LABELS[1, 4:] = -100


def dense_loss(model, spec):
    output = model(TOKENS)
    loss = truth.loss_of(spec)(output.logits[:, :-1], LABELS[:, 1:]).sum() / (LABELS[:, 1:] >= 0).sum()
    return loss + (model.router_aux_loss_coef * output.aux_loss if "aux_loss" in output else 0)


def assert_same_gradients(actual, model, expected, twin):
    truth.assert_near(actual, expected, 1e-5)
    actual.backward()
    expected.backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            truth.assert_near(ours.grad, theirs.grad, 1e-5)


@pytest.mark.parametrize("spec", ["entmax:1@1.7", "entmax:1.3@1.7", "floormax:3e-3"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_loss_and_gradients_equal_the_dense_ones_from_the_models_own_logits(family, spec, caplog):
    model, twin = enable(tiny.model(family), spec), tiny.model(family)
    model(TOKENS, labels=LABELS)
    output = model(TOKENS, labels=LABELS)
    fused = family not in ("gemma2", "granite", "cohere")
    assert is_untouched(output.logits) == fused
    assert caplog.text.count("uses the real logits") == (not fused)
    assert_same_gradients(output.loss, model, dense_loss(twin, spec), twin)
    truth.assert_near(output.logits + 0, twin(TOKENS).logits, 1e-5)


@pytest.mark.parametrize("targets", [["q_proj"], ["q_proj", "lm_head"]])
def test_a_peft_wrapper_gets_the_loss_even_with_lora_on_the_head(targets):
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False, task_type="CAUSAL_LM")
    twin = peft.get_peft_model(tiny.model("llama"), config)
    model = enable_entmax(copy.deepcopy(twin), 1.3)
    assert_same_gradients(model(TOKENS, labels=LABELS).loss, model, dense_loss(twin, "entmax:1.3"), twin)


def test_widening_a_16_bit_models_output_does_not_compute_its_logits():
    output = enable_entmax(tiny.model("llama").bfloat16(), 1.3)(TOKENS, labels=LABELS)
    widened = output.logits.float()
    assert is_untouched(widened)
    assert (widened + 0).dtype == torch.float32


@pytest.mark.parametrize("fused", [False, True])
def test_logits_read_after_an_update_are_refused_rather_than_wrong(fused):
    model = enable_entmax(tiny.model(), 1.3)
    output = model(TOKENS, labels=LABELS)
    output.loss.backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=fused).step()
    with pytest.raises(InputError, match="never computed"):
        output.logits.sum()


def test_copies_keep_the_loss_and_other_models_do_not_get_it():
    model = enable_entmax(tiny.model(), 1.3)
    expected = dense_loss(tiny.model(), "entmax:1.3")
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        truth.assert_near(other(TOKENS, labels=LABELS).loss, expected, 1e-5)
    truth.assert_near(tiny.model()(TOKENS, labels=LABELS).loss, dense_loss(tiny.model(), "entmax:1"), 1e-5)


def test_two_threads_in_one_model_each_get_their_own_loss():
    model, inside = enable_entmax(tiny.model(), 1.3), threading.Barrier(2, timeout=60)
    expected = [model(row[None], labels=row[None]).loss.item() for row in TOKENS]
    before = set(vars(model))

    def meet(*_):
        inside.wait()

    model.transformer.register_forward_hook(meet)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda row: model(row[None], labels=row[None]).loss.item(), TOKENS)) == expected
    assert set(vars(model)) == before
    assert "forward" not in vars(model.lm_head)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")  # the graph breaks at the deferred logits
@pytest.mark.slow
def test_a_compiled_model_has_the_same_loss_and_gradients():
    model, twin = enable(tiny.model("llama"), "floormax:3e-3"), tiny.model("llama")
    loss = torch.compile(model, backend="aot_eager")(TOKENS, labels=LABELS, use_cache=False).loss
    assert_same_gradients(loss, model, dense_loss(twin, "floormax:3e-3"), twin)


def test_encoders_and_encoder_decoders_are_refused():
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 20}
    with pytest.raises(InputError, match="encoder-only"):
        enable_entmax(transformers.BertForMaskedLM(transformers.BertConfig(**small)), 1.2)
    config = transformers.T5Config(d_model=8, d_ff=8, num_layers=1, num_heads=1, vocab_size=20)
    with pytest.raises(InputError, match="encoder-decoder"):
        enable_entmax(transformers.T5ForConditionalGeneration(config), 1.2)


def stock_trainer(model, folder, **options):
    rows = [{"input_ids": tokens, "labels": labels} for tokens, labels in zip(TOKENS, LABELS, strict=True)]
    quiet = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True, "max_grad_norm": 0, "max_steps": 1}
    arguments = transformers.TrainingArguments(folder, optim="sgd", learning_rate=1.0, **quiet, **options)
    return transformers.Trainer(model, arguments, train_dataset=rows)


@pytest.mark.parametrize("batches", [1, 2])
def test_the_stock_trainer_takes_the_exact_step_with_or_without_accumulation(tmp_path, batches):
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model, twin = enable_entmax(tiny.model(**no_dropout), 1.3), tiny.model()
    options = {"per_device_train_batch_size": 2 // batches, "gradient_accumulation_steps": batches}
    stock_trainer(model, tmp_path, **options).train()
    dense_loss(twin, "entmax:1.3").backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        truth.assert_near(ours, theirs - theirs.grad, 1e-5)


def test_label_smoothing_is_refused_as_it_would_bypass_the_loss(tmp_path):
    with pytest.raises(InputError, match="label_smoothing_factor=0"):
        stock_trainer(enable_entmax(tiny.model(), 1.3), tmp_path, label_smoothing_factor=0.1).train()


def test_a_loss_function_of_ones_own_is_refused_too(tmp_path):
    trainer = stock_trainer(enable_entmax(tiny.model(), 1.3), tmp_path)
    trainer.compute_loss_func = lambda outputs, labels, **_: outputs.logits.mean()
    with pytest.raises(InputError, match="compute_loss_func"):
        trainer.train()


def test_a_model_that_is_partly_offloaded_scores_and_generates_alike(tmp_path):
    folder, places = tiny.save(tmp_path / "m", "llama"), {"model": "disk", "lm_head": "cpu"}
    options = {"device_map": places, "offload_folder": tmp_path / "offloaded"}
    pair = enable_entmax(transformers.AutoModelForCausalLM.from_pretrained(folder, **options), 1.3), tiny.tokenizer()
    results = [
        (
            sparsetext.evaluate(model, [tiny.text(5)], decoders="entmax:1.3@1")["decoders"][0]["js"],
            *sparsetext.generate(model, "The", decoder="entmax:1.3@1", seed=0, max_new_tokens=5)[0]["token_ids"],
        )
        for model in (pair, folder)
    ]
    assert results[0] == pytest.approx(results[1])
