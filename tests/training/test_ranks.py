"""Two CPU ranks on loopback give what one process gives."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from pyarrow import parquet

import sparsetext
from tests import forked, tiny, truth

PAIRS = [{"prompt": "The cat", "completion": " sees the moon." * size} for size in (1, 4, 2, 9)]
SETTINGS = {"max_steps": 3, "lr": 1e-2, "dropout": False, "calibrate": False, "learn_temperature": True}
FLOORMAX = "floormax:3e-3"
FLAGS = "--max-steps 3 --lr 1e-2 --no-dropout --no-calibrate --learn-temperature --batch-size 1 --save-steps 2"


def save_multimodal(folder):
    text = {**tiny.FAMILIES["llama"], "head_dim": 16, "vocab_size": tiny.VOCABULARY}
    vision = {**tiny.FAMILIES["phi"], "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    for part in (transformers.AutoModelForCausalLM.from_config(config), tiny.tokenizer()):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def launched(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("ranks")
    base, data = tiny.save(folder / "base", "llama"), tiny.write_lines(folder / "pairs.jsonl", PAIRS)
    commands = [
        ["train", base, "--data", data, "--eval-data", data, "--out", folder / "out", *FLAGS.split()],
        ["train", base, "--data", data, "--out", folder / "floormax", "--distribution", FLOORMAX, *FLAGS.split()],
        ["train", base, "--data", data, "--out", folder / "dp-gan", "--dp-gan", *FLAGS.split()],
        ["evaluate", base, "--data", corpus, "--decoder", "top-p:0.9", "--max-tokens", 300, "--json"],
        ["evaluate", base, "--data", corpus, "--max-tokens", 300, "--per-token", folder / "tokens.parquet"],
        ["train", save_multimodal(folder / "gemma3"), "--data", data, "--out", folder / "multimodal", *FLAGS.split()],
    ]
    job = json.dumps([list(map(str, command)) for command in commands])
    run = forked.on_two_ranks(Path(__file__).with_name("on_two_ranks.py"), folder, job)
    assert run.returncode == 0, run.stderr
    sharded = json.loads((folder / "sharded.json").read_text())
    return SimpleNamespace(base=base, folder=folder, printed=run.stdout.splitlines(), **sharded)


def assert_same_scores(actual, expected):
    assert actual["blocks"] == expected["blocks"] == 3  # so the ranks' shares are unequal
    for key in ("sparsemax_score", "js", "epsilon_perplexity", "support_mean", "support_median", "rep"):
        assert actual["decoders"][0][key] == pytest.approx(expected["decoders"][0][key], rel=1e-5)


@pytest.mark.parametrize("split", [{"batch_size": 2}, {"batch_size": 1, "grad_accum": 2}])
@pytest.mark.parametrize(("name", "distribution"), [("out", "entmax"), ("floormax", FLOORMAX)])
@pytest.mark.slow
def test_one_batch_two_batches_and_two_ranks_give_the_same_update(launched, tmp_path, split, name, distribution):
    summary = sparsetext.train(launched.base, PAIRS, tmp_path, distribution=distribution, **SETTINGS, **split)
    torch.testing.assert_close(tiny.weights(tmp_path), tiny.weights(launched.folder / name), atol=2e-4, rtol=0)
    on_ranks = json.loads((launched.folder / name / "sparsetext-summary.json").read_text())
    assert on_ranks["temperature"] == pytest.approx(summary["temperature"], abs=2e-4)
    ours, theirs = (next(entry for entry in run["history"] if "loss" in entry) for run in (on_ranks, summary))
    for key in ("loss", "grad_norm", "support", "coverage"):  # Adam alone would hide a wrong scale
        assert ours[key] == pytest.approx(theirs[key], rel=1e-4)


def test_two_ranks_print_one_evaluation_and_it_equals_that_of_one(launched, corpus):
    (printed,) = (json.loads(line) for line in launched.printed if line.startswith("{"))
    assert_same_scores(printed, sparsetext.evaluate(launched.base, corpus, decoders="top-p:0.9", max_tokens=300))


def test_a_model_sharded_with_fsdp_gets_the_dense_gradients_and_the_same_scores(launched):
    model = tiny.model("llama")
    for tokens in map(torch.tensor, ([5, 6, 7, 8], [9, 10])):
        (truth.loss(model(tokens[None]).logits[0, :-1] / 1.5, tokens[1:], 1.3).sum() / 4).backward()
    for name, weight in model.named_parameters():
        truth.assert_near(launched.gradients[name], weight.grad, 1e-5)
    pair = sparsetext.enable_entmax(model, 1.3, 1.5), tiny.tokenizer()
    assert_same_scores(launched.scores, sparsetext.evaluate(pair, [tiny.text(20)], block_size=64, max_tokens=150))


def test_a_multimodal_model_trains_on_text_alone(launched):
    assert json.loads((launched.folder / "multimodal/sparsetext-summary.json").read_text())["steps"] == 3
    assert sparsetext.generate(launched.folder / "multimodal", ["A", "The cat"], max_new_tokens=3)[1]["token_ids"]


def test_two_ranks_write_every_tokens_row(launched, corpus, tmp_path):
    sparsetext.evaluate(launched.base, corpus, max_tokens=300, per_token=tmp_path / "tokens.parquet")
    order = [("block", "ascending"), ("position", "ascending")]
    ours, one = (parquet.read_table(place / "tokens.parquet").sort_by(order) for place in (launched.folder, tmp_path))
    assert ours.drop_columns("probability") == one.drop_columns("probability")
    assert ours["probability"].to_pylist() == pytest.approx(one["probability"].to_pylist(), abs=1e-6)
    assert not list(launched.folder.glob(".*"))


def test_dp_gan_on_two_ranks_is_the_same_run(launched, tmp_path):
    summary = sparsetext.train(launched.base, PAIRS, tmp_path, batch_size=2, dp_gan=True, **SETTINGS)
    torch.testing.assert_close(tiny.weights(launched.folder / "dp-gan"), tiny.weights(tmp_path), atol=2e-4, rtol=0)
    two = json.loads((launched.folder / "dp-gan/sparsetext-summary.json").read_text())
    for key in "real_reward", "generated_reward":
        assert two["history"][0][key] == pytest.approx(summary["history"][0][key], abs=1e-3)
