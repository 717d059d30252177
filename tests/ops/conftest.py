import pytest
import torch

from sparsetext.ops import sweep
from sparsetext.ops.backends import waits
from tests.ops.interpreter import interpreted_kernels

_ON_CPU = ["numba", "portable"]


@pytest.fixture(params=[*_ON_CPU, "portable-cuda", "triton"] if torch.cuda.is_available() else [*_ON_CPU, "triton"])
def backend(request, monkeypatch):
    """Each back end in turn, with new tensors on its device."""
    name, _, device = request.param.partition("-")
    if name == "numba":
        request.getfixturevalue("two_threads")
    if name == "triton":
        request.getfixturevalue("triton_backend")
    monkeypatch.setenv("SPARSETEXT_BACKEND", name)
    if device:
        request.getfixturevalue("on_gpu")
    return name


@pytest.fixture
def small_chunks(monkeypatch):
    """A few dozen rows of a few thousand classes then take several chunks, and are listed as a real model's are."""
    monkeypatch.setattr(sweep, "chunk_rows", lambda width: 16)
    monkeypatch.setattr(waits, "ROOM", 512)
    monkeypatch.setattr(waits, "SPARE_ROOM", 512)


@pytest.fixture
def on_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with torch.device("cuda"):
        yield


@pytest.fixture
def triton_backend(request, monkeypatch):
    """The Triton back end's module: on the GPU if there is one, otherwise through the interpreter."""
    pytest.importorskip("triton")
    monkeypatch.setenv("SPARSETEXT_BACKEND", "triton")
    from sparsetext.ops.backends import cuda

    if torch.cuda.is_available():
        request.getfixturevalue("on_gpu")
        yield cuda
    else:
        with interpreted_kernels():
            yield cuda
