import datasets
import pytest
import torch
import trl

from sparsetext import InputError, enable, enable_entmax
from tests import tiny, truth

TEXTS = ["The cat sees the moon.", "A dog paints"]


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


@pytest.mark.parametrize(("setting", "fix"), [({"loss_type": "dft"}, "nll"), ({"label_smoothing_factor": 0.1}, "=0")])
def test_a_setting_that_would_bypass_the_loss_names_its_fix(tmp_path, setting, fix):
    with pytest.raises(InputError, match=f"bypass.*{fix}"):
        trainer_for(enable_entmax(tiny.model("llama"), 1.3), tmp_path, **setting).train()
