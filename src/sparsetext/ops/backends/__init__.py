"""Which implementation of the row kernels runs on which device."""

import functools
import os
from importlib import import_module

import torch

from sparsetext.common.errors import InputError
from sparsetext.ops.backends.interface import Backend, RowSummaries
from sparsetext.ops.backends.sparse_rows import SparseRows

_MODULES = {"numba": "cpu", "portable": "portable", "triton": "cuda"}


def backend_name(device: torch.device) -> str:
    """Numba on the CPU and plain PyTorch elsewhere, unless SPARSETEXT_BACKEND names another that runs there."""
    default = "numba" if device.type == "cpu" else "portable"
    chosen = os.environ.get("SPARSETEXT_BACKEND", "").lower() or default
    if chosen not in _MODULES:
        raise InputError(f"SPARSETEXT_BACKEND is {chosen!r}. Unset it, or choose one of: {', '.join(_MODULES)}.")
    runs_here = {
        "numba": device.type == "cpu",
        "portable": True,
        "triton": device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1",
    }
    return chosen if runs_here[chosen] else default


def backend_for(tensor: torch.Tensor) -> Backend:
    return _backend(backend_name(tensor.device))


def summarise(rows: SparseRows) -> RowSummaries:
    peak, squares, support = (part[:, None] for part in backend_for(rows.top).summaries(rows.probabilities))
    return RowSummaries(rows.layout.max(peak)[:, 0], rows.layout.sum(squares)[:, 0], rows.layout.sum(support)[:, 0])


@functools.cache
def _backend(name: str) -> Backend:
    return import_module(f"{__name__}.{_MODULES[name]}")
