"""MAUVE, by the mauve-text package."""

import sys
from contextlib import redirect_stdout
from importlib.util import find_spec

from transformers import AutoConfig

from sparsetext.common.errors import InputError, first_line
from sparsetext.models.loading import LanguageModel


def check_mauve(continuations: int | None, featuriser: str) -> None:
    if find_spec("mauve") is None:
        raise InputError("MAUVE needs the mauve-text package. Install it with: pip install mauve-text")
    if not continuations or continuations < 2:
        raise InputError("MAUVE compares generated text with true text. Add --continuations, ideally 1000 or more.")
    try:
        AutoConfig.from_pretrained(featuriser, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load --mauve-model {featuriser!r}: {first_line(error)}. Check its name.") from error


def mauve_score(true_texts: list[str], texts: list[str], featuriser: str, source: LanguageModel) -> float | None:
    import mauve

    true_texts, texts = ([text for text in group if text.strip()] for group in (true_texts, texts))
    if not texts or not true_texts:
        return None
    device = (source.device.index or 0) if source.device.type == "cuda" else -1
    with redirect_stdout(sys.stderr):
        result = mauve.compute_mauve(p_text=true_texts, q_text=texts, featurize_model_name=featuriser, device_id=device)
    return float(result.mauve)
