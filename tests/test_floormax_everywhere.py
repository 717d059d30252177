"""A floormax model, from training to every place where an entmax one works."""

import json

import pytest
import torch
import transformers

import sparsetext
from sparsetext import InputError
from sparsetext.training.publish import merge
from tests import tiny, truth

QUICK = {"block_size": 32, "max_steps": 2, "lr": 3e-3}


def sparse_settings(folder):
    settings = json.loads((folder / "config.json").read_text())["sparsetext"]
    assert settings.pop("weights")
    return settings


def test_training_writes_format_2_and_a_card_without_calibrating(floormax_trained):
    assert sparse_settings(floormax_trained) == {
        "format": 2,
        "distribution": "floormax",
        "floor": 2e-3,
        "temperature": 1.0,
    }
    assert "floormax at floor 0.002, temperature 1." in (floormax_trained / "README.md").read_text(encoding="utf-8")
    summary = json.loads((floormax_trained / "sparsetext-summary.json").read_text())
    assert 50 < summary["history"][0]["support"] < tiny.VOCABULARY - 50


def test_the_training_loss_is_the_exact_one_at_the_default_floor(tmp_path):
    model, text = tiny.model(initializer_range=0.8), tiny.text(3)
    tokens = torch.tensor(tiny.tokenizer()(text).input_ids)
    logits = model(tokens[None]).logits[0, :-1]
    summary = sparsetext.train((model, tiny.tokenizer()), [text], tmp_path, distribution="FloorMax", dropout=False)
    truth.assert_near(summary["history"][0]["loss"], truth.floormax_loss(logits, tokens[1:], 2e-5).mean(), 1e-5)
    assert summary["history"][0]["support"] == pytest.approx(
        float((truth.floormax(logits, 2e-5) > 0).sum() / len(logits))
    )


@pytest.mark.parametrize("spec", ["floormax:2e-3", "entmax:1.4", "entmax:1"])
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_further_training_keeps_the_distribution(base, corpus, tmp_path, spec, lora_rank):
    first = sparsetext.train(base, corpus, tmp_path / "a", distribution=spec, lora_rank=lora_rank, **QUICK)
    second = sparsetext.train(tmp_path / "a", corpus, tmp_path / "b", **QUICK)
    keys = "distribution", "floor", "alpha", "temperature", "decoder"
    assert [second.get(key) for key in keys] == [first.get(key) for key in keys]


def test_a_flag_changes_the_distribution(floormax_trained, trained, corpus, tmp_path):
    assert sparsetext.train(floormax_trained, corpus, tmp_path / "a", distribution="floormax", **QUICK)["floor"] == 2e-3
    sparsetext.train(floormax_trained, corpus, tmp_path / "b", distribution="entmax", calibrate=False, **QUICK)
    assert sparse_settings(tmp_path / "b") == {"format": 1, "alpha": 1.2, "temperature": 1}
    assert sparsetext.train(trained, corpus, tmp_path / "c", distribution="floormax", **QUICK)["temperature"] == 1
    assert sparsetext.train(floormax_trained, corpus, tmp_path / "d", alpha=1.5, **QUICK)["alpha"] == 1.5


def test_calibrate_and_enable_keep_the_distribution_unless_told_otherwise(floormax_trained, corpus, tmp_path):
    assert sparsetext.calibrate(floormax_trained, corpus, tmp_path / "a", block_size=32)["floor"] == 2e-3
    assert sparsetext.calibrate(floormax_trained, corpus, tmp_path / "b", block_size=32, alpha=1.2)["alpha"] == 1.2
    stock = transformers.AutoModelForCausalLM.from_pretrained(floormax_trained)
    assert sparsetext.enable(stock).config.sparsetext == sparse_settings(floormax_trained)
    assert sparsetext.enable(tiny.model()).config.sparsetext["alpha"] == 1.2


def test_calibration_runs_when_asked_for(base, corpus, tmp_path):
    assert sparsetext.train(base, corpus, tmp_path, distribution="floormax", calibrate=True, **QUICK)["temperature"] > 1


def test_an_adapter_keeps_its_settings_through_a_merge(base, corpus, tmp_path):
    sparsetext.train(base, corpus, tmp_path / "adapter", distribution="floormax:0.01", lora_rank=2, **QUICK)
    merge(tmp_path / "adapter", tmp_path / "whole")
    for folder in ("adapter", "whole"):
        assert sparsetext.generate(tmp_path / folder, "The", max_new_tokens=1)[0]["decoder"] == "floormax:0.01"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--distribution floormax --alpha 1.2", "contradicts"),
        ("--distribution entmax:1.3 --alpha 1.2", "contradicts"),
        ("--distribution floormax:1", "below 1"),
        ("--distribution floormax:2e-5@2", "no temperature"),
        ("--distribution entmax:inf", "finite"),
        ("--distribution top-p:0.9", "cannot be trained for"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(cli, base, corpus, tmp_path, flags, message):
    result = cli("train", base, "--data", corpus, "--out", tmp_path / "out", *flags.split())
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_enable_takes_any_native_spec_and_fills_in_the_models_own_values():
    model = sparsetext.enable(tiny.model(), "entmax:1.5@2")
    assert sparsetext.enable(model, "entmax").config.sparsetext == {"format": 1, "alpha": 1.5, "temperature": 2}
    assert sparsetext.enable(model, "floormax").config.sparsetext["floor"] == 2e-5
    for spec in ("top-k:5", 1.2):
        with pytest.raises(InputError, match="cannot be trained for"):
            sparsetext.enable(model, spec)


def test_commands_write_and_score_each_with_its_floor(cli, floormax_trained, corpus, tmp_path, monkeypatch):
    model, tokenizer = sparsetext.load(floormax_trained)
    p = truth.floormax(model(**tokenizer("The", return_tensors="pt")).logits[0, -1], 0.003)
    sample = json.loads(cli("generate", floormax_trained, "--prompt", "The", "--seed", 0, "--json").out)
    assert (sample["decoder"], sample["support"][0]) == ("floormax:0.003", (p > 0).sum())

    page = tmp_path / "report.html"
    flags = "--data", corpus, "--max-tokens", 200, "--max-new-tokens", 5, "--report", page, "--json"
    result = json.loads(cli("evaluate", floormax_trained, *flags).out)
    assert result["baseline"] == "floormax:0.002"
    assert sum(row["family"] == "floormax" for row in result["sweep"]) > 5
    assert ">floormax:0.002<" in page.read_text(encoding="utf-8")

    monkeypatch.setattr("builtins.input", lambda _, lines=iter(["/decoder", "Hello", "/quit"]): next(lines))  # noqa: B008
    talk = cli("chat", floormax_trained, "--max-new-tokens", 3, "--seed", 0)
    assert talk.status == 0
    assert "Decoding with floormax:0.003" in talk.err
