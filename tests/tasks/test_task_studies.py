"""Templates, checks, temperatures and users' own functions, through whole studies."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import binomtest

import sparsetext
from sparsetext import InputError
from sparsetext.studies.providers.local import LocalProvider
from tests import tiny

SUMS = [{"question": f"{n} + 1?", "answer": n + 1} for n in range(6)]
TASK = {"data": SUMS, "template": "Q: {question}\nA:", "check": "number", "max-new-tokens": 4}
OWN = """
def length(text, record):
    return len(text) + record["answer"]

def has_e(text, record):
    return "e" in text
"""


def test_accuracy_is_counted_from_the_verdict_of_each_sample(study, given):
    texts = [["1", "So 1.", "7"], ["9", "9", "2"], ["3", "8", "Who knows"], ["", "no", "none"]]
    texts += [["5", "5", "\x1b[1m5\x1b[0m"], ["0"] * 3]
    result = study(**TASK, systems={"a": given(texts, ended=True), "b": given([["1"]] * 6)})
    a, b = result["rows"]
    assert a["pass_at"] == pytest.approx({"1": 7 / 18, "2": (1 + 2 / 3 + 2 / 3 + 1) / 6, "3": 4 / 6})
    assert (a["correct"], a["majority"], a["no_answer"], a["cut_off"]) == pytest.approx((7 / 18, 2.5 / 6, 4 / 18, 0))
    assert (b["pass_at"], b["cut_off"]) == ({"1": pytest.approx(1 / 6)}, None)
    assert b["differences"]["correct"]["difference"] == pytest.approx(-4 / 18)
    assert b["intervals"]["no_answer"][0] == 0 < b["intervals"]["no_answer"][1]
    assert (result["lead"], result["true"], result["check"]) == ("correct", None, "number")
    shown = [(s["answer"], s["correct"], s["right_answers"], s["reference"]) for s in result["samples"][6:9]]
    assert shown == [("3", True, ["3"], None), ("8", False, ["3"], None), (None, False, ["3"], None)]
    assert result["samples"][0]["prompt"] == "Q: 0 + 1?\nA:"


@pytest.mark.shared
def test_a_study_of_gsm8k_agrees_with_its_authors_on_every_solution(study, given):
    folder, names = tiny.SHARED / "data/tasks", ["6b_finetuning", "6b_verification", "175b_finetuning"]
    names.append("175b_verification")
    solved = [json.loads(line) for line in (folder / "gsm8k_solutions_part.jsonl").read_text().splitlines()]
    systems = {name: given([[record[name]["solution"]] for record in solved]) for name in names}
    data = folder / "gsm8k_test_part.jsonl"
    result = study(data=data, prompts=300, template="{question}", answer="answer", check="number", systems=systems)
    assert [s["correct"] for s in result["samples"]] == [each[name]["is_correct"] for name in names for each in solved]
    for row, right in zip(result["rows"], (71, 118, 113, 170), strict=True):
        assert row["correct"] == pytest.approx(right / 300)
        assert row["intervals"]["correct"] == pytest.approx(binomtest(right, 300).proportion_ci(method="wilson"), 0.01)
    assert (result["leader"], result["level_with_leader"]) == ("175b_verification", [])


@pytest.mark.shared
@pytest.mark.parametrize("more", [{}, {"ended": True}])
@pytest.mark.parametrize(("file", "group"), [("bbh_outputs.jsonl", "task"), ("mmlu_pro_outputs.jsonl", "model")])
def test_a_study_of_published_outputs_has_the_published_accuracy(study, given, file, group, more):
    records = [json.loads(line) for line in (tiny.SHARED / "data/tasks" / file).read_bytes().splitlines()]
    for name in {record[group] for record in records}:
        data = [record for record in records if record[group] == name]
        if group == "task":
            keys = {"template": "Q: {question}\nA:", "check": "exact"}
            published = data[0]["published"] / 100
        else:
            keys = {"template": "Question: {question}\nOptions:\n{options}\nAnswer:", "check": "choice"}
            published = sum(record["published"] == record["answer"] for record in data) / len(data)
        result = study(**keys, data=data, systems={"a": given([[record["output"]] for record in data], **more)})
        assert (result["prompts"], result["rows"][0]["correct"]) == (len(data), pytest.approx(published, abs=0.01))
        assert not result["warnings"]


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_task(study, given, tmp_path):
    rows = "".join(f"{record['question']};{record['answer']}.0\r\n;\r\n" for record in SUMS)
    (tmp_path / "sums.csv").write_text(f"\ufeffMy sums\r\nQuestion;ANSWER\r\n{rows}", encoding="utf-8", newline="")
    systems = {"a": given([["2"]] * 6)}
    typed = {"data": tmp_path / "sums.csv", "template": r"Q: {Question}\nA:", "check": "Number", "answer": "Answer"}
    assert study(**TASK | typed, systems=systems)["samples"] == study(**TASK, systems=systems)["samples"]


def test_worked_examples_are_shown_and_never_asked(study, given):
    data = [{"id": n, **record} for n, record in enumerate(SUMS)]
    result = study(**TASK | {"data": data}, examples=data, shots=1, chat=True, systems={"a": given([["2"]] * 5)})
    assert [turn["content"] for turn in result["samples"][0]["prompt"]] == ["Q: 0 + 1?\nA:", "1", "Q: 1 + 1?\nA:"]
    assert result["prompts"] == 5


def test_an_answer_belongs_to_the_last_turn_and_may_be_one_of_several(study, given):
    data = [tiny.chat("One?", "1", "Two?", answer=["two", "2"])]
    (sample,) = study(data=data, check="exact", systems={"a": given([["Two."]])})["samples"]
    assert (len(sample["prompt"]), sample["correct"]) == (3, True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": [*SUMS, {"answer": 1}]}, "item 7 has no value for 'question'"),
        ({"data": [*SUMS, {"question": "?"}]}, "item 7 has no value for 'answer'"),
        ({"data": [*SUMS, {"question": "?", "answer": "many"}]}, "cannot read the answer 'many'"),
        ({"data": Path(__file__).parents[2] / "README.md"}, "no named fields"),
        ({"template": None}, "A `template` makes prompts from any fields"),
        ({"template": r"{question} \boxed{answer}"}, "would show the right answer"),
        ({"template": "{question} \boxed{}"}, "control codes"),
        ({"check": "nmber"}, "no check 'nmber'"),
        ({"check": None, "answer": "answer"}, "needs a `check`"),
        ({"check": "absent.py:mine"}, "Cannot load the check absent.py:mine"),
        ({"figures": [lambda text: 1]}, "a function of a text and its prompt's record"),
        ({"examples": SUMS, "shots": 7}, "only 6 examples"),
        ({"shots": 1}, "Give those too"),
        ({"lead": "chrf"}, "needs prompts with a reference"),
        ({"lead": "pass@2"}, "These can: correct"),
        ({"system": {"temperature": [0, 1]}}, "For 0, use greedy"),
        ({"system": {"temperature": "0,7"}}, "must be a number above 0"),
        ({"system": {"decoder": "min-p:0.1@2", "temperature": 1}}, "Keep one"),
    ],
)
def test_a_fault_is_named_before_any_work(study, base, monkeypatch, changes, cause):
    monkeypatch.setattr(LocalProvider, "write", None)
    settings = TASK | changes
    with pytest.raises(InputError, match=re.escape(cause)):
        study(systems={"a": {"model": base, **settings.pop("system", {})}}, **settings)


def test_temperature_crosses_decoders_and_greedy_is_written_once(study, base, monkeypatch):
    drafts, write = Counter(), LocalProvider.write
    monkeypatch.setattr(
        LocalProvider, "write", lambda *a: drafts.update(r.setting.decoder.spec for r in a[1]) or write(*a)
    )
    crossed = {"model": base, "decoder": ["min-p:0.1", "greedy", "p-less"], "temperature": [1, 2.5]}
    result = study(**TASK, seeds=2, systems={"min-p": crossed, "typed": {"model": base, "decoder": "top-k:9@2.5"}})
    assert [(row["name"], row["rule"], row["temperature"]) for row in result["rows"]] == [
        ("min-p:0.1", "min-p:0.1", 1),
        ("min-p:0.1@2.5", "min-p:0.1", 2.5),
        ("min-p, greedy", "greedy", None),
        ("min-p, p-less", "p-less", 1),
        ("min-p, p-less@2.5", "p-less", 2.5),
        ("typed", "top-k:9", 2.5),
    ]
    assert (drafts["greedy"], drafts["p-less"], len(result["samples"])) == (6, 12, 72)
    assert result["temperatures"] == [1, 2.5]
    again = study(**TASK, seeds=2, systems={"a": {"model": base, "decoder": "top-k:9", "temperature": 2.5}})
    assert [s["text"] for s in again["samples"]] == [s["text"] for s in result["samples"][-12:]]


def test_texts_written_in_another_precision_are_not_reused(study, base, monkeypatch):
    seen, write = [], LocalProvider.write
    monkeypatch.setattr(LocalProvider, "write", lambda *a: seen.append(a[0].model.source.model.dtype) or write(*a))
    for dtype in None, "bfloat16", "bfloat16":
        study(**TASK, dtype=dtype, systems={"a": {"model": base}})
    assert seen == [torch.float32, torch.bfloat16]


def test_own_functions_get_all_that_ours_do(cli, base, tmp_path):
    (tmp_path / "mine.py").write_text(OWN + "def sharp(logits):\n    return (2 * logits).softmax(-1)\n")
    system = {"model": str(base), "decoder": ["mine.py:sharp", "min-p:0.1"], "temperature": [1, 2]}
    own = {"check": "mine.py:has_e", "figures": "mine.py:length", "lead": "mine.py:length"}
    settings = TASK | own | {"data": tiny.write_lines(tmp_path / "sums.jsonl", SUMS).name, "systems": {"a": system}}
    (tmp_path / "study.yaml").write_text(json.dumps(settings))
    run = cli("study", tmp_path / "study.yaml", "--out", tmp_path / "out", "--json")
    assert run.status == 0, run.err
    result, samples = (
        json.loads(run.out),
        list(map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines())),
    )
    for row in result["rows"]:
        texts = [sample["text"] for sample in samples if sample["decoder"] == row["decoder"]]
        assert row["length"] == pytest.approx(np.mean(list(map(len, texts))) + 3.5)
        assert row["intervals"]["length"][0] < row["length"]
        assert (row["correct"], row["no_answer"]) == pytest.approx((np.mean(["e" in text for text in texts]), 0))
        assert row["majority"] is None
    assert "length" in result["rows"][1]["differences"]
    assert result["leader"] == max(result["rows"], key=lambda row: row["length"])["name"]
    assert [family["name"] for family in result["equal_budget"]["families"]] == ["mine.py:sharp", "min-p"]
    assert "length" in (tmp_path / "out/report.html").read_text()


def test_an_own_check_may_name_answers_which_then_vote(study, given):
    def first_word(text, record):
        return (text.split()[0], text.startswith("yes")) if text else None

    def name(text, record):
        return 1

    systems = {"a": given([["yes sir", "no", "no way", ""]] * 6)}
    (row,) = study(**TASK | {"check": first_word}, figures=[name], systems=systems)["rows"]
    assert [row[key] for key in ("correct", "majority", "no_answer", "name", "own_name")] == [0.25, 0, 0.25, "a", 1]
    with pytest.raises(InputError, match="failed on the prompt 1: ValueError: it returned 'no'"):
        study(**TASK | {"check": lambda text, record: "no"}, systems=systems)


@pytest.mark.parametrize("data", [[{"prompt": "The cat"}, {"prompt": "A dog"}], [tiny.chat("Hi"), tiny.chat("Yo")]])
def test_prompts_with_no_reference_get_the_figures_that_need_none(study, base, data):
    result = study(data=data, seeds=2, judge=base, max_new_tokens=4, systems={"a": {"model": base}})
    (row,) = result["rows"]
    assert row["judge_nll"] > 0 <= row["seed_overlap"]
    assert not row.keys() & {"chrf", "judge_distance", "js", "correct"}
    assert (result["true"], result["leader"]) == (None, None)


def test_tune_chooses_by_a_task_and_by_own_functions(cli, base, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    task = "--data", tiny.write_lines(tmp_path / "sums.jsonl", SUMS), "--template", r"{question}\nA:", "--json"
    task += "--max-new-tokens", 2, "--family", "top-k", "--family", "min-p", "--check", tmp_path / "mine.py:has_e"
    for metric, key in ("correct", "correct"), (tmp_path / "mine.py:length", "length"):
        run = cli("tune", base, *task, "--metric", metric)
        assert run.status == 0, run.err
        result = json.loads(run.out)
        passed_over = {
            warning["row"] for warning in result["warnings"] if warning["kind"] == "empty" and key == "length"
        }
        eligible = [row["text"][key] for row in result["sweep"] if row["decoder"] not in passed_over]
        assert result["decoders"][0]["text"][key] == max(eligible) > 0
        assert (result["equal_budget"]["lead"], result["equal_budget"]["settings"]) == (key, 8)
    assert result["text"]["examples"][0]["prompt"] == "0 + 1?\nA:"


def test_tune_gives_all_families_as_many_settings_or_says_that_it_did_not(trained, caplog):
    result = sparsetext.tune(trained, [tiny.text(3)])
    assert set(Counter(row["family"] for row in result["sweep"]).values()) == {8}
    assert set(result["settings_tried"].values()) == {8}
    assert "softmax" in [row["decoder"] for row in result["sweep"]]
    assert "same number" not in caplog.text
    result = sparsetext.tune(trained, [tiny.text(3)], families=["entmax", "min-p"], alphas=[1.2, 1.5])
    assert "same number of settings (entmax 16, min-p 8)" in result["warnings"][-1]["message"] in caplog.text
