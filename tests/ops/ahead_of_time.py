"""Compile the Triton kernels with no GPU: `python -m tests.ops.ahead_of_time 90` prints each one's name and target.

The back end's own wrappers make the calls, so types and specialisations are those of a real launch.
"""

import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from sparsetext.ops.backends import cuda
from sparsetext.ops.backends.interface import RowMap

# Between them: every type, every form of the power, and rows that are long, unaligned and short.
SHAPES = [(torch.bfloat16, 128_256), (torch.float16, 50_257), (torch.float32, 100)]
VALUES = {"entmax": (1.2, 1.3, 2.0), "floormax": (2e-5, 0.0, 0.1)}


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


def call_every_kernel(dtype, classes, row_map):
    logits = torch.zeros(2, classes, dtype=dtype)
    cuda.probabilities(logits, row_map)
    cuda.jacobian_product(logits.float(), logits.float(), row_map)
    cuda.losses(logits, torch.zeros(2, dtype=torch.int64), row_map, gradient=classes > 100)
    cuda.sample(logits, row_map, torch.zeros(2, dtype=torch.float64))


if __name__ == "__main__":
    compile_instead_of_launching(int(sys.argv[1]))
    for name, values in VALUES.items():
        for shape, value in zip(SHAPES, values, strict=True):
            call_every_kernel(*shape, RowMap(name, value))
