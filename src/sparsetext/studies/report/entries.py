"""A result's rows, as tables and plots read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparsetext.common.results import Difference, Interval, Measured
from sparsetext.studies.report.labels import Label

_Row = TypeVar("_Row", bound=Measured)


@dataclass(frozen=True)
class Entry:
    """A named line of figures. One that is None applies to it, but could not be measured."""

    label: Label
    figures: Mapping[str, float | None]
    intervals: Mapping[str, Interval] = field(default_factory=dict)
    differences: Mapping[str, Difference] = field(default_factory=dict)

    def value(self, key: str) -> float:
        """A figure that is known to have been measured."""
        if (value := self.figures[key]) is None:
            raise KeyError(key)
        return value

    def interval(self, key: str) -> Interval:
        return self.intervals.get(key)


@dataclass(frozen=True, kw_only=True)
class RowEntry(Entry, Generic[_Row]):
    row: _Row


def entry_of(label: Label, row: _Row) -> RowEntry[_Row]:
    beside: Measured = row
    return RowEntry(label, numbers_in(row), beside.get("intervals", {}), beside.get("differences", {}), row=row)


def numbers_in(row: Mapping[str, object]) -> dict[str, float | None]:
    """By key, since users add figures of their own."""
    return {key: value for key, value in row.items() if value is None or isinstance(value, int | float)}
