"""What lets a saved folder sample its own distribution where sparsetext is not installed."""

import inspect
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from torch import Tensor

from sparsetext.decoding.decoders import Decoder, Logits, Native
from sparsetext.models import stock_generate
from sparsetext.ops.backends.portable import solver

_ENTRY = """
ALPHA, TEMPERATURE = {alpha!r}, {temperature!r}


def generate(*args, model, **kwargs):
    def stock(**options):
        return type(model).generate(model, **options)

    def processor_for(temperature):
        return EntmaxStep(entmax_rows, ALPHA, TEMPERATURE * temperature)

    return generate_exactly(model, stock, processor_for, *args, **kwargs)
"""


def write_custom_generate(folder: Path, native: Native) -> None:
    parts = inspect.getsource(solver), inspect.getsource(stock_generate), _ENTRY.format(**native._asdict())
    path = folder / "custom_generate" / "generate.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(parts), encoding="utf-8")


class StandIn(NamedTuple):
    """The softmax sampler closest to a model's entmax, for runtimes that know nothing else."""

    temperature: float
    min_p: float
    total_variation: float  # the mean, on rows that the fit did not see


def fit_stand_in(logits: Tensor, native: Native) -> StandIn:
    """Fits on every other row of `logits` and measures on the rest."""
    if native.alpha == 1:
        return StandIn(native.temperature, 0.0, 0.0)
    exact = Decoder("entmax", *native)
    halves = [Logits(rows) for rows in (logits[::2], logits[1::2] if len(logits) > 1 else logits)]
    targets = [exact(half) for half in halves]

    def distance(setting: Iterable[float], half: int) -> float:
        temperature, min_p = setting
        gaps = halves[half].gaps / temperature
        p = gaps.masked_fill_(gaps < math.log(min_p), -math.inf).softmax(-1)
        return float(p.sub_(targets[half]).abs_().sum(-1).mean()) / 2

    # Near the best token, entmax falls off like a softmax at this temperature.
    guess = native.temperature * float(targets[0].amax(-1).pow(native.alpha - 1).mean()) * 0.7
    start = np.log([guess, 1e-3])
    options = {"initial_simplex": start + np.array([[0, 0], [0.2, 0], [0, 2]]), "xatol": 0.05, "fatol": 1e-4}
    bounds = [(None, None), (-25, 0)]
    best = minimize(lambda x: distance(np.exp(x), 0), start, method="Nelder-Mead", bounds=bounds, options=options).x
    temperature, min_p = (float(f"{value:.3g}") for value in np.exp(best))
    return StandIn(temperature, min_p, distance((temperature, min_p), 1))


def set_generation_defaults(config: Any, stand_in: StandIn) -> None:
    """Every other rule is switched off by value, as one that is left out falls back to a runtime's own default."""
    neutral = {"top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
    unset = dict.fromkeys(("typical_p", "top_h", "epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size", "num_beams"))
    fitted = {"do_sample": True, "temperature": stand_in.temperature, "min_p": stand_in.min_p}
    vars(config).update({**neutral, **unset, **fitted, "_from_model_config": False})
