"""What people's ratings add to a study's report."""

from collections.abc import Iterator

from sparsetext.studies.metrics.other import RATED
from sparsetext.studies.report.content import Curve, Curves, Point, Report, Scale, Section
from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, Look
from sparsetext.studies.report.sections import scores_csv
from sparsetext.studies.report.tables import measured, metrics_table
from sparsetext.studies.report.wording import counted, listed
from sparsetext.studies.result import REFERENCE, RatedSetting, Ratings, SettingResult


def add_ratings(report: Report, ratings: Ratings) -> None:
    labels = {setting.name: label for label, setting in report.with_reference.items()}
    rows = ratings.rows if ratings.tasks else []
    rated = {labels[row.name]: SettingResult(name=row.name, system=row.name, scores=row.scores) for row in rows}
    note = "They allow for other raters and other prompts."
    if "win_rate" in measured(RATED, rated):
        note += f" Win rates are against {report.result.baseline}."
    table = metrics_table("ratings", "What raters say", RATED, rated, note)
    charts = [_huse_scatter(number, labels[row.name], row) for number, row in enumerate(rows, 1) if row.points]
    tables = [table] if table.rows else []
    report.sections.append(Section("ratings", table.title, tables, charts, list(_notes(ratings)), ratings.warnings))
    if rated:
        report.warnings += ratings.warnings
        report.spreadsheets["ratings"] = scores_csv(RATED, rated, ["name"])
    if findings := " ".join(_findings([row for row in rows if row.name != REFERENCE], report.result.baseline)):
        report.answer.append(findings)


def _findings(rows: list[RatedSetting], baseline: str | None) -> Iterator[str]:
    def intervals(key: str) -> dict[str, list[float]]:
        return {row.name: bounds for row in rows if key in row.scores and (bounds := row.scores[key].interval)}

    typicality = intervals("rating")
    if len(typicality) > 1:
        means = {row.name: row.scores["rating"].value or 0 for row in rows if row.name in typicality}
        best, *others = sorted(means, key=lambda name: -means[name])
        near = [name for name in others if typicality[name][1] >= typicality[best][0]]
        margin = f"but its interval overlaps with {listed(near)}" if near else "by a clear margin"
        yield f"Raters find {best} the most typical system ({means[best]:.2f} of 6), {margin}."
    win_rates = intervals("win_rate")
    preferences = []
    if better := [name for name, (low, _) in win_rates.items() if low > 0.5]:
        preferences.append(f"{listed(better)} to {baseline}")
    if worse := [name for name, (_, high) in win_rates.items() if high < 0.5]:
        preferences.append(f"{baseline} to {listed(worse)}")
    if preferences:
        yield f"In pairs, raters prefer {', and '.join(preferences)}."
    elif win_rates:
        yield f"In pairs, raters show no clear preference for or against {baseline}."


def _huse_scatter(number: int, label: Label, row: RatedSetting) -> Curves:
    circles = REFERENCE_LABEL._replace(look=Look(marker="o", variant=1))
    crosses = label._replace(look=label.look._replace(marker="x", variant=0))
    sides = zip((circles, crosses), zip(*row.points, strict=True), strict=True)
    curves = [Curve(side, [Point(log_prob, rating) for rating, log_prob in points]) for side, points in sides]
    caption = f"{label.name}: HUSE {row.scores['huse'].value:.2f}, at ε = {row.epsilon:.2g}."
    caption += " Texts below the references are worse, and texts to their right lack diversity."
    x, y = Scale("log-probability per word"), Scale("mean rating", ticks=range(1, 7))
    return Curves(f"huse-{number}", caption, x, y, curves, is_joined=False)


def _notes(ratings: Ratings) -> Iterator[str]:
    for name, task in ratings.tasks.items():
        agreement = "" if task.agreement is None else f", with Krippendorff's α {task.agreement:.2f}"
        yield f"{name.capitalize()}: {counted(task.answers, 'answer')} from {counted(task.raters, 'rater')}{agreement}."
    if ratings.left_out:
        yield f"Raters left out: {ratings.left_out:,}."
    if ratings.unattached:
        yield f"Answers about texts that the study no longer has, which do not count: {ratings.unattached:,}."
    yield from ratings.notes
