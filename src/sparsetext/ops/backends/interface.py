"""What a back end provides.

Logits arrive as contiguous [rows, classes], not empty, in any floating type, and arguments are already checked. A row
with a NaN, a +inf or nothing but -inf is *invalid*: it gives NaN and leaves other rows alone.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class RowMap(NamedTuple):
    """A native distribution as the kernels see it: the mapping `name` of the logits times `scale`."""

    name: str
    value: Any  # its alpha or floor. For the probabilities of entmax alone, it may be a tensor, [rows]
    scale: float = 1.0


class RowLosses(NamedTuple):
    loss: Tensor  # [rows], float32 or better
    support: Tensor  # [rows], int64
    covered: Tensor  # [rows], bool: the target is in the support
    gradient: Tensor | None  # [rows, classes]: p - e_y, maybe rounded to the logits' type


class RowSummaries(NamedTuple):
    peak: Tensor  # [rows]: the largest probability
    squares: Tensor  # [rows]: their sum, float32 or better
    support: Tensor  # [rows], int64


class Draws(NamedTuple):
    tokens: Tensor  # [rows], int64
    probabilities: Tensor  # [rows]: of those tokens
    support: Tensor  # [rows], int64


class HeadGradients(NamedTuple):
    """Where one chunk adds its share, in float32 or better. None means not wanted."""

    hidden: Tensor | None  # [rows, width]
    weight: Tensor | None  # [classes, width]


class Backend(Protocol):
    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        """A large buffer, allocated the cheapest way this back end knows."""

    def product(self, hidden: Tensor, weight: Tensor, spare: Tensor | None = None) -> Tensor:
        """`hidden @ weight.T`, contiguous and with no gradient. It may be written into `spare`, of that shape."""

    def probabilities(self, logits: Tensor, row_map: RowMap) -> Tensor:
        """Each row's distribution, in float32 or better, or rounded to the logits' type."""

    def jacobian_product(self, probabilities: Tensor, upstream: Tensor, row_map: RowMap) -> Tensor:
        """The gradient in the scaled logits, given the gradient in the probabilities."""

    def losses(self, logits: Tensor, target: Tensor, row_map: RowMap, gradient: bool) -> RowLosses:
        """Each row's loss. With `gradient`, the logits may be overwritten."""

    def backpropagate(
        self, rows: RowLosses, row_weights: Tensor, hidden: Tensor, weight: Tensor, operand: Tensor, into: HeadGradients
    ) -> None:
        """With G the rows' gradient times their weights, add `G @ weight` and `G.T @ hidden`.

        `operand` is the weight as the forward product used it. Rows of G sum to zero, so either one serves.
        """

    def sample(self, logits: Tensor, row_map: RowMap, uniform: Tensor) -> Tensor:
        """Per row, the index where the cumulative distribution reaches `uniform`; -1 for an invalid row."""

    def draw(self, logits: Tensor, row_map: RowMap, uniform: Tensor) -> Draws:
        """`sample` of valid rows, with what a decoder reports of a draw."""

    def summaries(self, probabilities: Tensor) -> RowSummaries:
        """What the metrics need of whole rows, for any decoder."""

    def look_up(self, logits: Tensor, row_map: RowMap, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of valid rows: the probabilities of `tokens`, [rows, any], the sum of all squared ones, and the support."""

    def softmax_sums(self, logits: Tensor, top: Tensor, temperature: float) -> Tensor:
        """[3, rows], in the widest type. With x = (logits - top) / temperature: Σ e^x, Σ e^2x and Σ x e^x."""

    def sorted_rows(self, values: Tensor) -> Tensor:
        """Each row of values from +0 to infinity, in rising order. They may be overwritten."""


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64
