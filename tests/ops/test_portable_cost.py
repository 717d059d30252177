"""What carries over from a CPU to a GPU: how often the logits are touched, and how often the host waits."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sparsetext.ops.backends import portable
from sparsetext.ops.backends.interface import HeadGradients, RowMap

CLASSES, WIDTH = 50_000, 8
WAITS = "_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "unique"
BY_INDEX = "take", "gather", "scatter_", "scatter_add_"  # they touch only what their index names


class Cost(TorchDispatchMode):
    def __init__(self, size):
        super().__init__()
        self.size, self.whole_passes, self.rest, self.waits = size, 0, 0.0, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result, name = function(*arguments, **options or {}), function.overloadpacket.__name__
        tensors = [each for each in tree_leaves((arguments, result)) if isinstance(each, torch.Tensor)]
        self.waits += name in WAITS or (name.startswith("index") and any(t.dtype == torch.bool for t in tensors[1:]))
        if tensors and not function.is_view and "empty" not in name:
            share = (tensors[1].numel() if name in BY_INDEX else max(t.numel() for t in tensors)) / self.size
            self.whole_passes += share > 0.9
            self.rest += share if share <= 0.9 else 0
        return result


def cost_of_a_chunk(row_map, rows, spread):
    hidden, weight = torch.randn(rows, WIDTH), torch.randn(CLASSES, WIDTH)
    hidden *= spread * torch.linspace(0.8, 1.2, rows)[:, None] / hidden.norm(dim=1, keepdim=True)
    into, target = HeadGradients(torch.zeros_like(hidden), torch.zeros_like(weight)), torch.randint(CLASSES, (rows,))
    with Cost(rows * CLASSES) as cost:
        found = portable.losses(portable.product(hidden, weight), target, row_map, gradient=True)
        portable.backpropagate(found, torch.ones(rows), hidden, weight, weight, into)
    assert 1000 < found.support.float().mean() < 4000  # as wide as after training
    return cost


@pytest.mark.parametrize(
    ("row_map", "spread"), [(RowMap("entmax", 1.2), 1.25), (RowMap("floormax", 2e-5), 3.3)], ids=str
)
def test_the_fused_loss_touches_the_logits_seldom_and_waits_a_few_times(row_map, spread):
    few, many = (cost_of_a_chunk(row_map, rows, spread) for rows in (16, 128))
    assert many.whole_passes <= 7  # three of them are the matrix products
    assert many.rest <= 8
    assert max(few.waits, many.waits) <= 4
