"""The sparsemax and entmax names of the `entmax` package, on our operations: `from sparsetext.compat import entmax15`.

`k`, `n_iter` and `ensure_sum_one` tune that package's solvers. They are accepted and have no effect, as the solver
here always runs to full precision. As in that package, and unlike in ours, alpha may lie between 0 and 1, which
gives heavier tails than softmax, and no zeros.
"""

import torch
from torch import Tensor, nn

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import widest_dtype
from sparsetext.ops.backends.portable.entmax import MAX_STEPS
from sparsetext.ops.entmax import Entmax, alpha_per_row, entmax
from sparsetext.ops.loss import native_loss
from sparsetext.ops.rows import along, as_rows, flat_targets, mean_over_targets
from sparsetext.ops.sweep import Head

__all__ = [
    "Entmax15",
    "Entmax15Loss",
    "EntmaxBisect",
    "EntmaxBisectLoss",
    "Sparsemax",
    "SparsemaxBisect",
    "SparsemaxBisectLoss",
    "SparsemaxLoss",
    "entmax15",
    "entmax15_loss",
    "entmax_bisect",
    "entmax_bisect_loss",
    "sparsemax",
    "sparsemax_bisect",
    "sparsemax_bisect_loss",
    "sparsemax_loss",
]

_MEAN = "elementwise_mean"
_Output = Tensor | tuple[Tensor, Tensor]  # with the sizes of the supports, if they were asked for


def _mapped(X: Tensor, alpha: float | Tensor, dim: int, with_support: bool) -> _Output:
    p = _entmax_of_any_alpha(X, alpha, dim)
    return (p, (p > 0).sum(dim, keepdim=True)) if with_support else p


def sparsemax(X: Tensor, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> _Output:
    return _mapped(X, 2.0, dim, return_support_size)


def entmax15(X: Tensor, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> _Output:
    return _mapped(X, 1.5, dim, return_support_size)


def sparsemax_bisect(X: Tensor, dim: int = -1, n_iter: int = 50, ensure_sum_one: bool = True) -> Tensor:
    return entmax(X, 2.0, dim)


def entmax_bisect(
    X: Tensor, alpha: float | Tensor = 1.5, dim: int = -1, n_iter: int = 50, ensure_sum_one: bool = True
) -> Tensor:
    return _entmax_of_any_alpha(X, alpha, dim)


def _losses(X: Tensor, target: Tensor, alpha: float | Tensor, ignore_index: int = -100) -> tuple[Tensor, Tensor]:
    """With the sizes of the supports."""
    rows = as_rows(X)
    flat = flat_targets(target, X, "none")
    alpha = float(alpha)
    if 0 < alpha < 1:
        losses = _loss_of_small_alpha(rows, flat, alpha, ignore_index)
        support = rows.isfinite().sum(-1)
    else:
        losses, support = native_loss(Head(rows), flat, Entmax(alpha), ignore_index, summed=False)
    return losses.view(target.shape), support.view(*target.shape, 1)


def sparsemax_loss(X: Tensor, target: Tensor, k: int | None = None, return_support_size: bool = False) -> _Output:
    losses, support = _losses(X, target, 2.0)
    return (losses, support) if return_support_size else losses


def entmax15_loss(X: Tensor, target: Tensor, k: int | None = None, return_support_size: bool = False) -> _Output:
    losses, support = _losses(X, target, 1.5)
    return (losses, support) if return_support_size else losses


def sparsemax_bisect_loss(X: Tensor, target: Tensor, n_iter: int = 50) -> Tensor:
    return _losses(X, target, 2.0)[0]


def entmax_bisect_loss(X: Tensor, target: Tensor, alpha: float | Tensor = 1.5, n_iter: int = 50) -> Tensor:
    return _losses(X, target, alpha)[0]


class _Mapping(nn.Module):
    def __init__(self, alpha: float | Tensor, dim: int, return_support_size: bool = False, **unused: object) -> None:
        super().__init__()
        self.alpha = alpha
        self.dim = dim
        self.return_support_size = return_support_size
        vars(self).update(unused)

    def forward(self, X: Tensor) -> _Output:
        return _mapped(X, self.alpha, self.dim, self.return_support_size)


class Sparsemax(_Mapping):
    def __init__(self, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> None:
        super().__init__(2.0, dim, return_support_size, k=k)


class Entmax15(_Mapping):
    def __init__(self, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> None:
        super().__init__(1.5, dim, return_support_size, k=k)


class SparsemaxBisect(_Mapping):
    def __init__(self, dim: int = -1, n_iter: int | None = None) -> None:
        super().__init__(2.0, dim, n_iter=n_iter)


class EntmaxBisect(_Mapping):
    def __init__(self, alpha: float | Tensor = 1.5, dim: int = -1, n_iter: int = 50) -> None:
        super().__init__(alpha, dim, n_iter=n_iter)


class _Loss(nn.Module):
    def __init__(
        self, alpha: float | Tensor, ignore_index: int, reduction: str, with_support: bool = False, **unused: object
    ) -> None:
        super().__init__()
        if reduction not in (_MEAN, "sum", "none"):
            raise InputError(f"reduction must be 'elementwise_mean', 'sum' or 'none', not {reduction!r}.")
        self.alpha = alpha
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.return_support_size = with_support
        vars(self).update(unused)

    def forward(self, X: Tensor, target: Tensor) -> _Output:
        loss, support = _losses(X, target, self.alpha, self.ignore_index)
        if self.reduction != "none":
            loss = loss.sum() if self.reduction == "sum" else mean_over_targets(loss.sum(), target, self.ignore_index)
        return (loss, support) if self.return_support_size else loss


class SparsemaxLoss(_Loss):
    def __init__(
        self, k: int | None = None, ignore_index: int = -100, reduction: str = _MEAN, return_support_size: bool = False
    ) -> None:
        super().__init__(2.0, ignore_index, reduction, return_support_size, k=k)


class Entmax15Loss(_Loss):
    def __init__(
        self, k: int | None = 100, ignore_index: int = -100, reduction: str = _MEAN, return_support_size: bool = False
    ) -> None:
        super().__init__(1.5, ignore_index, reduction, return_support_size, k=k)


class SparsemaxBisectLoss(_Loss):
    def __init__(self, n_iter: int = 50, ignore_index: int = -100, reduction: str = _MEAN) -> None:
        super().__init__(2.0, ignore_index, reduction, n_iter=n_iter)


class EntmaxBisectLoss(_Loss):
    def __init__(
        self, alpha: float | Tensor = 1.5, n_iter: int = 50, ignore_index: int = -100, reduction: str = _MEAN
    ) -> None:
        super().__init__(alpha, ignore_index, reduction, n_iter=n_iter)


def _entmax_of_any_alpha(logits: Tensor, alpha: float | Tensor, dim: int) -> Tensor:
    # A compiled graph cannot branch on a tensor's values.
    is_small = (not torch.compiler.is_compiling() and (alpha < 1).any()) if isinstance(alpha, Tensor) else alpha < 1
    if not is_small:
        return entmax(logits, alpha, dim)
    alphas = alpha if isinstance(alpha, Tensor) else torch.tensor(alpha, dtype=widest_dtype(logits.device))
    if not (alphas > 0).all():
        raise InputError(f"alpha must be above 0, not {float(alphas.min())}.")

    def mapping(rows: Tensor) -> Tensor:
        by_row = alpha_per_row(alphas, logits, dim)[:, None]
        dense = by_row < 1
        heavy = _heavy_tailed(rows, by_row.where(dense, 0.5)).to(rows.dtype)
        return heavy.where(dense, entmax(rows, by_row.where(~dense, 1.5)))

    return along(dim, logits, mapping, alphas.requires_grad)


def _heavy_tailed(logits: Tensor, alpha: Tensor) -> Tensor:
    """p = (1 + a * (level - gap)) ** (-1 / a) with a = 1 - alpha. Its total is convex and falls with the level."""
    wide = widest_dtype(logits.device)
    masked = logits.isneginf()
    deficit = 1 - alpha.to(wide)
    gaps = (logits.to(wide) - logits.detach().amax(-1, keepdim=True)).masked_fill(masked, 0)

    def at(level: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and Newton's step on their total to the power -a, which is nearly straight."""
        rise = deficit * (level - gaps)
        p = (-rise.log1p() / deficit).exp().masked_fill(masked, 0)
        total = p.sum(-1, keepdim=True)
        return p, torch.expm1(deficit * total.log()) / deficit * total / (p / (1 + rise)).sum(-1, keepdim=True)

    level = torch.zeros_like(deficit)
    with torch.no_grad():
        for _ in range(MAX_STEPS):
            step = at(level)[1]
            level += step
            if not (step > 4 * torch.finfo(wide).eps * (1 + level)).any():
                break
    return at(level + at(level)[1])[0]  # a step at the root moves nothing, and carries the root's gradient


def _loss_of_small_alpha(logits: Tensor, target: Tensor, alpha: float, ignore_index: int) -> Tensor:
    """Per row. Its gradient is p - one_hot(target), as p maximises it."""
    scored = target != ignore_index
    p = _entmax_of_any_alpha(logits.detach(), alpha, -1)
    entropy = (1 - p.pow(alpha).sum(-1)) / (alpha * (alpha - 1))
    target_logit = logits.gather(-1, target.where(scored, 0)[:, None])
    return (((logits - target_logit).where(p > 0, 0) * p).sum(-1) + entropy).where(scored, 0)
