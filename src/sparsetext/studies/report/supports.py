"""Metrics against the mean support: the curves of families, and what can be read off them."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sparsetext.decoding.families import FAMILIES
from sparsetext.studies.report.content import Curve, Curves, Point, Report, Scale
from sparsetext.studies.report.labels import Label, Settings, letters_of, sweep_name
from sparsetext.studies.report.ranking import DIRECTIONS
from sparsetext.studies.report.tables import Cell, column, metrics_table
from sparsetext.studies.report.wording import capitalised, listed
from sparsetext.studies.result import Result, SettingResult

SUPPORT = "support_mean"
PERPLEXITY = "epsilon_perplexity"
# A point that is left out of a sweep is read off the others to within 7% nine times in ten, over gaps up to this wide.
_WIDEST_GAP = 12
_TOO_CLOSE = 0.1
_NAMED_POINTS = 4  # more get letters

Sweeps = Mapping[str, Sequence[SettingResult]]  # by curve, from the narrowest support to the widest
Readings = dict[str, float]  # each curve's ε-perplexity at one support, the best first


def support(setting: SettingResult) -> float:
    return setting.value(SUPPORT) or 1


def about_spread(settings: Sequence[SettingResult]) -> str:
    narrow, wide = min(settings, key=support), max(settings, key=support)
    times = support(wide) / support(narrow)
    both = f"{support(wide):,.1f} against {support(narrow):,.1f}"
    return f"{wide.name} keeps {times:{',.0f' if times > 10 else '.2g'}} times as many tokens as {narrow.name} ({both})"


def sweeps_of(settings: Iterable[SettingResult]) -> Sweeps:
    sweeps = defaultdict[str, dict[str, SettingResult]](dict)
    for setting in settings:
        sweeps[sweep_name(setting)][setting.name] = setting
    return {name: sorted(sweep.values(), key=support) for name, sweep in sweeps.items()}


def all_sweeps(result: Result) -> Sweeps:
    """Softmax has one support at every temperature, so its sweep makes no curve."""
    fixed = {name for name, family in FAMILIES.items() if family.has_fixed_support}
    return sweeps_of([*(setting for setting in result.sweep if setting.family not in fixed), *result.settings])


def against_support(report: Report, sweeps: Sweeps, key: str, at: float | None = None) -> Curves:
    metric = report.result.metrics[key]
    labels = {label.name: label for label in report.settings}
    curves = []
    for name, sweep in sweeps.items():
        points = []
        for setting in sweep:
            label = labels.get(setting.name, Label(""))
            text = label.name if len(labels) <= _NAMED_POINTS else label.key
            if (value := setting.value(key)) is not None:
                points.append(Point(support(setting), value, text, label.key))
        letters = letters_of(point.key for point in points if point.key)
        curves.append(Curve(Label(name, letters, look=report.palette.look(sweep[0], name)), points))
    caption = f"{capitalised(metric.label)} against mean support. At one support, {DIRECTIONS[metric.better]}."
    caption += " The large points are the table's settings."
    x, y = Scale("mean support", is_log=True, rule=at), Scale(metric.label, is_log=key == PERPLEXITY)
    return Curves(f"{key.replace('_', '-')}-by-support", caption, x, y, curves, is_dense=True)


def support_sizes(settings: Settings) -> Curves:
    curves = []
    for label, setting in settings.items():
        counts = setting.tokens.support_histogram if setting.tokens else []
        points = [Point(2 ** (power + 1) - 1, sum(counts[: power + 1]) / sum(counts)) for power in range(len(counts))]
        middle = next((point for point in points if point.y >= 0.5), None)
        curves.append(Curve(label, [point._replace(key=label.key) if point is middle else point for point in points]))
    caption = "The share of positions at which a decoder keeps at most so many tokens."
    caption += " A slow rise means that the number follows the context."
    x, y = Scale("support", is_log=True), Scale("share of positions")
    return Curves("support-sizes", caption, x, y, curves, is_dense=True)


def open_at_unequal_supports(report: Report) -> None:
    """No two settings can be tested, so their families are read off their curves at one support."""
    result = report.result
    settings = sorted(result.settings, key=lambda setting: setting.name != result.baseline)
    sweeps = all_sweeps(result)
    asked = {name: sweeps[name] for name in map(sweep_name, result.settings)}
    readings = _read_off(asked, settings) or _read_off(sweeps, settings)
    at = next(iter(readings), support(settings[0]))

    sentences = [_sentence(place, values, asked) for place, values in readings.items()]
    if len(settings) == 1:
        value = result.metrics[PERPLEXITY].show(settings[0].value(PERPLEXITY))
        sentences.insert(0, f"{settings[0].name} has an ε-perplexity of {value} at a mean support of {at:,.1f}.")
    else:
        sentences = sentences or ["These decoders cannot be ranked, as no two keep as many tokens."]
        sentences.append(f"{about_spread(settings)}, so their own metrics do not compare.")
    report.answer = [sentences[0], " ".join(sentences[1:])] if sentences[1:] else sentences

    metrics = {key: result.metrics[key] for key in (SUPPORT, PERPLEXITY)}
    note = "Settings that keep different numbers of tokens do not compare."
    report.table = table = metrics_table("ranking", "Support and ε-perplexity", metrics, report.settings, note)
    for place, values in readings.items():
        table.columns.append(column(f"its family at {place:,.1f}", "Its ε-perplexity there, read off its curve."))
        for row, name in zip(table.rows, map(sweep_name, result.settings), strict=True):
            row.cells.append(Cell(f"≈{_rounded(values[name])}" if name in values else "–"))

    to_test = f"To test families at one support, run tune with --match-support {at:.0f}."
    if readings:
        report.warnings.append(f"Values at equal support are read off each family's curve, with no test. {to_test}")
        shown = {name: sweep for name, sweep in sweeps.items() if name in asked or name in readings[at]}
        report.chart = against_support(report, shown, PERPLEXITY, at)
    elif settings[1:]:
        report.warnings.append(to_test)


def _sentence(at: float, values: Readings, asked: Sweeps) -> str:
    (best, least), (second, value), *_ = values.items()
    finding = f"{best} has the best ε-perplexity: about {_rounded(least)}, against {_rounded(value)} for {second}"
    if value < least * (1 + _TOO_CLOSE):
        close = [name for name in values if values[name] < least * (1 + _TOO_CLOSE)]
        finding = f"{listed(close)} are too close to call by ε-perplexity (about {_rounded(least)})"
    if missing := [name for name in asked if name not in values]:
        finding += f". No curve gives a value there for {listed(missing)}"
    return f"At an equal support of {at:,.1f}, {finding}."


def _read_off(sweeps: Sweeps, settings: Sequence[SettingResult]) -> dict[float, Readings]:
    """At the first of their supports that two curves reach, and at the farthest, where the order may differ."""
    readings = {}
    for at in map(support, settings):
        values = sorted((value, name) for name, sweep in sweeps.items() if (value := _interpolated(sweep, at)))
        if len(values) > 1:
            readings[at] = {name: value for value, name in values}
    if not readings:
        return {}
    first = next(iter(readings))
    farthest = max(readings, key=lambda at: abs(math.log(at / first)))
    return {at: readings[at] for at in (first, farthest)}


def _interpolated(sweep: Sequence[SettingResult], at: float) -> float | None:
    from scipy.interpolate import PchipInterpolator  # slow to import

    points = {math.log(support(setting)): math.log(value) for setting in sweep if (value := setting.value(PERPLEXITY))}
    places = list(points)
    place = math.log(at)
    if place in points:
        return math.exp(points[place])
    above = bisect(places, place)
    if not 0 < above < len(places) or places[above] - places[above - 1] > math.log(_WIDEST_GAP):
        return None
    return math.exp(PchipInterpolator(places, list(points.values()))(place))


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
