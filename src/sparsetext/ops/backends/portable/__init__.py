"""The back end for any device: plain PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparsetext.ops.backends.interface import Draws, Native, RowSummaries, widest_dtype, working_dtype
from sparsetext.ops.backends.portable import entmax, floormax, products, races
from sparsetext.ops.backends.sparse_rows import Layout, SparseRows
from sparsetext.ops.backends.waits import Guessing, Waiting, first_try

ON_HOST = False  # even on the CPU, so that it runs there as it would on a GPU
SOLVERS = {"entmax": entmax, "floormax": floormax}
multiply = products.multiply
race = races.race


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)


def product(hidden: Tensor, weight: Tensor, spare: Tensor | None = None) -> Tensor:
    return torch.mm(hidden.detach(), weight.detach().T, out=spare)


def solve(logits: Tensor, native: Native, host: Waiting, target: Tensor | None = None) -> SparseRows:
    if native.is_sparse:
        return SOLVERS[native.name].solve(logits, native.value, native.scale, host, target)
    top = logits.amax(-1, keepdim=True).to(working_dtype(logits.dtype))
    return SparseRows(Layout(), (logits - top).mul_(native.scale).softmax(-1), top)


def draw(logits: Tensor, native: Native, uniform: Tensor, solve: Callable[..., SparseRows] = solve) -> Draws:
    host = first_try(logits.device)
    if isinstance(host, Guessing):
        drawn = solve(logits, native, host).draw(uniform)
        *columns, failed = torch.cat([drawn, host.failed.expand(1, len(logits))]).tolist()
        if not failed[0]:
            return Draws.of(*columns)
    return Draws.of(*solve(logits, native, Waiting()).draw(uniform).tolist())


def probabilities(logits: Tensor, native: Native) -> Tensor:
    return SOLVERS[native.name].probabilities(logits, native.value, native.scale)


def jacobian_product(probabilities: Tensor, upstream: Tensor, native: Native) -> Tensor:
    return native.jacobian_product(Layout(), probabilities, upstream)


def summaries(probabilities: Tensor) -> RowSummaries:
    return RowSummaries(probabilities.amax(-1), probabilities.square().sum(-1), (probabilities > 0).sum(-1))


def softmax_sums(logits: Tensor, top: Tensor, temperature: float) -> Tensor:
    gaps = (logits - top).div_(temperature)
    weights = gaps.exp()
    total = weights.sum(-1, dtype=widest_dtype(logits.device))
    return torch.stack([total, weights.square().sum(-1), gaps.mul_(weights).nansum(-1)])


def sorted_rows(values: Tensor) -> Tensor:
    return values.sort().values
