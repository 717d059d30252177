"""The softmax sampler closest to a model's own distribution, for runtimes that know nothing else."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from torch import Tensor

from sparsetext.common.internals.huggingface import mark_as_chosen
from sparsetext.common.training_results import SoftmaxFallback
from sparsetext.decoding.logits import Logits
from sparsetext.ops.distribution import Distribution

_LEAST_LOG_MIN_P = -25
# llama.cpp's converter copies this order of samplers into a GGUF. Its own order has the temperature last.
_SEQUENCE = "penalties;dry;temperature;top_n_sigma;top_k;typ_p;top_p;min_p;xtc"


def fit_softmax_fallback(logits: Tensor, native: Distribution) -> SoftmaxFallback:
    """Fits on every other row of `logits` and measures on the rest."""
    if not native.is_sparse:
        return SoftmaxFallback(temperature=native.temperature, min_p=0.0, total_variation=0.0)
    halves = [Logits(rows).softmax(1.0).gaps for rows in (logits[::2], logits[1::2] if len(logits) > 1 else logits)]
    targets = [native.probabilities(half) for half in halves]

    def distance(setting: Iterable[float], half: int) -> float:
        temperature, min_p = setting
        gaps = halves[half] / temperature
        p = gaps.masked_fill_(gaps < math.log(min_p), -math.inf).softmax(-1)
        return float(p.sub_(targets[half]).abs_().sum(-1).mean()) / 2

    start = np.log(native.rough_min_p(targets[0].amax(-1))).clip([-math.inf, _LEAST_LOG_MIN_P], [math.inf, -2])
    options = {"initial_simplex": start + np.array([[0, 0], [0.2, 0], [0, 2]]), "xatol": 0.05, "fatol": 1e-4}
    bounds = [(None, None), (_LEAST_LOG_MIN_P, 0)]
    best = minimize(lambda x: distance(np.exp(x), 0), start, method="Nelder-Mead", bounds=bounds, options=options).x
    temperature, min_p = (float(f"{value:.3g}") for value in np.exp(best))
    return SoftmaxFallback(temperature=temperature, min_p=min_p, total_variation=distance((temperature, min_p), 1))


def set_generation_defaults(config: Any, temperature: float, min_p: float) -> None:
    """Every other rule is switched off by value, as one that is left out falls back to a runtime's own default."""
    neutral = {"top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    unset = dict.fromkeys(("typical_p", "top_h", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size", "num_beams"))
    vars(config).update(neutral | unset, do_sample=True, temperature=temperature, min_p=min_p, sequence=_SEQUENCE)
    mark_as_chosen(config)
