"""What a back end provides: it solves, multiplies and draws.

Logits arrive as contiguous [rows, classes], not empty, in any floating type, and arguments are already checked. A row
with a NaN, a +inf or nothing but -inf is *invalid*: it gives NaN and leaves other rows alone.
"""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.backends.waits import Waiting


class Native(Protocol):
    """A distribution, as a back end sees it: a mapping of the logits times `scale`."""

    name: ClassVar[str]

    @property
    def value(self) -> Any: ...  # for the probabilities of entmax alone, it may be a tensor, [rows]
    @property
    def scale(self) -> float: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def is_steep(self) -> bool: ...
    def jacobian_product(self, layout: Layout, p: Tensor, upstream: Tensor) -> Tensor: ...


class RowSummaries(NamedTuple):
    peak: Tensor  # [rows]: the largest probability
    squares: Tensor  # [rows]: their sum, float32 or better
    support: Tensor  # [rows], int64


class Draws(NamedTuple):
    """On the host, each [rows]."""

    tokens: np.ndarray  # -1 for an invalid row
    probabilities: np.ndarray
    support: np.ndarray

    @classmethod
    def of(cls, tokens: list[float], probabilities: list[float], support: list[float]) -> "Draws":
        return cls(np.array(tokens, np.int64), np.array(probabilities), np.array(support, np.int64))


class Products(NamedTuple):
    """What one chunk's gradient is multiplied with, and where that is added. None means not wanted."""

    hidden: Tensor  # [rows, width], float32 or better, as are both sums
    weight: Tensor  # [classes, width]
    operand: Tensor  # the weight as the forward product used it. A row's gradient sums to zero, so either one serves
    in_hidden: Tensor | None
    in_weight: Tensor | None


class Backend(Protocol):
    ON_HOST: bool  # its results can be read with no wait

    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        """A large buffer, allocated the cheapest way this back end knows."""

    def product(self, hidden: Tensor, weight: Tensor, spare: Tensor | None = None) -> Tensor:
        """`hidden @ weight.T`, contiguous and with no gradient. It may be written into `spare`, of that shape."""

    def solve(self, logits: Tensor, native: Native, host: Waiting, target: Tensor | None = None) -> SparseRows:
        """With a `target`, [rows, 1], each row lists that token too, and the logits may be overwritten."""

    def multiply(self, layout: Layout, gradient: Tensor, products: Products, host: Waiting) -> None:
        """Add `gradient @ weight` and `gradient.T @ hidden`: densely for the hot tokens, by gathers for the rest."""

    def draw(self, logits: Tensor, native: Native, uniform: Tensor) -> Draws:
        """As `SparseRows.draw`."""

    def race(self, probabilities: Tensor, keys: Tensor, tokens: Tensor) -> Draws:
        """The token with the highest log-probability plus Gumbel noise, which follows from it and its row's key.

        `keys` are [rows] and int64. `tokens` name the columns, for each row or in one row for all.
        """

    def probabilities(self, logits: Tensor, native: Native) -> Tensor:
        """Whole rows, in float32 or better, or rounded to the logits' type."""

    def jacobian_product(self, probabilities: Tensor, upstream: Tensor, native: Native) -> Tensor:
        """The distribution's own, on whole rows."""

    def summaries(self, probabilities: Tensor) -> RowSummaries:
        """Of each whole row, or each block."""

    def softmax_sums(self, logits: Tensor, top: Tensor, temperature: float) -> Tensor:
        """[3, rows], in the widest type. With x = (logits - top) / temperature: Σ e^x, Σ e^2x and Σ x e^x."""

    def sorted_rows(self, values: Tensor) -> Tensor:
        """Each row of values from +0 to infinity, in rising order. They may be overwritten."""


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64
