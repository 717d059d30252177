"""The plots of generated text, and the table of decoders by temperature."""

from collections import defaultdict
from collections.abc import Iterator

from sparsetext.studies.report.content import Bar, Bars, Curve, Curves, Point, Report, Scale
from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, Look, Settings, rule_of, together
from sparsetext.studies.report.ranking import Ranking
from sparsetext.studies.report.tables import Cell, Row, Table, column
from sparsetext.studies.report.wording import capitalised
from sparsetext.studies.result import MetricInfo, SettingResult

# By the name of the file.
_VARIETIES = {
    "self-bleu": "self_bleu",
    "distinct-2": "equal_distinct_2",
    "seed-overlap": "seed_overlap",
    "semantic-diversity": "semantic_diversity",
}
_MOST_BARS = 24  # that fit on a page


def quality_curves(report: Report, y: str) -> Iterator[Curves]:
    """Quality against each kind of variety. A curve joins its points in the order of the study's file."""
    metrics = report.result.metrics
    reference = report.result.reference
    groups = defaultdict[Look, dict[Label, SettingResult]](dict)
    for label, setting in report.settings.items():
        groups[label.look][label] = setting
    for name, x in _VARIETIES.items():
        curves = [Curve(_curve_label(group, report.settings), curve_points(group, x, y)) for group in groups.values()]
        if x == y or not any(curve.points for curve in curves):
            continue
        aim_x, aim_y = (reference.value(key) if reference else None for key in (x, y))
        caption = f"{capitalised(metrics[y].label)} against {metrics[x].label}."
        if metrics[y].better > 0:
            caption += " Higher is better, at the same variety."
        if reference and aim_x is not None and aim_y is not None:
            curves.append(Curve(REFERENCE_LABEL, curve_points({REFERENCE_LABEL: reference}, x, y)))
            caption += " The star is the reference."
        elif aim_x is not None or aim_y is not None:
            caption += " The line is the reference."
        if y == "judge_nll" and aim_y is not None:
            caption += " Above it lies nonsense, and below it dull or looping text."
        x_scale = Scale(metrics[x].label, rule=aim_x if aim_y is None else None)
        yield Curves(f"quality-{name}", caption, x_scale, Scale(metrics[y].label, rule=aim_y), curves)


def _curve_label(group: Settings, settings: Settings) -> Label:
    labels = list(group)
    first = group[labels[0]]
    if len(group) == 1:
        return labels[0]
    if len(group) == sum(setting.system == first.system for setting in settings.values()):
        return together(first.system, labels)
    rules = set(map(rule_of, group.values()))
    return together(_within(first.system, first.family if len(rules) > 1 else rules.pop()), labels)


def _within(system: str, decoder: str | None) -> str:
    if not decoder:
        return system
    return decoder if decoder.startswith(system) else f"{system}, {decoder}"


def curve_points(group: Settings, x: str, y: str) -> list[Point]:
    """Each is named by what sets it apart on its curve."""
    has_one_rule = len(set(map(rule_of, group.values()))) == 1
    points = []
    for label, setting in group.items():
        rule, at, temperature = (setting.decoder or "").partition("@")
        name = f"T={temperature or 1}" if has_one_rule else (rule.partition(":")[2] or label.key) + at + temperature
        across, up = setting.value(x), setting.value(y)
        if across is not None and up is not None:
            intervals = setting.scores[x].interval, setting.scores[y].interval
            points.append(Point(across, up, name if len(group) > 1 else "", label.key, *intervals))
    return points


def metric_bars(name: str, settings: Settings, key: str, metric: MetricInfo, rule: float | None, note: str) -> Bars:
    values = {label: value for label, setting in settings.items() if (value := setting.value(key)) is not None}
    labels = sorted(values, key=lambda label: -(metric.better or 1) * values[label])
    bars = [Bar(label, values[label], settings[label].scores[key].interval) for label in labels[:_MOST_BARS]]
    caption = capitalised(metric.label) + (", with 95% intervals." if any(bar.interval for bar in bars) else ".")
    if len(bars) < len(labels):
        caption += f" These are the first {len(bars)} of {len(labels)}."
    return Bars(name, f"{caption} {note}", Scale(metric.label, rule=rule), bars)


def by_temperature(ranking: Ranking) -> tuple[Table, Curves] | None:
    """If any decoder was run at several."""
    lines = defaultdict[tuple[str, str], dict[float | None, Label]](dict)
    for label, setting in ranking.settings.items():
        lines[setting.system, rule_of(setting)][setting.temperature] = label
    if all(len(line) == 1 for line in lines.values()):
        return None
    temperatures = sorted({t for line in lines.values() for t in line if t is not None})
    rows = []
    curves = []
    for (system, rule), line in lines.items():
        first, *others = line.values()
        label = together(_within(system, rule), [first, *others]) if others else first
        label = label._replace(about=first.about.replace(ranking.settings[first].decoder or "", rule))
        if None in line:
            rows.append(Row(label, [ranking.lead_cell(first)._replace(span=len(temperatures))]))
        else:
            rows.append(Row(label, [ranking.lead_cell(line[t]) if t in line else Cell() for t in temperatures]))
        scores = {t or temperatures[0]: ranking.settings[each].scores.get(ranking.key) for t, each in line.items()}
        points = sorted(
            Point(t, s.value, y_interval=s.interval) for t, s in scores.items() if s and s.value is not None
        )
        curves.append(lettered_curve(label, points, is_flat=None in line))
    name = ranking.metric.label
    title = f"{capitalised(name)} by decoder and temperature"
    note = f"{ranking.metric.reading} {ranking.note}"
    table = Table("temperature", title, [column(f"T = {t:g}") for t in temperatures], rows, note, "decoder")
    caption = f"{capitalised(name)} against temperature."
    if any(curve.is_flat for curve in curves):
        caption += " A setting with no temperature is a horizontal line."
    x = Scale("temperature", ticks=temperatures if len(temperatures) <= 6 else ())
    return table, Curves("temperature", caption, x, Scale(name), curves)


def lettered_curve(label: Label, points: list[Point], is_flat: bool) -> Curve:
    """Its last point carries its letters."""
    return Curve(label, points[:-1] + [last._replace(key=label.key) for last in points[-1:]], is_flat)
