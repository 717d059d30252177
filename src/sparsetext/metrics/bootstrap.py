"""Error bars. Tokens of one block are not independent, so whole blocks are resampled."""

import numpy as np

RESAMPLES = 2000


def resampled_means(sums: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Means per token, [RESAMPLES, ...], from sums [blocks, ...]. All columns see the same resamples: they pair."""
    generator = np.random.default_rng(0)
    flat = sums.reshape(len(tokens), -1)
    means = np.empty((RESAMPLES, flat.shape[1]))
    for mean in means:
        picks = np.bincount(generator.integers(len(tokens), size=len(tokens)), minlength=len(tokens))
        mean[:] = picks @ flat / (picks @ tokens)
    return means.reshape(RESAMPLES, *sums.shape[1:])


def interval(resampled: np.ndarray) -> list[float] | None:
    """The central 95%, or None where the figure is not finite."""
    return np.percentile(resampled, [2.5, 97.5]).tolist() if np.isfinite(resampled).all() else None
