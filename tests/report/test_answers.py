"""What reports say, and which differences they mark."""

import numpy as np
import pytest

import sparsetext
from sparsetext.cli.output import show_result
from sparsetext.studies.combine import combined
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.labels import letters_of
from sparsetext.studies.report.samples import explorer
from sparsetext.studies.result import Caveat, MetricInfo, Ratings, Score, Verdict
from sparsetext.studies.views import as_json
from tests import tiny
from tests.report import made_up
from tests.report.made_up import loaded, method_of, report_of

SMALL = {"block_size": 16, "max_tokens": 200}


def marked(report):
    return [(row.label.name, cell) for t in report.tables() for row in t.rows for cell in row.cells if cell.mark]


def standings(table):
    return {row.label.name: row.cells[1].word for row in table.rows if row.cells[1].word}


def given(*names):
    return [(name, name, None, None) for name in names]


@pytest.fixture
def tuned():
    return made_up.stored("cross-entropy-0.tune")


def test_a_near_tie_is_called_one_though_both_beat_the_baseline():
    report = build_report(made_up.study(given("ours", "rival", "weak"), values=[0.196, 0.197, 0.4]))
    assert report.answer == [
        "ours has the best judge distance (0.196; lower is better), but rival is not significantly worse.",
        "weak is significantly worse.",
    ]
    assert standings(report.table) == {"ours": "best", "rival": "n.s.", "weak": "worse"}
    assert "Too few prompts" in report.warnings[0]


def test_a_clear_lead_is_called_one():
    report = build_report(made_up.study(given("weak", "ours", "rival"), values=[0.4, 0.1, 0.3]))
    assert report.answer == [
        "ours has the best judge distance (0.100; lower is better).",
        "rival and weak are significantly worse.",
    ]


def test_an_earlier_releases_study_claims_no_test_that_it_lacks():
    result = loaded(made_up.stored("875cdeb-study"))
    report = build_report(result)
    assert "not tested against" in report.answer[1]
    assert list(standings(report.table).values()).count("not tested") == len(result.settings) - 2


def test_unequal_supports_get_no_colour_and_an_answer_at_equal_support(tuned):
    rows = {row["decoder"]: row for row in made_up.stored("cross-entropy-0.test")["decoders"]}
    narrow, wide = rows["min-p:0.1"], rows["top-p:0.9"]
    assert wide["support_mean"] > 20 * narrow["support_mean"]
    assert wide["epsilon_perplexity"] < narrow["epsilon_perplexity"]
    assert wide["differences"]["epsilon_perplexity"]["significant"]
    narrow.pop("differences")
    run = {**tuned, "kind": "evaluate", "baseline": "min-p:0.1", "decoders": [narrow, wide]}
    report = report_of(run)
    assert marked(report) == []
    assert report.answer[0].startswith(f"At an equal support of {narrow['support_mean']:.1f}, min-p has the best")
    assert "their own metrics do not compare" in report.answer[1]
    del run["sweep"]
    assert "cannot be ranked" in report_of(run).answer[0]


def test_evaluate_tests_the_leader_against_all_at_its_support(base):
    decoders = ["top-k:20@0.3", "top-k:20", "top-k:20@0.4", "top-k:200"]
    result = sparsetext.evaluate(base, [tiny.text(40)], decoders=decoders, epsilon=1e-4, **SMALL)
    perplexities = {row["decoder"]: row["epsilon_perplexity"] for row in result["decoders"][:3]}
    leader = min(perplexities, key=perplexities.get)
    assert result["leader"] == leader != result["baseline"]
    gaps = {name: value - perplexities[leader] for name, value in perplexities.items() if name != leader}
    assert {name: test["difference"] for name, test in result["leader_tests"].items()} == pytest.approx(gaps)
    report = report_of(result)
    assert standings(report.table)["top-k:200"] == "other support"
    assert "not tested" not in standings(report.table).values()
    assert "top-k:200" not in dict(marked(report))
    assert "leader" not in sparsetext.evaluate(base, [tiny.text(9)], decoders=["greedy", "softmax"], **SMALL)


def test_one_block_has_no_test_and_claims_none(base):
    decoders = ["top-k:20@0.3", "top-k:20"]
    report = report_of(sparsetext.evaluate(base, ["The cat sees the moon."], decoders=decoders))
    assert list(standings(report.table).values()) == ["best", "not tested"]
    assert "significantly" not in " ".join(report.answer)


def test_a_gap_on_too_few_prompts_is_tested_and_not_significant(tmp_path):
    data = [{"prompt": f"{n} + 0?", "answer": n} for n in range(3)]
    for name, error in ("right", 0), ("wrong", 9):
        tiny.write_lines(tmp_path / f"{name}.jsonl", [{"id": n + 1, "text": str(n + error)} for n in range(3)])
    systems = {name: {"texts": tmp_path / f"{name}.jsonl"} for name in ("right", "wrong")}
    result = sparsetext.study({"data": data, "check": "number", "systems": systems}, tmp_path / "out")
    assert result["leader_tests"]["wrong"]["interval"] is None
    assert standings(report_of(result).table) == {"right": "best", "wrong": "n.s."}


def test_a_family_that_cannot_reach_the_support_is_set_apart(tuned):
    short = tuned["decoders"][2]
    short |= {"support_mean": 99.0, "epsilon_perplexity": 1.0}
    report = report_of(tuned)
    assert list(standings(report.table).items())[-1] == (short["decoder"], "unmatched")
    assert f"{short['decoder']} at 99.0" in report.warnings[0]
    assert short["decoder"] not in [*dict(marked(report)), *(bar.label.name for bar in report.chart.bars)]


def test_a_mark_needs_digits_that_show_the_difference(tuned):
    gaps = [gap for row in tuned["decoders"][1:] for gap in row["differences"].values()]
    assert any(gap["significant"] and abs(gap["difference"]) < 5e-5 for gap in gaps)
    cells = [cell for _, cell in marked(report_of(tuned))]
    assert len(cells) > 20
    assert all(float(text.replace(",", "")) for cell in cells for text in (cell.value, *cell.bounds))


def test_one_far_row_does_not_squeeze_the_plot(tuned):
    chart = report_of(tuned).chart
    assert [bar.label.name for bar in chart.bars] == [row["decoder"] for row in tuned["decoders"][:-1]]
    assert "first 8 of 9. The next is far off the scale" in chart.caption


def test_tuning_by_text_leads_with_its_metric_and_shows_texts(base):
    options = {"families": ["top-k", "min-p"], "prompts": 6, "max_new_tokens": 4}
    result = sparsetext.tune(base, [tiny.text(120)], metric="chrf", **options, **SMALL)
    report = report_of(result)
    assert "best chrF" in report.answer[0]
    assert [column.label for column in report.table.columns[:2]] == ["chrF", "difference"]
    (test,) = result["leader_tests"].values()
    (single_settings,) = report.sections[0].tables
    assert float(single_settings.rows[1].cells[1].value) == pytest.approx(test["difference"], abs=0.05)
    texts = [sample[2] for sample in explorer(report.settings, report.result.samples)["prompts"][0]["samples"]]
    assert len(texts) == 2


def test_runs_on_one_text_are_ranked_together_and_others_are_not():
    runs = [made_up.stored(f"{arm}-0.test") for arm in ("cross-entropy", "floormax")]
    found = standings(build_report(combined(list(map(loaded, runs)))).table)
    assert found["floormax:2e-5 on floormax-0"] in ("n.s.", "worse")
    assert found["softmax on cross-entropy-0"] == "other support"
    other = build_report(combined([loaded(runs[0]), loaded({**runs[1], "tokens": 5})]))
    assert "do not compare" in other.answer[0]
    assert marked(other) == []


def test_a_task_opens_with_the_equal_budget_and_then_the_table_by_temperature():
    report = build_report(made_up.study(made_up.grid_rows(), task=True))
    result = as_json(report.result)
    rows = {row["name"]: row for row in result["rows"]}
    assert report.answer[0].startswith(f"With 3 settings for each family, {result['equal_budget']['leader']} ")
    assert (report.table.rows[0].label.name, report.chart.name) == (result["equal_budget"]["leader"], "budget")
    (by_temperature,) = report.sections[0].tables
    assert [column.label for column in by_temperature.columns] == ["T = 0.7", "T = 1", "T = 1.5"]
    greedy, *lines = by_temperature.rows
    assert [(cell.value, cell.span) for cell in greedy.cells] == [(f"{rows['greedy']['correct']:.3f}", 3)]
    cells = {
        f"{line.label.name}@{t}": cell for line in lines for t, cell in zip((0.7, 1, 1.5), line.cells, strict=True)
    }
    assert {name: cell.value for name, cell in cells.items()} == {
        n: f"{rows[n]['correct']:.3f}" for n in list(rows)[1:]
    }
    on_top = {result["leader"], *result["level_with_leader"]} - {"greedy"}
    assert {name for name, cell in cells.items() if cell.is_bold} == on_top

    charts, tables = ({part.name: part for part in parts} for parts in (report.charts(), report.tables()))
    assert [point.y for point in charts["temperature"].curves[1].points] == [
        rows[f"top-p:0.9@{t}"]["correct"] for t in (0.7, 1, 1.5)
    ]
    at_three = {f["name"]: f"{f['curve'][:3][-1]['value']:.3f}" for f in result["equal_budget"]["families"]}
    assert {row.label.name: row.cells[0].value for row in tables["budget"].rows} == at_three
    assert [len(curve.points) for curve in charts["budget"].curves] == [1, 6, 6, 3, 3]
    wins = {bar.label.name: bar.value for bar in charts["referee"].bars}
    assert wins == {name: row["referee_win_rate"] for name, row in rows.items() if name != result["baseline"]}
    assert "model-labelled" in charts["referee"].caption
    assert "model-labelled" in tables["referee"].title
    assert all(result["baseline"] in tables[name].note for name in ("referee", "referee-pairs", "referee-checks"))
    assert len(charts["own-rhymes"].bars) == len(rows)
    settings = "2 worked examples", "Llama-3.1-8B-Instruct wrote 2 samples", "bfloat16", "best of 3 settings", "Wilson"
    assert [words for words in settings if words not in method_of(report)] == []


@pytest.mark.parametrize(
    ("margin", "said"),
    [
        (0.1, ["most typical system (5.00 of 6), by a clear margin", "prefer ours to base, and base to weak."]),
        (0.6, ["(5.00 of 6), but its interval overlaps with base.", "no clear preference for or against base"]),
    ],
)
def test_a_rated_study_opens_with_what_raters_say_too(margin, said):
    result = made_up.study(given("weak", "ours", "base"))
    ratings = {"weak": (2, 0.3), "ours": (5, 0.7), "base": (4, None), "true text": (6, 0.9)}

    def score(value):
        return Score(value=value, interval=value and [value - margin, value + margin])

    rows = [{"name": n, "scores": {"rating": score(r), "win_rate": score(wins)}} for n, (r, wins) in ratings.items()]
    tasks = {"choice": {"answers": 90, "raters": 3, "agreement": None}}
    result.ratings = Ratings(tasks=tasks, left_out=0, unattached=0, rows=rows, notes=[])
    report = build_report(result)
    assert report.answer[-1].startswith("Raters find ours ")
    assert [words for words in said if words not in report.answer[-1]] == []
    assert "3 raters gave 90 answers" in method_of(report)


def test_one_difference_has_one_interval_with_its_true_level():
    report = build_report(made_up.study(given("weak", "rival", "ours"), values=[0.4, 0.3, 0.1]))
    tables = {table.name: table for table in report.tables()}
    assert "95% intervals (judge distance) and 98.3% intervals (difference)" in report.table.caption
    assert "98.3% interval of the difference" in report.chart.caption
    from_baseline = tables["judge-differences"]
    assert from_baseline.levels == "98.3% intervals (judge distance) and 99.95% intervals (judge gap, judge NLL)"
    assert from_baseline.rows[0].cells[0].bounds == report.table.rows[2].cells[1].bounds
    assert tables["text-differences"].levels == "99.95% intervals"


def test_tune_gives_a_difference_the_same_interval_in_both_its_tables(base):
    result = sparsetext.tune(base, [tiny.text(40)], families=["top-k", "min-p", "top-p"], match_support=50, **SMALL)
    tables = {table.name: table for table in report_of(result).tables()}
    assert result["leader"] == result["baseline"]
    from_best = {row.label.name: row.cells[1]._replace(word="") for row in tables["ranking"].rows[1:]}
    assert from_best == {row.label.name: row.cells[0] for row in tables["tokens-differences"].rows}
    assert "98.3% intervals (difference)" in tables["ranking"].caption
    assert "98.3% intervals (ε-perplexity)" in tables["tokens-differences"].caption


def test_the_plot_and_the_table_that_open_a_page_back_its_headline():
    stored = made_up.committed("task-accuracy/svamp")
    for verdict in stored, stored["equal_budget"]:  # as if no sample had been cut
        verdict |= verdict.pop("provisional") | {"warnings": []}
    report = report_of(stored)
    at_the_line = {c.label.name: p.y for c in report.chart.curves for p in c.points if p.x == report.chart.x.rule}
    best = max(at_the_line, key=at_the_line.get)
    assert f"{best} has the best" in report.answer[0]
    assert report.table.rows[0].label.name == best


def test_so_do_those_that_compare_families_at_equal_diversity():
    report = report_of(made_up.stored("chat"))
    low, high = report.chart.x.band
    in_the_band = {
        curve.label.name: np.interp(np.linspace(low, high), *zip(*(p[:2] for p in curve.points), strict=True)).mean()
        for curve in report.chart.curves
        if curve.points[0].x <= low and high <= curve.points[-1].x
    }
    best = max(in_the_band, key=in_the_band.get)
    assert report.answer[0].startswith(f"At equal diversity, {best} has the best quality")
    assert [row.label.name for row in report.table.rows[: len(in_the_band)]] == sorted(
        in_the_band, key=in_the_band.get, reverse=True
    )


def test_families_that_alternate_in_the_file_each_get_their_own_letters():
    specs = [spec for n in range(1, 15) for spec in (f"min-p:{n / 100}", f"top-k:{n}")]
    report = build_report(made_up.study([(spec, spec.partition(":")[0], "model", spec) for spec in specs], seeds=0))
    assert [label.name for label in report.settings] == specs
    assert [row.label.name for row in report.key.rows] == specs[::2] + specs[1::2]
    curves = next(chart.curves for chart in report.charts() if chart.name == "quality-self-bleu")
    assert {curve.label.name: curve.label.key for curve in curves} == {"min-p": "A–N", "top-k": "O–AB", "reference": ""}
    assert [point.key for point in curves[0].points] == list("ABCDEFGHIJKLMN")
    assert letters_of(["AA", "A", "Z", "C", "B", "F"]) == "A–C,F,Z–AA"


def test_a_family_of_several_systems_gets_neighbouring_letters():
    stored = made_up.study(
        [(f"{n}", f"{n}", "model", f"{('min-p:0.', 'top-k:')[n % 2]}{n}") for n in range(2, 8)], task=True
    )
    first, second, *_ = stored.equal_budget.families
    first.rows, second.rows = ["2", "4", "6"], ["3", "5", "7"]
    stored.equal_budget.families = [first, second]
    budget = next(table for table in build_report(stored).tables() if table.name == "budget")
    assert {row.label.name: row.label.key for row in budget.rows} == {"2": "A–C", "3": "D–F"}


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/home/me/My Data/story sets/valid 2.txt", "story sets/valid 2.txt"),
        ("C:\\Users\\me\\data\\valid.txt", "data\\valid.txt"),
        ("Salesforce/wikitext", "Salesforce/wikitext"),
        ("/runs/a/model/", "a/model/"),
        (
            ", ".join(f"/corpus/shards/{n:05}.jsonl" for n in range(500)),
            ", ".join(f"shards/{n:05}.jsonl" for n in range(7)) + " and 493 more",
        ),
    ],
    ids=["spaces", "windows", "hub", "folder", "many"],
)
def test_a_page_names_its_data_by_the_end_of_the_path(tuned, path, shown):
    context = report_of({**tuned, "data": path}).context
    assert context.partition(" tokens of ")[2].startswith(shown)


def test_models_whose_paths_end_alike_can_be_told_apart():
    report = build_report(made_up.study([(name, name, f"{name}/out/final", "greedy") for name in "ab"]))
    assert [row.label.about for row in report.key.rows] == ["a/out/final with greedy", "b/out/final with greedy"]


@pytest.mark.parametrize("withheld", [("verdict",), ("budget",), ("verdict", "budget")])
def test_a_withheld_verdict_opens_with_its_reason_and_crowns_nobody(withheld):
    result = made_up.study(made_up.grid_rows(), task=True)
    verdicts = {"verdict": result.verdict, "budget": result.equal_budget.verdict}
    for name in withheld:
        verdicts[name].is_withheld = True
        verdicts[name].warnings.insert(0, Caveat(kind="undecided", message=f"No leader is named: {name}."))
    report = build_report(result)
    assert report.answer[0].endswith(f"o leader is named: {withheld[0]}.")
    assert " ".join(report.answer).count("has the best") == 2 - len(withheld)
    assert not [warning for warning in report.warnings if "No leader" in warning]
    tables = {table.name: table for table in report.tables()}
    for name, verdict in ("ranking", "verdict"), ("temperature", "verdict"), ("budget", "budget"):
        is_crowned = any(cell.is_bold or cell.word for row in tables[name].rows for cell in row.cells)
        assert is_crowned == (verdict not in withheld)
    values = [float(row.cells[0].value) for row in tables["budget"].rows]
    assert values == sorted(values, reverse=True)


def test_no_interval_of_a_share_reaches_below_0_or_above_1(capsys):
    result = made_up.study(given("weak", "rival", "ours"), task=True, values=[0.1, 0.9, 0.95])
    result.equal_budget = None
    result.verdict.tests["weak"].interval = [-1.2, -0.5]
    result.verdict.tests["rival"].interval = [-0.3, 0.2]
    result.settings[0].scores["correct"] = Score(value=0, interval=[0, 0.39])
    _, rival, weak = build_report(result).chart.bars
    assert (weak.interval[0], rival.interval[1]) == (0, 1)
    assert build_report(result).table.rows[2].cells[1].bounds == ("-1.000", "-0.500")
    show_result(result)
    assert "0.000 [0.000, 0.390]" in capsys.readouterr().out


def test_a_new_metric_joins_its_groups_table_and_a_new_group_gets_one():
    result = made_up.study(given("ours", "rival"))
    for key, group in ("commas", "length"), ("insults", "safety"):
        result.metrics[key] = MetricInfo(label=key, format=".1f", reading="", group=group)
        result.settings[0].scores[key] = Score(value=7)
    tables = {table.name: table for table in build_report(result).tables()}
    assert [tables[group].columns[-1].label for group in ("length", "safety")] == ["commas", "insults"]
    assert (tables["safety"].title, tables["safety"].rows[0].cells[0].value) == ("Safety", "7.0")


def test_a_part_of_the_prompts_is_called_one_and_the_method_says_how_it_was_chosen():
    result = made_up.study(given("ours") + made_up.grid_rows()[:1], prompts=8)
    result.generation.available_prompts = 400
    assert "8 of 400 prompts" in build_report(result).context
    assert all(words in method_of(build_report(result)) for words in ("in the data's order", "no chat template"))
    result.generation.order, result.generation.chat = "random", True
    assert all(words in method_of(build_report(result)) for words in ("at random", "through the model's chat template"))


def test_a_family_whose_curve_misses_the_support_is_named(tuned):
    rows = {row["decoder"]: row for row in made_up.stored("cross-entropy-0.test")["decoders"]}
    decoders = [{**rows[name], "differences": {}} for name in ("min-p:0.1", "top-p:0.9", "softmax")]
    report = report_of({**tuned, "kind": "evaluate", "baseline": "min-p:0.1", "decoders": decoders})
    assert report.answer[0].endswith("No curve gives a value there for softmax.")


def test_a_study_with_no_lead_prints_its_diversity(capsys):
    result = made_up.study(given("ours", "rival"))
    result.verdict = Verdict()
    show_result(result)
    printed = capsys.readouterr().out
    assert f"{result.settings[0].value('self_bleu'):.1f} ±" in printed.partition("Diversity")[2]
    assert "No metric ranks these systems." in printed
