import json
import logging
import os

import peft
import pytest
import torch
from scipy.optimize import minimize_scalar

import sparsetext
from sparsetext import InputError
from sparsetext.models.sparse_settings import read_native
from sparsetext.training.publish import merge
from tests import tiny, truth

QUICK = {"block_size": 32, "max_steps": 4, "lr": 3e-3}
PROBE = torch.tensor([[5, 6, 7]])


def sparse_settings(folder):
    return json.loads((folder / "config.json").read_text())["sparsetext"]


def score(model, data):
    return sparsetext.evaluate(model, data, block_size=64, decoders="entmax:1.2@1")["decoders"][0]["sparsemax_score"]


@pytest.fixture(scope="module")
def fluent(base, corpus, tmp_path_factory):
    """Trained with cross-entropy, as a pretrained model is."""
    folder = tmp_path_factory.mktemp("fluent")
    sparsetext.train(base, corpus, folder, alpha=1, block_size=32, max_steps=60, lr=1e-2)
    return folder


def test_training_improves_the_model_and_leaves_an_ordinary_folder(base, trained, corpus):
    assert score(trained, corpus) > score(base, corpus)
    assert sparse_settings(trained).keys() == {"format", "alpha", "temperature", "weights"}
    assert sparse_settings(trained)["alpha"] == 1.2
    assert not [path for path in trained.iterdir() if path.name.startswith(("checkpoint", "."))]
    assert str(corpus.parent) not in (trained / "README.md").read_text(encoding="utf-8")


def test_calibration_finds_the_temperature_of_least_loss_and_keeps_the_weights(fluent, tmp_path):
    text = tiny.text(12, seed=5)
    summary = sparsetext.calibrate(fluent, [text], tmp_path, alpha=1.3)
    model, tokenizer = sparsetext.load(tmp_path)
    tokens = torch.tensor(tokenizer(text).input_ids)
    logits = model(tokens[None]).logits[0, :-1].detach()
    best = minimize_scalar(lambda t: float(truth.loss(logits / t, tokens[1:], 1.3).sum()), bounds=(0.2, 20)).x
    assert summary["temperature"] == sparse_settings(tmp_path)["temperature"] == pytest.approx(best, rel=0.01)
    torch.testing.assert_close(tiny.weights(tmp_path), tiny.weights(fluent), atol=0, rtol=0)


def test_calibration_is_skipped_when_told_or_already_done(trained, base, corpus, tmp_path):
    assert sparsetext.train(base, corpus, tmp_path / "a", calibrate=False, **QUICK)["temperature"] == 1
    assert (
        sparsetext.train(trained, corpus, tmp_path / "b", **QUICK)["temperature"]
        == sparse_settings(trained)["temperature"]
    )
    other = sparsetext.train(trained, corpus, tmp_path / "c", alpha=1.5, **QUICK)
    assert other["temperature"] not in (1, sparse_settings(trained)["temperature"])


def test_a_learned_temperature_moves_towards_the_calibrated_one(fluent, corpus, tmp_path):
    best = sparsetext.calibrate(fluent, corpus, tmp_path / "fit", alpha=2, block_size=32)["temperature"]
    settings = {"alpha": 2, "calibrate": False, "learn_temperature": True, "dropout": False, **QUICK, "lr": 1e-9}
    learned = sparsetext.train(fluent, corpus, tmp_path / "learn", **{**settings, "max_steps": 20})["temperature"]
    assert 1.02 < learned < best


@pytest.mark.parametrize("family", ["gemma2", "mixtral"])
@pytest.mark.parametrize("settings", [{"precision": "bf16"}, {"from_scratch": True}])
def test_other_families_learn_in_mixed_precision_and_from_scratch(family, settings, corpus, tmp_path):
    base = tiny.save(tmp_path / "base", family)
    if "from_scratch" in settings:
        (base / "model.safetensors").unlink()
    history = sparsetext.train(base, corpus, tmp_path / "out", **{**QUICK, "max_steps": 20}, **settings)["history"]
    assert history[1]["loss"] < history[0]["loss"]
    assert 0 < history[1]["coverage"] <= 1 <= history[1]["support"]


def test_gradient_checkpointing_changes_no_weight(trained, base, corpus, tmp_path):
    sparsetext.train(base, corpus, tmp_path, block_size=32, max_steps=8, lr=3e-3, gradient_checkpointing=True)
    torch.testing.assert_close(tiny.weights(tmp_path), tiny.weights(trained))


@pytest.mark.parametrize(("family", "rates"), [("gpt2", {}), ("llama", {"attention_dropout": 0.5})])
def test_without_dropout_the_training_loss_is_the_exact_one(family, rates, tmp_path):
    model, text = tiny.model(family, **rates), tiny.text(3)
    tokens = torch.tensor(tiny.tokenizer()(text).input_ids)
    expected = truth.loss(model(tokens[None]).logits[0, :-1], tokens[1:], 1.2).mean()
    summary = sparsetext.train((model, tiny.tokenizer()), [text], tmp_path, calibrate=False, dropout=False)
    truth.assert_near(summary["history"][0]["loss"], expected, 1e-5)


def test_a_model_in_memory_is_trained_in_place(tmp_path):
    pair = tiny.model(), tiny.tokenizer()
    sparsetext.train(pair, [tiny.text(50)], tmp_path, **QUICK)
    truth.assert_near(pair[0](PROBE).logits, sparsetext.load(tmp_path)[0](PROBE).logits, 1e-6)
    assert not torch.allclose(pair[0](PROBE).logits, tiny.model()(PROBE).logits)


def test_the_best_checkpoint_is_published_and_metrics_reach_tensorboard(fluent, corpus, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {**QUICK, "max_steps": 6, "save_steps": 2, "report_to": "tensorboard", "best_metric": "Sparsemax-Score"}
    summary = sparsetext.train(fluent, ["zq " * 300], tmp_path, eval_data=corpus, alpha=1.2, **settings)
    scores = {entry["step"]: entry["eval_sparsemax_score"] for entry in summary["history"] if "eval_js" in entry}
    assert list(scores) == [2, 4, 6]
    assert summary["kept_step"] == max(scores, key=scores.get) == 2
    measured = sparsetext.evaluate(tmp_path, corpus, block_size=32)["decoders"][0]["sparsemax_score"]
    assert measured == pytest.approx(scores[2], abs=1e-6)
    assert (tmp_path / "checkpoint-6").is_dir()
    events = EventAccumulator(str(next(tmp_path.rglob("events.*")))).Reload()
    assert [event.step for event in events.Scalars("eval/epsilon_perplexity")] == [2, 4, 6]


def test_the_least_held_out_loss_can_pick_the_checkpoint(fluent, corpus, tmp_path):
    settings = {**QUICK, "max_steps": 6, "save_steps": 2, "best_metric": "Loss"}
    summary = sparsetext.train(fluent, ["zq " * 300], tmp_path, eval_data=corpus, **settings)
    losses = {entry["step"]: entry["eval_loss"] for entry in summary["history"] if "eval_loss" in entry}
    assert summary["kept_step"] == min(losses, key=losses.get) != max(losses, key=losses.get)


def test_an_adapter_loads_everywhere_trains_further_and_merges(base, corpus, tmp_path):
    adapter = tmp_path / "adapter"
    summary = sparsetext.train(base, corpus, adapter, lora_rank=4, gradient_checkpointing=True, **QUICK)
    assert all("lora" in name for name in tiny.weights(adapter))
    assert score(adapter, corpus) > score(base, corpus)
    assert (
        sparsetext.generate(adapter, "The", max_new_tokens=2)[0]["decoder"] == f"entmax:1.2@{summary['temperature']:g}"
    )
    sparsetext.train(adapter, corpus, tmp_path / "further", **QUICK)
    assert score(tmp_path / "further", corpus) > score(adapter, corpus)
    sparsetext.calibrate(adapter, corpus, tmp_path / "calibrated", alpha=1.5)
    assert read_native(sparsetext.load(tmp_path / "calibrated")[0].config).value == 1.5

    merge(adapter, tmp_path / "whole")
    truth.assert_near(*(sparsetext.load(folder)[0](PROBE).logits for folder in (tmp_path / "whole", adapter)), 1e-4)
    assert sparse_settings(tmp_path / "whole")["temperature"] == summary["temperature"]
    assert (tmp_path / "whole/custom_generate/generate.py").is_file()


@pytest.mark.filterwarnings("ignore:.*(tie_word_embeddings|save_embedding_layers|tied)")
def test_merging_an_adapter_on_a_tied_head_leaves_the_embedding_alone(base, tmp_path):
    config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False, task_type="CAUSAL_LM")
    wrapped = peft.get_peft_model(sparsetext.load(base)[0], config)
    wrapped.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merge(tmp_path / "adapter", tmp_path / "whole")
    truth.assert_near(sparsetext.load(tmp_path / "whole")[0](PROBE).logits, wrapped(PROBE).logits, 1e-4)


def test_replies_learn_to_stop_although_padding_is_the_end_token(base, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    chats = tiny.conversations(40)
    sparsetext.train(base, chats, tmp_path, max_steps=60, lr=1e-2, batch_size=8, calibrate=False)
    assert sparsetext.load(tmp_path)[1].chat_template
    replies = sparsetext.generate(tmp_path, "The cat sees the moon.", chat=True, samples=8, seed=0, max_new_tokens=60)
    assert {reply["finish"] for reply in replies} == {"end"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "no setting"),
        ({"max_step": 1}, "Did you mean 'max_steps'"),
        ({"epochs": 1, "max_steps": 1}, "not both"),
        ({"batch_size": 1.5}, "whole number"),
        ({"precision": "fp16", "device": "cpu"}, "needs a GPU"),
        ({"fsdp": True}, "several GPUs"),
        ({"report_to": "nowhere"}, "Cannot report"),
        ({"best_metric": "rep"}, "Cannot rank"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(base, corpus, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        sparsetext.train(base, corpus, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_the_folder_keeps_the_sources_cache_setting_and_follows_the_umask(base, corpus, tmp_path):
    previous = os.umask(0o027)
    try:
        sparsetext.train(base, corpus, tmp_path / "out", **QUICK)
    finally:
        os.umask(previous)
    assert json.loads((tmp_path / "out/config.json").read_text())["use_cache"] is True
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").rglob("*") if path.is_file()} == {0o640}


def test_accumulation_does_not_multiply_the_router_loss(tmp_path):
    base, rows = (
        tiny.save(tmp_path / "base", "mixtral", router_aux_loss_coef=5.0),
        [tiny.chat("Hi", "The cat sees")] * 4,
    )
    whole, split = (
        sparsetext.train(base, rows, tmp_path / str(n), batch_size=4 // n, grad_accum=n, calibrate=False)["history"][0]
        for n in (1, 4)
    )
    assert (split["loss"], split["grad_norm"]) == pytest.approx((whole["loss"], whole["grad_norm"]), rel=1e-4)


def test_the_trainer_is_given_the_device_that_was_named(base, corpus, tmp_path, monkeypatch):
    """With no second GPU here, a numbered meta device stands in for cuda:1."""
    from accelerate.state import PartialState

    from sparsetext.data.corpus import Corpus
    from sparsetext.models.loading import LanguageModel
    from sparsetext.training.settings import TrainSettings
    from sparsetext.training.trainer import trainer_arguments

    source, selected = LanguageModel(base, "cpu"), []
    examples, source.device = source.prepare(Corpus(corpus), 32), torch.device("meta", 1)
    monkeypatch.setattr(torch.accelerator, "set_device_index", selected.append)
    try:
        arguments = trainer_arguments(TrainSettings(lr=1e-3), source, tmp_path, examples)
        assert (arguments.device, PartialState().device, selected) == (source.device, source.device, [1])
    finally:
        PartialState._reset_state()
