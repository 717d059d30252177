"""What reports say, and which differences they mark."""

import copy

import pytest

import sparsetext
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.overview_report import overview_report
from sparsetext.studies.report.scored_report import scored_report
from sparsetext.studies.report.study_report import study_report
from sparsetext.studies.folder import upgraded
from tests import tiny
from tests.report import made_up

SMALL = {"block_size": 16, "max_tokens": 200}


def marked(report):
    return [(row.label.name, cell) for t in report.tables() for row in t.rows for cell in row.cells if cell.mark]


def standings(table):
    return {row.label.name: row.cells[1].word for row in table.rows if row.cells[1].word}


def given(*names):
    return [(name, name, None, None) for name in names]


@pytest.fixture
def tuned():
    return made_up.committed("language-modelling/cross-entropy-0.tune")


def test_a_near_tie_is_called_one_though_both_beat_the_baseline():
    report = study_report(made_up.study(given("ours", "rival", "weak"), values=[0.196, 0.197, 0.4])[0])
    assert report.answer == [
        "ours is first by judge distance (0.196; lower is better), but it is a tie.",
        "It is level with rival. It is clearly ahead of weak.",
    ]
    assert standings(report.table) == {"ours": "first", "rival": "level", "weak": "behind"}
    assert "Too few prompts" in report.doubts[0]


def test_a_clear_lead_is_called_one():
    report = study_report(made_up.study(given("weak", "ours", "rival"), values=[0.4, 0.1, 0.3])[0])
    assert report.answer == [
        "ours leads by judge distance (0.100; lower is better).",
        "It is clearly ahead of rival and weak.",
    ]


def test_an_earlier_releases_study_claims_no_test_that_it_lacks():
    result = upgraded(made_up.earlier_study())
    report = study_report(result)
    assert "not tested against" in report.answer[1]
    assert list(standings(report.table).values()).count("not tested") == len(result["rows"]) - 2


def test_unequal_supports_get_no_colour_and_an_answer_at_equal_support(tuned):
    rows = {row["decoder"]: row for row in made_up.committed("language-modelling/cross-entropy-0.test")["decoders"]}
    narrow, wide = rows["min-p:0.1"], rows["top-p:0.9"]
    assert wide["support_mean"] > 20 * narrow["support_mean"]
    assert wide["epsilon_perplexity"] < narrow["epsilon_perplexity"]
    assert wide["differences"]["epsilon_perplexity"]["significant"]
    narrow.pop("differences")
    run = {**tuned, "kind": "evaluate", "baseline": "min-p:0.1", "decoders": [narrow, wide]}
    report = scored_report(run)
    assert marked(report) == []
    assert report.answer[0].startswith(f"At an equal support of {narrow['support_mean']:.1f}, min-p leads")
    assert "their own figures do not compare" in report.answer[1]
    del run["sweep"]
    assert "cannot be ranked" in scored_report(run).answer[0]


def test_evaluate_tests_the_leader_against_all_at_its_support(base):
    decoders = ["top-k:20@0.3", "top-k:20", "top-k:20@0.4", "top-k:200"]
    result = sparsetext.evaluate(base, [tiny.text(40)], decoders=decoders, epsilon=1e-4, **SMALL)
    perplexities = {row["decoder"]: row["epsilon_perplexity"] for row in result["decoders"][:3]}
    leader = min(perplexities, key=perplexities.get)
    assert result["leader"] == leader != result["baseline"]
    gaps = {name: value - perplexities[leader] for name, value in perplexities.items() if name != leader}
    assert {name: test["difference"] for name, test in result["leader_tests"].items()} == pytest.approx(gaps)
    report = scored_report(result)
    assert standings(report.table)["top-k:200"] == "other support"
    assert "not tested" not in standings(report.table).values()
    assert "top-k:200" not in dict(marked(report))
    assert "leader" not in sparsetext.evaluate(base, [tiny.text(9)], decoders=["greedy", "softmax"], **SMALL)


def test_a_family_that_cannot_reach_the_support_is_set_apart(tuned):
    short = tuned["decoders"][2]
    short |= {"support_mean": 99.0, "epsilon_perplexity": 1.0}
    report = scored_report(tuned)
    assert list(standings(report.table).items())[-1] == (short["decoder"], "unmatched")
    assert f"{short['decoder']} at 99.0" in report.doubts[0]
    assert short["decoder"] not in [*dict(marked(report)), *(bar.label.name for bar in report.chart.bars)]


def test_a_mark_needs_digits_that_show_the_difference(tuned):
    gaps = [gap for row in tuned["decoders"][1:] for gap in row["differences"].values()]
    assert any(gap["significant"] and abs(gap["difference"]) < 5e-5 for gap in gaps)
    cells = [cell for _, cell in marked(scored_report(tuned))]
    assert len(cells) > 20
    assert all(float(text.replace(",", "")) for cell in cells for text in (cell.value, *cell.bounds))


def test_one_far_row_does_not_squeeze_the_plot(tuned):
    chart = scored_report(tuned).chart
    assert [bar.label.name for bar in chart.bars] == [row["decoder"] for row in tuned["decoders"][:-1]]
    assert "first 8 of 9. The next is far off the scale" in chart.caption


def test_tuning_by_text_leads_with_its_figure_and_shows_texts(base):
    options = {"families": ["top-k", "min-p"], "prompts": 6, "max_new_tokens": 4}
    result = sparsetext.tune(base, [tiny.text(120)], metric="chrf", **options, **SMALL)
    report = scored_report(result)
    assert "by chrF" in report.answer[0]
    assert [column.label for column in report.table.columns[:2]] == ["chrF", "standing"]
    (test,) = result["leader_tests"].values()
    assert float(report.table.rows[1].cells[1].value) == pytest.approx(test["difference"], abs=0.05)
    texts = [sample[2] for sample in report.samples["prompts"][0]["samples"]]
    assert len(texts) == 2


def test_runs_on_one_text_are_ranked_together_and_others_are_not():
    runs = [made_up.committed(f"language-modelling/{arm}-0.test") for arm in ("cross-entropy", "floormax")]
    found = standings(overview_report(runs, Palette()).table)
    assert found["floormax:2e-5 on floormax-0"] in ("level", "behind")
    assert found["softmax on cross-entropy-0"] == "other support"
    other = overview_report([runs[0], {**copy.deepcopy(runs[1]), "tokens": 5}], Palette())
    assert "do not compare" in other.answer[0]
    assert marked(other) == []


def test_a_task_opens_with_the_equal_budget_and_the_table_by_temperature():
    result = made_up.study(made_up.grid_rows(), task=True)[0]
    report, rows = study_report(result), {row["name"]: row for row in result["rows"]}
    assert report.answer[0].startswith(f"With 3 settings for each family, {result['equal_budget']['leader']} ")
    assert [column.label for column in report.table.columns] == ["T = 0.7", "T = 1", "T = 1.5"]
    greedy, *lines = report.table.rows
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
    assert [words for words in settings if words not in report.method] == []


@pytest.mark.parametrize(
    ("margin", "said"),
    [
        (0.1, ["most typical system (5.00 of 6), by a clear margin", "prefer ours to base, and base to weak."]),
        (0.6, ["(5.00 of 6), but its interval overlaps with base.", "no clear preference for or against base"]),
    ],
)
def test_a_rated_study_opens_with_what_raters_say_too(margin, said):
    result = made_up.study(given("weak", "ours", "base"))[0]
    figures = {"weak": (2, 0.3), "ours": (5, 0.7), "base": (4, None), "true text": (6, 0.9)}
    rows = [{"name": name, "rating": rating, "win_rate": wins} for name, (rating, wins) in figures.items()]
    for row in rows:
        row["intervals"] = {key: [row[key] - margin, row[key] + margin] for key in ("rating", "win_rate") if row[key]}
    tasks = {"choice": {"answers": 90, "raters": 3, "agreement": None}}
    result["ratings"] = {"tasks": tasks, "left_out": 0, "unattached": 0, "rows": rows, "notes": []}
    report = study_report(result)
    assert report.answer[-1].startswith("Raters find ours ")
    assert [words for words in said if words not in report.answer[-1]] == []
    assert "3 raters gave 90 answers" in report.method
