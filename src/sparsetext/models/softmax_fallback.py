"""The softmax sampler closest to a model's decoder, for runtimes that know nothing else."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from transformers import GenerationConfig

from sparsetext.common.internals.huggingface import mark_as_chosen
from sparsetext.common.training_results import SoftmaxFallback
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import FAMILIES, Step, chained
from sparsetext.decoding.logits import Logits
from sparsetext.models.sparse_settings import SavedDecoder, write_decoder
from sparsetext.models.stock_generate import sampling_settings

_LEAST_LOG_MIN_P = -25
# llama.cpp's converter copies this order of samplers into a GGUF. Its own order has the temperature last.
_SEQUENCE = "penalties;dry;temperature;top_n_sigma;top_k;typ_p;top_p;min_p;xtc"
# A rule that is left out falls back to a runtime's own default, so these are switched off by value.
_NEUTRAL = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
_UNSET = "typical_p", "top_h", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size", "num_beams"
# Our steps as settings of `transformers`, in its order.
_STOCK_STEPS: dict[str, tuple[str, type]] = {
    "repetition": ("repetition_penalty", float),
    "no-repeat": ("no_repeat_ngram_size", int),
    "top-k": ("top_k", int),
    "top-p": ("top_p", float),
    "min-p": ("min_p", float),
    "greedy": ("top_k", int),
}


def set_decoder(config: GenerationConfig, saved: SavedDecoder, fallback: SoftmaxFallback) -> None:
    """Make a generation config name a decoder, and sample its fallback wherever that name means nothing."""
    clear_decoder(config)
    vars(config).update({key: value for key, value in fallback.items() if key in (*_NEUTRAL, *_UNSET)})
    if config.repetition_penalty != 1:  # as llama.cpp's converter names it, and over the whole context
        vars(config).update(penalty_repeat=config.repetition_penalty, penalty_last_n=-1)
    defaults = {key: value for key, value in sampling_settings(config).items() if value is not None}
    distance = fallback.get("total_variation")
    write_decoder(config, saved.model_copy(update={"defaults": defaults, "total_variation": distance}))


def clear_decoder(config: GenerationConfig) -> None:
    """Make a generation config sample the whole softmax."""
    vars(config).update(_NEUTRAL | dict.fromkeys(_UNSET), sequence=_SEQUENCE)
    for key in "penalty_repeat", "penalty_last_n":
        vars(config).pop(key, None)
    write_decoder(config, None)
    mark_as_chosen(config)


def fit_softmax_fallback(logits: Tensor | None, decoder: Decoder) -> SoftmaxFallback:
    """Fits on every other row of `logits` and measures on the rest. With none, it fits on typical ones."""
    if exact := _as_stock_settings(decoder):
        return exact
    if decoder.family.reads_history:  # the penalties that other runtimes have stay, and the other steps are fitted
        steps = [step for step in decoder.steps if not step.family.reads_history] or [Step(FAMILIES["softmax"])]
        fallback = fit_softmax_fallback(logits, replace(decoder, family=chained(steps)))
        fallback.pop("total_variation", None)
        for step in decoder.steps:
            if step.family.reads_history and step.family.name in _STOCK_STEPS:
                fallback.update(_stock_setting(step))
        return fallback
    if logits is not None:
        return _nearest_min_p(logits, decoder)
    fallback = _nearest_min_p(_typical_logits(), decoder)
    del fallback["total_variation"]
    return fallback


def _as_stock_settings(decoder: Decoder) -> SoftmaxFallback | None:
    """If `transformers` has all its steps, and applies them in this order."""
    settings: SoftmaxFallback = {"temperature": decoder.temperature, "min_p": 0.0, "total_variation": 0.0}
    remaining = list(_STOCK_STEPS)
    for step in decoder.steps:
        name = step.family.name
        if name == "temperature" and "top-p" in remaining:  # it changes nothing for the steps before top-p
            settings["temperature"] *= step.value or 1
        elif name in remaining:
            remaining = remaining[remaining.index(name) + 1 :]
            settings.update(_stock_setting(step))
        elif name != "softmax":
            return None
    return settings


def _stock_setting(step: Step) -> SoftmaxFallback:
    value = step.value if step.family.values else 1  # greedy is a top-k of 1
    key, kind = _STOCK_STEPS[step.family.name]
    return cast(SoftmaxFallback, {key: kind(value)})


def _typical_logits() -> Tensor:
    """Zipf's law, from about as flat as a language model's predictions get to about as sharp."""
    return -torch.linspace(1.0, 2.5, 16)[:, None] * torch.arange(1, 8193).log()


def _nearest_min_p(logits: Tensor, decoder: Decoder) -> SoftmaxFallback:
    held_out = logits[1::2] if len(logits) > 1 else logits
    halves = [Logits(rows).softmax(1.0).gaps for rows in (logits[::2], held_out)]
    targets = [decoder(Logits(half)).dense for half in halves]

    def distance(setting: Iterable[float], half: int) -> float:
        temperature, min_p = setting
        gaps = halves[half] / temperature
        p = gaps.masked_fill_(gaps < math.log(min_p), -math.inf).softmax(-1)
        return float(p.sub_(targets[half]).abs_().sum(-1).mean()) / 2

    start = np.log(_first_guess(decoder, targets[0])).clip([-math.inf, _LEAST_LOG_MIN_P], [math.inf, -2])
    options = {"initial_simplex": start + np.array([[0, 0], [0.2, 0], [0, 2]]), "xatol": 0.05, "fatol": 1e-4}
    bounds = [(None, None), (_LEAST_LOG_MIN_P, 0)]
    best = minimize(lambda x: distance(np.exp(x), 0), start, method="Nelder-Mead", bounds=bounds, options=options).x
    temperature, min_p = (float(f"{value:.3g}") for value in np.exp(best))
    return {"temperature": temperature, "min_p": min_p, "total_variation": distance((temperature, min_p), 1)}


def _first_guess(decoder: Decoder, p: Tensor) -> tuple[float, float]:
    for family, value in decoder.steps:
        if kind := family.distribution:
            return kind(value or 0.0, decoder.temperature).rough_min_p(p.amax(-1))
    least_kept = p.where(p > 0, 1).amin(-1)
    return decoder.temperature, float((least_kept / p.amax(-1)).median())
