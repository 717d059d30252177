"""What a model can be trained for, as one value, with its mapping and sampling as PyTorch operators."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError
from sparsetext.common.training_results import DistributionSettings
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import widest_dtype
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.backends.waits import Waiting
from sparsetext.ops.rows import as_rows


@dataclass(frozen=True)
class Distribution(ABC):
    """A mapping of the logits divided by `temperature`. `value` sets how sparse it is."""

    value: float
    temperature: float = 1.0

    name: ClassVar[str]  # of its decoder family
    parameter: ClassVar[str]  # what its value is called
    default: ClassVar[float]
    softmax_value: ClassVar[float]  # the value at which it is softmax
    record_format: ClassVar[int]  # of the sparse settings in a checkpoint
    needs_calibration: ClassVar[bool]  # logits that were learned for softmax do not suit it as they are

    def __post_init__(self) -> None:
        check_positive(temperature=self.temperature)
        self.check(self.value)

    @staticmethod
    @abstractmethod
    def check(value: float, /) -> float:
        """Raise InputError for a value that the mapping does not have."""

    @property
    @abstractmethod
    def usual_temperature(self) -> float:
        """Roughly the best for logits that were learned for softmax."""

    @abstractmethod
    def rough_min_p(self, peaks: Tensor) -> tuple[float, float]:
        """A temperature and a min-p that come near it, on rows with these largest probabilities."""

    @abstractmethod
    def potential(self, rows: SparseRows, peak: Tensor) -> Tensor:
        """The loss of each row if its best token, of probability `peak`, were the target. Both are [rows, 1]."""

    @abstractmethod
    def jacobian_product(self, layout: Layout, p: Tensor, upstream: Tensor) -> Tensor:
        """The gradient in the scaled logits, given that in the probabilities. Autograd can differentiate it again."""

    @property
    def is_steep(self) -> bool:
        """Its slopes grow without bound towards the edge of the support, which takes a solver of its own."""
        return False

    @property
    def is_sparse(self) -> bool:
        return self.value != self.softmax_value

    @property
    def scale(self) -> float:
        return 1 / self.temperature

    @property
    def settings(self) -> DistributionSettings:
        return cast(DistributionSettings, {self.parameter: float(self.value), "temperature": float(self.temperature)})

    @property
    def arguments(self) -> tuple[str, float, float]:
        """For a PyTorch operator, which takes only plain values. `named` turns them back."""
        return self.name, float(self.value), float(self.temperature)

    @staticmethod
    def named(name: str, value: float, temperature: float) -> "Distribution":
        return next(kind for kind in Distribution.__subclasses__() if kind.name == name)(value, temperature)

    def at(self, temperature: float) -> Self:
        return replace(self, temperature=temperature)

    def same_but_for_temperature(self, other: "Distribution | None") -> bool:
        return other is not None and (self.name, self.value) == (other.name, other.value)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Of [rows, classes], in their type."""
        return _probabilities(logits, *self.arguments)

    def solve(self, logits: Tensor) -> SparseRows:
        """Of [rows, classes], with no gradient."""
        return backend_for(logits).solve(logits.contiguous(), self, Waiting())

    def sample(self, logits: Tensor, generator: torch.Generator | None) -> Tensor:
        """A token for each row of [..., classes], without building the dense distribution."""
        rows = as_rows(logits).detach()
        uniform = torch.rand(rows.shape[0], dtype=widest_dtype(rows.device), device=rows.device, generator=generator)
        draw = _sample_operator if torch.compiler.is_compiling() else _sample  # dispatch costs as much as one row
        return draw(rows, *self.arguments, uniform).view(logits.shape[:-1])


@torch.library.custom_op("sparsetext::probabilities", mutates_args=())
def _probabilities(logits: Tensor, name: str, value: float, temperature: float) -> Tensor:
    if logits.numel() == 0:
        return _like_first(logits)
    native = Distribution.named(name, value, temperature)
    return backend_for(logits).probabilities(logits.contiguous(), native).to(logits.dtype)


@torch.library.custom_op("sparsetext::jacobian_product", mutates_args=())
def _jacobian_product(p: Tensor, upstream: Tensor, name: str, value: float, temperature: float) -> Tensor:
    return backend_for(p).jacobian_product(p, upstream.contiguous(), Distribution.named(name, value, temperature))


@_probabilities.register_fake
@_jacobian_product.register_fake
def _like_first(first: Tensor, *others: object) -> Tensor:
    return first.new_empty(first.shape)


def _remember(ctx: Any, inputs: tuple[Tensor, str, float, float], output: Tensor) -> None:
    ctx.native = Distribution.named(*inputs[1:])
    ctx.save_for_backward(output)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
    (p,) = ctx.saved_tensors
    native = ctx.native
    if p.numel() == 0:
        gradient = upstream
    elif torch.is_grad_enabled():  # a second derivative is wanted
        gradient = native.jacobian_product(Layout(), p, upstream)
    else:
        gradient = _jacobian_product(p, upstream, *native.arguments)
    return gradient if native.scale == 1 else gradient * native.scale, None, None, None


_probabilities.register_autograd(_backward, setup_context=_remember)


def _sample(logits: Tensor, name: str, value: float, temperature: float, uniform: Tensor) -> Tensor:
    if len(logits) == 0:
        return _like_sample(logits, name, value, temperature, uniform)
    if logits.shape[1] == 0:
        raise InputError("Cannot sample from logits with no classes.")
    chosen = backend_for(logits).draw(logits.contiguous(), Distribution.named(name, value, temperature), uniform).tokens
    if chosen.min() < 0:
        raise InputError(
            f"Cannot sample from row {int(chosen.argmin())}: its logits hold NaN or +inf, or are all -inf. "
            "Check the model's weights and precision, and that some token is left unmasked."
        )
    return torch.from_numpy(chosen).to(logits.device, non_blocking=True)


_sample_operator = torch.library.custom_op("sparsetext::sample", _sample, mutates_args=())


@_sample_operator.register_fake
def _like_sample(logits: Tensor, name: str, value: float, temperature: float, uniform: Tensor) -> Tensor:
    return torch.empty_like(uniform, dtype=torch.int64)
