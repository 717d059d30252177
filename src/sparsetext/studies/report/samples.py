"""Samples as the page's explorer reads them: by prompt, then by row, then by seed."""

from collections.abc import Iterable, Sequence
from typing import Any

from sparsetext.common.study_results import StudySample
from sparsetext.common.terminal import printable
from sparsetext.common.text import is_empty
from sparsetext.studies.report.labels import Label

MOST_CHARACTERS = 20_000_000  # of prompts and texts, which the browser must parse and search
_OVERHEAD = 30  # the characters of a sample beside its text
FILTERS = {
    **{"w": "wrong", "n": "no answer found", "e": "empty", "c": "cut off", "r": "right"},
    **{"v": "won with the referee", "l": "lost with the referee", "u": "referee's reply unread"},
}


def explorer(labels: Sequence[Label], samples: Iterable[tuple[int, StudySample]]) -> dict[str, Any]:
    """Each sample comes with the place of its row. Past the limit, the last prompts are left out."""
    grouped: dict[str, list[tuple[int, StudySample]]] = {}
    for row, sample in samples:
        grouped.setdefault(repr(sample["id"]), []).append((row, sample))
    prompts, size = list[dict[str, Any]](), 0
    for own in grouped.values():
        first = own[0][1]
        size += len(str(first["prompt"])) + sum(len(sample["text"]) + _OVERHEAD for _, sample in own)
        if prompts and size > MOST_CHARACTERS:
            break
        turns = [{"role": "", "content": first["prompt"]}] if isinstance(first["prompt"], str) else first["prompt"]
        prompts.append(
            {
                "id": _text(first["id"]),
                "turns": [[_text(turn["role"]), _text(turn.get("content"))] for turn in turns],
                "reference": _text(first.get("reference")),
                "answer": _text(" or ".join(first.get("right_answers", ()))),
                "samples": [
                    [row, sample.get("seed", 0), _text(sample["text"]), _marks(sample), _text(sample.get("answer"))]
                    for row, sample in own
                ],
            }
        )
    marks = [sample[3] for prompt in prompts for sample in prompt["samples"]]
    counts = {mark: sum(mark in own for own in marks) for mark in FILTERS}
    return {
        "rows": [[_text(label.name), label.key, _text(label.about), label.look.colour] for label in labels],
        "filters": {mark: [FILTERS[mark], count] for mark, count in counts.items() if count or mark in "ec"},
        "prompts": prompts,
        "left_out": len(grouped) - len(prompts),
    }


def _marks(sample: StudySample) -> str:
    is_checked = "correct" in sample
    holds = {
        "w": is_checked and not sample["correct"],
        "n": is_checked and sample.get("answer") is None,
        "e": is_empty(sample["text"]),
        "c": sample.get("ended") is False,
        "r": is_checked and sample["correct"],
        **{mark: sample.get("referee_outcome", "") == outcome for mark, outcome in (("v", 1), ("l", 0), ("u", None))},
    }
    return "".join(mark for mark in FILTERS if holds[mark])


def _text(value: object) -> str:
    return "" if value is None else printable(str(value).replace("\r\n", "\n"))
