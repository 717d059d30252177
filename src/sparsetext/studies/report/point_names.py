"""Writing each point's name where it covers no other name and no point, and if possible no line."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

SIZE = 7
_MARKER = 2.8  # half of its width
_DISTANCES = 4, 9, 15, 22, 30, 40, 52, 66, 82
_ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 22, 158, -22, -158, 68, 112, -68, -112])
_BACKING = {"boxstyle": "square,pad=0.05", "facecolor": "white", "linewidth": 0, "alpha": 0.75}


class Named(NamedTuple):
    point: tuple[float, float]
    name: str  # if empty, the point is only in the way
    width: float
    colour: str


def name_points(axes: Axes, named: Sequence[Named]) -> None:
    """Each takes the nearest free place, the most crowded first. The axes must have their final size and limits."""
    scale = 72 / axes.figure.dpi
    spots, frame = axes.transData.transform([each.point for each in named]) * scale, axes.bbox.get_points() * scale
    on_lines = _along_lines(axes) * scale
    centres, halves = spots, np.full_like(spots, _MARKER)  # of the boxes that are taken
    crowding = (np.linalg.norm(spots[:, None] - spots, axis=-1) < 20).sum(1)
    directions = np.tile(np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, len(_ANGLES))
    for at in np.argsort(-crowding, kind="stable"):
        point, name, width, colour = named[at]
        if not name:
            continue
        half = np.array([width / 2 + 1, SIZE / 2 + 0.5])
        places = spots[at] + directions * distances[:, None] + np.clip(directions * 1.5, -1, 1) * half
        covered = np.clip(half + halves - abs(places[:, None] - centres), 0, None).prod(-1).sum(1)
        outside = (np.clip(frame[0] - places + half, 0, None) + np.clip(places + half - frame[1], 0, None)).sum(1)
        crossed = (abs(places[:, None] - on_lines) < half).all(-1).any(1)
        # With no line to its point, a name must not stand as near to another.
        reach = np.linalg.norm(np.clip(abs(places[:, None] - spots) - half, 0, None), axis=-1)
        is_clear = (distances == _DISTANCES[0]) & ((reach < reach[:, at, None] + 2).sum(1) == 1)
        best = int(
            (100 * covered + 1000 * outside + np.where(is_clear, 0, abs(distances - 9) + 9) + 14 * crossed).argmin()
        )
        darker = tuple(0.7 * share for share in to_rgb(colour))
        if not is_clear[best]:
            ends = [spots[at], np.clip(spots[at], places[best] - half, places[best] + half)]
            axes.plot(*axes.transData.inverted().transform(np.array(ends) / scale).T, color="0.4", lw=0.4, zorder=1.5)
        style: Any = {"size": SIZE, "color": darker, "ha": "center", "va": "center_baseline", "bbox": _BACKING}
        axes.annotate(name, point, tuple(places[best] - spots[at]), textcoords="offset points", **style)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])


def _along_lines(axes: Axes) -> np.ndarray:
    """Places a few points apart on the curves, in pixels."""
    curves = [line for line in axes.lines if line.get_linestyle() != "None" and line.get_alpha() is None]
    corners = [line.get_transform().transform(line.get_xydata()) for line in curves]
    steps = [
        np.linspace(start, end, int(np.linalg.norm(end - start) / 6) + 2)
        for own in corners
        for start, end in pairwise(own)
    ]
    return np.vstack([np.empty((0, 2)), *steps])
