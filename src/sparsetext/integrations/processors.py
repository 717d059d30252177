"""A native distribution as a `transformers` logits processor."""

from typing import Any

from sparsetext.integrations.stock_generate import SparseStep
from sparsetext.ops.distribution import Distribution
from sparsetext.ops.entmax import Entmax


class EntmaxLogitsProcessor(SparseStep):
    """Replaces scores by the log of `entmax(scores / temperature, alpha)`. Put it after bans and penalties.

    `generate` applies its own truncation afterwards, by default a top-k of 50, so also pass
    `do_sample=True, top_k=0, top_p=1.0, min_p=None, temperature=1.0`. `enable` does all this for you.
    """

    def __init__(self, alpha: float, temperature: float = 1.0) -> None:
        _, self.alpha, self.temperature = Entmax(alpha, temperature).arguments

    def probabilities(self, scores: Any) -> Any:
        return Entmax(self.alpha, self.temperature).probabilities(scores)


def native_processor(native: Distribution, temperature: float) -> SparseStep:
    """`temperature` multiplies the distribution's own."""
    return SparseStep(native.at(native.temperature * temperature).probabilities)
