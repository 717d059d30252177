"""Telling whether weights are still those that a model's settings were saved for.

A fingerprint covers a sample of every tensor. It goes by kinds of tensor, such as `q_proj.weight`, because the start of
a name may differ between a model and its files.
"""

# Model folders carry a copy of this file, so it imports nothing of sparsetext.
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

Fingerprint = dict[str, list[int]]  # checksums, by kind and size of sample. One that agrees is enough
_SAMPLE_LENGTH = 1024
# However often a copy went through the 16-bit types, one of these gives it the values that it gives the original.
_ROUNDINGS = (torch.bfloat16, torch.float16), (torch.float16, torch.bfloat16)


def fingerprint(*layouts: Mapping[str, Tensor]) -> Fingerprint:
    """Of the same weights in one or more layouts. A model stacks its experts, say, and its files keep them apart."""
    checksums = defaultdict[str, set[int]](set)
    for weights in layouts:
        for kind, samples in _samples_by_kind(weights).items():
            size = sum(sample.numel() for sample in samples)
            checksums[f"{kind}/{size}"] |= {_checksum(samples, *dtypes) for dtypes in _ROUNDINGS}
    return {key: sorted(values) for key, values in checksums.items()}


def matches(saved: Fingerprint, weights: Mapping[str, Tensor]) -> bool:
    """A kind with a tensor that is missing, sharded or quantised says nothing either way."""
    return all(set(saved[key]) & set(values) for key, values in fingerprint(weights).items() if key in saved)


def fits(saved: Fingerprint, model: nn.Module) -> bool:
    if not saved:
        return True
    adapter = adapter_weights(model)
    if adapter and saved.keys().isdisjoint(fingerprint(adapter)):  # it was added later
        return False
    return matches(saved, weights_of(model))


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Those that its folder would hold."""
    return adapter_weights(model) or dict(model.named_parameters())


def adapter_weights(model: nn.Module, only: str | None = None) -> dict[str, Tensor]:
    """Without their adapter's name, as PEFT saves them."""
    parts = [f".{adapter}." for adapter in getattr(model, "peft_config", ()) if only in (None, adapter)]
    named = model.named_parameters()
    return {name.replace(part, "."): weight for name, weight in named for part in parts if part in name}


def _samples_by_kind(weights: Mapping[str, Tensor]) -> dict[str, list[Tensor]]:
    # A quantiser may move a matrix's scale into the norm before it, which is no training.
    vectors_count = all(_is_readable(weight) for weight in weights.values() if weight.ndim == 2)
    samples = defaultdict(list)
    for name, weight in weights.items():
        if _is_readable(weight) and (weight.ndim > 1 or vectors_count):
            rows = torch.atleast_2d(weight.detach())
            is_embedding = weight.ndim == 2 and not re.search(r"\.\d+\.", name)  # only the rows of seen tokens learn
            sample = rows[:_SAMPLE_LENGTH, :4] if is_embedding else rows[..., :1, :_SAMPLE_LENGTH]
            samples[".".join(name.split(".")[-2:])].append(sample.cpu())
    return samples


def _is_readable(weight: Tensor) -> bool:
    is_plain = type(weight) in (Tensor, nn.Parameter) and not weight.is_meta
    return is_plain and weight.is_floating_point() and weight.element_size() > 1


def _checksum(samples: list[Tensor], first: torch.dtype, second: torch.dtype) -> int:
    """A sum, as files and models list their tensors in different orders."""
    return sum(zlib.crc32(sample.to(first).to(second).float().numpy().tobytes()) for sample in samples)
