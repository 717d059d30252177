"""How the host learns what depends on the data: how long a list is, and whether a solver has settled."""

# Checkpoints carry a copy of this file, so it imports nothing but torch and `sparse_rows`.
import torch
from torch import Tensor

from sparsetext.ops.backends.sparse_rows import longest_lists

# Room for a row's candidates, on average, and for one very wide row among a few. Trained models need 700 to 2,500.
ROOM = 3584
SPARE_ROOM = 32_768


def usual_entries(shape: torch.Size) -> int:
    return shape[0] * ROOM + SPARE_ROOM


class Waiting:
    """It asks the device each time, and waits for the answer."""

    def expects_wide(self, shape: torch.Size) -> bool:
        return False

    def size(self, needed: Tensor, usual: int) -> int:
        return int(needed)

    def nonzero(self, mask: Tensor, usual: int) -> Tensor:
        """Places in the flattened mask. The first place past its end may fill up the list."""
        return mask.view(-1).nonzero()[:, 0]

    def is_over(self, moving: Tensor) -> bool:
        return not moving.any()

    def voided(self, values: Tensor) -> Tensor:
        """Set to zero if they rest on a wrong guess."""
        return values


class Guessing(Waiting):
    """It answers what is usual, and notes on the device whether that was wrong. If so, the work is done again."""

    def __init__(self, device: torch.device) -> None:
        self.failed = torch.zeros((), dtype=torch.bool, device=device)

    def expects_wide(self, shape: torch.Size) -> bool:
        return usual_entries(shape) > longest_lists(shape)

    def size(self, needed: Tensor, usual: int) -> int:
        self.failed |= needed > usual
        return usual

    def nonzero(self, mask: Tensor, usual: int) -> Tensor:
        places = torch.nonzero_static(mask.view(-1), size=usual + 1, fill_value=mask.numel())[:, 0]
        self.failed |= places[-1] < mask.numel()
        return places[:-1]

    def is_over(self, moving: Tensor) -> bool:
        self.failed |= moving.any()
        return True

    def voided(self, values: Tensor) -> Tensor:
        return values.masked_fill_(self.failed, 0)


def first_try(device: torch.device) -> Waiting:
    return Waiting() if device.type == "mps" else Guessing(device)  # MPS has no `nonzero_static`
