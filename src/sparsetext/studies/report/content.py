"""What a report says, before it is drawn as a page, as files for a paper, or in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, Palette, Settings
from sparsetext.studies.report.tables import Table
from sparsetext.studies.result import Interval, Result


class Point(NamedTuple):
    x: float
    y: float
    name: str = ""  # among its curve's points
    key: str = ""  # its setting's, which stands in for the name where the curves are too many for a legend
    x_interval: Interval = None
    y_interval: Interval = None


class Curve(NamedTuple):
    label: Label
    points: Sequence[Point]
    is_flat: bool = False  # its one point holds at every x


class Scale(NamedTuple):
    label: str
    is_log: bool = False
    ticks: Sequence[float] = ()
    rule: float | None = None  # a value to draw a line at
    band: Interval = None  # a range to shade


class Curves(NamedTuple):
    name: str  # of its files
    caption: str
    x: Scale
    y: Scale
    curves: Sequence[Curve]
    is_joined: bool = True
    is_dense: bool = False  # points with no name are drawn small


class Bar(NamedTuple):
    label: Label
    value: float
    interval: Interval = None


class Bars(NamedTuple):
    """A line for each: its name, a dot at its value, and its interval."""

    name: str
    caption: str
    scale: Scale
    bars: Sequence[Bar]


Chart = Curves | Bars


class Section(NamedTuple):
    id: str
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    differences: Sequence[Table] = ()  # the page shows them on request


@dataclass
class Report:
    result: Result
    settings: Settings  # those of the result
    palette: Palette
    title: str
    context: str  # what was measured, short enough for every caption
    key: Table  # every setting's letter, name, model and decoder
    answer: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # the gravest first
    table: Table | None = None
    chart: Chart | None = None
    sections: list[Section] = field(default_factory=list)
    spreadsheets: dict[str, bytes] = field(default_factory=dict)
    texts: str = ""  # the template that shows them
    has_method: bool = True

    @property
    def with_reference(self) -> Settings:
        return {**self.settings, REFERENCE_LABEL: self.result.reference} if self.result.reference else self.settings

    def open_with(self, table: Table, chart: Chart) -> None:
        """What has opened the report so far becomes its first section."""
        if self.table:
            charts = [self.chart] if self.chart else []
            self.sections.insert(0, Section(self.table.name, self.table.title, [self.table], charts))
        self.table = table
        self.chart = chart

    def tables(self) -> list[Table]:
        below = (table for section in self.sections for table in (*section.tables, *section.differences))
        return [table for table in (self.table, *below, self.key) if table]

    def charts(self) -> list[Chart]:
        below = (chart for section in self.sections for chart in section.charts)
        return [chart for chart in (self.chart, *below) if chart]
