"""The plots of all pages: one column wide, and legible in grey. They stay images, so no label can become markup."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from sparsetext.studies.report.content import Bars, Chart, Curve, Curves, Point, Scale
from sparsetext.studies.report.labels import LETTERS, Font, Label, Look

TEXT_SIZE = 7
_TYPEFACE = "DejaVu Sans"  # it comes with matplotlib
_STYLE: Any = {
    **{"font.family": _TYPEFACE, "font.size": 8, "xtick.labelsize": TEXT_SIZE, "ytick.labelsize": TEXT_SIZE},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6, "text.parse_math": False},
    **{"legend.fontsize": TEXT_SIZE, "legend.frameon": False, "legend.labelspacing": 0.3, "legend.columnspacing": 1},
    **{"legend.handletextpad": 0.4, "legend.borderaxespad": 0, "legend.borderpad": 0.2},
    **{"pdf.fonttype": 42, "svg.hashsalt": "sparsetext"},
}
# In inches.
_WIDTH = 3.0  # a column of 7.7 cm holds it
_HEIGHT = 2.5
_LEAST_HEIGHT = 1.5
_LINE = 0.135  # of text
# The room for text, in points.
_ACROSS = 206
_HANDLE = 24  # of a legend's entry
_BESIDE = 88  # the axes, or a point

_MOST_LEGEND_LINES = 9
_MOST_INTERVALS = 24
_MOST_TALL_BARS = 15  # that fit on a page, with names on two lines
_MANY_NAMES = 12
_MARKER = 2.8  # half of its width
_DISTANCES = 4, 9, 15, 22, 30, 40, 52, 66, 82  # of a name from its point
_ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 22, 158, -22, -158, 68, 112, -68, -112])
_BACKING = {"boxstyle": "square,pad=0.05", "facecolor": "white", "linewidth": 0, "alpha": 0.85}


class _Named(NamedTuple):
    point: tuple[float, float]
    name: str  # if empty, the point is only in the way
    colour: str


class Plot(NamedTuple):
    caption: str
    svg: bytes
    pdf: bytes


def _letter_width(letter: str) -> float | None:
    face = get_font(findfont(_TYPEFACE))
    face.set_size(TEXT_SIZE, 72)
    return face.load_char(ord(letter)).linearHoriAdvance / 2**16 if face.get_char_index(ord(letter)) else None


FONT = Font(_letter_width)


def draw(chart: Chart) -> Plot:
    return _curves(chart) if isinstance(chart, Curves) else _bars(chart)


def _curves(chart: Curves) -> Plot:
    """Where a legend cannot tell the curves apart, it lists their families, and the points carry letters."""
    curves = [curve for curve in chart.curves if curve.points]
    points = [point for curve in curves for point in curve.points]
    labels = [curve.label for curve in curves]
    keys = {point.key for point in points if point.key}
    look_alike = len({_appearance(curve, chart) for curve in curves}) < len(curves)
    is_crowded = bool(keys) and (look_alike or _legend(labels)[1] > _MOST_LEGEND_LINES)
    if is_crowded:
        labels = _families(labels)
    named = [_named(point, curve, is_crowded) for curve in curves for point in curve.points]
    texts, lines = _legend(labels)
    intervals = sum(bool(point.x_interval) + bool(point.y_interval) for point in points)
    has_intervals = 0 < intervals <= _MOST_INTERVALS
    names = sum(bool(each.name) for each in named)
    with column_axes(_HEIGHT + 0.6 * (names > _MANY_NAMES) + _LINE * lines) as axes:
        for curve in curves:
            _draw_curve(axes, curve, chart, has_intervals)
        if chart.x.band:
            axes.axvspan(*chart.x.band, color="0.92", linewidth=3, zorder=0)
        axes.margins(0.1 if names else 0.05)
        for axis, scale, rule in (axes.xaxis, chart.x, axes.axvline), (axes.yaxis, chart.y, axes.axhline):
            if scale.rule is not None:
                rule(scale.rule, color="0.5", linewidth=0.6, zorder=0)
            _set_scale(axes, axis, scale)
        if labels:
            joined = {curve.label.look for curve in curves if _has_line(curve, chart)}
            handles = [Line2D([], [], **_drawn_as(label.look, label.look in joined)) for label in labels]
            axes.figure.legend(handles, texts, loc="outside upper center", ncols=-(-len(texts) // lines))
        _settle(axes)
        if names:
            _name_points(axes, named)
        has_letters = _has_letters(labels, texts) or any(each.name in keys for each in named)
        caption = f"{chart.caption} Faint lines are 95% intervals." if has_intervals else chart.caption
        return _saved(axes, f"{caption} {LETTERS}" if has_letters else caption)


def _has_line(curve: Curve, chart: Curves) -> bool:
    return curve.is_flat or (chart.is_joined and len(curve.points) > 1)


def _appearance(curve: Curve, chart: Curves) -> tuple[str, ...]:
    """In grey."""
    look = curve.label.look
    fill = look.fill if look.marker in Line2D.filled_markers else ""
    return look.marker, fill, look.dashes if _has_line(curve, chart) else ""


def _families(labels: Sequence[Label]) -> list[Label]:
    """As many as a legend can hold. The first to go are those whose points carry letters anyway."""
    families = [Label(x.look.family, look=x.look._replace(variant=0)) if x.look.family else x for x in labels]
    shown = [label for label in dict.fromkeys(families) if label.key or FONT.can_show(label.name)]
    unlettered = [label for label in shown if not label.key]
    short = [label for label in unlettered if FONT.width(label.name) <= _BESIDE]
    return next((choice for choice in (shown, unlettered, short) if _legend(choice)[1] <= _MOST_LEGEND_LINES), [])


def _has_letters(labels: Sequence[Label], texts: Sequence[str]) -> bool:
    return any(label.key and text != label.name for label, text in zip(labels, texts, strict=True))


def _named(point: Point, curve: Curve, by_letter: bool) -> _Named:
    fits = FONT.can_show(point.name) and FONT.width(point.name) <= _BESIDE
    name = FONT.legible(point.name) if fits and not by_letter else point.key
    return _Named((point.x, point.y), name, curve.label.look.colour)


def _bars(chart: Bars) -> Plot:
    """Short names stand beside the axes, and long ones above their bars, on up to two lines."""
    labels = [bar.label for bar in chart.bars]
    room = _ACROSS - 10
    texts = FONT.short_names(labels, 1.8 * room if len(labels) <= _MOST_TALL_BARS else room)
    is_beside = max(map(FONT.width, texts)) <= _BESIDE
    wrapped = [FONT.wrapped(text, room) for text in texts]
    bar_height = 0.17 if is_beside else _LINE * (1 + max(map(len, wrapped)))
    with column_axes(max(_LEAST_HEIGHT, 0.65 + bar_height * len(labels))) as axes:
        for line, (label, value, interval) in enumerate(chart.bars):
            if interval:
                axes.plot(interval, [line] * 2, color=label.look.colour, linewidth=1.2)
            axes.plot(value, line, **_drawn_as(label.look, False))
            if not is_beside:
                above = line - 0.075 / bar_height
                name = "\n".join(wrapped[line])
                axes.text(0, above, name, size=TEXT_SIZE, transform=axes.get_yaxis_transform(), bbox=_BACKING)
        if chart.scale.rule is not None:
            axes.axvline(chart.scale.rule, color="0.3", linewidth=0.6, zorder=1.8)
        axes.set_yticks(range(len(labels)), texts if is_beside else [])
        axes.set_ylim(len(labels) - 0.5, -0.5 if is_beside else -0.8)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="y", color="0.92", linewidth=0.5)
        axes.set_axisbelow(True)
        axes.margins(x=0.1)
        _set_scale(axes, axes.xaxis, chart.scale, ticks=5, room=100 if is_beside else 170)
        _settle(axes)
        return _saved(axes, f"{chart.caption} {LETTERS}" if _has_letters(labels, texts) else chart.caption)


@contextmanager
def column_axes(height: float) -> Iterator[Axes]:
    with style.context(_STYLE, after_reset=True):
        yield Figure(figsize=(_WIDTH, height), layout="constrained").subplots()


def _legend(labels: Sequence[Label]) -> tuple[list[str], int]:
    """Its texts, and the lines that they take."""
    texts = FONT.short_names(labels, _ACROSS - _HANDLE)
    columns = max(1, int(_ACROSS // (max(map(FONT.width, texts), default=0) + _HANDLE)))
    return texts, -(-len(texts) // columns)


def _draw_curve(axes: Axes, curve: Curve, chart: Curves, with_intervals: bool) -> None:
    look = curve.label.look
    points = curve.points
    if curve.is_flat:
        axes.axhline(points[0].y, color=look.colour, linestyle=look.dashes, linewidth=1)
    size = 2.5 if chart.is_dense and points[1:] else 4.5
    axes.plot([p.x for p in points], [p.y for p in points], **_drawn_as(look, chart.is_joined, size))
    if chart.is_dense and (named := [point for point in points if point.name]):
        axes.plot([p.x for p in named], [p.y for p in named], **_drawn_as(look, False, 5.5), zorder=2.5)
    faint_line = partial(axes.plot, color=look.colour, alpha=0.35, linewidth=0.6, zorder=1)
    for point in points if with_intervals else ():
        if point.x_interval:
            faint_line(point.x_interval, [point.y] * 2)
        if point.y_interval:
            faint_line([point.x] * 2, point.y_interval)


def _drawn_as(look: Look, is_joined: bool, size: float = 4.5) -> dict[str, Any]:
    is_hollow = look.fill == "none"
    return {
        "color": look.colour,
        "linestyle": look.dashes if is_joined else "",
        "linewidth": 1,
        "marker": look.marker,
        "markersize": size * {"*": 2, "x": 1.2, "+": 1.2, "1": 1.2}.get(look.marker, 1),
        "markeredgewidth": 0.7 if look.marker in Line2D.filled_markers else 1.1,
        "fillstyle": "full" if is_hollow else look.fill,
        "markerfacecolor": "white" if is_hollow else look.colour,
        "markerfacecoloralt": "white",
    }


def _set_scale(axes: Axes, axis: Axis, scale: Scale, ticks: int = 6, room: float = 140) -> None:
    axis.set_label_text("\n".join(FONT.wrapped(scale.label, room)[:3]))
    side = "x" if axis is axes.xaxis else "y"
    least, most = axis.get_data_interval()
    if scale.is_log:
        axes.set(**{f"{side}scale": "log"})
        axis.set_minor_locator(NullLocator())
    elif abs(most - least) < 1e-9:  # an axis around its one value could show a share below 0 or above 1
        end = round(most, 8) or 1
        axes.set(**{f"{side}lim": sorted([-0.05 * end, 1.05 * end])})
    axes.autoscale_view()
    low, high = axis.get_view_interval()
    if scale.ticks:
        axis.set_ticks(scale.ticks)
    elif scale.is_log and high > 5 * low:
        axis.set_major_locator(LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5)))
    else:
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], min_n_ticks=3))
    decimals = [len(f"{tick:.8f}".rstrip("0").partition(".")[2]) for tick in axis.get_majorticklocs()]
    shape = "z,.7g" if scale.is_log else f"z,.{max(decimals, default=0)}f"

    def tick_label(value: float, _: int) -> str:
        if scale.is_log and high > 10_000 and value >= 1000:  # written out, they would touch
            return f"{value / 1000:{shape}}k"
        return format(value, shape).replace("-", "−")

    axis.set_major_formatter(FuncFormatter(tick_label))


def _settle(axes: Any) -> None:
    """Lay it out once, so that names can be placed and both files agree."""
    axes.figure.get_layout_engine().execute(axes.figure)
    axes.figure.set_layout_engine(None)
    axes.autoscale(False)


def _saved(axes: Any, caption: str) -> Plot:
    files = []
    for kind, date in ("svg", "Date"), ("pdf", "CreationDate"):
        out = io.BytesIO()
        axes.figure.savefig(out, format=kind, metadata={date: None, "Creator": None})
        files.append(out.getvalue())
    return Plot(caption, *files)


def _name_points(axes: Axes, named: Sequence[_Named]) -> None:
    """Each name takes the nearest free place, the most crowded first. The axes must have their final size.

    `adjusttext` does not do: among many points it hides some under names, and it takes several times as long.
    """
    scale = 72 / axes.figure.dpi
    spots = axes.transData.transform([each.point for each in named]) * scale
    frame = axes.bbox.get_points() * scale
    to_data = axes.transData.inverted().transform
    on_lines = _along_lines(axes) * scale
    centres, halves = spots, np.full_like(spots, _MARKER)  # of the boxes that are taken
    crowding = (np.linalg.norm(spots[:, None] - spots, axis=-1) < 20).sum(1)
    directions = np.tile(np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, len(_ANGLES))
    for at in np.argsort(-crowding, kind="stable"):
        _, name, colour = named[at]
        if not name:
            continue
        half = np.array([FONT.width(name) / 2 + 1, TEXT_SIZE / 2 + 0.5])
        places = spots[at] + directions * distances[:, None] + np.clip(directions * 1.5, -1, 1) * half
        covered = np.clip(half + halves - abs(places[:, None] - centres), 0, None).prod(-1).sum(1)
        outside = (np.clip(frame[0] - places + half, 0, None) + np.clip(places + half - frame[1], 0, None)).sum(1)
        crossed = (abs(places[:, None] - on_lines) < half).all(-1).any(1)
        # With no line to its point, a name must not stand as near to another.
        reach = np.linalg.norm(np.clip(abs(places[:, None] - spots) - half, 0, None), axis=-1)
        is_clear = (distances == _DISTANCES[0]) & ((reach < reach[:, at, None] + 2).sum(1) == 1)
        costs = 100 * covered + 1000 * outside + np.where(is_clear, 0, abs(distances - 9) + 9) + 14 * crossed
        best = int(costs.argmin())
        darker = tuple(0.7 * share for share in to_rgb(colour))
        if not is_clear[best]:
            ends = [spots[at], np.clip(spots[at], places[best] - half, places[best] + half)]
            axes.plot(*to_data(np.array(ends) / scale).T, color="0.4", lw=0.4, zorder=1.5)
        x, y = to_data(places[best] / scale)
        axes.text(x, y, name, size=TEXT_SIZE, color=darker, ha="center", va="center_baseline", bbox=_BACKING)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])


def _along_lines(axes: Axes) -> np.ndarray:
    """Places a few points apart on the curves, in pixels."""
    curves = [line for line in axes.lines if line.get_linestyle() != "None" and line.get_alpha() is None]
    corners = [line.get_transform().transform(line.get_xydata()) for line in curves]
    segments = [ends for line in corners for ends in pairwise(line)]
    steps = [np.linspace(start, end, int(np.linalg.norm(end - start) / 6) + 2) for start, end in segments]
    return np.vstack([np.empty((0, 2)), *steps])
