"""Tables of text, which the page, LaTeX and the terminal each draw in their way."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict, Unpack

from sparsetext.common.results import Difference, Interval
from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.metrics.catalogue import Metric
from sparsetext.studies.report.entries import Entry, numbers_in
from sparsetext.studies.report.labels import Label

INTERVALS = "Brackets hold 95% intervals."


class Cell(NamedTuple):
    value: str = ""
    bounds: tuple[str, ...] = ()  # of its interval
    margin: str = ""  # half of that interval's width
    mark: str = ""  # of a difference that is told from zero: better, worse or differs
    is_bold: bool = False
    span: int = 1  # columns
    word: str = ""  # before the value


class Row(NamedTuple):
    label: Label
    cells: list[Cell]


class Table(NamedTuple):
    columns: list[Metric]
    rows: list[Row]
    heading: str = "decoder"
    name: str = ""  # of its file
    title: str = ""
    note: str = ""
    unfolded: int = 22  # how many rows the page shows before it is asked for all


class About(TypedDict, total=False):
    heading: str
    name: str
    title: str
    note: str


def value_cell(metric: Metric, value: float | None, interval: Interval = None, sign: str = "") -> Cell:
    signed = metric._replace(format=sign + metric.format)

    def show(number: float | None) -> str:
        text = signed.show(number)
        return text.lstrip("+-") if _is_zero(text) else text

    if not interval:
        return Cell(show(value))
    low, high = interval
    margin = metric.show((high - low) / 2)
    return Cell(show(value), (show(low), show(high)), margin[1:] if margin.startswith("0.") else margin)


def figure_cell(metric: Metric, entry: Entry, key: str) -> Cell:
    return value_cell(metric, entry.figures[key], entry.interval(key)) if key in entry.figures else Cell()


def is_told(gap: Difference) -> bool:
    return gap.get("significant_corrected", gap["significant"])


def difference_cell(metric: Metric, gap: Difference, base: float | None, is_comparable: bool = True) -> Cell:
    """It is marked only if the reader can see it: in its own digits, and in those of the two figures."""
    size = gap["difference"]
    cell = value_cell(metric, size, gap["interval"], "+")
    if not (is_comparable and is_told(gap) and size and base is not None):
        return cell
    if _is_zero(cell.value) or metric.show(base) == metric.show(base + size):
        return cell
    bounds = tuple(
        _first_digit(bound) if _is_zero(text) else text
        for bound, text in zip(gap["interval"] or (), cell.bounds, strict=True)
    )
    return cell._replace(
        bounds=bounds, mark="differs" if not metric.better else "better" if metric.better * size > 0 else "worse"
    )


def _first_digit(number: float) -> str:
    return f"{number:+.{max(0, -math.floor(math.log10(abs(number))))}f}" if number else "0"


def _is_zero(text: str) -> bool:
    return text.strip("+-.%").replace(".", "").replace("0", "") == "" and "0" in text


def held_by(entries: Sequence[Entry], figures: Mapping[str, Metric], keys: Iterable[str]) -> dict[str, Metric]:
    return {key: figures[key] for key in keys if key in figures and any(key in entry.figures for entry in entries)}


def figures_table(figures: Mapping[str, Metric], entries: Sequence[Entry], **about: Unpack[About]) -> Table:
    """Of those figures and entries that meet."""
    shown = held_by(entries, figures, figures)
    rows = [
        Row(entry.label, [figure_cell(metric, entry, key) for key, metric in shown.items()])
        for entry in entries
        if shown.keys() & entry.figures.keys()
    ]
    return Table(list(shown.values()), rows, **about)


def differences_table(
    figures: Mapping[str, Metric],
    entries: Sequence[Entry],
    base: Entry,
    is_comparable: Callable[[Entry, Entry], bool] | None,
    **about: Unpack[About],
) -> Table:
    paired = [entry for entry in entries if figures.keys() & entry.differences.keys()]
    shown = {key: figures[key] for key in figures if any(key in entry.differences for entry in paired)}

    def cell(entry: Entry, key: str) -> Cell:
        gap = entry.differences.get(key)
        return (
            difference_cell(shown[key], gap, base.figures[key], not is_comparable or is_comparable(entry, base))
            if gap
            else Cell()
        )

    return Table(list(shown.values()), [Row(e.label, [cell(e, key) for key in shown]) for e in paired], **about)


def key_table(labels: Sequence[Label], heading: str) -> Table:
    note = "Where a table or a figure has no room for a name, its letter stands for it."
    return Table([], [Row(label, []) for label in labels], heading, "systems", "All rows and their letters", note)


def scorers(summary: DiscriminatorSummary) -> Table:
    accuracy, weight = Metric("accuracy", ".2f", ""), Metric("weight λ", ".2f", "")
    rows = [
        Entry(Label(name), numbers_in(own), {"accuracy": own["interval"]}) for name, own in summary["scorers"].items()
    ]
    return figures_table({"accuracy": accuracy, "weight": weight}, rows, heading="scorer")
