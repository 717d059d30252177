"""ε-perplexity: one true token outside the support makes plain perplexity infinite, so every token gets ε more."""

import math

import numpy as np
from scipy.optimize import brentq

_NEARLY_UNIFORM = 1 - 1e-9  # a decoder worse than uniform would want an infinite ε


def best_epsilon(true_probabilities: np.ndarray, vocabulary: int) -> float:
    """The ε of lowest perplexity. The mean log is concave in the uniform part's weight, εV / (1 + εV)."""
    true = true_probabilities.astype(np.float64)

    def slope(log_weight: float) -> float:
        weight = math.exp(log_weight)
        return float(np.mean((1 / vocabulary - true) / ((1 - weight) * true + weight / vocabulary)))

    low, high = math.log(1e-15), math.log(_NEARLY_UNIFORM)
    if slope(low) <= 0:
        return 0.0
    weight = _NEARLY_UNIFORM if slope(high) >= 0 else math.exp(brentq(slope, low, high, xtol=1e-10))
    return weight / (vocabulary * (1 - weight))


def surprisals(true_probabilities: np.ndarray, epsilon: float, vocabulary: int) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return math.log1p(epsilon * vocabulary) - np.log(true_probabilities.astype(np.float64) + epsilon)
