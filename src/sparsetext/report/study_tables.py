"""A study's result as tables, and in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from sparsetext.common.study_results import Study
from sparsetext.metrics.catalogue import RATED, REAL_TEXT, STUDIED, WRITTEN_TEXT, Metric
from sparsetext.report.tables import Cell, Row, Table, difference_cell, figures_table

_ENOUGH_PROMPTS = 30
_MAIN = {key: metric for key, metric in WRITTEN_TEXT.items() if key not in ("distinct_1", "distinct_3", "distinct_4")}


def title(result: Study) -> str:
    settings = result["settings"]
    judge = f", judged by {settings['judge']}" if settings["judge"] else ""
    return f"{result['prompts']:,} prompts of {settings['data']}{judge}"


def about_intervals(result: Study) -> str:
    caution = " So few make them too narrow." if result["prompts"] < _ENOUGH_PROMPTS else ""
    return f"Intervals are 95%, from resampling {result['prompts']:,} prompts with their seeds.{caution}"


def about_differences(result: Study) -> str:
    count = result["comparisons"]
    return f"The intervals of all {count:,} differences hold together at 95%. * marks one that excludes zero."


def tables_of(result: Study) -> dict[str, Table]:
    """By the name of their file."""
    rows: Sequence[Mapping[str, Any]] = result["rows"]
    made = {
        "text": figures_table(_MAIN, [*rows, result["true"]], "system", "name"),
        "text-differences": _differences(_MAIN, rows),
        "tokens": figures_table(REAL_TEXT, [row for row in rows if "js" in row], "system", "name"),
        "tokens-differences": _differences(REAL_TEXT, rows),
        "ratings": figures_table(RATED, rated_rows(result), "system", "name"),
    }
    return {name: table for name, table in made.items() if table.rows}


def rated_rows(result: Study) -> Sequence[Mapping[str, Any]]:
    return result["ratings"]["rows"] if "ratings" in result and result["ratings"]["tasks"] else []


def about_ratings(result: Study) -> list[str]:
    ratings, lines = result["ratings"], []
    for task, figures in ratings["tasks"].items():
        alpha = "" if figures["agreement"] is None else f", with Krippendorff's α {figures['agreement']:.2f}"
        lines.append(f"{task.capitalize()}: {figures['answers']:,} answers from {figures['raters']:,} raters{alpha}.")
    if ratings["left_out"]:
        lines.append(f"Raters left out: {ratings['left_out']:,}.")
    if ratings["unattached"]:
        lines.append(
            f"{ratings['unattached']:,} answers are about texts that the study no longer has, and do not count."
        )
    return [*lines, *ratings["notes"]]


def quality_key(result: Study) -> str:
    return "judge_gap" if result["settings"]["judge"] else "chrf"


def answer(result: Study) -> list[str]:
    key, true = quality_key(result), result["true"]
    metric, rows = STUDIED[key], [dict[str, Any](row) for row in result["rows"]]
    if not (ranked := sorted((r for r in rows if r[key] is not None), key=lambda row: -metric.better * row[key])):
        return ["No system wrote any text."]
    best = ranked[0]
    claim = "is nearest to the true text, by the judge" if key == "judge_gap" else "overlaps most with the references"
    lines = [f"{best['name']} {claim}: {metric.label} {metric.show(best[key])}."]
    verdicts: dict[str, list[str]] = {"Better": [], "Worse": [], "Not told apart": []}
    for row in ranked:
        if gap := row.get("differences", {}).get(key):
            verdict = difference_cell(metric, gap).verdict
            verdicts[verdict.capitalize() or "Not told apart"].append(row["name"])
    if verdicts["Better"] or verdicts["Worse"]:
        told = {verdict: "; ".join(names) for verdict, names in verdicts.items() if names}
        lines += [f"{v} {'from' if ' ' in v else 'than'} {result['baseline']}: {names}." for v, names in told.items()]
    elif verdicts["Not told apart"]:
        lines[0] += f" But these prompts tell no system apart from {result['baseline']}."
    most = (true["intervals"]["repetition"] or [0, 1])[1]
    if loops := [row["name"] for row in ranked if (row["intervals"]["repetition"] or [0])[0] > most]:
        lines.append(f"Clearly more repetitive than the true text: {'; '.join(loops)}.")
    if key == "chrf":
        lines.append("Overlap rewards safe text. Add a judge to catch loops and nonsense.")
    return lines


def _differences(catalogue: dict[str, Metric], rows: Sequence[Mapping[str, Any]]) -> Table:
    paired = [(row["name"], row["differences"]) for row in rows if catalogue.keys() & row.get("differences", {}).keys()]
    shown = {key: metric for key, metric in catalogue.items() if any(key in gaps for _, gaps in paired)}
    lines = [
        Row(name, [difference_cell(metric, gaps[key]) if key in gaps else Cell() for key, metric in shown.items()])
        for name, gaps in paired
    ]
    return Table(list(shown.values()), lines, "system")
