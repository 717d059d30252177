"""Programs written against a release keep working, and what they stored keeps opening."""

import json
import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest
import torch

import sparsetext
from tests.released import snapshot

# Each with the runs and commands of `snapshot` that came after it.
RELEASES = {
    "76f0869": {"floormax", "floormax-evaluate", "floormax-generate", "mirostat-generate", "beams-generate"},
    "875cdeb": set(),
    "228687f": set(),
}
# Corrected since: these counted whatever white space separates as a word.
WORD_FIGURES = {"unique_words", "mean_words", *(f"distinct_{n}" for n in (1, 2, 3, 4))}


def of_each_release(names):
    cases = [(release, name) for release, later in RELEASES.items() for name in names if name not in later]
    return pytest.mark.parametrize(("release", "name"), cases)


@pytest.fixture(scope="module", params=RELEASES)
def surfaces(request):
    return json.loads((snapshot.HERE / f"{request.param}.json").read_text()), snapshot.surface()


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


def without_block_intervals(result):
    """As the changelog says, these are now a jackknife's, and corrected. Their keys must still be there."""
    rows = [*result.get("decoders", ()), result["human"]] if result.get("kind") in ("evaluate", "tune") else []
    tests = [
        *result.get("leader_tests", {}).values(),
        *(gap for row in rows for gap in row.get("differences", {}).values()),
    ]
    for row in rows:
        row["intervals"] = {key: bounds and [ANY, ANY] for key, bounds in row["intervals"].items()}
    for test in result, *tests:
        changed = "interval", "confidence", "significant", "significant_corrected", "prompts_needed"
        test.update(dict.fromkeys(test.keys() & changed, ANY))
    for verdict in result, result.get("generated", {}):
        for warning in verdict.get("warnings", ()):
            warning["message"] = ANY  # in the field's words now
    return result


def logits(folder):
    """Weights cannot be compared: where a gradient is zero but for rounding, Adam turns that into a full step."""
    return sparsetext.load(folder)[0](torch.arange(96)[None]).logits


def test_every_name_takes_the_arguments_that_it_took(surfaces):
    then, now = surfaces
    assert then["errors"].items() <= now["errors"].items()
    for name, old in then["callables"].items():
        new = now["callables"][name]
        if name == "sparsetext.enable":  # its distribution is optional now
            old = [[*argument[:2], "None"] if argument[0] == "distribution" else argument for argument in old]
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
@of_each_release(snapshot.COMMANDS)
def test_stored_models_give_the_same_keys_figures_and_samples(name):
    printed = snapshot.printed_json(snapshot.COMMANDS[name]), Path(f"{name}.json").read_text(encoding="utf-8")
    now, then = ([json.loads(line) for line in text.splitlines()] for text in printed)
    if name == "tune":  # softmax had 18 settings, and now gets as many as its rivals
        tried = [row["decoder"] for row in now[0]["sweep"] if row["family"] == "softmax"]
        assert len(tried) == 8
        then[0]["sweep"] = [row for row in then[0]["sweep"] if row["family"] != "softmax" or row["decoder"] in tried]
    if "generated" in then[0]:  # the interval of a share had no width where all texts agreed
        for row in then[0]["generated"]["human"], *then[0]["generated"]["decoders"]:
            row.get("intervals", {}).pop("ended", None)
    if name == "chat-generate":  # a reply opened with the space that belongs to the plain template
        then = [sample | {"text": sample["text"].removeprefix(" ")} for sample in then]
    assert_holds(now, list(map(without_block_intervals, then)))


@pytest.mark.usefixtures("stored")
@of_each_release(snapshot.RUNS)
@pytest.mark.parametrize("out", ["{}-interrupted", "{}", "anew"])
@pytest.mark.slow
def test_a_stored_run_resumes_stays_finished_and_repeats(name, out):
    then, before = json.loads(Path(name, "sparsetext-summary.json").read_text()), logits(name)
    now = snapshot.train(name, out.format(name), resume=True)
    torch.testing.assert_close(logits(out.format(name)), before, atol=1e-4, rtol=0)
    assert {key for entry in then.pop("history") for key in entry} <= {key for entry in now["history"] for key in entry}
    assert now["stand_in"].keys() >= then["stand_in"].keys()
    distance = then.pop("stand_in")["total_variation"]
    if name == "floormax" and out != "{}":  # a new folder writes with a higher floor, and its fallback follows that
        assert now["decoder"] == "floormax:0.003"
    else:
        assert now["stand_in"]["total_variation"] == pytest.approx(distance, abs=2e-3)
    assert_holds(now, then)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.slow
def test_a_stored_adapter_merges_and_stored_results_make_a_page(cli):
    assert cli("merge", "adapter", "--out", "whole").status == 0
    (row,) = sparsetext.evaluate("whole", "chats.jsonl")["decoders"]
    assert_holds(row, without_block_intervals(json.loads(Path("replies.json").read_text()))["decoders"][0])

    results = [path for path in Path().glob("*.json") if not path.stem.endswith("generate")]
    assert cli("report", *results).status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(f"{row['js']:.4f}" in page for row in json.loads(Path("evaluate.json").read_text())["decoders"])
