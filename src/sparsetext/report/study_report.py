"""What a study's report says."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sparsetext.common.results import Verdict
from sparsetext.common.spreadsheets import as_csv
from sparsetext.common.study_results import Study, StudySample
from sparsetext.metrics.catalogue import RATED, Metric, figures_of
from sparsetext.report import topics
from sparsetext.report.budget import add_budget
from sparsetext.report.content import Report, Section
from sparsetext.report.labels import Label, Palette, key_of
from sparsetext.report.method import study_method
from sparsetext.report.ranking import TESTED_BY_PROMPT, Ranking, paired_verdict
from sparsetext.report.samples import explorer
from sparsetext.report.study_charts import by_temperature, huse_scatter, quality_curves
from sparsetext.report.tables import Entry, Table, figures_table, key_table

_ENOUGH_PROMPTS = 30
_LEFT_TO_THE_SPREADSHEET = "distinct_", "equal_distinct_3", "equal_distinct_4"
_BESIDE = {"correct": ("no_answer", "cut_off")}
BESIDE_TEXT = "repetition", "self_bleu"


def study_report(result: Study, samples: Sequence[StudySample] = (), palette: Palette | None = None) -> Report:
    entries, figures = _entries(result["rows"], palette or Palette()), figures_of(result)
    true = Entry(Label(result["true"]["name"]), result["true"]) if result.get("true") else None
    everyone, judge = [*entries, *([true] if true else [])], result["settings"]["judge"]
    context = f"{result['prompts']:,} prompts of {result['settings']['data']}" + (
        f", judged by {judge}" if judge else ""
    )
    report = Report("A study of what systems write", context, [], [], key=key_table(entries, "system"))
    if ranking := _ranking(result, entries, true, figures):
        _open_with(report, ranking, result.get("temperatures", []))
    else:
        report.answer = [
            "No figure ranks these systems.",
            "Give the study references, right answers, a referee or a `lead`.",
        ]
    if budget := result.get("equal_budget"):
        add_budget(report, budget, figures, [entry.label for entry in entries])
    if result["prompts"] < _ENOUGH_PROMPTS:
        report.doubts.append(f"With only {result['prompts']} prompts, the intervals may be too narrow.")
    if "ratings" in result:
        report.sections.append(_ratings(result, everyone))
        report.doubts += result["ratings"].get("warnings", [])
    report.sections += _figures(result, entries, true, figures, ranking.key if ranking else None)
    report.method, report.spreadsheets = study_method(result), _spreadsheets(result, everyone, figures)
    if samples:
        places = {(row["system"], row["decoder"]): place for place, row in enumerate(result["rows"])}
        report.samples = explorer([e.label for e in entries], ((places[s["system"], s["decoder"]], s) for s in samples))
    return report


def _entries(rows: Sequence[Mapping[str, Any]], palette: Palette) -> list[Entry]:
    """A curve is a system's family or, where that is crossed with temperatures, each of its values."""
    settings = Counter((row["system"], (row["decoder"] or "").partition("@")[0]) for row in rows)

    def label(place: int, row: Mapping[str, Any]) -> Label:
        setting = row["system"], (row["decoder"] or "").partition("@")[0]
        look = palette.look(row["family"] or "given texts", setting if settings[setting] > 1 else row["system"])
        about = f"{row['model']} with {row['decoder']}" if row.get("model") else "given texts"
        return Label(row["name"], key_of(place), about + ", served" * ("server" in row), look)

    return [Entry(label(place, row), row) for place, row in enumerate(rows)]


def _ranking(result: Study, entries: list[Entry], true: Entry | None, figures: Mapping[str, Metric]) -> Ranking | None:
    verdict: Verdict = result
    how_tested = TESTED_BY_PROMPT
    if "leader" not in result:
        key = "judge_gap" if result["settings"]["judge"] else "chrf"
        verdict, how_tested = paired_verdict(entries, key, figures[key], result["baseline"]), "It is paired by prompt."
    if not verdict.get("lead"):
        return None
    again = "The release that made this result tested rows only against the baseline. Run it again to test all."
    beside = _BESIDE.get(verdict["lead"], BESIDE_TEXT)
    return Ranking(entries, figures, verdict, beside, "system", how_tested, again * ("leader" not in result), true)


def _open_with(report: Report, ranking: Ranking, temperatures: Sequence[float]) -> None:
    """With the table of decoders by temperature, if the study is that grid, and else with the ranking."""
    report.answer, report.doubts = ranking.answer(), ranking.doubts()
    report.table, report.chart = ranking.table(), ranking.chart()
    if not (temperatures and (grid := by_temperature(ranking))):
        return
    cells = [cell for row in grid[0].rows for cell in row.cells]
    if sum(bool(cell.value) for cell in cells) < 0.7 * len(cells):
        report.sections.append(Section("temperature", "By temperature", [grid[0]], [grid[1]]))
    else:
        report.sections.append(
            Section("ranking", "All rows, ranked", [report.table], [report.chart] if report.chart else [])
        )
        report.table, report.chart = grid


def _figures(
    result: Study, entries: list[Entry], true: Entry | None, figures: Mapping[str, Metric], lead: str | None
) -> list[Section]:
    shown = {key: m for key, m in figures.items() if key == lead or not key.startswith(_LEFT_TO_THE_SPREADSHEET)}
    marks = (
        f"The intervals of all {result['comparisons']:,} differences hold together at 95%. * marks one without zero."
    )
    paired = topics.Paired(next(e for e in entries if e.label.name == result["baseline"]), marks)
    order = (
        topics.TASK,
        topics.REFEREE,
        topics.OWN,
        topics.QUALITY,
        topics.VARIETY,
        topics.DEFECTS,
        topics.PREDICTION,
        topics.COVERAGE,
    )
    made = topics.topic_sections(order, shown, [*entries, *([true] if true else [])], "system", paired)
    sections = {section.id: section for section in made}

    def extend(topic: topics.Topic, **parts: Any) -> None:
        if section := sections.get(topic.name):
            longer: Any = {name: [*getattr(section, name), *more] for name, more in parts.items()}
            sections[topic.name] = section._replace(**longer)

    quality = "judge_nll" if result["settings"]["judge"] and lead != "correct" else lead
    extend(
        topics.REFEREE,
        tables=_referee(entries, figures),
        notes=[f"Each text met that of {result['baseline']}, in both orders. A model gave these verdicts, not people."],
    )
    extend(
        topics.VARIETY,
        charts=quality_curves(entries, true, figures, quality) if quality else [],
        notes=[f"Distinct-n is counted at {result['distinct_words']:,} words for every row."],
    )
    extend(
        topics.PREDICTION,
        notes=[
            "These figures are per token of the references, so they compare only between models with one "
            "tokenizer, at equal support. They do not say how well a decoder writes."
        ],
    )
    return list(sections.values())


def _referee(entries: Sequence[Entry], figures: Mapping[str, Metric]) -> list[Table]:
    columns = {
        "pairs": Metric("pairs", ",d", "Pairs of texts that the referee was shown."),
        "unread": Metric("unread", ",d", "Pairs with a reply that could not be read. They are left out."),
        "orders_agree": Metric("orders agree", ".2f", "How often both orders gave one verdict. The others are ties."),
        "first_chosen": Metric("chose first", ".2f", "How often it chose the text shown first. A fair one has 0.5."),
        "longer_chosen": Metric("chose longer", ".2f", "How often it chose the longer text."),
        "mean_words": figures["mean_words"],
    }
    own = [Entry(e.label, {"mean_words": e.figures["mean_words"], **e.figures.get("referee", {})}) for e in entries]
    return [
        figures_table(columns, own, heading="system", name="referee-checks", title="How far the referee can be trusted")
    ]


def _rated(result: Study, everyone: Sequence[Entry]) -> list[Entry]:
    labels = {entry.label.name: entry.label for entry in everyone}
    rows = result["ratings"]["rows"] if "ratings" in result and result["ratings"]["tasks"] else []
    return [Entry(labels[row["name"]], row) for row in rows]


def _ratings(result: Study, everyone: Sequence[Entry]) -> Section:
    ratings, rated, notes = result["ratings"], _rated(result, everyone), []
    for task, summary in ratings["tasks"].items():
        alpha = "" if summary["agreement"] is None else f", with Krippendorff's α {summary['agreement']:.2f}"
        notes.append(f"{task.capitalize()}: {summary['answers']:,} answers from {summary['raters']:,} raters{alpha}.")
    if ratings["left_out"]:
        notes.append(f"Raters left out: {ratings['left_out']:,}.")
    if ratings["unattached"]:
        notes.append(
            f"{ratings['unattached']:,} answers are about texts that the study no longer has, and do not count."
        )
    note = "Brackets hold 95% intervals, which allow for other raters and other prompts."
    note += f" Win rates are against {result['baseline']}." * any("win_rate" in entry.figures for entry in rated)
    table = figures_table(RATED, rated, heading="system", name="ratings", title="What raters say", note=note)
    charts = [huse_scatter(number, entry) for number, entry in enumerate(rated, 1) if "points" in entry.figures]
    tables, warnings = [table] if table.rows else [], ratings.get("warnings", [])
    return Section("ratings", table.title, tables, charts, [*notes, *ratings["notes"]], warnings)


def _spreadsheets(result: Study, everyone: Sequence[Entry], figures: Mapping[str, Metric]) -> dict[str, bytes]:
    gaps = (
        [row["system"], row["decoder"], key, gap["difference"], *(gap["interval"] or (None, None)), gap["significant"]]
        for row in result["rows"]
        for key, gap in row.get("differences", {}).items()
    )
    rated = _rated(result, everyone)
    return {
        "figures": topics.with_bounds(figures, everyone, "system", "decoder"),
        "differences": as_csv(["system", "decoder", "figure", "difference", "low", "high", "significant"], gaps),
        **({"ratings": topics.with_bounds(RATED, rated, "name")} if rated else {}),
    }
