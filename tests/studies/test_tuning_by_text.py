import json
import shutil

import pytest

import sparsetext
from tests import tiny

SMALL = "--prompts", 4, "--max-new-tokens", 6, "--max-tokens", 100


@pytest.mark.parametrize(("metric", "pick"), [("judge_gap", min), ("chrf", max), ("f1", max)])
def test_each_family_gets_its_best_value_with_the_figure_that_a_study_gives(
    trained, corpus, judge, tmp_path, metric, pick
):
    sizes = {"prompts": 4, "max_new_tokens": 6, "judge": judge}
    result = sparsetext.tune(trained, corpus, metric=metric, families=["min-p", "top-k"], max_tokens=100, **sizes)
    degenerate = {each["row"] for each in result["warnings"] if "cannot lead" in each["message"]}
    sweep = [row for row in result["sweep"] if row["decoder"] not in degenerate]
    for row in result["decoders"]:
        rivals = [other["text"][metric] for other in sweep if other["family"] == row["family"]]
        assert len(rivals) > 3
        assert row["text"][metric] == pick(rivals)
    assert result["decoders"][0]["text"][metric] == pick(row["text"][metric] for row in sweep)
    systems = {"winner": {"model": trained, "decoder": result["baseline"]}}
    (row,) = sparsetext.study({"data": corpus, "systems": systems, **sizes}, tmp_path)["rows"]
    assert row[metric] == pytest.approx(result["decoders"][0]["text"][metric], abs=1e-5)


def test_a_saved_winner_becomes_the_default_until_the_model_is_trained_on(cli, trained, corpus, tmp_path, monkeypatch):
    model = shutil.copytree(trained, tmp_path / "model")
    options = "--data", corpus, "--metric", "chrf", "--family", "top-k", *SMALL
    run = cli("tune", model, *options, "--save", "--report", tmp_path / "a.html")
    assert run.status == 0
    winner = json.loads((model / "generation_config.json").read_text())["sparsetext"]["decoder"]
    assert f"texts of the winner, {winner}" in run.out
    assert sparsetext.generate(model, "The", seed=1) == sparsetext.generate(trained, "The", decoder=winner, seed=1)
    assert sparsetext.generate(model, "The", decoder="entmax")[0]["decoder"].startswith("entmax")

    def chatted(*arguments):
        monkeypatch.setattr("builtins.input", lambda _, lines=iter(["Hello", "/quit"]): next(lines))  # noqa: B008
        return cli("chat", *arguments, "--seed", 1, "--max-new-tokens", 20).out

    assert chatted(model) == chatted(trained, "--decoder", winner) != chatted(trained)
    run = cli("train", model, "--data", corpus, "--out", tmp_path / "more", "--max-steps", 1, "--block-size", 32)
    assert "sparsetext tune" in run.out + run.err
    assert sparsetext.generate(tmp_path / "more", "The")[0]["decoder"].startswith("entmax")


@pytest.mark.parametrize("stored", [{"format": 1, "decoder": "mine.py:sharp"}, {"format": 2, "decoder": "greedy"}, []])
def test_a_folder_cannot_name_code_or_an_unknown_format(base, tmp_path, monkeypatch, stored):
    monkeypatch.chdir(shutil.copytree(base, tmp_path / "model"))
    (tmp_path / "model/mine.py").write_text("raise SystemExit")
    (tmp_path / "model/sparsetext-decoder.json").write_text(json.dumps(stored))
    with pytest.raises(sparsetext.InputError):
        sparsetext.generate(tmp_path / "model", "The")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metric": "mauve"}, "needs --mauve"), ({"prompts": 3}, "need --metric"), ({"save": True}, "folder")],
)
def test_settings_that_cannot_be_honoured_are_refused(corpus, options, message):
    with pytest.raises(sparsetext.InputError, match=message):
        sparsetext.tune((tiny.model(), tiny.tokenizer()), corpus, **options)
