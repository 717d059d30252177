"""Drawing a token without building the dense distribution."""

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends import backend_for
from sparsetext.ops.backends.interface import widest_dtype
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.rows import as_rows


def sample(logits: Tensor, native: Distribution, generator: torch.Generator | None) -> Tensor:
    rows = as_rows(logits).detach()
    uniform = torch.rand(rows.shape[0], dtype=widest_dtype(rows.device), device=rows.device, generator=generator)
    draw = _sample_operator if torch.compiler.is_compiling() else _sample  # dispatch costs as much as one row
    return draw(rows, *native.arguments, uniform).view(logits.shape[:-1])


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
