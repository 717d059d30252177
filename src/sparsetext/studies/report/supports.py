"""Figures against the mean support: the curves of families, and what can be read off them."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from sparsetext.common.results import DecoderRow
from sparsetext.decoding.families import FAMILIES
from sparsetext.metrics.catalogue import REAL_TEXT, Metric
from sparsetext.metrics.equal_support import TOLERANCE, equal_group, is_near
from sparsetext.studies.report.content import Curve, Curves, Point, Scale
from sparsetext.studies.report.entries import Entry, RowEntry, numbers_in
from sparsetext.studies.report.labels import Label, Look, Palette
from sparsetext.studies.report.tables import INTERVALS, Cell, Row, Table, figure_cell
from sparsetext.studies.report.wording import capitalised, listed

SUPPORT: Final = "support_mean"
PERPLEXITY: Final = "epsilon_perplexity"
EQUAL = f"within {TOLERANCE:.0%}"
# A point that is left out of a sweep is read off the others to within 7% nine times in ten, over gaps up to this wide.
_WIDEST_GAP, _TOO_CLOSE = 12, 0.1
_NAMED_POINTS = 4  # more get letters

ScoredEntry = RowEntry[DecoderRow]
Sweeps = Mapping[str, Sequence[DecoderRow]]  # by curve, from the narrowest support to the widest


def is_comparable(entry: Entry, other: Entry) -> bool:
    return is_near(entry.value(SUPPORT), other.value(SUPPORT))


def largest_group(entries: Sequence[ScoredEntry], base: Entry) -> list[ScoredEntry]:
    names = equal_group({entry.label.name: entry.value(SUPPORT) for entry in entries}, base.label.name)
    return [entry for entry in entries if entry.label.name in names]


def about_spread(entries: Sequence[Entry]) -> str:
    narrow, wide = (pick(entries, key=lambda entry: entry.value(SUPPORT)) for pick in (min, max))
    least, most = narrow.value(SUPPORT), wide.value(SUPPORT)
    times = f"{most / least:,.0f}" if most > 10 * least else f"{most / least:.2g}"
    supports = f"{most:,.1f} against {least:,.1f}"
    return f"{wide.label.name} keeps {times} times as many tokens as {narrow.label.name} ({supports})"


def curve_name(row: DecoderRow) -> str:
    """A curve varies one thing: the family's value or, for those that `tune` sweeps so, the temperature."""
    setting, _, temperature = row["decoder"].partition("@")
    family = FAMILIES.get(row["family"])
    if family and family.temperatures:
        return setting
    is_plain = "@" in row["family"] or temperature in ("", "1") or not family
    return row["family"] if is_plain else f"{row['family']}@{temperature}"


def curves_of(rows: Sequence[DecoderRow]) -> dict[str, list[DecoderRow]]:
    curves = defaultdict[str, dict[str, DecoderRow]](dict)
    for row in rows:
        curves[curve_name(row)][row["decoder"]] = row
    return {name: sorted(own.values(), key=lambda row: row[SUPPORT]) for name, own in curves.items()}


def curve_look(name: str, row: DecoderRow, palette: Palette) -> Look:
    return palette.look(row["family"].partition("@")[0], name)


def against_support(
    curves: Sweeps,
    key: str,
    palette: Palette,
    named: Sequence[Entry] = (),
    at: float | None = None,
    metric: Metric | None = None,
) -> Curves:
    metric, labels = metric or REAL_TEXT[key], {entry.label.name: entry.label for entry in named}

    def point(row: DecoderRow, value: float) -> Point:
        label = labels.get(row["decoder"], Label(""))
        return Point(row[SUPPORT], value, label.name if len(labels) <= _NAMED_POINTS else label.key, label.key)

    def curve(name: str, rows: Sequence[DecoderRow]) -> Curve:
        values = (numbers_in({**row, **row.get("text", {})}).get(key) for row in rows)
        points = [point(row, value) for row, value in zip(rows, values, strict=True) if value is not None]
        letters = ",".join(own.key for own in points if own.key)
        return Curve(Label(name, letters, look=curve_look(name, rows[0], palette)), points)

    drawn = [curve(name, rows) for name, rows in curves.items()]
    direction = {1: "higher", -1: "lower", 0: "nearer to the true text"}[metric.better]
    caption = f"{capitalised(metric.label)} against mean support. At one support, {direction} is better."
    caption += " The large points are the table's rows." if named else ""
    x, y = Scale("mean support", True, rule=at), Scale(metric.label, key == PERPLEXITY)
    return Curves(f"{key.replace('_', '-')}-by-support", caption, x, y, drawn, is_dense=True)


def support_sizes(entries: Sequence[ScoredEntry]) -> Curves:
    def curve(entry: ScoredEntry) -> Curve:
        counts, key = entry.row["support_histogram"], entry.label.key
        points = [Point(2 ** (power + 1) - 1, sum(counts[: power + 1]) / sum(counts)) for power in range(len(counts))]
        middle = next(point for point in points if point.y >= 0.5)
        return Curve(entry.label, [point._replace(key=key) if point is middle else point for point in points])

    caption = "The share of positions at which a decoder keeps at most so many tokens."
    caption += " A slow rise means that the number follows the context."
    x, y = Scale("support", is_log=True), Scale("share of positions")
    return Curves("support-sizes", caption, x, y, [curve(entry) for entry in entries], is_dense=True)


class Readings(NamedTuple):
    """Each family's ε-perplexity at one support, read off its curve."""

    support: float
    values: dict[str, float]  # by curve, the best first

    def sentence(self) -> str:
        (best, least), *others = self.values.items()
        opening = f"At an equal support of {self.support:,.1f},"
        if close := [name for name, value in others if value < least * (1 + _TOO_CLOSE)]:
            return f"{opening} {listed([best, *close])} are too close to call by ε-perplexity (about {_about(least)})."
        runner_up, value = others[0]
        figures = f"about {_about(least)}, against {_about(value)} for {runner_up}"
        return f"{opening} {best} leads by ε-perplexity: {figures} (lower is better)."


def read_off(curves: Sweeps, entries: Sequence[Entry]) -> list[Readings]:
    """At the first of those rows' supports that two curves reach, and at the farthest, where the order may differ."""
    found = []
    for support in dict.fromkeys(entry.value(SUPPORT) for entry in entries):
        values = sorted((value, name) for name, rows in curves.items() if (value := _read(rows, support)))
        found += [Readings(support, {name: value for value, name in values})] if values[1:] else []
    return found[:1] + sorted(found[1:], key=lambda other: abs(math.log(other.support / found[0].support)))[-1:]


def unequal_table(entries: Sequence[ScoredEntry], readings: Sequence[Readings]) -> Table:
    own = {key: REAL_TEXT[key] for key in (SUPPORT, PERPLEXITY)}
    meaning = "The ε-perplexity of the row's family at that support, read off its curve."
    columns = [*own.values(), *(Metric(f"its family at {each.support:,.1f}", "", meaning) for each in readings)]

    def row(entry: ScoredEntry) -> Row:
        values = (each.values.get(curve_name(entry.row)) for each in readings)
        read = (Cell(f"≈{_about(value)}" if value else "–") for value in values)
        return Row(entry.label, [*(figure_cell(metric, entry, key) for key, metric in own.items()), *read])

    note = f"Rows that keep different numbers of tokens do not compare. {INTERVALS}"
    return Table(columns, list(map(row, entries)), "decoder", "ranking", "Support and ε-perplexity", note)


def _read(rows: Sequence[DecoderRow], support: float) -> float | None:
    from scipy.interpolate import PchipInterpolator

    points = {math.log(row[SUPPORT]): math.log(value) for row in rows if (value := row[PERPLEXITY])}
    if (place := math.log(support)) in points:
        return math.exp(points[place])
    places = list(points)
    if not 0 < (above := bisect(places, place)) < len(places):
        return None
    is_bridged = places[above] - places[above - 1] <= math.log(_WIDEST_GAP)
    return math.exp(PchipInterpolator(places, list(points.values()))(place)) if is_bridged else None


def _about(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
