"""A study's figures. Markers and dashes tell lines apart, so they can be read in grey at a column's width."""

import io
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from sparsetext.common.study_results import Study
from sparsetext.metrics.catalogue import STUDIED
from sparsetext.report.plots import STYLE, label

COLUMN: Any = {**STYLE, "font.size": 8, "pdf.fonttype": 42, "svg.fonttype": "path"}
_MARKERS, _DASHES = "os^DvPX<>ph", ("-", "--", "-.", ":")
_COLOURS = "#000000", "#0072b2", "#d55e00", "#009e73", "#8c4a9e", "#7a6000", "#555555"


class Drawing(NamedTuple):
    caption: str
    svg: bytes
    pdf: bytes


def column_axes(x_label: str, y_label: str, entries: int) -> Any:
    axes = Figure(figsize=(3.3, 2.5 + 0.08 * entries), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def finished(axes: Any, caption: str) -> Drawing:
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
    axes.figure.legend(loc="outside upper center", ncols=2 if longest < 22 else 1, fontsize=7, frameon=False)
    files = []
    for kind, date in ("svg", "Date"), ("pdf", "CreationDate"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            axes.figure.savefig(out := io.BytesIO(), format=kind, metadata={date: None, "Creator": None})
        files.append(out.getvalue())
    return Drawing(caption, *files)


@rc_context(COLUMN)
def curves(result: Study) -> dict[str, Drawing]:
    """By the name of their file."""
    quality = "judge_nll" if result["settings"]["judge"] else "chrf"
    return {f"quality-{key.replace('_', '-')}": _curves(result, key, quality) for key in ("self_bleu", "distinct_2")}


@rc_context(COLUMN)
def huse_scatters(rows: Sequence[Mapping[str, Any]]) -> dict[str, Drawing]:
    """By the name of their file, which counts the study's rows."""
    return {f"huse-{number}": _scatter(row) for number, row in enumerate(rows, 1) if "points" in row}


def _scatter(row: Mapping[str, Any]) -> Drawing:
    axes = column_axes("log-probability per word", "mean rating", 2)
    groups = {"true text": {"marker": "o", "facecolors": "none", "edgecolors": "k"}}
    groups[label(row["name"])] = {"marker": "x", "color": _COLOURS[2]}
    for (name, style), points in zip(groups.items(), zip(*row["points"], strict=True), strict=True):
        ratings, log_probs = zip(*points, strict=True)
        axes.scatter(log_probs, ratings, s=14, linewidths=0.8, label=name, **style)
    axes.set_ylim(0.8, 6.2)
    reading = "Texts below the true ones are worse, and texts to their right lack diversity."
    return finished(axes, f"{row['name']}: HUSE {row['huse']:.2f}, at ε = {row['epsilon']:.2g}. {reading}")


def _curves(result: Study, x: str, y: str) -> Drawing:
    families = defaultdict[tuple[str, str | None], list[Mapping[str, Any]]](list)
    for each in result["rows"]:
        families[each["system"], each["family"]].append(each)
    axes = column_axes(STUDIED[x].label, STUDIED[y].label, len(families))
    for index, ((system, family), rows) in enumerate(families.items()):
        name = f"{system}, {family}" if sum(other == system for other, _ in families) > 1 else system
        colour, dashes = _COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)]
        filling = "white" if index % 2 else colour
        marker = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 4.5, "markerfacecolor": filling}
        _draw(axes, rows, x, y, label=label(name), color=colour, linestyle=dashes, **marker)
    true: Mapping[str, Any] = result["true"]
    if true.get(y) is not None:
        axes.axhline(true[y], color="0.6", linewidth=0.6, zorder=0)
        _draw(axes, [true], x, y, label="true text", color="k", marker="*", markersize=11, linestyle="")
        reading = "The star is the true text: above it lies nonsense, and below it dull or looping text."
    else:
        if true[x] is not None:
            axes.axvline(true[x], color="0.4", linewidth=0.8, label="true text", zorder=0)
        reading = "The upright line is the true text's variety. Higher is better, at the same variety."
    return finished(axes, f"{STUDIED[y].label} against {STUDIED[x].label}, with 95% intervals. {reading}")


def _draw(axes: Any, rows: Sequence[Mapping[str, Any]], x: str, y: str, **style: Any) -> None:
    """A curve joins its points in the order of the study's file."""
    rows = [row for row in rows if row[x] is not None and row[y] is not None]
    axes.plot([row[x] for row in rows], [row[y] for row in rows], linewidth=1, **style)
    for row in rows:
        faint = {"color": "0.82", "linewidth": 0.6, "zorder": 1}
        if across := row["intervals"][x]:
            axes.plot(across, [row[y]] * 2, **faint)
        if along := row["intervals"][y]:
            axes.plot([row[x]] * 2, along, **faint)
