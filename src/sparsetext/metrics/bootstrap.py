"""Error bars. Tokens of one block are not independent, so whole blocks are resampled."""

import numpy as np

from sparsetext.common.results import Interval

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


def resampled_by_name(sums: dict[str, np.ndarray], tokens: np.ndarray) -> dict[str, np.ndarray]:
    """`resampled_means` of several figures of one shape, drawing the resamples once."""
    return dict(zip(sums, resampled_means(np.stack(list(sums.values()), 1), tokens).swapaxes(0, 1), strict=True))


def interval(resampled: np.ndarray) -> Interval:
    """The central 95%, or None where the figure is not finite."""
    return np.percentile(resampled, [2.5, 97.5]).tolist() if np.isfinite(resampled).all() else None
