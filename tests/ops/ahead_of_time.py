"""Compile the Triton kernels with no GPU: `python -m tests.ops.ahead_of_time 90` prints each one's name and target.

The back end's own wrappers make the calls, so types and specialisations are those of a real launch.
"""

import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from sparsetext.ops import entmax, floormax
from sparsetext.ops.backends import cuda
from sparsetext.ops.backends.waits import Guessing

# Between them: every type, every form of the power, and rows that are long, unaligned and short.
SHAPES = [(torch.bfloat16, 128_256), (torch.float16, 50_257), (torch.float32, 100)]
VALUES = {"entmax": (1.2, 1.3, 2.0), "floormax": (2e-5, 0.1, 0.0)}


def compile_instead_of_launching(capability):
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **settings):
        compiled = run(kernel, *arguments, warmup=True, **settings)
        assert compiled.asm["cubin"]
        print(compiled.name, re.search(r"\.target (sm_\d+)", compiled.asm["ptx"])[1])
        return compiled

    triton.JITFunction.run = compile_only


def call_every_kernel(dtype, classes, native):
    logits, rows = torch.zeros(16, classes, dtype=dtype), torch.zeros(16, dtype=torch.int64)
    cuda.probabilities(logits, native)
    cuda.solve(logits, native, Guessing(logits.device), rows[:, None])
    entries = torch.zeros(classes // 10, dtype=torch.int64)  # long bags and short ones
    cuda._add_rows(torch.zeros(15, 576), torch.zeros(2, 576, dtype=dtype), rows, entries, entries.to(dtype))


if __name__ == "__main__":
    compile_instead_of_launching(int(sys.argv[1]))
    for name, kind in {"entmax": entmax.Entmax, "floormax": floormax.Floormax}.items():
        for shape, value in zip(SHAPES, VALUES[name], strict=True):
            call_every_kernel(*shape, kind(value))
