"""Metrics of a task with right answers, and of a referee's choices."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from sparsetext.answers import UNNAMED, Grade
from sparsetext.studies.metrics.registry import Extremes, Metric, all_metrics, metric
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.statistics.estimates import Estimate, ratio

_EVERY_K_UP_TO = 16
Rule = Callable[[Sequence[Grade]], float]  # from the grades of one prompt's samples


def pass_at(grades: Sequence[Grade], k: int = 1) -> float:
    """The chance that `k` of them, drawn without replacement, include a right one."""
    return _pass_at(len(grades), sum(grade.correct for grade in grades), k)


@lru_cache(maxsize=4096)
def _pass_at(count: int, right: int, k: int) -> float:
    if count - right < k:
        return 1.0
    return float(1 - np.prod(1 - k / np.arange(count - right + 1, count + 1)))


def pass_sizes(seeds: int) -> list[int]:
    """Every k up to 16, then the powers of two, and the number of seeds."""
    return sorted({*range(1, min(seeds, _EVERY_K_UP_TO) + 1), *(2**n for n in range(seeds.bit_length())), seeds})


def vote(grades: Sequence[Grade]) -> float:
    """Whether the most frequent answer is right. A tie counts by its share of right ones. No answer is no vote."""
    votes = Counter(grade for grade in grades if grade.answer is not None)
    most = max(votes.values(), default=0)
    winners = [grade.correct for grade, count in votes.items() if count == most]
    return sum(winners) / len(winners) if winners else 0.0


def _by_prompt(rule: Rule, samples: SampleSet) -> Estimate | None:
    return ratio(np.array([rule([sample.grade for sample in seeds if sample.grade]) for seeds in samples.samples]))


def _extremes(rule: Rule) -> Extremes:
    """If all undecided samples had given the commonest wrong answer, and if all had given the commonest right one."""

    def supposing(correct: bool, samples: SampleSet) -> Estimate:
        values = []
        for seeds in samples.samples:
            decided = [sample.grade for sample in seeds if sample.grade and not sample.is_undecided]
            answers = Counter(grade for grade in decided if grade.answer is not None and grade.correct == correct)
            supposed = max(answers, key=answers.__getitem__, default=Grade(UNNAMED, correct))
            values.append(rule(decided + [supposed] * (len(seeds) - len(decided))))
        estimate = ratio(np.array(values))
        assert estimate
        return estimate

    def extremes(samples: SampleSet) -> tuple[Estimate, Estimate] | None:
        if not any(sample.is_undecided for seeds in samples.samples for sample in seeds):
            return None
        return supposing(False, samples), supposing(True, samples)

    return extremes


_task_metric = partial(metric, group="task", scale="share", requires=["check"], charges_empty=True, for_reference=False)


@_task_metric("task accuracy", "Share of samples with the right answer.", better=1, extremes=_extremes(pass_at))
def correct(samples: SampleSet) -> Estimate | None:
    return _by_prompt(pass_at, samples)


@_task_metric(
    "majority", "How often the most frequent answer to a prompt is the right one.", better=1, extremes=_extremes(vote)
)
def majority(samples: SampleSet) -> Estimate | None:
    """None if the check does not name wrong answers, as those could never win a vote."""
    can_vote = all(sample.grade and sample.grade.answer != UNNAMED for seeds in samples.samples for sample in seeds)
    return _by_prompt(vote, samples) if can_vote else None


def pass_at_k(k: int) -> Metric:
    """There is one for each k up to the number of seeds, so these are not registered."""
    rule = partial(pass_at, k=k)

    def compute(samples: SampleSet) -> Estimate | None:
        return _by_prompt(rule, samples) if k <= len(samples.samples[0]) else None

    accuracy = all_metrics()["correct"]
    reading = f"The chance that at least one of {k} samples is correct. It rewards variety."
    info = accuracy.info.model_copy(update={"label": f"pass@{k}", "reading": reading})
    return replace(accuracy, info=info, compute=compute, extremes=_extremes(rule))


@_task_metric("no answer", "Share of samples in which the check found no answer. They count as wrong.", better=-1)
def no_answer(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: sample.grade is None or sample.grade.answer is None)


@_task_metric(
    "cut off",
    "Share of samples that the cap on tokens stopped. Such a sample has an answer only if it stated one.",
    better=-1,
    charges_empty=False,
)
def cut_off(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: np.nan if sample.ended is None and not sample.failure else sample.ended is False)


def _outcomes(samples: SampleSet) -> np.ndarray:
    """[prompts, seeds], with NaN where a reply was not read."""
    return np.array([[sample.referee_outcome for sample in seeds] for seeds in samples.samples], float)


def _referee_extremes(samples: SampleSet) -> tuple[Estimate, Estimate] | None:
    outcomes = _outcomes(samples)
    all_lost = ratio(np.nan_to_num(outcomes, nan=0).mean(1))
    all_won = ratio(np.nan_to_num(outcomes, nan=1).mean(1))
    return (all_lost, all_won) if all_lost and all_won and np.isnan(outcomes).any() else None


@metric(
    "referee's win rate",
    "How often the referee, an LLM judge, chose its text over the baseline's in both orders. A tie counts half.",
    group="referee",
    better=1,
    scale="share",
    requires=["referee"],
    charges_empty=True,
    for_reference=False,
    extremes=_referee_extremes,
)
def referee_win_rate(samples: SampleSet) -> Estimate | None:
    """Over the pairs that were read. The baseline ties with itself, which is no measurement."""
    outcomes = _outcomes(samples)
    rate = ratio(np.nansum(outcomes, 1), np.isfinite(outcomes).sum(1))
    is_baseline = samples.setting.info.referee is None
    return rate._replace(size=0) if rate and is_baseline else rate
