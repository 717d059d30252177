"""Next-token figures move with the support, so rows are compared only where they keep as many tokens."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparsetext.decoding.families import FAMILIES
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.report.content import Curve, Curves, Point, Scale
from sparsetext.report.labels import Label, Palette
from sparsetext.report.tables import Cell, Entry, Row, Table, figure_cell
from sparsetext.report.wording import listed

SUPPORT, PERPLEXITY = "support_mean", "epsilon_perplexity"
TOLERANCE = 0.05  # settings that were matched on one text drift by a few percent on another
EQUAL = f"within {TOLERANCE:.0%}"
_READING_ERROR = 0.03  # of a curve between its points, which are up to a factor of ten apart

Scores = Mapping[str, Any]


def is_near(support: float, other: float) -> bool:
    return abs(math.log(support / other)) <= math.log1p(TOLERANCE)


def is_comparable(entry: Entry, other: Entry) -> bool:
    return is_near(entry.figures[SUPPORT], other.figures[SUPPORT])


def largest_group(entries: Sequence[Entry], base: Entry) -> list[Entry]:
    """Of one support: the baseline's, if it has company, since only differences from it are tested."""
    own, *others = ([entry for entry in entries if is_comparable(entry, centre)] for centre in (base, *entries))
    return own if own[1:] else max(own, *others, key=len)


def about_spread(entries: Sequence[Entry]) -> str:
    narrow, wide = (pick(entries, key=lambda entry: entry.figures[SUPPORT]) for pick in (min, max))
    least, most = narrow.figures[SUPPORT], wide.figures[SUPPORT]
    times = f"{most / least:,.0f}" if most > 10 * least else f"{most / least:.2g}"
    supports = f"{most:,.1f} against {least:,.1f}"
    return f"{wide.label.name} keeps {times} times as many tokens as {narrow.label.name} ({supports})"


def curve_name(row: Scores) -> str:
    """A curve varies one thing: the family's value or, for those that `tune` sweeps so, the temperature."""
    setting, _, temperature = row["decoder"].partition("@")
    family = FAMILIES.get(row["family"])
    if family and family.temperatures:
        return str(setting)
    is_plain = "@" in row["family"] or temperature in ("", "1") or not family
    return str(row["family"]) if is_plain else f"{row['family']}@{temperature}"


def curves_of(rows: Sequence[Scores]) -> dict[str, list[Scores]]:
    """From the narrowest support to the widest."""
    curves = defaultdict[str, dict[str, Scores]](dict)
    for row in rows:
        curves[curve_name(row)][row["decoder"]] = row
    return {name: sorted(own.values(), key=lambda row: row[SUPPORT]) for name, own in curves.items()}


def curve_label(name: str, row: Scores, palette: Palette) -> Label:
    return Label(name, look=palette.look(row["family"].partition("@")[0], name))


def against_support(
    curves: Mapping[str, Sequence[Scores]],
    key: str,
    palette: Palette,
    named: Sequence[Entry] = (),
    at: float | None = None,
) -> Curves:
    metric, labels = REAL_TEXT[key], {entry.figures["decoder"]: entry.label for entry in named}

    def point(row: Scores) -> Point:
        label = labels.get(row["decoder"], Label(""))
        return Point(
            row[SUPPORT],
            row[key],
            label.name if len(labels) <= 4 and label.name.isascii() and len(label.name) < 24 else label.key,
            label.key,
        )

    drawn = [
        Curve(curve_label(name, rows[0], palette), [point(row) for row in rows if row[key] is not None])
        for name, rows in curves.items()
    ]
    direction = "higher" if metric.better > 0 else "lower"
    caption = f"{metric.label} against mean support. Compare along an upright line, where {direction} is better."
    caption += " The large points are the table's rows." if named else ""
    x, y = Scale("mean support", True, rule=at), Scale(metric.label, key == PERPLEXITY)
    return Curves(f"{key.replace('_', '-')}-by-support", caption, x, y, drawn, is_dense=True)


class Readings(NamedTuple):
    """Each family's ε-perplexity at one row's support, read off its curve."""

    at: Entry
    values: dict[str, float]  # by curve, the best first

    def sentence(self) -> str:
        (best, least), *others = self.values.items()
        opening = f"At an equal support of {self.at.figures[SUPPORT]:,.1f},"
        close = [name for name, value in others if value < least * (1 + _READING_ERROR)]
        if close:
            return (
                f"{opening} {listed([best, *close])} are too close to call by ε-perplexity, at about {_about(least)}."
            )
        runner_up, value = others[0]
        figures = f"about {_about(least)}, against {_about(value)} for {runner_up}"
        return f"{opening} {best} leads by ε-perplexity: {figures} (lower is better)."


def read_off(curves: Mapping[str, Sequence[Scores]], entries: Sequence[Entry]) -> Readings | None:
    """At the first of those rows' supports that two curves reach."""
    for entry in entries:
        found = {name: _read(rows, entry.figures[SUPPORT]) for name, rows in curves.items()}
        values = sorted((value, name) for name, value in found.items() if value)
        if values[1:]:
            return Readings(entry, {name: value for value, name in values})
    return None


def unequal_table(entries: Sequence[Entry], readings: Readings | None) -> Table:
    columns = {key: REAL_TEXT[key] for key in (SUPPORT, PERPLEXITY)}
    rows = [Row(entry.label, [figure_cell(m, entry, key) for key, m in columns.items()]) for entry in entries]
    note = "Rows that keep different numbers of tokens do not compare. Brackets hold 95% intervals."
    table = Table(list(columns.values()), rows, "decoder", "ranking", "Support and ε-perplexity", note)
    if not readings:
        return table
    reading = "The ε-perplexity of the row's family at that support, read off its curve. It can be a few percent off."
    column = columns[PERPLEXITY]._replace(
        label=f"family at support {readings.at.figures[SUPPORT]:,.1f}", reading=reading
    )
    values = (readings.values.get(curve_name(entry.figures)) for entry in entries)
    cells = (Cell(f"≈{_about(value)}" if value else "–") for value in values)
    rows = [row._replace(cells=[cell, *row.cells]) for row, cell in zip(rows, cells, strict=True)]
    return table._replace(columns=[column, *table.columns], rows=rows)


def _read(rows: Sequence[Scores], support: float) -> float | None:
    from scipy.interpolate import PchipInterpolator

    points = {math.log(row[SUPPORT]): math.log(row[PERPLEXITY]) for row in rows if row[PERPLEXITY]}
    if (place := math.log(support)) in points:
        return math.exp(points[place])
    if not points or not min(points) < place < max(points):
        return None
    return math.exp(PchipInterpolator(list(points), list(points.values()))(place))


def _about(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
