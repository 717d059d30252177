"""A sampler of one's own, for examples/svamp.yaml."""

from torch import Tensor


def widest_gap(logits: Tensor) -> Tensor:
    """Among the ten best tokens, keep those above the widest gap between two neighbours."""
    best = logits.topk(10).values
    gaps = best[:, :-1] - best[:, 1:]
    lowest_kept = best.gather(1, gaps.argmax(-1, keepdim=True))
    return logits.softmax(-1) * (logits >= lowest_kept)
