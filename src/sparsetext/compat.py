"""The sparsemax and entmax names of the `entmax` package, on our operations: `from sparsetext.compat import entmax15`.

`k`, `n_iter` and `ensure_sum_one` tune that package's solvers. They are accepted and have no effect, as the solver
here always runs to full precision. As in that package, and unlike in ours, alpha may lie between 0 and 1.
"""

from typing import Any

from torch import Tensor, nn

from sparsetext.common.errors import InputError
from sparsetext.ops.dense_entmax import entmax_of_any_alpha, loss_of_small_alpha
from sparsetext.ops.entmax import Entmax, entmax
from sparsetext.ops.loss import native_loss
from sparsetext.ops.rows import as_rows, flat_targets, mean_over_targets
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


def _mapped(X: Tensor, alpha: float | Tensor, dim: int, with_support: bool) -> Any:
    p = entmax_of_any_alpha(X, alpha, dim)
    return (p, (p > 0).sum(dim, keepdim=True)) if with_support else p


def sparsemax(X: Tensor, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> Any:
    return _mapped(X, 2.0, dim, return_support_size)


def entmax15(X: Tensor, dim: int = -1, k: int | None = None, return_support_size: bool = False) -> Any:
    return _mapped(X, 1.5, dim, return_support_size)


def sparsemax_bisect(X: Tensor, dim: int = -1, n_iter: int = 50, ensure_sum_one: bool = True) -> Tensor:
    return entmax(X, 2.0, dim)


def entmax_bisect(
    X: Tensor, alpha: float | Tensor = 1.5, dim: int = -1, n_iter: int = 50, ensure_sum_one: bool = True
) -> Tensor:
    return entmax_of_any_alpha(X, alpha, dim)


def _losses(X: Tensor, target: Tensor, alpha: float | Tensor, with_support: bool, ignore_index: int = -100) -> Any:
    rows, flat, alpha = as_rows(X), flat_targets(target, X, "none"), float(alpha)
    if 0 < alpha < 1:
        losses, support = loss_of_small_alpha(rows, flat, alpha, ignore_index), rows.isfinite().sum(-1)
    else:
        losses, support = native_loss(Head(rows), flat, Entmax(alpha), ignore_index, summed=False)
    return (losses.view(target.shape), support.view(*target.shape, 1)) if with_support else losses.view(target.shape)


def sparsemax_loss(X: Tensor, target: Tensor, k: int | None = None, return_support_size: bool = False) -> Any:
    return _losses(X, target, 2.0, return_support_size)


def entmax15_loss(X: Tensor, target: Tensor, k: int | None = None, return_support_size: bool = False) -> Any:
    return _losses(X, target, 1.5, return_support_size)


def sparsemax_bisect_loss(X: Tensor, target: Tensor, n_iter: int = 50) -> Tensor:
    return _losses(X, target, 2.0, False)


def entmax_bisect_loss(X: Tensor, target: Tensor, alpha: float | Tensor = 1.5, n_iter: int = 50) -> Tensor:
    return _losses(X, target, alpha, False)


class _Mapping(nn.Module):
    def __init__(self, alpha: float | Tensor, dim: int, return_support_size: bool = False, **unused: Any) -> None:
        super().__init__()
        self.alpha, self.dim, self.return_support_size = alpha, dim, return_support_size
        vars(self).update(unused)

    def forward(self, X: Tensor) -> Any:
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
        self, alpha: float | Tensor, ignore_index: int, reduction: str, return_support_size: bool = False, **unused: Any
    ) -> None:
        super().__init__()
        if reduction not in ("elementwise_mean", "sum", "none"):
            raise InputError(f"reduction must be 'elementwise_mean', 'sum' or 'none', not {reduction!r}.")
        self.alpha, self.ignore_index, self.reduction = alpha, ignore_index, reduction
        self.return_support_size = return_support_size
        vars(self).update(unused)

    def forward(self, X: Tensor, target: Tensor) -> Any:
        loss, support = _losses(X, target, self.alpha, True, self.ignore_index)
        if self.reduction != "none":
            loss = loss.sum() if self.reduction == "sum" else mean_over_targets(loss.sum(), target, self.ignore_index)
        return (loss, support) if self.return_support_size else loss


class SparsemaxLoss(_Loss):
    def __init__(
        self,
        k: int | None = None,
        ignore_index: int = -100,
        reduction: str = "elementwise_mean",
        return_support_size: bool = False,
    ) -> None:
        super().__init__(2.0, ignore_index, reduction, return_support_size, k=k)


class Entmax15Loss(_Loss):
    def __init__(
        self,
        k: int | None = 100,
        ignore_index: int = -100,
        reduction: str = "elementwise_mean",
        return_support_size: bool = False,
    ) -> None:
        super().__init__(1.5, ignore_index, reduction, return_support_size, k=k)


class SparsemaxBisectLoss(_Loss):
    def __init__(self, n_iter: int = 50, ignore_index: int = -100, reduction: str = "elementwise_mean") -> None:
        super().__init__(2.0, ignore_index, reduction, n_iter=n_iter)


class EntmaxBisectLoss(_Loss):
    def __init__(
        self,
        alpha: float | Tensor = 1.5,
        n_iter: int = 50,
        ignore_index: int = -100,
        reduction: str = "elementwise_mean",
    ) -> None:
        super().__init__(alpha, ignore_index, reduction, n_iter=n_iter)
