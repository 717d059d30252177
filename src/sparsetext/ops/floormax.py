"""Floormax: softmax over the leading tokens that each get at least a floor. The mapping, its loss and sampling."""

import torch
from torch import Tensor

from sparsetext.common.checks import DEFAULT_FLOOR, check_floor
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.loss import reduced_loss
from sparsetext.ops.rows import along
from sparsetext.ops.sweep import Head


class Floormax(Distribution):
    name = "floormax"
    parameter = "floor"
    default = DEFAULT_FLOOR
    softmax_value = 0.0
    record_format = 2
    needs_calibration = False
    check = staticmethod(check_floor)

    @property
    def usual_temperature(self) -> float:
        return 1.0

    def rough_min_p(self, peaks: Tensor) -> tuple[float, float]:
        return self.temperature, self.value / float(peaks.median())

    def potential(self, rows: SparseRows, peak: Tensor) -> Tensor:
        return self.value - rows.layout.sum(rows.probabilities.clamp(max=self.value)) - peak.clamp(min=self.value).log()

    def jacobian_product(self, layout: Layout, p: Tensor, upstream: Tensor) -> Tensor:
        """Softmax's on the support, unless tokens sit at the floor. Then those absorb every change in the rest."""
        upstream = upstream.masked_fill(p == 0, 0)
        at_floor = (p > 0) & (p < self.value)
        ties = layout.spread(layout.sum(at_floor))
        shares = at_floor.to(p.dtype) / ties.clamp(min=1)
        pivot = layout.spread(layout.sum(shares.where(ties > 0, p) * upstream))
        terms = p.masked_fill(at_floor, 0) * (upstream - pivot)
        return terms - shares * layout.spread(layout.sum(terms))


def floormax(logits: Tensor, floor: float, dim: int = -1) -> Tensor:
    """Softmax along `dim`, over the leading entries that each get at least `floor`; plain softmax at floor = 0.

    Entries that land exactly on the floor share evenly what the others leave of 1. The result has the type of
    `logits`; 16-bit types are computed in float32 or better.
    """
    return along(dim, logits, Floormax(floor).probabilities)


def floormax_loss(
    logits: Tensor, target: Tensor, floor: float, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The loss whose gradient is `floormax(logits) - one_hot(target)`; cross-entropy at floor = 0.

    Shapes, types and reductions are as for `entmax_loss`.
    """
    return reduced_loss(Head(logits), target, Floormax(floor), ignore_index, reduction)


def linear_floormax_loss(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    floor: float,
    *,
    bias: Tensor | None = None,
    temperature: float = 1.0,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`floormax_loss(linear(hidden, weight, bias) / temperature, target, floor)`, without ever holding all logits.

    Shapes, types and reductions are as for `linear_entmax_loss`.
    """
    return reduced_loss(Head(hidden, weight, bias), target, Floormax(floor, temperature), ignore_index, reduction)


def floormax_sample(logits: Tensor, floor: float, *, generator: torch.Generator | None = None) -> Tensor:
    """One index per row, drawn from `floormax(logits, floor)` along the last axis."""
    return Floormax(floor).sample(logits, generator)
