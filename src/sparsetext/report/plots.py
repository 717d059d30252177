"""The page's figures, as SVG images. They stay images, so no label can become markup."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from sparsetext.common.terminal import printable
from sparsetext.decoding.families import FAMILIES, NATIVE
from sparsetext.metrics.catalogue import REAL_TEXT

STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "sparsetext", "font.size": 10}
_LEGEND: Any = {"fontsize": 8, "frameon": False}
_PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.6g}")

Rows = Sequence[Mapping[str, Any]]


class Plot(NamedTuple):
    caption: str
    svg: bytes


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.6), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return axes


def _finished(axes: Any, caption: str) -> Plot:
    axes.figure.legend(loc="outside upper center", ncols=3, **_LEGEND)
    out = io.BytesIO()
    axes.figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return Plot(caption, out.getvalue())


def label(text: str) -> str:
    return printable(text).lstrip("_")[-28:].lstrip("_")  # matplotlib hides labels that start with an underscore


def curves_of(rows: Rows) -> Mapping[str, Rows]:
    """One for each family, or for each of its values if it is swept by temperature."""
    by_value = {name for name, family in FAMILIES.items() if family.temperatures and family.values}
    curves = defaultdict(list)
    for row in rows:
        curves[row["decoder"].partition("@")[0] if row["family"] in by_value else row["family"]].append(row)
    return curves


@rc_context(STYLE)
def against_support(curves: Mapping[str, Rows], key: str, least_support: float = 0) -> Plot:
    metric = REAL_TEXT[key]
    axes = _axes("mean support", metric.label)
    for index, (name, rows) in enumerate(curves.items()):
        shown = (row for row in rows if row[key] is not None and row["support_mean"] >= least_support)
        points = sorted((row["support_mean"], row[key]) for row in shown)
        weight = 2.2 if rows[0]["family"] in NATIVE else 1
        style: Any = {"linewidth": weight, "marker": "osD^"[index // 10 % 4], "markersize": 2 + weight}
        axes.plot(*np.array(points).reshape(-1, 2).T, label=label(name), **style)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(_PLAIN_NUMBERS)
    axes.xaxis.set_minor_formatter(FuncFormatter(lambda *_: ""))
    if key == "epsilon_perplexity":
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.set_yticks(sorted({float(f"{tick:.2g}") for tick in np.geomspace(low * 1.05, high / 1.05, 6)}))
        axes.set_yticks([], minor=True)
        axes.yaxis.set_major_formatter(_PLAIN_NUMBERS)
    direction = "Higher" if metric.better > 0 else "Lower"
    return _finished(axes, f"{metric.label} against mean support. {direction} is better, at the same support.")


@rc_context(STYLE)
def support_sizes(rows: Rows) -> Plot:
    axes = _axes("support size", "share of positions")
    for row in rows:
        counts = np.array(row["support_histogram"], dtype=float)
        axes.stairs(counts / counts.sum(), 2.0 ** np.arange(len(counts) + 1), label=label(row["decoder"]), lw=1.6)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(_PLAIN_NUMBERS)
    return _finished(axes, "How many tokens each decoder keeps. A wide spread follows the context.")


@rc_context(STYLE)
def distinct(generated: Mapping[str, Any]) -> Plot:
    axes, lengths = _axes("n", "distinct-n"), (1, 2, 3, 4)
    for row in generated["decoders"]:
        axes.plot(lengths, [row[f"distinct_{n}"] for n in lengths], "o-", markersize=3, label=label(row["decoder"]))
    axes.plot(lengths, [generated["human"][f"distinct_{n}"] for n in lengths], "k--", linewidth=2, label="human text")
    axes.set_xticks(lengths)
    return _finished(axes, "Distinct word n-grams. Nearer to the human text is better.")
