"""How many raters, and how much of their time, the settings call for."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sparsetext.common.text import words
from sparsetext.rating.assigning import CHECK_EVERY, Assigner
from sparsetext.rating.database import Assignment

_WORDS_A_SECOND, _SECONDS_TO_DECIDE, _SECONDS_FOR_INSTRUCTIONS = 4, 3, 60
_CONTEXT_READ = 100  # words. Of a long context, raters read the end
_ENOUGH_TIMES = 30


class Workload(NamedTuple):
    raters: int  # in all
    more_raters: int  # beyond the ratings that are here
    items: int  # for each rater, as is the next
    minutes: int
    is_measured: bool


def workload(assigner: Assigner, ratings: Sequence[Assignment]) -> Workload | None:
    if not (wanted := assigner.wanted):
        return None
    settings, topics = assigner.settings, len(set(assigner.topics.values()))
    real = min(settings.items_per_rater - round(settings.items_per_rater / CHECK_EVERY), topics)
    items = min(real + round(real / (CHECK_EVERY - 1)), settings.items_per_rater)

    def raters_for(counts: Counter[str]) -> int:
        lacking = Counter[str | int]()
        for id, topic in assigner.topics.items():
            lacking[topic] += max(settings.ratings_per_item - counts[id], 0)
        return max(math.ceil(lacking.total() / real), *lacking.values())

    times = [each.seconds for each in ratings if each.task == settings.task and each.assigned_at and each.seconds]
    if is_measured := len(times) >= _ENOUGH_TIMES:
        seconds = statistics.median(times)
    else:
        some = wanted[:200]
        read = [min(len(words(item.context)), _CONTEXT_READ) + len(words(" ".join(item.texts))) for item in some]
        seconds = _SECONDS_TO_DECIDE + statistics.mean(read) / _WORDS_A_SECOND
    minutes = math.ceil((_SECONDS_FOR_INSTRUCTIONS + items * seconds) / 60)
    return Workload(raters_for(Counter()), raters_for(assigner.counts), items, minutes, is_measured)
