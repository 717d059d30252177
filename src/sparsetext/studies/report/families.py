"""The verdicts between families: at equal diversity, and at an equal budget."""

import math

from sparsetext.studies.report.charts import curve_points, lettered_curve
from sparsetext.studies.report.content import Curve, Curves, Point, Report, Scale, Section
from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, row_of, together
from sparsetext.studies.report.ranking import Ranking
from sparsetext.studies.report.tables import column
from sparsetext.studies.report.wording import capitalised, counted, listed
from sparsetext.studies.result import EqualBudget, EqualDiversity, Score

_OUT_OF_RANGE = "out of range"


def open_at_equal_diversity(report: Report, curves: EqualDiversity, of_settings: Ranking) -> None:
    """The best single setting is mostly the dullest, so the curves open the report."""
    result = report.result
    chart = _quality_against_diversity(report, curves)
    if not curves.range:
        advice = "No two families reach the same diversity, so this does not rank them. Give each more values."
        report.answer += [advice] if curves.families[1:] else []
        report.sections.insert(0, Section("settings", "Single settings", charts=list(filter(None, [report.chart]))))
        report.chart = chart
        return
    key = str(curves.verdict.lead)
    families = {
        _label(report, family.name, family.rows): row_of(**{key: family.score}, points=len(family.rows))
        for family in curves.families
        if family.rows
    }
    left_out = [family.name for family in curves.families if family.score.value is None]
    metrics = {key: result.metrics[key], "points": column("settings", "How many settings make its curve.", ",d")}
    ranking = Ranking(families, metrics, curves.verdict, ["points"], left_out=dict.fromkeys(left_out, _OUT_OF_RANGE))

    headline, *rest = ranking.answer("At equal diversity, ")
    if left_out:
        rest.append(f"Left out, for having no curve across that diversity: {listed(left_out)}.")
    report.answer = [headline, " ".join([*rest, of_settings.answer("Of single settings, at any diversity, ")[0]])]
    report.warnings = ranking.warnings() + report.warnings

    diversity = result.metrics[curves.diversity]
    low, high = map(diversity.show, curves.range)
    where = f"at a {diversity.label} of {low}" + (f" to {high}" if low != high else "")
    note = f"Each family has the mean of its curve {where}. {ranking.note}"
    title = f"Families at equal diversity, {where}"
    report.open_with(ranking.table()._replace(name="equal-diversity", title=title, note=note, heading="family"), chart)


def _quality_against_diversity(report: Report, curves: EqualDiversity) -> Curves:
    result = report.result
    x, y = curves.diversity, str(curves.verdict.lead)
    up = Scale(result.metrics[y].label)
    drawn = []
    for family in filter(lambda family: family.rows, curves.families):
        members = {label: setting for label, setting in report.settings.items() if label.name in family.rows}
        drawn.append(Curve(_label(report, family.name, family.rows), sorted(curve_points(members, x, y))))
    caption = "Quality against diversity. Higher is better, and so is further to the left."
    if curves.range:
        caption += " The families are compared in the shaded range."
    if result.reference and (star := curve_points({REFERENCE_LABEL: result.reference}, x, y)):
        drawn.append(Curve(REFERENCE_LABEL, star))
        caption += " The star is the reference."
    elif result.reference and (level := result.reference.value(y)) is not None:  # one text has no seed overlap
        up = up._replace(rule=level)
        caption += " The line is the reference."
    if result.verdict and result.verdict.barred:
        caption += " Settings that cannot lead are left out."
    across = Scale(f"{result.metrics[x].label} (lower is more diverse)", band=curves.range)
    return Curves("equal-diversity", caption, across, up, drawn)


def add_equal_budget(report: Report, budget: EqualBudget, of_settings: Ranking) -> None:
    """Its verdict opens the report, since the best single setting may owe its place to luck."""
    key = str(budget.verdict.lead)
    metric = report.result.metrics[key]
    families = {}
    curves = []
    for family in budget.families:
        label = _label(report, family.name, family.rows)
        point = family.curve[: budget.settings][-1]
        families[label] = row_of(**{key: Score(value=point.value, interval=point.interval)}, run=len(family.rows))
        points = [Point(point.settings, point.value) for point in family.curve]
        curves.append(lettered_curve(label, points, is_flat=len(points) == 1))
    metrics = {key: metric, "run": column("settings run", "How many settings the family had in all.", ",d")}
    ranking = Ranking(families, metrics, budget.verdict, ["run"])

    settings = counted(budget.settings, "setting")
    headline, *rest = ranking.answer(f"With {settings} for each family, ")
    how = "chosen on one half of the prompts and scored on the other"
    note = f"Each family has the best of {settings}, {how}, so that none wins by being tried more. {ranking.note}"
    table = ranking.table()._replace(name="budget", title="Families at an equal budget", note=note, heading="family")
    most = max(len(curve.points) for curve in curves)
    x = Scale("settings to choose from", ticks=range(1, most + 1, math.ceil(most / 8)), rule=budget.settings)
    caption = f"{capitalised(metric.label)} with each family's best setting, {how}. They meet at the upright line."
    chart = Curves("budget", caption, x, Scale(metric.label), curves)

    if report.result.equal_diversity:
        notes = ["This takes no account of diversity, so it can favour the family with the dullest setting."]
        report.sections.append(Section("any-diversity", table.title, [table], [chart], notes))
        return
    report.warnings = ranking.warnings() + report.warnings
    if of_settings.verdict.is_withheld:
        if not budget.verdict.is_withheld:
            report.answer = [report.answer[0], " ".join([headline, *rest])]
        report.sections.insert(0, Section("budget", table.title, [table], [chart]))
    else:
        report.answer = [headline, " ".join([*rest, of_settings.answer("Of single settings, ")[0]])]
        report.open_with(table, chart)


def _label(report: Report, name: str, rows: list[str]) -> Label:
    members = [label for label in report.settings if label.name in rows]
    return together(name, members) if members else Label(name)
