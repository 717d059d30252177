"""Files as people and programs save them, and what each once did to a study."""

import csv
import json
import unicodedata

import pytest
from pyarrow import parquet

import sparsetext
from sparsetext import InputError
from sparsetext.common.text import joined
from sparsetext.data.prompts import read_prompts
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.study import read_config
from tests import tiny
from tests.studies import bare
from tests.studies.bare import given_texts, read_samples

CASES = [Prompt(n, tiny.text(1, n).strip(), " " + tiny.text(3, 500 + n).strip()) for n in range(24)]
OTHERS = [" " + tiny.text(3, 900 + n).strip() for n in range(24)]
SMALL = {"prompts": 4, "max_new_tokens": 6, "max_tokens": 100}


@pytest.fixture
def reader(judge):
    return sparsetext.load(judge)


def benched(prompts, systems, **keys):
    """Each system's row without its names and differences, and the whole result."""
    result = bare.of_texts(prompts, systems, **keys)
    return {row["name"]: row | {"name": "", "system": "", "differences": {}} for row in result["rows"]}, result


def studied(folder, settings, **files):
    for name, content in files.items():
        (folder / name.replace("_", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "study.yaml").write_text(settings)
    return bare.study(folder / "study.yaml", folder / "out")


def picked(path):
    return bare.picked(path, 9, 8, 40)


def test_empty_texts_are_counted_and_help_in_no_figure(reader):
    gaps = [case.reference if case.id < 3 else ["", " \n", "\u200b"][case.id % 3] for case in CASES]
    rows, _ = benched(CASES, {"gaps": gaps, "all": OTHERS}, judge=reader)
    assert (rows["gaps"]["empty"], rows["all"]["empty"]) == (21 / 24, 0)
    assert 0 == rows["all"]["intervals"]["empty"][0] < rows["all"]["intervals"]["empty"][1] < 0.2
    for key in "judge_distance", "judge_gap", "repetition", "self_bleu":
        assert rows["gaps"][key] > rows["all"][key]
    for lead in rows["all"]["intervals"].keys() - {"ended"}:
        _, verdict = benched(CASES, {"gaps": gaps, "all": OTHERS}, judge=reader, lead=lead)
        assert (verdict["leader"], verdict["level_with_leader"], verdict["barred"]) == ("all", [], ["gaps"]), lead
    assert [doubt["message"] for doubt in verdict["warnings"] if doubt["row"]] == ["gaps left 21 of 24 texts empty."]


def test_nothing_leads_where_nothing_was_written(reader):
    _, result = benched(CASES, {"a": [""] * 24, "b": [" "] * 24}, judge=reader)
    assert result["leader"] is None


@bare.uses_mauve
def test_empty_texts_lower_mauve(tmp_path):
    true = [case.reference for case in CASES[:12]]
    systems = {"gaps": true[:3] + [""] * 9, "none": [""] * 12, "all": true}
    rows, _ = benched(CASES[:12], systems, mauve=tiny.save(tmp_path / "gpt2"))
    assert 0 < rows["none"]["mauve"] < rows["gaps"]["mauve"] < 0.2 < 0.9 < rows["all"]["mauve"]


def test_the_same_text_for_every_seed_is_seen():
    fresh = [[tiny.text(3, 4 * n + seed) for seed in range(4)] for n in range(8)]
    rows, result = benched(CASES[:8], {"stuck": [own[:1] * 4 for own in fresh], "fresh": fresh})
    assert rows["fresh"]["intervals"]["seed_overlap"][1] < 0.6 < rows["stuck"]["seed_overlap"] == 1
    assert [(d["row"], d["kind"]) for d in result["warnings"] if d["row"]] == [("stuck", "same_seeds")]


@pytest.mark.parametrize(
    ("prompt", "text", "whole"),
    [
        ("Peru is", "Lima", "Peru is Lima"),
        ("Peru is", " Lima\r\n", "Peru is Lima"),
        ("Peru is ", " Lima", "Peru is Lima"),
        ("Answer:", "$5", "Answer: $5"),
        ('He said "no."', '"Why?"', 'He said "no." "Why?"'),
        ("in 1990 .", "Then", "in 1990 . Then"),
        ("2 + 2 =", "4", "2 + 2 = 4"),
        ("Peru is", ", I think", "Peru is, I think"),
        ("Peru", "'s capital", "Peru's capital"),
        ('He said "', "No", 'He said "No'),
        ("print(", "x)", "print(x)"),
        ("a well-", "known", "a well-known"),
        ("def f():\n", "    pass", "def f():\n    pass"),
        ("首都是", "利马", "首都是利马"),
    ],
)
def test_one_rule_joins_a_prompt_and_its_text(prompt, text, whole):
    assert prompt + joined(prompt, text) == whole


def test_a_tables_cells_are_judged_and_scored_with_the_space_between_them(tmp_path, judge, base):
    def result(name, prompt, reference):
        (folder := tmp_path / name).mkdir()
        settings = f"data: a.csv\njudge: {judge}\nsystems: {{true: {{texts: b.csv}}, m: {{model: {base}}}}}"
        a, b = f'prompt,reference\n{prompt},"{reference}"\n', 'id,text\n1,"Lima, on the coast"\n'
        return studied(folder, settings + "\nmax-new-tokens: 2", a_csv=a, b_csv=b)

    typed, spaced = result("a", "Peru is", "Lima, on the coast"), result("b", "Peru is", " Lima, on the coast")
    assert typed["true"] == spaced["true"] == result("c", "Peru is ", "Lima, on the coast")["true"]
    assert typed["rows"] == spaced["rows"]
    assert spaced["rows"][0]["judge_gap"] == spaced["rows"][0]["judge_distance"] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"prompt": "I see", "reference": ["one red ship", "a red boat", null]}'),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "Hi"}], "reference": ["one red ship", "a red boat"]}'),
        ("a.csv", 'prompt,reference\nI see,"[""one red ship"", ""a red boat""]"'),
        ("a.tsv", "prompt\treference\nI see\t['one red ship', 'a red boat']"),
    ],
)
def test_a_text_is_set_against_the_best_of_several_references(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (case,) = picked(tmp_path / name)
    rows, _ = benched([case], {"one": ["a red boat"]})
    assert (case.reference, rows["one"]["chrf"], rows["one"]["f1"]) == ("one red ship", 100, 1)


def test_other_commands_take_the_first_of_several_references_and_say_so(base):
    one, several = (
        sparsetext.evaluate(base, [{"prompt": "I see", "reference": true}]) for true in (" a ship", [" a ship", " it"])
    )
    assert (several["decoders"], several["dropped"]) == (one["decoders"], {"references after the first left out": 1})


def test_a_reference_that_only_looks_like_a_list_stays_a_text(tmp_path):
    (tmp_path / "a.csv").write_text('prompt,reference\nCount,"[1, 2]"\nSay,[sic] it\n')
    tiny.write_lines(tmp_path / "a.jsonl", [{"prompt": "As JSON", "reference": '["a", "b"]'}])
    found = [case.references for name in ("a.csv", "a.jsonl") for case in picked(tmp_path / name)]
    assert found == [("[1, 2]",), ("[sic] it",), ('["a", "b"]',)]


def test_texts_that_differ_only_in_how_they_were_saved_get_the_same_figures(reader):
    cases = [Prompt(c.id, c.content, f'{c.reference} That café isn\'t "new"...\nNo.') for c in CASES[:4]]
    saved = {
        "as it is": str,
        "stripped": str.strip,
        "with line ends": lambda text: text.replace("\n", "\r\n") + "\r\n",
        "decomposed": lambda text: unicodedata.normalize("NFD", text),
        "typeset": lambda text: text.replace("'", "\u2019").replace('"new"...', "\u201cnew\u201d\u2026"),
        "from a terminal": lambda text: f"\x1b[1;32m{text}\x1b[0m\0",
        "from a page": lambda text: "\ufeff" + text.replace(" caf", "\u00a0ca\u00adf"),
    }
    rows, _ = benched(cases, {name: [save(c.reference) for c in cases] for name, save in saved.items()}, judge=reader)
    assert [rows["as it is"][key] for key in ("chrf", "f1", "judge_distance", "judge_gap")] == [100, 1, 0, 0]
    assert rows == dict.fromkeys(saved, rows["as it is"])


def test_the_true_text_is_known_without_the_white_space_that_it_began_with(reader):
    cases = [Prompt(n, "It rained", true, is_raw=True) for n, true in enumerate(["\n\nThen", " , and", "  again"])]
    rows, _ = benched(cases, {"stripped": [case.reference.strip() for case in cases]}, judge=reader)
    assert [rows["stripped"][key] for key in ("chrf", "f1", "judge_distance", "judge_gap")] == [100, 1, 0, 0]


def test_reading_a_long_cell_leaves_the_csv_modules_limit_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "a.csv").write_text(f"prompt,reference\nSay,{'a' * (limit + 1)}\n")
    assert len(picked(tmp_path / "a.csv")[0].reference) == csv.field_size_limit() + 1 == limit + 1


@pytest.mark.parametrize(
    "shaped", [str, lambda text: [{"role": "user", "content": text}], lambda text: f"<|user|>\n{text}\n<|assistant|>"]
)
def test_a_text_for_another_prompt_is_refused_in_a_chat_too(tmp_path, shaped):
    prompts = "Who are you?", "Who are you? And why?", "Where is Lima?"
    data = [{"prompt": prompt, "reference": "No"} for prompt in prompts]
    cases = bare.picked(data, 3, chat=True)

    def read(*order):
        records = ({"id": n, "prompt": shaped(prompts[at]), "text": "x"} for n, at in enumerate(order, 1))
        return given_texts(tiny.write_lines(tmp_path / "a.jsonl", records), cases)

    assert len(read(0, 1, 2)) == 3
    for order in (2, 1, 0), (1, 1, 2):
        with pytest.raises(InputError, match="line 1: this is not the prompt"):
            read(*order)


def test_each_file_has_its_own_encoding(tmp_path):
    settings = "data: a.csv\nencoding: cp1252\nsystems: {a: {texts: b.csv}, b: {texts: c.csv, encoding: utf-16}}"
    data, texts = "prompt,reference\nThe,café\n".encode("cp1252"), "id,text\n1,café\n"
    studied(tmp_path, settings, a_csv=data, b_csv=texts, c_csv=texts.encode("utf-16"))
    assert [(s["reference"], s["text"]) for s in read_samples(tmp_path / "out")] == [("café", "café")] * 2


def test_yaml_is_read_as_it_was_typed(tmp_path):
    names = ["1.1", "1.10", "0500", "no", "1e3", "2024-01-01", "1:30", "null"]
    systems = "".join(f"  {name}: {{<<: *one}}\n" for name in names[1:])
    (tmp_path / "a.yaml").write_text(
        "data: 2024\nprompts: 010\nstop: ['\\n', \"\\t\", 0.50]\nbaseline: 1.10\n"
        f"systems:\n  1.1: &one {{model: m}}\n{systems}"
    )
    plan = read_config(tmp_path / "a.yaml")
    assert (list(plan.systems), plan.baseline, plan.prompts, plan.stop) == (names, "1.10", 10, ["\n", "\t", "0.50"])


def test_missing_values_are_named(tmp_path, caplog):
    texts = tiny.write_lines(tmp_path / "a.jsonl", [{"id": 0, "text": "x"}, {"id": 1, "text": None}])
    with pytest.raises(InputError, match="line 2: the text is missing"):
        given_texts(texts, CASES[:2])
    (tmp_path / "a.csv").write_text("id,prompt,reference\nq1,Hi,there\nq2,,you\nq3,Bye,\n")
    assert [case.id for case in picked(tmp_path / "a.csv")] == ["q1", "q2"]
    assert [prompt.id for prompt in read_prompts(tmp_path / "a.csv")] == ["q1", "q3"]
    for named in "empty prompt: 1, such as 'q2'", "skipped: 1, such as 'q3'", "a.csv, line 3":
        assert named in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,answer\n0,x\n", r"expected 'id' with 'text', but found 'id', 'answer'\. Rename them\.$"),
        ("a.jsonl", '[\n {"id": 0, "text": "x"}\n]', r"End its name in \.json"),
    ],
)
def test_a_file_of_texts_in_another_shape_is_told_what_to_change(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        given_texts(tmp_path / name, CASES[:1])


def test_a_key_means_the_same_in_evaluate_and_in_a_study(trained, tmp_path):
    data = tiny.write_lines(tmp_path / "chats.jsonl", [tiny.chat(tiny.text(1, n), tiny.text(2, n)) for n in range(8)])
    decoders = ["greedy", "top-k:3", "top-k:4"]
    scored = sparsetext.evaluate(trained, data, decoders=decoders, continuations=8, max_new_tokens=7)
    settings = (
        f"data: chats.jsonl\nmax-new-tokens: 7\nsystems: {{a: {{model: {trained}, decoder: {json.dumps(decoders)}}}}}"
    )
    result = studied(tmp_path, settings)
    for one, other in (
        (scored["generated"]["decoders"][0], result["rows"][0]),
        (scored["generated"]["human"], result["true"]),
    ):
        keys = one.keys() & all_metrics().keys() - {
            "unique_words",
            "seq_rep_4",
            *(f"equal_distinct_{n}" for n in range(1, 5)),
        }
        assert {key: one[key] for key in keys} == pytest.approx({key: other[key] for key in keys})
    assert scored["generated"]["leader"] in decoders
    written = scored["generated"]["decoders"]
    for rows in [*scored["decoders"], *written], result["rows"]:
        gaps = [pair for row in rows for pair in row.get("differences", {}).items()]
        for key, gap in gaps:
            assert gap["confidence"] == 1 - 0.05 / (3 if key == "chrf" else len(gaps))
            low, high = gap["interval"] or (0, 0)  # a lead has none where too few prompts differ
            assert gap["significant"] == (low > 1e-7 or high < -1e-7)
            assert gap["significant_corrected"] == gap["significant"]


def test_one_difference_has_one_interval(base, corpus):
    families = ["min-p", "top-p", "eta", "top-k"]
    tuned = sparsetext.tune(base, corpus, families=families, match_support=200, block_size=16, max_tokens=200)
    for row in tuned["decoders"][1:]:
        assert row["differences"]["epsilon_perplexity"].items() <= tuned["leader_tests"][row["decoder"]].items()
        assert row["differences"]["epsilon_perplexity"]["confidence"] == 1 - 0.05 / 6
    result = bare.of_texts(CASES, {"first": OTHERS, "best": [case.reference for case in CASES]})
    from_baseline, from_leader = result["rows"][1]["differences"]["chrf"], result["leader_tests"]["first"]
    assert from_baseline["interval"] == pytest.approx([-bound for bound in reversed(from_leader["interval"])])
    assert from_baseline["confidence"] == from_leader["confidence"]


def test_a_second_writer_of_one_per_token_file_is_refused(base, corpus, tmp_path):
    path, refusals = tmp_path / "tokens.parquet", []

    def starts_another(logits):
        if not refusals:
            with pytest.raises(InputError, match="Another job is writing") as refusal:
                sparsetext.evaluate(base, corpus, max_tokens=20, per_token=path)
            refusals.append(refusal)
        return logits.softmax(-1)

    result = sparsetext.evaluate(base, corpus, decoders=starts_another, max_tokens=50, per_token=path)
    assert (len(refusals), parquet.read_table(path).num_rows) == (1, result["tokens"])
    assert list(tmp_path.iterdir()) == [path]


def test_a_family_can_be_tuned_at_a_temperature(cli, base, corpus, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sparsetext\npower = sparsetext.family(lambda logits, n: (n * logits).softmax(-1), [1, 2])"
    )
    names = ["min-p", "min-p@2", "entmax@0.5", "p-less@2", f"{tmp_path}/mine.py:power@2"]
    options = "--data", corpus, "--max-tokens", 100, "--json", *(f"--family={name}" for name in names)
    free, matched = (json.loads(cli("tune", base, *options, *more).out) for more in ((), ("--match-support", 200)))
    for result in free, matched:
        assert {row["family"] for row in result["decoders"]} == set(names)
        assert all(row["decoder"].partition("@")[2] == row["family"].partition("@")[2] for row in result["sweep"])
    supports = {row["family"]: row["support_mean"] for row in matched["decoders"]}
    assert matched["unmatched"] == [row["decoder"] for row in matched["decoders"][3:]]
    assert [supports[name] for name in names[:3]] == pytest.approx([200] * 3, rel=0.02)
    assert {matched["leader"], *matched["leader_tests"]} == {row["decoder"] for row in matched["decoders"][:3]}
    assert matched["leader"] == matched["baseline"]


def test_tune_aims_at_a_function(base, corpus):
    def brevity(text, record):
        return len(record["reference"]) - len(text) - 500

    result = sparsetext.tune(base, corpus, metric=brevity, families=["top-k"], **SMALL)
    (best,), examples = result["decoders"], result["text"]["examples"]
    own = [brevity(each["texts"][best["decoder"]], each) for each in examples]
    assert best["text"]["brevity"] == sum(own) / 4 == max(row["text"]["brevity"] for row in result["sweep"])
    assert best["text"]["intervals"]["brevity"][0] < best["text"]["brevity"]
    assert (result["lead"], result["figures"]["brevity"]["better"]) == ("brevity", 1)
    with pytest.raises(InputError, match="failed on the prompt 1: TypeError"):
        sparsetext.tune(base, corpus, metric=lambda text, record: None, families=["p-less@1"], order="file", **SMALL)


@pytest.mark.parametrize("key", ["judge_distance", "seed_overlap", "mean_words"])
def test_tune_aims_at_any_figure(base, corpus, judge, key):
    result = sparsetext.tune(base, corpus, metric=key, judge=judge, families=["top-k"], **SMALL)
    aim = 0 if all_metrics()[key].info.better else result["text"]["true"][key]
    misses = {row["decoder"]: abs(row["text"][key] - aim) for row in result["sweep"] if not row["text"]["empty"]}
    assert misses[result["leader"]] == min(misses.values()) < max(misses.values())
