"""Entmax as a `transformers` logits processor."""

from sparsetext.common.checks import check_alpha, check_positive
from sparsetext.models.stock_generate import EntmaxStep
from sparsetext.ops.mapping import entmax


class EntmaxLogitsProcessor(EntmaxStep):
    """Replaces scores by the log of `entmax(scores / temperature, alpha)`. Put it after bans and penalties.

    `generate` applies its own truncation afterwards, by default a top-k of 50, so also pass
    `do_sample=True, top_k=0, top_p=1.0, min_p=None, temperature=1.0`. `enable_entmax` does all this for you.
    """

    def __init__(self, alpha: float, temperature: float = 1.0) -> None:
        check_positive(temperature=temperature)
        super().__init__(entmax, check_alpha(alpha), temperature)
