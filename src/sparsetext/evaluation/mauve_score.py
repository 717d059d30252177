"""MAUVE, by the mauve-text package."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
import torch
from transformers import AutoConfig

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.extras import require_extra
from sparsetext.metrics.jackknife import Estimate


def check_mauve(continuations: int | None, featuriser: str, called: str = "--mauve-model") -> None:
    require_extra("mauve", "MAUVE", "mauve")
    if not continuations or continuations < 2:
        raise InputError("MAUVE compares generated text with true text. Add --continuations, ideally 1000 or more.")
    try:
        AutoConfig.from_pretrained(featuriser, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {called} {featuriser!r}: {first_line(error)}. Check its name.") from error
    if "gpt2" not in featuriser and "bert" not in featuriser:
        raise InputError(
            f"mauve-text takes only a model with gpt2 or bert in its name, and {called} is {featuriser!r}."
        )


def mauve_score(true_texts: list[str], texts: list[str], featuriser: str, device: torch.device) -> float | None:
    estimate = mauve_estimate(true_texts, texts, featuriser, device, parts=0)
    return estimate and estimate.value


def mauve_estimate(
    true_texts: Sequence[str], texts: Sequence[str], featuriser: str, device: torch.device, parts: int = 8
) -> Estimate | None:
    """Each score needs a clustering of its own, so prompts are left out in a few `parts`."""
    from mauve.compute_mauve import compute_mauve, get_features_from_input

    places = [np.flatnonzero([bool(text.strip()) for text in group]) for group in (true_texts, texts)]
    if not all(map(len, places)):
        return None
    where = (device.index or 0) if device.type == "cuda" else -1

    def score(kept: Sequence[np.ndarray]) -> float:
        if not all(map(len, kept)):
            return math.nan
        return float(compute_mauve(p_features=kept[0], q_features=kept[1]).mauve)

    with redirect_stdout(sys.stderr):
        features = [
            get_features_from_input(None, None, [group[at] for at in own.tolist()], featuriser, 1024, where, "p", 1)
            for group, own in zip((true_texts, texts), places, strict=True)
        ]
        without = [
            score([f[own % parts != part] for f, own in zip(features, places, strict=True)]) for part in range(parts)
        ]
        return Estimate(score(features), np.array(without))
