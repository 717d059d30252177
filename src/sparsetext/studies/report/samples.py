"""Samples as a page shows them: by prompt, setting and seed, or with each token shaded by its support."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from sparsetext.common.terminal import printable
from sparsetext.common.text import is_empty
from sparsetext.studies.report.labels import Settings
from sparsetext.studies.result import SampleRecord

MOST_CHARACTERS = 20_000_000  # of prompts and texts, which the browser must parse and search
_OVERHEAD = 30  # the characters of a sample beside its text
_FILTERS = {"w": "wrong", "n": "no answer found", "e": "empty", "c": "cut off", "f": "failed", "r": "right"}
_FILTERS |= {"v": "won with the referee", "l": "lost with the referee", "u": "referee's reply unread"}

Placed = list[tuple[int, SampleRecord]]  # each with the place of its setting


def by_prompt(settings: Settings, samples: Iterable[SampleRecord]) -> list[Placed]:
    places = {(setting.system, setting.decoder): place for place, setting in enumerate(settings.values())}
    grouped = defaultdict[int | str, Placed](list)
    for sample in samples:
        if (sample.system, sample.decoder) in places:
            grouped[sample.id].append((places[sample.system, sample.decoder], sample))
    return list(grouped.values())


def explorer(settings: Settings, samples: Iterable[SampleRecord]) -> dict[str, object]:
    """Past the limit, the last prompts are left out."""
    grouped = by_prompt(settings, samples)
    sizes = (len(str(each[0][1].prompt)) + sum(len(sample.text) + _OVERHEAD for _, sample in each) for each in grouped)
    shown = grouped[: max(1, sum(size <= MOST_CHARACTERS for size in accumulate(sizes)))]
    counts = Counter(mark for placed in shown for _, sample in placed for mark in _marks(sample))
    return {
        "rows": [[_text(label.name), label.key, _text(label.about), label.look.colour] for label in settings],
        "filters": {mark: [word, counts[mark]] for mark, word in _FILTERS.items() if counts[mark] or mark in "ec"},
        "prompts": list(map(_prompt, shown)),
        "left_out": len(grouped) - len(shown),
    }


def _prompt(placed: Placed) -> dict[str, object]:
    first = placed[0][1]
    turns = [{"content": first.prompt}] if isinstance(first.prompt, str) else first.prompt
    return {
        "id": _text(first.id),
        "turns": [[_text(turn.get("role")), _text(turn.get("content"))] for turn in turns],
        "reference": _text(first.reference),
        "answer": _text(" or ".join(first.right_answers)),
        "samples": [[place, *_sample(sample)] for place, sample in placed],
    }


def _sample(sample: SampleRecord) -> list[int | str]:
    quality = "" if sample.quality is None else f"{sample.quality:.2f}"
    return [sample.seed, _text(sample.text), _marks(sample), _text(sample.answer), _text(sample.failure), quality]


def _marks(sample: SampleRecord) -> str:
    holds = {
        "w": sample.correct is False,
        "n": sample.correct is not None and sample.answer is None,
        "e": is_empty(sample.text),
        "c": sample.ended is False,
        "f": sample.failure,
        "r": sample.correct,
        "v": sample.referee_outcome == 1,
        "l": sample.referee_outcome == 0,
        "u": sample.referee_outcome is None and "referee_outcome" in sample.model_fields_set,
    }
    return "".join(filter(holds.get, holds))


def _text(value: object) -> str:
    return "" if value is None else printable(str(value).replace("\r\n", "\n"))


class Shade(NamedTuple):
    least: int
    label: str
    colour: str


SHADES = (
    Shade(1, "1", "#ffffff"),
    Shade(2, "2–9", "#fff3c4"),
    Shade(10, "10–99", "#ffdd8f"),
    Shade(100, "100–999", "#ffbb70"),
    Shade(1000, "1,000–9,999", "#ff9673"),
    Shade(10_000, "10,000+", "#e583a8"),
)


def shade_of(support: int) -> Shade:
    return next((shade for shade in reversed(SHADES) if support >= shade.least), SHADES[0])
