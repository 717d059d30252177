"""Task accuracy from checked answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from sparsetext.answers import UNNAMED, Grade
from sparsetext.metrics.jackknife import Estimate, ratio
from sparsetext.metrics.texts import Written

_EVERY_K_UP_TO = 16


def pass_rate(written: Written, k: int) -> Estimate | None:
    return _over_prompts(written, lambda samples: pass_at(samples, k)) if k <= len(written.texts[0]) else None


def majority_rate(written: Written) -> Estimate | None:
    """None if the check does not name wrong answers, as those could never win a vote."""
    can_vote = all(each.checked and each.checked.answer != UNNAMED for seeds in written.texts for each in seeds)
    return _over_prompts(written, majority) if can_vote else None


def no_answer_rate(written: Written) -> Estimate | None:
    return _over_prompts(written, lambda samples: sum(each.answer is None for each in samples) / len(samples))


def _over_prompts(written: Written, value: Callable[[Sequence[Grade]], float]) -> Estimate | None:
    return ratio(np.array([value([each.checked for each in seeds if each.checked]) for seeds in written.texts]))


def pass_at(samples: Sequence[Grade], k: int) -> float:
    """The chance that `k` of them, drawn without replacement, include a right one."""
    return _pass_at(len(samples), sum(each.correct for each in samples), k)


@lru_cache(maxsize=4096)
def _pass_at(count: int, right: int, k: int) -> float:
    return 1.0 if count - right < k else float(1 - np.prod(1 - k / np.arange(count - right + 1, count + 1)))


def pass_sizes(seeds: int) -> list[int]:
    """Every k up to 16, then the powers of two, and the number of seeds."""
    return sorted({*range(1, min(seeds, _EVERY_K_UP_TO) + 1), *(2**n for n in range(seeds.bit_length())), seeds})


def majority(samples: Sequence[Grade]) -> float:
    """Whether the most frequent answer is right. A tie counts by its share of right ones. No answer is no vote."""
    votes = Counter(each for each in samples if each.answer is not None)
    most = max(votes.values(), default=0)
    winners = [each.correct for each, count in votes.items() if count == most]
    return sum(winners) / len(winners) if winners else 0.0
