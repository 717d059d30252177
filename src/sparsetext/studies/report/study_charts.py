"""A study's plots, and its table of decoders by temperature."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sparsetext.common.rating_results import RatedRow
from sparsetext.common.study_results import StudyRow
from sparsetext.metrics.catalogue import Metric
from sparsetext.studies.report.content import Bar, Bars, Curve, Curves, Point, Scale
from sparsetext.studies.report.entries import Entry, RowEntry
from sparsetext.studies.report.labels import Label, Look, together
from sparsetext.studies.report.ranking import Ranking, badness
from sparsetext.studies.report.tables import INTERVALS, Cell, Row, Table, figure_cell
from sparsetext.studies.report.wording import capitalised

StudyEntry = RowEntry[StudyRow]

# By the name of the file.
_VARIETIES = {"self-bleu": "self_bleu", "distinct-2": "equal_distinct_2", "seed-overlap": "seed_overlap"}
_MOST_BARS = 24  # that fit on a page


def quality_curves(
    entries: Sequence[StudyEntry], true: StudyEntry | None, figures: Mapping[str, Metric], y: str
) -> list[Curves]:
    """Quality against each kind of variety. A curve joins its points in the order of the study's file."""
    groups = defaultdict[Look, list[StudyEntry]](list)
    for entry in entries:
        groups[entry.label.look].append(entry)
    charts = []
    for name, x in _VARIETIES.items():
        curves = [Curve(_curve_label(own, entries), _points(own, x, y)) for own in groups.values()]
        if x == y or not any(curve.points for curve in curves):
            continue
        aim_x, aim_y = (true.figures.get(key) if true else None for key in (x, y))
        reading = "Higher is better, at the same variety." if figures[y].better > 0 else ""
        if true and aim_x is not None and aim_y is not None:
            curves.append(Curve(true.label, _points([true], x, y)))
            reading = "The star is the true text."
        elif aim_x is not None or aim_y is not None:
            reading += " The line is the true text."
        if y == "judge_nll" and aim_y is not None:
            reading += " Above it lies nonsense, and below it dull or looping text."
        caption = f"{capitalised(figures[y].label)} against {figures[x].label}. {reading.strip()}"
        scales = Scale(figures[x].label, rule=aim_x if aim_y is None else None), Scale(figures[y].label, rule=aim_y)
        charts.append(Curves(f"quality-{name}", caption, *scales, curves))
    return charts


def _curve_label(own: Sequence[StudyEntry], entries: Sequence[StudyEntry]) -> Label:
    first = own[0].row
    if len(own) == 1:
        return own[0].label
    if len(own) == sum(entry.row["system"] == first["system"] for entry in entries):
        return together(first["system"], [entry.label for entry in own])
    settings = _settings(own)
    return together(
        _within(first["system"], first["family"] if len(settings) > 1 else settings.pop()), [e.label for e in own]
    )


def _settings(own: Sequence[StudyEntry]) -> set[str]:
    return {(entry.row["decoder"] or "").partition("@")[0] for entry in own}


def _within(system: str, decoder: str | None) -> str:
    return system if not decoder else decoder if decoder.startswith(system) else f"{system}, {decoder}"


def _points(own: Sequence[StudyEntry], x: str, y: str) -> list[Point]:
    """Each is named by what sets it apart on its curve."""
    settings = _settings(own)

    def name(entry: StudyEntry) -> str:
        setting, _, temperature = (entry.row["decoder"] or "").partition("@")
        if len(own) == 1:
            return ""
        if len(settings) == 1:
            return f"T={temperature or 1}"
        return (setting.partition(":")[2] or entry.label.key) + (f"@{temperature}" if temperature else "")

    return [
        Point(entry.value(x), entry.value(y), name(entry), entry.label.key, entry.interval(x), entry.interval(y))
        for entry in own
        if entry.figures.get(x) is not None and entry.figures.get(y) is not None
    ]


def figure_bars(name: str, entries: Sequence[Entry], key: str, metric: Metric) -> Bars:
    known = sorted((e for e in entries if e.figures.get(key) is not None), key=lambda e: badness(e, key, metric))
    bars = [Bar(entry.label, entry.value(key), entry.interval(key)) for entry in known[:_MOST_BARS]]
    some = f" These are the first {len(bars)} of {len(known)}." if known[_MOST_BARS:] else ""
    caption = f"{capitalised(metric.label)}, the best on top, with 95% intervals.{some}"
    return Bars(name, caption, Scale(metric.label), bars)


def win_rates(entries: Sequence[Entry], figures: Mapping[str, Metric], baseline: str) -> list[Bars]:
    rivals = [e for e in entries if e.label.name != baseline and e.figures.get("referee_win_rate") is not None]
    if not rivals:
        return []
    chart = figure_bars("referee", rivals, "referee_win_rate", figures["referee_win_rate"])
    caption = f"{chart.caption} Rows to the right of the line beat {baseline}. The verdicts are model-labelled."
    return [chart._replace(caption=caption, scale=chart.scale._replace(rule=0.5))]


def huse_scatter(number: int, entry: RowEntry[RatedRow]) -> Curves:
    row, true = entry.row, Label("true text", look=Look("", "#000000", "o", 1))
    groups = zip(
        (true, entry.label._replace(look=entry.label.look._replace(marker="x", variant=0))),
        zip(*row["points"], strict=True),
        strict=True,
    )
    curves = [Curve(label, [Point(log_prob, rating) for rating, log_prob in points]) for label, points in groups]
    reading = "Texts below the true ones are worse, and texts to their right lack diversity."
    caption = f"{entry.label.name}: HUSE {row['huse']:.2f}, at ε = {row['epsilon']:.2g}. {reading}"
    x, y = Scale("log-probability per word"), Scale("mean rating", ticks=range(1, 7))
    return Curves(f"huse-{number}", caption, x, y, curves, is_joined=False)


def by_temperature(ranking: Ranking, entries: Sequence[StudyEntry]) -> tuple[Table, Curves] | None:
    """If any decoder was run at several."""
    lines = defaultdict[tuple[str, str | None], dict[float | None, StudyEntry]](dict)
    for entry in entries:
        row = entry.row
        lines[row["system"], row.get("rule", row["decoder"])][row.get("temperature")] = entry
    if all(len(line) == 1 for line in lines.values()):
        return None
    temperatures = sorted({t for line in lines.values() for t in line if t is not None})
    key, metric, rows, curves = ranking.key, ranking.metric, [], []

    def cell(entry: Entry | None) -> Cell:
        return figure_cell(metric, entry, key)._replace(is_bold=ranking.is_on_top(entry)) if entry else Cell()

    for (system, setting), line in lines.items():
        own = list(line.values())
        label = together(_within(system, setting), [e.label for e in own]) if own[1:] else own[0].label
        label = label._replace(about=own[0].label.about.replace(own[0].row["decoder"] or "", setting or ""))
        is_flat = None in line
        cells = (
            [cell(own[0])._replace(span=len(temperatures))] if is_flat else [cell(line.get(t)) for t in temperatures]
        )
        rows.append(Row(label, cells))
        placed = sorted(
            (t or temperatures[0], entry.value(key), entry)
            for t, entry in line.items()
            if entry.figures[key] is not None
        )
        points = [Point(t, value, y_interval=entry.interval(key)) for t, value, entry in placed]
        curves.append(Curve(label, [*points[:-1], *(p._replace(key=label.key) for p in points[-1:])], is_flat))
    title = f"{capitalised(metric.label)} by decoder and temperature"
    note = f"{metric.reading} {INTERVALS} Bold marks the best cell and those that a paired test cannot tell from it."
    columns = [Metric(f"T = {t:g}", "", "") for t in temperatures]
    x = Scale("temperature", ticks=temperatures if len(temperatures) <= 6 else ())
    caption = (
        f"{capitalised(metric.label)} against temperature."
        + " A row with no temperature is a horizontal line." * any(c.is_flat for c in curves)
    )
    chart = Curves("temperature", caption, x, Scale(metric.label), curves)
    return Table(columns, rows, "decoder", "temperature", title, note), chart
