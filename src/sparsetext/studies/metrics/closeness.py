"""How near a setting's texts are to the references: by a judge's scores, by overlap, and by MAUVE."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sparsetext.common import text
from sparsetext.studies.metrics.registry import metric
from sparsetext.studies.metrics.sample_set import SampleSet, mean_over_prompts
from sparsetext.studies.statistics.estimates import Estimate, mean_of, ratio

_RANDOM_BYTE = math.log(256)
_GROUPS = 128  # of prompts that are left out together, so that time grows in step with the prompts
_HALVINGS = 64
# Chance adds more to some samples than to the mean one. With this factor, intervals cover about 95% in simulation,
# also at a true distance of 0.
_MORE_THAN_USUAL = 1.3


@metric(
    "judge distance",
    "How far the judge's scores of its texts lie from those of the references. Lower is better. The references' row "
    "shows what chance alone gives.",
    group="judge",
    better=-1,
    requires=["judge", "reference"],
    charges_empty=True,
)
def judge_distance(samples: SampleSet) -> Estimate | None:
    """Loops score low and nonsense high. Unlike in a mean, the two cannot cancel in a distance."""
    if not samples.reference:
        return by_chance(_nats_per_byte(samples)[:, 0], samples.equal_seeds)
    scores = np.where(samples.is_empty, _worst_score(samples), _nats_per_byte(samples))
    return wasserstein(scores, _nats_per_byte(samples.reference)[:, 0], samples.equal_seeds)


@metric(
    "judge gap",
    "Distance of the judge's NLL from the references'. Lower is better, but loops and nonsense cancel in it.",
    group="judge",
    better=-1,
    scale="absolute",
    requires=["judge", "reference"],
    charges_empty=True,
    for_reference=False,
)
def judge_gap(samples: SampleSet) -> Estimate | None:
    """It has a sign, and the share of empty texts lies at the worst score on that side."""
    reference = judge_nll(samples.reference) if samples.reference else None
    if reference is None:
        return None
    gap = (judge_nll(samples) or reference).minus(reference)
    empty = mean_over_prompts(samples.is_empty)
    if empty is None or empty.value == 0:
        return gap
    worst = math.copysign(_worst_score(samples), gap.value)
    without = np.nan_to_num(gap.without)  # where the one prompt with any text is left out
    return Estimate(gap.value + empty.value * (worst - gap.value), without + empty.without * (worst - without))


@metric(
    "judge NLL",
    "The surprise of the judge, a scoring model, in nats a byte. Loops are low, nonsense high.",
    group="judge",
    requires=["judge"],
)
def judge_nll(samples: SampleSet) -> Estimate | None:
    """Per byte, so that tokenizers do not matter."""
    nats, sizes = _judged(samples)
    return ratio(nats.sum(1), sizes.sum(1))


def _judged(samples: SampleSet) -> tuple[np.ndarray, np.ndarray]:
    both = np.array([[(sample.judge_nats, sample.judge_bytes) for sample in seeds] for seeds in samples.samples], float)
    return both[..., 0], both[..., 1]


def _nats_per_byte(samples: SampleSet) -> np.ndarray:
    nats, sizes = _judged(samples)
    return nats / sizes.clip(min=1)


def _worst_score(samples: SampleSet) -> float:
    """An empty text's. It is farther from every reference's score than any that the setting wrote."""
    return max(_RANDOM_BYTE, 2 * _nats_per_byte(samples.reference or samples).max(), _nats_per_byte(samples).max())


def wasserstein(scores: np.ndarray, references: np.ndarray, seeds: int) -> Estimate:
    """Of [prompts, its seeds] from [prompts]. More texts lie nearer by chance, so `seeds` are taken at a time."""
    parts = [scores.take(range(first, first + seeds), 1, mode="wrap") for first in range(0, scores.shape[1], seeds)]
    distance = mean_of([_area_between(part, references) for part in parts])
    chance = by_chance(references, seeds)
    # Noise adds to a distance as one side of a right triangle adds to the other.
    noise = _MORE_THAN_USUAL * chance.value if chance else 0
    return distance._replace(bias=distance.value - math.sqrt(max(distance.value**2 - noise**2, 0)))


def by_chance(references: np.ndarray, seeds: int) -> Estimate | None:
    """The distance of two random halves of the references, scaled to that of all from a setting with `seeds`."""
    count = len(references)
    half = count // 2
    if not half:
        return None
    shuffled = np.random.default_rng(0).permuted(np.tile(references, (_HALVINGS, 1)), axis=1)
    apart = np.abs(np.sort(shuffled[:, :half]) - np.sort(shuffled[:, half : 2 * half])).mean()
    value = float(apart) * math.sqrt((1 + 1 / seeds) * half / (2 * count))
    # It is in proportion to the spread of the references' scores, and as uncertain.
    spread = np.abs(references - np.median(references))
    return Estimate(value, value * (spread.sum() - spread) / (count - 1) / (spread.mean() or 1))


def _area_between(scores: np.ndarray, references: np.ndarray) -> Estimate:
    """Of the two cumulative distributions."""
    count, seeds = scores.shape
    points = np.column_stack([scores, references]).ravel()
    order = points.argsort()
    widths = np.diff(points[order])
    steps = np.tile([1 / seeds] * seeds + [-1], count)[order]
    groups = order // (seeds + 1) % _GROUPS

    def area(kept: np.ndarray) -> float:
        prompts = kept.sum() / (seeds + 1)
        return float(np.abs((steps * kept).cumsum()[:-1]) @ widths / prompts) if prompts else math.nan

    return Estimate(area(groups >= 0), np.array([area(groups != group) for group in range(min(count, _GROUPS))]))


_overlap_metric = partial(
    metric, group="text", better=1, most=1, requires=["reference"], charges_empty=True, for_reference=False
)


@_overlap_metric(
    "chrF", "Character overlap with the reference, 0 to 100. It rewards safe text.", format=".1f", most=100
)
def chrf(samples: SampleSet) -> Estimate | None:
    from sacrebleu.metrics.chrf import CHRF

    scorer = CHRF()
    return _against_references(samples, lambda written, references: scorer.sentence_score(written, references).score)


@_overlap_metric("F1", "Word overlap with the reference, higher is better.")
def f1(samples: SampleSet) -> Estimate | None:
    return _against_references(samples, lambda written, references: max(text.f1(written, one) for one in references))


def _against_references(samples: SampleSet, score: Callable[[str, list[str]], float]) -> Estimate | None:
    scores = []
    for seeds, prompt in zip(samples.texts, samples.prompts, strict=True):
        references = [text.tidy(reference) for reference in prompt.references]
        scores.append([score(written, references) for written in seeds])
    return mean_over_prompts(scores)


@_overlap_metric(
    "MAUVE", "Closeness to the references, 0 to 1. It needs thousands of them.", requires=["mauve", "reference"]
)
def mauve(samples: SampleSet) -> Estimate | None:
    return samples.setting.mauve
