"""MAUVE, by the mauve-text package."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np
import torch
from scipy.integrate import trapezoid
from transformers import AutoConfig

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.extras import require_extra
from sparsetext.common.cache import digest, my_share
from sparsetext.evaluation.rows import Job, Row
from sparsetext.studies.statistics.estimates import Estimate
from sparsetext.common.text import tidy

_PARTS = 8
Features = dict[int, np.ndarray]  # by prompt, of the texts that are not empty


def check_mauve(
    continuations: int | None, featuriser: str, called: str = "--mauve-model", count_flag: str = "--continuations"
) -> None:
    require_extra("mauve", "MAUVE", "mauve")
    if not continuations or continuations < 2:
        raise InputError(f"MAUVE compares generated text with true text. Raise {count_flag}, ideally to 1000 or more.")
    try:
        AutoConfig.from_pretrained(featuriser, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {called} {featuriser!r}: {first_line(error)}. Check its name.") from error
    if "gpt2" not in featuriser and "bert" not in featuriser:
        raise InputError(
            f"mauve-text takes only a model with gpt2 or bert in its name, and {called} is {featuriser!r}."
        )


@dataclass
class Featuriser:
    """The model whose features MAUVE compares."""

    name: str
    device: torch.device
    revision: str = ""

    def score(self, job: Job, rows: Sequence[Row]) -> None:
        """Of each row's first seed, so that counts are equal."""

        def texts(row: Row) -> list[str]:
            return [
                case.following(tidy(own[0].text), own[0].is_raw) for case, own in zip(job.cases, row.texts, strict=True)
            ]

        assert job.true
        true = texts(job.true)
        keys = {row: digest("mauve, with empty texts", self.revision, true, texts(row)) for row in rows}
        if mine := my_share(job.store.missing(keys)):
            with redirect_stdout(sys.stderr):
                true_features = self._features(true)
                for row in mine:
                    job.store.put(keys[row], _scores(true_features, self._features(texts(row)), len(true)))
        job.store.share()
        for row, key in keys.items():
            value, *without = job.store.get(key)
            row.mauve = Estimate(value, np.array(without)) if math.isfinite(value) else None

    def _features(self, texts: list[str]) -> Features:
        from mauve.compute_mauve import get_features_from_input

        filled = {at: text for at, text in enumerate(texts) if text}
        where = (self.device.index or 0) if self.device.type == "cuda" else -1
        found = (
            get_features_from_input(None, None, [*filled.values()], self.name, 1024, where, "p", 1) if filled else ()
        )
        return dict(zip(filled, found, strict=True))


def _scores(true: Features, own: Features, prompts: int) -> list[float]:
    """Of all prompts, and then without each of a few parts, as each score needs a clustering of its own."""
    kept = ([at for at in range(prompts) if at % _PARTS != part] for part in (None, *range(_PARTS)))
    return [
        _mauve([true[at] for at in ats if at in true], [own[at] for at in ats if at in own], len(ats)) for ats in kept
    ]


def _mauve(true: list[np.ndarray], own: list[np.ndarray], count: int) -> float:
    """Of `count` texts. The empty ones fill a cluster of their own, in which there is no true text."""
    from mauve.compute_mauve import compute_mauve, get_divergence_curve_for_multinomials

    if not true:
        return math.nan
    theirs, ours = np.ones(1), np.zeros(1)
    if own:
        found = compute_mauve(np.array(true), np.array(own), num_buckets=max(2, round(len(true) / 10)))
        theirs, ours = found.p_hist, found.q_hist * len(own) / count
    histograms = np.append(theirs, 0), np.append(ours, 1 - len(own) / count)
    # The package sorts the points of this curve first, and so gives equal histograms 0.75.
    x, y = get_divergence_curve_for_multinomials(*histograms, np.linspace(1e-6, 1 - 1e-6, 25), 5).T
    return float(abs(trapezoid(y, x)))
