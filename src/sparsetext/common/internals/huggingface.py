"""What we need of `transformers`, `accelerate` and `datasets` that they give no public name."""

from types import SimpleNamespace
from typing import Any


def response_template(tokenizer: Any, config: Any) -> Any:
    """The tokenizer's own, or the one that `transformers serve` has for this type of model, or None."""
    from transformers.cli.serving.utils import get_response_template

    # Earlier versions take the model here, and later ones its config.
    return get_response_template(tokenizer, SimpleNamespace(config=config, model_type=config.model_type))
