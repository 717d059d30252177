"""Alpha-entmax: the mapping, its loss, sampling and derivatives."""

import math
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.checks import DEFAULT_ALPHA, check_alpha
from sparsetext.common.errors import InputError
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import working_dtype
from sparsetext.ops.backends.portable.entmax import MAX_EXCESS
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.loss import reduced_loss
from sparsetext.ops.rows import along
from sparsetext.ops.sweep import Head


class Entmax(Distribution):
    name = "entmax"
    parameter = "alpha"
    default = DEFAULT_ALPHA
    softmax_value = 1.0
    record_format = 1
    needs_calibration = True
    check = staticmethod(check_alpha)

    @property
    def usual_temperature(self) -> float:
        return 1 + 7 * (self.value - 1)

    def rough_min_p(self, peaks: Tensor) -> tuple[float, float]:
        # Near the best token, entmax falls off like a softmax at this temperature.
        return self.temperature * float(peaks.pow(self.value - 1).mean()) * 0.7, 1e-3

    @property
    def is_steep(self) -> bool:
        return bool(self.value.max() > 2) if isinstance(self.value, Tensor) else self.value > 2

    def potential(self, rows: SparseRows, peak: Tensor) -> Tensor:
        if not self.is_sparse:
            return -peak.log()
        # With a = alpha - 1, a token's gap to the best logit is (p^a - peak^a) / a, which turns p·z + H(p) into this.
        excess = min(self.value - 1, MAX_EXCESS)
        powers = rows.layout.sum(rows.probabilities.clamp(min=1e-30).log2_().mul_(1 + excess).exp2_())  # `pow` is slow
        return (powers - 1) / (1 + excess) - torch.expm1(excess * peak.log()) / excess

    def jacobian_product(self, layout: Layout, p: Tensor, upstream: Tensor) -> Tensor:
        return _gradients(layout, p, upstream, self.value, in_alpha=False)[0]

    def probabilities(self, logits: Tensor) -> Tensor:
        if self.is_sparse or self.temperature != 1:
            return super().probabilities(logits)
        return logits.softmax(-1, dtype=working_dtype(logits.dtype)).to(logits.dtype)


def entmax(logits: Tensor, alpha: float | Tensor, dim: int = -1) -> Tensor:
    """Alpha-entmax along `dim`: softmax at alpha = 1, sparsemax at 2, argmax at infinity.

    A tensor `alpha` must broadcast to `logits` with size 1 along `dim`, and may require a gradient. The result has
    the type of `logits`; 16-bit types are computed in float32 or better.
    """
    if not isinstance(alpha, Tensor):
        return along(dim, logits, Entmax(alpha).probabilities)
    return along(dim, logits, lambda rows: _entmax_by_row(rows, alpha_per_row(alpha, logits, dim)), alpha.requires_grad)


def sparsemax(logits: Tensor, dim: int = -1) -> Tensor:
    """The Euclidean projection onto the simplex along `dim`: entmax at alpha = 2."""
    return entmax(logits, 2.0, dim)


def entmax_loss(
    logits: Tensor, target: Tensor, alpha: float, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The loss whose gradient is `entmax(logits) - one_hot(target)`; cross-entropy at alpha = 1.

    Classes are on the last axis. The result is float32 or better. "mean" divides by the number of targets that are
    not `ignore_index`, and is zero if there are none.
    """
    return reduced_loss(Head(logits), target, Entmax(alpha), ignore_index, reduction)


def linear_entmax_loss(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    alpha: float,
    *,
    bias: Tensor | None = None,
    temperature: float = 1.0,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`entmax_loss(linear(hidden, weight, bias) / temperature, target, alpha)`, without ever holding all logits.

    `hidden` is [..., width] and `weight` is [classes, width]. It follows autocast. "mean" and "sum" find the
    gradients during the forward pass; "none" repeats the forward product in the backward pass, unless the weight
    and bias are frozen. It has no second derivative.
    """
    return reduced_loss(Head(hidden, weight, bias), target, Entmax(alpha, temperature), ignore_index, reduction)


def entmax_sample(logits: Tensor, alpha: float, *, generator: torch.Generator | None = None) -> Tensor:
    """One index per row, drawn from `entmax(logits, alpha)` along the last axis."""
    return Entmax(alpha).sample(logits, generator)


def alpha_per_row(alpha: Tensor, logits: Tensor, dim: int) -> Tensor:
    shape = list(torch.atleast_1d(logits).shape)
    shape[dim] = 1
    sizes = zip(reversed(alpha.shape), reversed(shape), strict=False)
    if alpha.dim() > len(shape) or any(size not in (1, full) for size, full in sizes):
        raise InputError(f"alpha has shape {tuple(alpha.shape)}, but must broadcast to {tuple(shape)}: one per row.")
    return alpha.to(logits.device, working_dtype(alpha.dtype)).expand(shape).movedim(dim, -1).reshape(-1)


class _EntmaxByRow(Entmax):
    """Its value is a tensor, [rows]. It has probabilities only."""

    def __init__(self, alphas: Tensor) -> None:
        super().__init__(alphas.min().item())
        object.__setattr__(self, "value", alphas)


@torch.library.custom_op("sparsetext::entmax_by_row", mutates_args=())
def _entmax_by_row(logits: Tensor, alphas: Tensor) -> Tensor:
    if logits.numel() == 0:
        return _like_entmax(logits, alphas)
    return backend_for(logits).probabilities(logits.contiguous(), _EntmaxByRow(alphas)).to(logits.dtype)


@_entmax_by_row.register_fake
def _like_entmax(logits: Tensor, alphas: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output, inputs[1])


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None]:
    p, alphas = ctx.saved_tensors
    if p.numel() == 0:
        return upstream, torch.zeros_like(alphas)
    return _gradients(Layout(), p, upstream, alphas, alphas.requires_grad)


_entmax_by_row.register_autograd(_backward, setup_context=_remember)


def _gradients(
    layout: Layout, probabilities: Tensor, upstream: Tensor, alpha: float | Tensor, in_alpha: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradient in the logits and, if asked, in alpha ([rows], for whole rows). Autograd can differentiate both.

    With the slopes s, the Jacobian is diag(s) - s s' / sum(s).
    """
    excess = (probabilities.new_zeros(1) + (alpha - 1)).to(probabilities.dtype)[:, None]
    smooth = excess.isfinite()
    excess = excess.clamp(max=MAX_EXCESS)
    outside = probabilities == 0
    logs = probabilities.masked_fill(outside, 1).log()
    log_slopes = ((1 - excess) * logs).masked_fill(outside, -math.inf)

    # Above alpha = 2 one slope can dwarf the rest or overflow. Measured from that token, its own term vanishes.
    relative = log_slopes - layout.spread(layout.max(log_slopes.detach()).nan_to_num())
    is_steepest = relative == 0
    ties = layout.sum(is_steepest)
    shares = relative.exp()
    shares = shares / layout.spread(layout.sum(shares))
    upstream = upstream.masked_fill(outside, 0)  # log(p) downstream sends NaN or inf to tokens that cannot move
    upstream = upstream - layout.spread(layout.sum(upstream * is_steepest) / ties.clamp(min=1))
    terms = log_slopes.masked_fill(is_steepest & layout.spread(ties == 1) | ~smooth, -math.inf).exp() * upstream
    in_logits = terms - shares * layout.spread(layout.sum(terms))
    if not in_alpha:
        return in_logits, None

    # d p / d alpha at a fixed threshold is -p ln(p)^2 (e^y - 1 - y) / y^2 with y = -a ln p: a series for small y.
    centred = probabilities * (upstream - (shares * upstream).sum(-1, keepdim=True))
    y = -excess * logs
    small = y < 0.5
    series = torch.zeros_like(y)
    for order in range(15, 1, -1):
        series = series * y.clamp(max=0.5) + 1 / math.factorial(order)
    closed = (in_logits - centred * (1 + y)) / torch.where(small, 1, excess).square()
    return in_logits, -(torch.where(small, centred * logs.square() * series, closed) * smooth).sum(-1)
