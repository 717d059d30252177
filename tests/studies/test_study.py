import gc
import json
import shutil
import sys
import weakref
from importlib.util import find_spec

import numpy as np
import pytest
import transformers
import yaml
from scipy import stats

import sparsetext
from sparsetext.common import text as wording
from sparsetext.common.cache import Cache
from sparsetext.common.text import tidy
from sparsetext.studies.scorers import judge as judging
from tests import forked, tiny
from tests.studies import bare
from tests.studies.bare import read_result, read_samples


def saved(plan, folder):
    (folder / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    return folder / "study.yaml"


def test_the_command_keeps_every_sample_and_its_figures_follow_from_them(cli, plan, tmp_path):
    run = cli("study", saved(plan, tmp_path), "--out", tmp_path / "out")
    assert run.status == 0
    result, samples = read_result(tmp_path / "out"), read_samples(tmp_path / "out")
    assert f"{result['leader']} has the best judge distance" in run.out
    assert len(samples) == 4 * 6 * 2
    own = [[s for s in samples if (s["system"], s["decoder"]) == (r["system"], r["decoder"])] for r in result["rows"]]
    asked = [[(s["id"], s["seed"], s["prompt"], s["reference"]) for s in row] for row in own]
    assert asked == [asked[0]] * 4
    for row, texts in zip(result["rows"], own, strict=True):
        assert [s["judge_bytes"] for s in texts] == [len(tidy(s["text"]).encode()) for s in texts]
        nll = sum(s["judge_nats"] for s in texts) / sum(s["judge_bytes"] for s in texts)
        assert (row["judge_nll"], row["judge_gap"]) == pytest.approx((nll, abs(nll - result["true"]["judge_nll"])))
        assert all(low <= row[key] <= high for key, (low, high) in row["intervals"].items())

    def f1(texts):
        return np.reshape([wording.f1(s["text"], s["reference"]) for s in texts], (6, 2)).mean(1)

    assert result["baseline"] == "baseline"
    assert result["comparisons"] == sum(len(row.get("differences", ())) for row in result["rows"]) > 30
    one, other = f1(own[2]), f1(own[3])
    for_ties = 2 * np.mean(one == other) * (one.var(ddof=1) + other.var(ddof=1)) / 6**2
    error = np.sqrt(stats.sem(one - other) ** 2 + for_ties)
    paired = stats.t.interval(1 - 0.05 / result["comparisons"], 5, np.mean(one - other), error)
    assert result["rows"][2]["differences"]["f1"]["interval"] == pytest.approx(list(paired))


def test_texts_and_token_figures_are_those_of_generate_and_evaluate(trained, tmp_path):
    data = tiny.write_lines(tmp_path / "chats.jsonl", [tiny.chat(tiny.text(1, n), tiny.text(2, n)) for n in range(5)])
    systems = {"one": {"model": trained, "decoder": ["greedy", "entmax"]}}
    result = sparsetext.study({"data": data, "max_new_tokens": 7, "systems": systems}, tmp_path / "out")
    samples = read_samples(tmp_path / "out")[:5]
    direct = sparsetext.generate(trained, [s["prompt"] for s in samples], decoder="greedy", max_new_tokens=7)
    assert [s["text"] for s in samples] == [s["text"].strip() for s in direct]
    (row,) = sparsetext.evaluate(trained, data, decoders="entmax")["decoders"]
    for key in "js", "epsilon_perplexity", "support_mean":
        assert result["rows"][1][key] == pytest.approx(row[key], rel=1e-3)


def test_token_figures_are_not_paired_across_tokenizers(plan, tmp_path):
    tiny.model().save_pretrained(tmp_path / "other")
    tiny.byte_fallback_tokenizer().save_pretrained(tmp_path / "other")
    plan["systems"]["other"] = {"model": tmp_path / "other", "decoder": "top-k:5"}
    same, *_, other = bare.study(plan, tmp_path / "out")["rows"]
    assert {"js", "chrf", "judge_gap"} <= same["differences"].keys()
    assert {"js", "chrf", "judge_gap"} & other["differences"].keys() == {"chrf", "judge_gap"}
    assert other["js"] > 0


def test_a_second_run_repeats_and_computes_only_what_is_new(plan, tmp_path, work_done):
    first = bare.study(plan, tmp_path / "a")
    assert bare.study(plan, tmp_path / "b") == first
    assert read_samples(tmp_path / "a") == read_samples(tmp_path / "b")
    work_done.update(written=[], judged=[])
    assert bare.study(plan, tmp_path / "a") == first
    assert work_done == {"written": [], "judged": []}
    plan["systems"]["new"] = {**plan["systems"]["baseline"], "decoder": "top-k:3"}
    assert bare.study(plan, tmp_path / "a")["rows"][0]["chrf"] == first["rows"][0]["chrf"]
    texts = [{s["text"] for s in read_samples(tmp_path / "a") if (s["system"] == "new") == new} for new in (1, 0)]
    assert work_done["written"] == ["top-k:3"] * 12
    assert 0 < len(texts[0] - texts[1]) <= len(work_done["judged"]) <= 12


@pytest.mark.parametrize(("change", "new"), [({"batch-size": 5}, 0), ({"prompts": 7}, 4 * 2), ({"seeds": 3}, 4 * 6)])
def test_another_batch_size_prompt_or_seed_computes_only_what_is_new(plan, tmp_path, work_done, change, new):
    bare.study(plan, tmp_path / "a")
    work_done.update(written=[], judged=[])
    result = bare.study(plan | change, tmp_path / "a")
    assert len(work_done["written"]) == new
    assert len(work_done["judged"]) <= new + ("prompts" in change)
    anew = bare.study(plan | change, tmp_path / "b")
    assert [s["text"] for s in read_samples(tmp_path / "a")] == [s["text"] for s in read_samples(tmp_path / "b")]
    for row, truth in zip(result["rows"], anew["rows"], strict=True):
        assert {key: row[key] for key in row["intervals"]} == pytest.approx(
            {k: truth[k] for k in row["intervals"]}, 1e-4
        )


def test_a_higher_cap_writes_only_the_samples_that_were_cut_and_a_lower_one_loses_none(base, tmp_path, work_done):
    data = [{"prompt": tiny.text(1, n)} for n in range(12)]
    keys = {"data": data, "stop": "e", "systems": {"a": {"model": base}}}

    def run(cap, out="a"):
        work_done["written"] = []
        bare.study(keys | {"max-new-tokens": cap}, tmp_path / out)
        return read_samples(tmp_path / out), len(work_done["written"])

    short, _ = run(3)
    long, written = run(9)
    assert 0 < written == sum(not sample["ended"] for sample in short) < 12
    assert long == run(9, "b")[0]
    assert (run(3), run(9)) == ((short, 0), (long, 0))


def test_a_full_disk_keeps_what_was_finished(plan, tmp_path, work_done):
    """A limit on the size of files tears the cache's log in the second batch of samples, as a full disk would."""
    file = saved(plan | {"batch-size": 2}, tmp_path)
    code = (
        "import resource, signal, sys\nfrom sparsetext.cli import main\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\nresource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))\n"
        "main(sys.argv[1:])"
    )
    run = forked.run("-c", code, "study", file, "--out", tmp_path / "a")
    assert (run.returncode, "Finished work is kept" in run.stderr) == (2, True)
    resumed = bare.study(file, tmp_path / "a")
    assert 0 < len(work_done["written"]) < 4 * 6 * 2
    assert resumed == bare.study(file, tmp_path / "b")


def test_a_changed_model_data_file_or_sampler_is_noticed(base, tmp_path, work_done):
    shutil.copytree(base, tmp_path / "model")
    (tmp_path / "data.txt").write_text(tiny.text(30))
    (tmp_path / "mine.py").write_text("def sharp(logits):\n    return (2 * logits).softmax(-1)\n")
    systems = {"a": {"model": "model", "decoder": ["top-k:3", "mine.py:sharp"]}}
    file = saved({"data": "data.txt", "prompts": 2, "max-new-tokens": 4, "systems": systems}, tmp_path)

    def run():
        work_done["written"] = []
        return bare.study(file, tmp_path / "out"), work_done["written"]

    first, _ = run()
    assert run() == (first, [])
    (tmp_path / "mine.py").write_text("def sharp(logits):\n    return (30 * logits).softmax(-1)\n")
    assert run()[1] == ["mine.py:sharp"] * 2
    tiny.save(tmp_path / "model", seed=1)
    result, written = run()
    assert (len(written), result["revisions"] != first["revisions"]) == (4, True)
    (tmp_path / "data.txt").write_text(tiny.text(30, 1))
    result, written = run()
    assert (len(written), result["data_hash"] != first["data_hash"]) == (4, True)


def test_a_killed_study_resumes(plan, tmp_path, work_done):
    code = "import os\ndef fatal(logits):\n    if 'DIE' in os.environ: os.kill(os.getpid(), 9)\n    return logits.exp()"
    (tmp_path / "mine.py").write_text(code)
    plan["systems"]["baseline"]["decoder"] = "mine.py:fatal"
    assert (
        forked.run("-m", "sparsetext", "study", saved(plan, tmp_path), "--out", tmp_path / "a", DIE="1").returncode
        == -9
    )
    resumed = bare.study(tmp_path / "study.yaml", tmp_path / "a")
    assert work_done["written"] == ["mine.py:fatal"] * 12
    assert resumed == bare.study(tmp_path / "study.yaml", tmp_path / "b")


def test_an_interrupted_study_loses_only_the_batch_that_was_running(plan, base, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\n"
        "def noted(logits):\n"
        "    with Path(__file__).with_name('steps').open('a') as steps:\n"
        "        if steps.write('.') and steps.tell() == 6 + 3: raise KeyboardInterrupt\n"  # 6 calls score prompts
        "    return logits.softmax(-1)\n"
    )
    systems = {"a": {"model": str(base), "decoder": ["top-k:3", "mine.py:noted"]}}
    file = saved(plan | {"systems": systems, "judge": None, "max-new-tokens": 1, "batch-size": 4}, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        bare.study(file, tmp_path / "a")
    resumed, steps = bare.study(file, tmp_path / "a"), (tmp_path / "steps").stat().st_size
    assert resumed == bare.study(file, tmp_path / "b")
    assert steps == (tmp_path / "steps").stat().st_size - steps + 1
    assert Cache(tmp_path / "a").values == Cache(tmp_path / "b").values


def test_an_interrupted_judge_goes_on_from_the_prompt_that_it_was_reading(plan, tmp_path, monkeypatch):
    read, surprises = [], judging.surprises

    def interrupted(judge, prompt, *rest):
        read.append(prompt.id)
        if len(read) == 4:
            raise KeyboardInterrupt
        return surprises(judge, prompt, *rest)

    monkeypatch.setattr(judging, "surprises", interrupted)
    plan |= {"systems": {"one": plan["systems"]["baseline"]}}
    with pytest.raises(KeyboardInterrupt):
        bare.study(plan, tmp_path / "a")
    resumed = bare.study(plan, tmp_path / "a")
    assert (len(read), len(set(read)), read[3]) == (7, 6, read[4])
    assert resumed == bare.study(plan, tmp_path / "b")


@pytest.mark.slow
def test_two_ranks_give_the_same_samples_and_figures(plan, tmp_path):
    file = saved({**plan, "batch-size": 1}, tmp_path)
    run = forked.on_two_ranks(
        find_spec("sparsetext.__main__").origin, "study", file, "--json", "--out", tmp_path / "two"
    )
    assert run.returncode == 0, run.stderr
    alone = bare.study(file, tmp_path / "one")
    assert [s["text"] for s in read_samples(tmp_path / "two")] == [s["text"] for s in read_samples(tmp_path / "one")]
    for row, truth in zip(json.loads(run.stdout)["rows"], alone["rows"], strict=True):
        for key, bounds in truth["intervals"].items():
            assert [row[key], *row["intervals"][key]] == pytest.approx([truth[key], *bounds], rel=1e-4, abs=1e-6)


def test_one_model_is_in_memory_at_a_time(plan, tmp_path, monkeypatch):
    loaded, alive, load = [], [], transformers.AutoModelForCausalLM.from_pretrained

    def noted(*arguments, **options):
        alive.append(sum(model() is not None for model in loaded))
        made = load(*arguments, **options)
        loaded.append(weakref.ref((made[0] if isinstance(made, tuple) else made).get_input_embeddings().weight))
        return made

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", noted)
    gc.disable()
    try:
        bare.study(plan, tmp_path)
    finally:
        gc.enable()
    assert alive == [0, 0, 0]


def test_texts_from_another_tool_get_the_figures_that_they_would_get_here(plan, tmp_path):
    first = bare.study(plan, tmp_path / "out")
    keys = "id", "text", "ended"
    texts = [{key: s[key] for key in keys} for s in read_samples(tmp_path / "out") if s["system"] == "baseline"]
    plan["systems"]["elsewhere"] = {"texts": tiny.write_lines(tmp_path / "texts.jsonl", texts)}
    row = bare.study(plan, tmp_path / "out")["rows"][-1]
    assert {key: row[key] for key in row["intervals"]} == {key: first["rows"][-1][key] for key in row["intervals"]}
    assert "js" not in row
    assert not any(gap["significant"] for gap in row["differences"].values())


@bare.uses_mauve
def test_mirostat_and_stops_and_mauve(plan, base, tmp_path):
    systems = {"steered": {"model": base, "decoder": "mirostat:3"}}
    plan |= {"systems": systems, "stop": "e", "mauve": tiny.save(tmp_path / "gpt2"), "prompts": 24, "judge": None}
    with pytest.raises(sparsetext.InputError, match="in its name"):
        bare.study({**plan, "mauve": base}, tmp_path / "out")
    (row,) = bare.study(plan, tmp_path / "out")["rows"]
    assert "js" not in row
    assert row["ended"] > 0
    assert not any("e" in sample["text"] for sample in read_samples(tmp_path / "out"))
    assert 0 < row["mauve"] <= row["intervals"]["mauve"][1] <= 1


@pytest.mark.parametrize(
    ("change", "last", "message"),
    [
        ({"promts": 3}, None, "Did you mean 'prompts'"),
        ({"seeds": 0}, None, "seeds"),
        ({"prompts": 10**7}, None, "at most"),
        ({"judge": "./nowhere"}, None, "nowhere"),
        ({"data": "nowhere.txt"}, None, "nowhere.txt"),
        ({"baseline": "sparse"}, None, "one setting"),
        ({"chat": True}, None, "plain text"),
        ({}, {"model": "./nowhere"}, "System 'last'"),
        ({}, {"texts": "nowhere.jsonl"}, "nowhere.jsonl"),
        ({}, {"texts": "other.jsonl"}, "do not match"),
        ({}, {"texts": "other.jsonl", "decoder": "greedy"}, "no `decoder`"),
        ({}, {"decoder": "top-p:2"}, "top-p"),
        ({}, {"decoder": [{"min-p": 0.1}]}, "no space"),
        ({}, {"decoder": []}, "`decoder` must be"),
        ({}, {"decoder": ["greedy", "greedy"]}, "Two settings"),
        ({}, {"top-p": 0.7}, "no setting 'top_p'"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(cli, plan, base, tmp_path, work_done, change, last, message):
    tiny.write_lines(tmp_path / "other.jsonl", [{"id": "x", "text": "y"}])
    if last:
        plan["systems"]["last"] = last if "texts" in last else {"model": str(base), **last}
    run = cli("study", saved(plan | change, tmp_path), "--out", tmp_path / "out")
    assert (run.status, work_done["written"]) == (2, [])
    assert message in run.err.rpartition("Error")[2]


def test_a_missing_extra_is_named_before_any_work(plan, base, tmp_path, work_done, monkeypatch):
    monkeypatch.setitem(sys.modules, "mauve", None)
    with pytest.raises(sparsetext.InputError, match="`mauve` extra"):
        bare.study({**plan, "mauve": base}, tmp_path)
    assert not work_done["written"]


@pytest.mark.parametrize(("content", "message"), [("{}", "no finished study"), ('{"kind": "study"}', "Upgrade")])
def test_a_folder_that_is_not_ours_is_left_alone(plan, tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(sparsetext.InputError, match=message):
        sparsetext.study(plan, tmp_path)
    assert (tmp_path / "result.json").read_text() == content
