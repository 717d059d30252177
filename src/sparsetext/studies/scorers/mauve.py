"""MAUVE, by the mauve-text package."""

import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
from transformers import AutoConfig

from sparsetext.common.cache import Save, digest
from sparsetext.common.errors import InputError, first_line, require_extra
from sparsetext.common.ranks import pick_device
from sparsetext.common.text import tidy
from sparsetext.studies.context import Study
from sparsetext.studies.samples import Setting
from sparsetext.studies.statistics.estimates import Estimate

_PARTS = 8
Features = dict[int, np.ndarray]  # by prompt, of the texts that are not empty


class MauveScorer:
    def __init__(self, study: Study, settings: Sequence[Setting]) -> None:
        self.study = study
        self.settings = settings
        require_extra("mauve", "MAUVE", "mauve")
        if len(study.reference.samples) < 2:
            raise InputError("MAUVE compares generated text with references. Give it many, ideally 1000 or more.")
        self.name = study.config.located(str(study.config.mauve))
        try:
            AutoConfig.from_pretrained(self.name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load MAUVE's model {self.name!r}: {first_line(error)}. Check its name."
            ) from error
        if "gpt2" not in self.name and "bert" not in self.name:
            raise InputError(f"mauve-text takes only a model with gpt2 or bert in its name, and not {self.name!r}.")
        self.device = pick_device(study.config.device)
        self.revision = study.open_model(str(study.config.mauve)).revision if study.folder else ""

    def score(self) -> None:
        self.study.switch_to(None)
        references = self._texts(self.study.reference)

        def compute(missing: list[Setting], save: Save[Setting]) -> None:
            with redirect_stdout(sys.stderr):
                reference_features = self._features(references)
                for setting in missing:
                    save({setting: _scores(reference_features, self._features(self._texts(setting)), len(references))})

        keys = {s: digest("mauve, with empty texts", self.revision, references, self._texts(s)) for s in self.settings}
        for setting, (value, *without) in self.study.cache.compute_missing("MAUVE", keys, compute, id).items():
            setting.mauve = Estimate(value, np.array(without)) if math.isfinite(value) else None

    def _texts(self, setting: Setting) -> list[str]:
        """Of the first seed, so that counts are equal."""
        pairs = zip(self.study.prompts, setting.samples, strict=True)
        return [prompt.following(tidy(seeds[0].text), seeds[0].is_raw) for prompt, seeds in pairs]

    def _features(self, texts: list[str]) -> Features:
        from mauve.compute_mauve import get_features_from_input

        filled = {place: text for place, text in enumerate(texts) if text}
        if not filled:
            return {}
        gpu = (self.device.index or 0) if self.device.type == "cuda" else -1
        features = get_features_from_input(None, None, [*filled.values()], self.name, 1024, gpu, "p", 1)
        return dict(zip(filled, features, strict=True))


def _scores(references: Features, generated: Features, prompts: int) -> list[float]:
    """Of all prompts, and then without each of a few parts, as each score needs a clustering of its own."""
    scores = []
    for left_out in None, *range(_PARTS):
        kept = [place for place in range(prompts) if place % _PARTS != left_out]
        sides = ([features[place] for place in kept if place in features] for features in (references, generated))
        scores.append(_mauve(*sides, count=len(kept)))
    return scores


def _mauve(references: list[np.ndarray], generated: list[np.ndarray], *, count: int) -> float:
    """Of `count` texts. The empty ones fill a cluster of their own, in which there is no reference."""
    from mauve.compute_mauve import compute_mauve, get_divergence_curve_for_multinomials

    if not references:
        return math.nan
    p, q = np.ones(1), np.zeros(1)
    if generated:
        buckets = max(2, round(len(references) / 10))
        clustered = compute_mauve(np.array(references), np.array(generated), num_buckets=buckets)
        p, q = clustered.p_hist, clustered.q_hist * len(generated) / count
    histograms = np.append(p, 0), np.append(q, 1 - len(generated) / count)
    # The package sorts the points of this curve first, and so gives equal histograms 0.75.
    x, y = get_divergence_curve_for_multinomials(*histograms, np.linspace(1e-6, 1 - 1e-6, 25), 5).T
    return float(abs(np.trapezoid(y, x)))
