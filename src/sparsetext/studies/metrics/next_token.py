"""Metrics of predicting real text. `scorers/positions.py` computes them for all decoders at once, so these only sum."""

from functools import partial

from sparsetext.studies.metrics.registry import metric
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.statistics.estimates import Estimate, ratio

_prediction = partial(metric, group="tokens", requires=["next_tokens"], for_reference=False)
_coverage = partial(_prediction, group="coverage")


def _per_token(samples: SampleSet, key: str) -> Estimate | None:
    scores = samples.setting.tokens
    return ratio(scores.sums[key], scores.tokens) if scores else None


@_prediction("ε-perplexity", "Lower is better. It falls as the support grows.", format=",.2f", better=-1, scale="log")
def epsilon_perplexity(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "epsilon_perplexity")


@_prediction("sparsemax score", "From 0 to 1, higher is better. A zero cannot break it.", format=".4f", better=1)
def sparsemax_score(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "sparsemax_score")


@_prediction("JS", "Divergence from the true token, lower is better. It rewards sharpness.", format=".4f", better=-1)
def js(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "js")


@_prediction("support", "Mean number of tokens that can be drawn. Compare at equal support.", format=",.1f")
def support_mean(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "support_mean")


@_coverage("coverage", "How often the true token could have been drawn at all.", better=1, most=1)
def coverage(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "coverage")


@_coverage("accuracy", "How often the most probable token is the true one.", better=1, most=1)
def accuracy(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "accuracy")


@_coverage("rep", "Chance of repeating a recent token. Best near the references.", for_reference=True)
def rep(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "rep")


@_coverage("wrep", "Chance of repeating a recent token that is not the true one.", better=-1)
def wrep(samples: SampleSet) -> Estimate | None:
    return _per_token(samples, "wrep")
