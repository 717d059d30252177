"""Programs written against a release keep working, and what they stored keeps opening."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import sparsetext
from tests.released import snapshot

RELEASES = ["76f0869"]
# Corrected since: these counted whatever white space separates as a word.
WORD_FIGURES = {"unique_words", "mean_words", *(f"distinct_{n}" for n in (1, 2, 3, 4))}


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def surfaces(release):
    return json.loads((snapshot.HERE / f"{release}.json").read_text()), snapshot.surface()


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    shutil.unpack_archive(snapshot.HERE / f"{release}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_holds(now, then, where="result"):
    """Every key of `then` is there with the same value, up to rounding. New keys are welcome."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then.keys() - WORD_FIGURES:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-3, abs=2e-5) if isinstance(then, float) else then), where


def logits(folder):
    """Weights cannot be compared: where a gradient is zero but for rounding, Adam turns that into a full step."""
    return sparsetext.load(folder)[0](torch.arange(96)[None]).logits


def test_every_name_takes_the_arguments_that_it_took(surfaces):
    then, now = surfaces
    assert then["errors"].items() <= now["errors"].items()
    for name, old in then["callables"].items():
        new = now["callables"][name]
        positional = [argument for argument in old if argument[1].startswith("POSITIONAL")]
        assert new[: len(positional)] == positional, name
        assert not [argument for argument in old if argument not in new], name
        assert not [argument for argument in new if argument[2] == "required" and argument not in old], name


def test_every_command_takes_the_flags_that_it_took(surfaces):
    then, now = surfaces
    for name, old in then["commands"].items():
        new = now["commands"][name]
        assert {flag: new.get(flag) for flag in old} == old, name
        assert not [flag for flag in new if new[flag]["required"] and flag not in old], name


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("name", snapshot.COMMANDS)
def test_stored_models_give_the_same_keys_figures_and_samples(name):
    printed = snapshot.printed_json(snapshot.COMMANDS[name]), Path(f"{name}.json").read_text(encoding="utf-8")
    assert_holds(*([json.loads(line) for line in text.splitlines()] for text in printed))


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("name", snapshot.RUNS)
@pytest.mark.parametrize("out", ["{}-interrupted", "{}", "anew"])
def test_a_stored_run_resumes_stays_finished_and_repeats(name, out):
    then, before = json.loads(Path(name, "sparsetext-summary.json").read_text()), logits(name)
    now = snapshot.train(name, out.format(name), resume=True)
    torch.testing.assert_close(logits(out.format(name)), before, atol=1e-4, rtol=0)
    assert {key for entry in then.pop("history") for key in entry} <= {key for entry in now["history"] for key in entry}
    assert now["stand_in"].keys() >= then["stand_in"].keys()
    assert now["stand_in"]["total_variation"] == pytest.approx(then.pop("stand_in")["total_variation"], abs=2e-3)
    assert_holds(now, then)


@pytest.mark.usefixtures("stored")
def test_a_stored_adapter_merges_and_stored_results_make_a_page(cli):
    assert cli("merge", "adapter", "--out", "whole").status == 0
    (row,) = sparsetext.evaluate("whole", "chats.jsonl")["decoders"]
    assert_holds(row, json.loads(Path("replies.json").read_text())["decoders"][0])

    results = [f"{name}.json" for name in snapshot.COMMANDS if not name.endswith("generate")]
    assert cli("report", *results).status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(f"{row['js']:.4f}" in page for row in json.loads(Path("evaluate.json").read_text())["decoders"])
