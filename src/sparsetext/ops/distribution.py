"""What a model can be trained for and sampled from, as one value."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor

from sparsetext.common.checks import check_positive
from sparsetext.ops import mapping
from sparsetext.ops.backends.interface import RowMap


@dataclass(frozen=True)
class Distribution(ABC):
    """A mapping of the logits divided by `temperature`. `value` sets how sparse it is."""

    value: float
    temperature: float = 1.0

    name: ClassVar[str]  # of its decoder family and its kernels
    parameter: ClassVar[str]  # what its value is called
    default: ClassVar[float]
    softmax_value: ClassVar[float]  # the value at which it is softmax
    record_format: ClassVar[int]  # of its record in a checkpoint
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

    @property
    def is_sparse(self) -> bool:
        return self.value != self.softmax_value

    @property
    def row_map(self) -> RowMap:
        return RowMap(self.name, float(self.value), 1 / self.temperature)

    @property
    def settings(self) -> dict[str, float]:
        return {self.parameter: float(self.value), "temperature": float(self.temperature)}

    def at(self, temperature: float) -> Self:
        return replace(self, temperature=temperature)

    def same_but_for_temperature(self, other: "Distribution | None") -> bool:
        return other is not None and (self.name, self.value) == (other.name, other.value)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Of [rows, classes], in their type."""
        return mapping.probabilities(logits, *self.row_map)
