"""Telling whether weights are still those that a model's settings were saved for.

Each kind of matrix gives the first row of its deepest layer. Rows are rounded to both 16-bit types, so that saving a
model again in either one changes nothing.
"""

# Model folders carry a copy of this file, so it imports nothing of sparsetext.
import re
import zlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

Fingerprint = dict[str, list[int]]


def fingerprint(weights: Mapping[str, Tensor]) -> Fingerprint:
    deepest = {re.sub(r"\d+", "", name): name for name, weight in weights.items() if _is_readable(weight)}
    return {name: _checksums(weights[name]) for name in deepest.values()}


def matches(saved: Fingerprint, weights: Mapping[str, Tensor]) -> bool:
    """A matrix that is missing, sharded or quantised says nothing either way."""
    names = [name for name in saved if name in weights and _is_readable(weights[name])]
    return all(set(saved[name]) & set(_checksums(weights[name])) for name in names)


def fits(saved: Fingerprint, model: nn.Module) -> bool:
    if not saved:
        return True
    adapter = adapter_weights(model)
    if adapter and saved.keys().isdisjoint(adapter):  # it was added later
        return False
    return matches(saved, weights_of(model))


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Those that its folder would hold."""
    return adapter_weights(model) or dict(model.named_parameters())


def adapter_weights(model: nn.Module, adapter: str = "default") -> dict[str, Tensor]:
    """Under the names that PEFT saves them with."""
    return {
        "base_model.model." + name.replace(f".{adapter}.", "."): weight
        for name, weight in model.named_parameters()
        if f".{adapter}." in name
    }


def _is_readable(weight: Tensor) -> bool:
    is_plain = type(weight) in (Tensor, nn.Parameter) and not weight.is_meta
    return is_plain and weight.ndim == 2 and weight.is_floating_point() and weight.element_size() > 1


def _checksums(matrix: Tensor) -> list[int]:
    row = matrix[0].detach().cpu()
    return [zlib.crc32(row.to(dtype).float().numpy().tobytes()) for dtype in (torch.bfloat16, torch.float16)]
