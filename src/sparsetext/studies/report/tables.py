"""Tables of text, which the page, LaTeX and the terminal each draw in their way."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.studies.report.labels import Label, Settings, row_of
from sparsetext.studies.report.wording import percent
from sparsetext.studies.result import Difference, Interval, MetricInfo, Score

Metrics = Mapping[str, MetricInfo]
_Item = TypeVar("_Item")


class Cell(NamedTuple):
    value: str = ""
    bounds: tuple[str, ...] = ()  # of its interval
    margin: str = ""  # half of that interval's width, unless ± would reach impossible values
    confidence: float = 0.95
    mark: str = ""  # of a significant difference: better, worse or differs
    is_bold: bool = False
    span: int = 1  # columns
    word: str = ""  # before the value


class Row(NamedTuple):
    label: Label
    cells: list[Cell]


class Table(NamedTuple):
    name: str  # of its file
    title: str
    columns: list[MetricInfo]
    rows: list[Row]
    note: str = ""
    heading: str = "setting"
    unfolded: int = 22  # how many rows the page shows before it is asked for all

    @property
    def levels(self) -> str:
        """Of its intervals. They are read from the cells, so that no caption can name another."""
        columns = defaultdict[str, dict[str, None]](dict)
        for row in self.rows:
            for column, cell in zip(self.columns, row.cells, strict=False):
                if cell.bounds:
                    columns[f"{percent(cell.confidence)} intervals"][column.label] = None
        if len(columns) < 2:
            return "".join(columns)
        return " and ".join(f"{level} ({', '.join(labels)})" for level, labels in columns.items())

    @property
    def caption(self) -> str:
        return f"Brackets hold {self.levels}. {self.note}" if self.levels else self.note

    def split(self, fits: Callable[["Table"], bool]) -> list["Table"]:
        """By its columns, into as few tables as fit."""
        parts = fewest_parts(range(len(self.columns)), lambda columns: fits(self._with_columns(columns)))
        return list(map(self._with_columns, parts))

    def _with_columns(self, columns: Sequence[int]) -> "Table":
        rows = []
        for label, cells in self.rows:
            is_spanning = cells and cells[0].span > 1
            kept = [cells[0]._replace(span=len(columns))] if is_spanning else [cells[at] for at in columns]
            if not kept or any(cell.value or cell.word for cell in kept):
                rows.append(Row(label, kept))
        return self._replace(columns=[self.columns[at] for at in columns], rows=rows)


def fewest_parts(items: Sequence[_Item], fits: Callable[[Sequence[_Item]], bool]) -> list[Sequence[_Item]]:
    """They are of about equal length."""
    parts = [items]
    while len(parts) < len(items) and not all(map(fits, parts)):
        count = len(parts) + 1
        cuts = [len(items) * number // count for number in range(count + 1)]
        parts = [items[start:end] for start, end in pairwise(cuts)]
    return parts


def column(label: str, reading: str = "", format: str = ".2f") -> MetricInfo:
    return MetricInfo(label=label, format=format, reading=reading)


def value_cell(metric: MetricInfo, value: float | None, interval: Interval = None, sign: str = "") -> Cell:
    def show(number: float | None) -> str:
        text = "–" if number is None else format(number, sign + metric.format)
        return text.lstrip("+-") if _is_zero(text) else text

    if not interval:
        return Cell(show(value))
    low, high = (within_range(metric, end) for end in interval)
    half = (high - low) / 2
    ends = () if value is None else (value - half, value + half)
    is_possible = all(within_range(metric, end) == end for end in ends)
    margin = re.sub(r"^0\.", ".", metric.show(half)) if is_possible else ""
    return Cell(show(value), (show(low), show(high)), margin)


def within_range(metric: MetricInfo, value: float) -> float:
    """The nearest value that the metric can take."""
    if metric.least is not None:
        value = max(value, metric.least)
    return value if metric.most is None else min(value, metric.most)


def score_cell(metric: MetricInfo, score: Score | None) -> Cell:
    return value_cell(metric, score.value, score.interval) if score else Cell()


def difference_cell(metric: MetricInfo, gap: Difference, base: float | None, is_comparable: bool = True) -> Cell:
    """It is marked only if the reader can see it: in its own digits, and in those of the two values."""
    size = gap.difference
    widest = metric.widest_difference  # a stored result may have an interval past it
    as_difference = metric.model_copy(update={"least": -widest, "most": widest})
    cell = value_cell(as_difference, size, gap.interval, "+")._replace(confidence=gap.confidence)
    if not (is_comparable and gap.significant and size and base is not None):
        return cell
    if _is_zero(cell.value) or metric.show(base) == metric.show(base + size):
        return cell
    shown = zip(gap.interval or (), cell.bounds, strict=True)
    bounds = tuple(_first_digit(bound) if _is_zero(text) else text for bound, text in shown)
    mark = "better" if metric.better * size > 0 else "worse"
    return cell._replace(bounds=bounds, mark=mark if metric.better else "differs")


def _first_digit(number: float) -> str:
    return f"{number:+.{max(0, -math.floor(math.log10(abs(number))))}f}" if number else "0"


def _is_zero(text: str) -> bool:
    return set(text) - set("+-.%") == {"0"}


def table_of(name: str, title: str, metrics: Metrics, cells: Mapping[Label, dict[str, Cell]], note: str) -> Table:
    """Of the rows and the columns that have a cell."""
    keys = [key for key in metrics if any(key in row for row in cells.values())]
    rows = [Row(label, [row.get(key, Cell()) for key in keys]) for label, row in cells.items() if row]
    return Table(name, title, [metrics[key] for key in keys], rows, note)


def metrics_table(name: str, title: str, metrics: Metrics, settings: Settings, note: str = "") -> Table:
    cells = {
        label: {key: score_cell(metrics[key], score) for key, score in setting.scores.items() if key in metrics}
        for label, setting in settings.items()
    }
    return table_of(name, title, metrics, cells, note)


def scorers(summary: DiscriminatorSummary) -> Table:
    rows = {
        Label(name): row_of(accuracy=Score(value=each["accuracy"], interval=each["interval"]), weight=each["weight"])
        for name, each in summary["scorers"].items()
    }
    columns = {"accuracy": column("accuracy"), "weight": column("weight λ")}
    return metrics_table("scorers", "The scorers", columns, rows)._replace(heading="scorer")
