"""Families compared after the same amount of tuning."""

from collections.abc import Mapping, Sequence

from sparsetext.common.results import BudgetFamily, EqualBudget
from sparsetext.metrics.catalogue import Metric
from sparsetext.studies.report.content import Curve, Curves, Point, Report, Scale, Section
from sparsetext.studies.report.entries import Entry
from sparsetext.studies.report.labels import Label, together
from sparsetext.studies.report.ranking import TESTED_BY_PROMPT, Ranking
from sparsetext.studies.report.wording import capitalised, counted

_HOW = "chosen on one half of the prompts and scored on the other"
_RUN = Metric("settings run", ",d", "How many settings the family had in all.")


def add_budget(report: Report, budget: EqualBudget, figures: Mapping[str, Metric], rows: Sequence[Label]) -> None:
    """Its verdict opens the report, since the best single row may owe its place to luck."""
    key, settings = budget["lead"], counted(budget["settings"], "setting")
    entries = [_entry(family, key, budget["settings"], rows) for family in budget["families"]]
    ranking = Ranking(entries, {key: figures[key], "run": _RUN}, budget, ["run"], "family", TESTED_BY_PROMPT)
    first, *rest = ranking.answer()
    report.answer = [
        f"With {settings} for each family, {first}",
        " ".join([*rest, f"Of single settings, {report.answer[0]}"]),
    ]
    report.doubts = [*ranking.doubts(), *report.doubts]

    table = ranking.table()
    note = f"Each family has the best of {settings}, {_HOW}, so that none wins by having been tried more. {table.note}"
    table = table._replace(name="budget", title="Families at an equal budget", note=note)
    curves = [_curve(family, entry.label) for family, entry in zip(budget["families"], entries, strict=True)]
    most, label = max(len(curve.points) for curve in curves), figures[key].label
    x = Scale("settings to choose from", ticks=range(1, most + 1, -(-most // 8)), rule=budget["settings"])
    caption = f"{capitalised(label)} with each family's best setting, {_HOW}. They are compared at the upright line."
    report.sections.insert(
        0, Section("budget", table.title, [table], [Curves("budget", caption, x, Scale(label), curves)])
    )


def _entry(family: BudgetFamily, key: str, settings: int, rows: Sequence[Label]) -> Entry:
    own, point = [label for label in rows if label.name in family["rows"]], family["curve"][:settings][-1]
    label = together(family["name"], own) if own else Label(family["name"])
    return Entry(label, {key: point["value"], "run": len(family["rows"])}, {key: point["interval"]})


def _curve(family: BudgetFamily, label: Label) -> Curve:
    *points, last = (Point(point["settings"], point["value"]) for point in family["curve"])
    return Curve(label, [*points, last._replace(key=label.key)], is_flat=not points)
