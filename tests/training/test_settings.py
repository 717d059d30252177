"""LoRA's settings, the schedule, and what is logged."""

import json
import math

import pytest
import torch

import sparsetext
from sparsetext import InputError
from tests import tiny, truth

QUICK = {"block_size": 32, "max_steps": 6, "lr": 1e-3, "calibrate": False}


def test_lora_s_settings_reach_the_adapter_and_its_updates(base, corpus, tmp_path, cli):
    def train(name, *flags):
        flags = "--lora-rank", 2, "--lora-target-modules", "c_attn, mlp.c_proj", "--no-dropout", *flags
        common = "--data", corpus, "--out", tmp_path / name, "--block-size", 32, "--max-steps", 2, "--no-calibrate"
        assert cli("train", base, *common, *flags).status == 0
        return json.loads((tmp_path / name / "adapter_config.json").read_text()), tiny.weights(tmp_path / name)

    (usual, weights), (config, dropped) = train("a"), train("b", "--lora-dropout", 0.5)
    assert (usual["lora_alpha"], usual["lora_dropout"], config["lora_dropout"]) == (4, 0, 0.5)
    assert {name.split(".h.0.")[1].split(".lora")[0] for name in weights} == {"attn.c_attn", "mlp.c_proj"}
    assert not all(weight.equal(dropped[name]) for name, weight in weights.items())
    train("c", "--lora-alpha", 3)
    assert sparsetext.load(tmp_path / "c")[0].transformer.h[0].attn.c_attn.scaling == {"default": 1.5}


@pytest.mark.parametrize(
    ("schedule", "share"),
    [
        ("linear", lambda done: 1 - done),
        ("Cosine", lambda done: (1 + math.cos(math.pi * done)) / 2),
        ("constant", lambda done: 1),
    ],
)
def test_the_rate_follows_the_schedule_at_every_logged_step(base, corpus, tmp_path, schedule, share):
    summary = sparsetext.train(base, corpus, tmp_path, lr_schedule=schedule, warmup_steps=2, logging_steps=1, **QUICK)
    rates = [entry["learning_rate"] / 1e-3 for entry in summary["history"] if "learning_rate" in entry]
    assert rates == pytest.approx([0, 0.5, *(share(step / 4) for step in range(4))])
    with pytest.raises(InputError, match=f"lr schedule {schedule.lower()}"):
        other = "linear" if schedule == "constant" else "constant"
        sparsetext.train(base, corpus, tmp_path, lr_schedule=other, warmup_steps=2, resume=True, **QUICK)


@pytest.mark.parametrize("spec", ["entmax:1.3", "floormax:3e-3"])
def test_the_held_out_loss_reaches_the_tracker(base, corpus, tmp_path, spec):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    text, logging = tiny.text(2, seed=3), {"report_to": "tensorboard", "logging_steps": 4}
    sparsetext.train(base, corpus, tmp_path, distribution=spec, eval_data=[text], **logging, **QUICK)
    tokens = torch.tensor(tiny.tokenizer()(text).input_ids)
    expected = truth.loss_of(spec)(sparsetext.load(tmp_path)[0](tokens[None]).logits[0, :-1], tokens[1:]).mean()
    events = EventAccumulator(str(next(tmp_path.rglob("events.*")))).Reload()
    truth.assert_near(events.Scalars("eval/loss")[-1].value, expected, 1e-5)
    assert [event.step for event in events.Scalars("train/loss")] == [4, 6]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora_alpha": 8}, "Add --lora-rank"),
        ({"lora_rank": 2, "lora_alpha": 0}, "alpha"),
        ({"lora_rank": 2, "lora_dropout": 1}, "below 1"),
        ({"lora_rank": 2, "lora_target_modules": ["c_attn", "q_proj"]}, "no layer 'q_proj'.*c_attn, c_fc"),
        ({"lr_schedule": "cyclic"}, "'linear', 'cosine' or 'constant'"),
        ({"logging_steps": 0}, "logging.steps"),
    ],
)
def test_what_cannot_be_honoured_is_refused(base, corpus, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        sparsetext.train(base, corpus, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
