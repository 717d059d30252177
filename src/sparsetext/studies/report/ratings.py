"""What people's ratings add to a study's report."""

from collections.abc import Sequence

from sparsetext.common.rating_results import Ratings
from sparsetext.metrics.catalogue import RATED
from sparsetext.studies.report import topics
from sparsetext.studies.report.content import Report, Section
from sparsetext.studies.report.entries import Entry, entry_of
from sparsetext.studies.report.labels import Label
from sparsetext.studies.report.study_charts import huse_scatter
from sparsetext.studies.report.tables import figures_table
from sparsetext.studies.report.wording import counted, listed


def add_ratings(report: Report, ratings: Ratings, labels: Sequence[Label], baseline: str) -> None:
    by_name = {label.name: label for label in labels}
    rated = [entry_of(by_name[row["name"]], row) for row in ratings["rows"] if ratings["tasks"]]
    note = "Brackets hold 95% intervals, which allow for other raters and other prompts."
    note += f" Win rates are against {baseline}." * any("win_rate" in entry.figures for entry in rated)
    table = figures_table(RATED, rated, heading="system", name="ratings", title="What raters say", note=note)
    charts = [huse_scatter(number, entry) for number, entry in enumerate(rated, 1) if "points" in entry.row]
    tables, warnings = [table] if table.rows else [], ratings.get("warnings", [])
    report.sections.append(Section("ratings", table.title, tables, charts, _notes(ratings), warnings))
    if rated:
        systems = [entry for entry in rated if entry.label.key]  # the true text has no letter
        report.answer += filter(None, [" ".join([*_by_rating(systems), *_by_choice(systems, baseline)])])
        report.doubts += warnings
        report.spreadsheets["ratings"] = topics.with_bounds(RATED, rated, name=[entry.label.name for entry in rated])


def _by_rating(systems: Sequence[Entry]) -> list[str]:
    known = sorted((e for e in systems if e.interval("rating")), key=lambda entry: -entry.value("rating"))
    if len(known) < 2:
        return []
    best, *others = known
    near = [e.label.name for e in others if _bounds(e, "rating")[1] >= _bounds(best, "rating")[0]]
    first = f"Raters find {best.label.name} the most typical system ({best.value('rating'):.2f} of 6)"
    return [f"{first}, but its interval overlaps with {listed(near)}." if near else f"{first}, by a clear margin."]


def _by_choice(systems: Sequence[Entry], baseline: str) -> list[str]:
    if not (known := [entry for entry in systems if entry.interval("win_rate")]):
        return []
    better = [entry.label.name for entry in known if _bounds(entry, "win_rate")[0] > 0.5]
    worse = [entry.label.name for entry in known if _bounds(entry, "win_rate")[1] < 0.5]
    found = [f"{listed(better)} to {baseline}"] if better else []
    found += [f"{baseline} to {listed(worse)}"] if worse else []
    if not found:
        return [f"In pairs, raters show no clear preference for or against {baseline}."]
    return [f"In pairs, raters prefer {', and '.join(found)}."]


def _bounds(entry: Entry, key: str) -> list[float]:
    return entry.interval(key) or []


def _notes(ratings: Ratings) -> list[str]:
    notes = []
    for task, summary in ratings["tasks"].items():
        alpha = "" if summary["agreement"] is None else f", with Krippendorff's α {summary['agreement']:.2f}"
        answers, raters = counted(summary["answers"], "answer"), counted(summary["raters"], "rater")
        notes.append(f"{task.capitalize()}: {answers} from {raters}{alpha}.")
    if ratings["left_out"]:
        notes.append(f"Raters left out: {ratings['left_out']:,}.")
    if ratings["unattached"]:
        notes.append(
            f"Answers about texts that the study no longer has, which do not count: {ratings['unattached']:,}."
        )
    return [*notes, *ratings["notes"]]
