"""Error bars. Tokens of one block are not independent, so whole blocks are resampled."""

import numpy as np

RESAMPLES = 2000
_PICKS_AT_ONCE = 1 << 20


def resampled_means(sums: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Means per token, [RESAMPLES, ...], from sums [blocks, ...]. All columns see the same resamples: they pair."""
    generator = np.random.default_rng(0)
    flat = sums.reshape(len(tokens), -1)
    means = np.empty((RESAMPLES, flat.shape[1]))
    for part in np.array_split(means, min(RESAMPLES, -(-RESAMPLES * len(tokens) // _PICKS_AT_ONCE))):
        draws = generator.integers(len(tokens), size=(len(part), len(tokens)))
        picks = np.stack([np.bincount(draw, minlength=len(tokens)) for draw in draws])
        part[:] = picks @ flat / (picks @ tokens)[:, None]
    return means.reshape(RESAMPLES, *sums.shape[1:])


def interval(resampled: np.ndarray) -> list[float] | None:
    """The central 95%, or None where the figure is not finite."""
    return np.percentile(resampled, [2.5, 97.5]).tolist() if np.isfinite(resampled).all() else None
