"""Whether form alone tells the true text from a system's, in what raters see."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsetext.studies.statistics.estimates import ALPHA
from sparsetext.rating.form import CUT_MARK

_LEAST_PROMPTS = 10
_SHUFFLES = 2000
_PATTERNS = {
    "first characters": [r"^[a-z]", r"^[A-Z]", r"^\d", r"^[\"']", r"^[^\w\"']"],
    "last characters": [r"\.$", r"\?$", r"!$", r"[\"']$", r"\w$"],
    "the mark of a cut": [rf"{CUT_MARK}$"],
    "spacing": [rf" [^\w\s{CUT_MARK}]+(?: |$)", r"[a-z][.,;:!?][A-Za-z]"],
    "quotes": [r'"', r'^[^"]*"[^"]*$', r"(?<!\w)'|'(?!\w)"],
    "punctuation": [r"[;:]", r"[(\[]", r"!", r"\?", r",", r"[.!?]\"? ", r"\w'\w"],
    "markup": [r"[*#=_|<>@`\\]"],
}
_CUES = np.array([cue for cue, patterns in _PATTERNS.items() for _ in patterns] + ["length"] * 8)

Pairs = Sequence[tuple[str, str]]  # a true text and a system's, for each prompt


class Guess(NamedTuple):
    accuracy: float  # how often the true text of a pair is picked
    p_value: float
    cue: str  # the one that tells most


class Blindness(NamedTuple):
    guesses: dict[str, Guess]  # by row

    @property
    def exposed(self) -> dict[str, Guess]:
        """The rows share the risk of a false warning."""
        level = max(ALPHA / max(len(self.guesses), 1), 1 / _SHUFFLES)
        return {row: found for row, found in self.guesses.items() if found.p_value <= level}

    def warnings(self) -> list[str]:
        if not (exposed := self.exposed):
            return []
        cue = statistics.mode(found.cue for found in exposed.values())
        return [
            f"The form of their texts gives these systems away: {'; '.join(exposed)}. Shown such a text and the true "
            f"one, a classifier that reads no words picks the true one for {_span(exposed)} of prompts, mostly by "
            f"{cue}. Raters can do the same, so HUSE may measure form and not quality."
        ]

    def note(self) -> str:
        """On the other rows. Few prompts can hide a real cue, so it gives their figures."""
        if not self.guesses:
            return (
                f"With fewer than {_LEAST_PROMPTS} prompts, there is no telling whether form gives the true text away."
            )
        if not (others := {row: found for row, found in self.guesses.items() if row not in self.exposed}):
            return ""
        return (
            f"{'For the other systems, a' if self.exposed else 'A'} classifier on form alone picks the true text for "
            f"{_span(others)} of prompts. With this many prompts, that cannot be told from the 50% of chance."
        )


def blindness(pairs_by_row: Mapping[str, Pairs]) -> Blindness:
    return Blindness({row: guess(pairs) for row, pairs in pairs_by_row.items() if len(pairs) >= _LEAST_PROMPTS})


def _span(guesses: Mapping[str, Guess]) -> str:
    shares = sorted(found.accuracy for found in guesses.values())
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))


def guess(pairs: Pairs) -> Guess:
    """A ridge classifier judges each pair after learning from the others. Chance is what swapping sides gives."""
    features = _features([text for pair in pairs for text in pair])
    gaps = features[::2] - features[1::2]
    fit = np.linalg.solve(gaps.T @ gaps + np.eye(len(_CUES)), gaps.T)
    sides = np.random.default_rng(0).choice([-1.0, 1.0], (len(pairs), _SHUFFLES))
    sides[:, 0] = 1  # as they really are
    scores = gaps @ (fit @ sides) - (gaps * fit.T).sum(1, keepdims=True) * sides  # without a pair's own say
    accuracies = (1 + np.sign((scores * sides).round(9)).mean(0)) / 2
    telling = np.abs(gaps.sum(0)) / np.sqrt((gaps**2).sum(0) + 1)
    return Guess(float(accuracies[0]), float(np.mean(accuracies >= accuracies[0])), str(_CUES[telling.argmax()]))


def _features(texts: Sequence[str]) -> np.ndarray:
    """[texts, cues], each from 0 to 1."""
    found = [[bool(re.search(pattern, text)) for text in texts] for own in _PATTERNS.values() for pattern in own]
    lengths = np.array([[len(text.split()) for text in texts], [len(text) for text in texts]])
    longer = lengths > np.quantile(lengths, [0.25, 0.5, 0.75], axis=1, keepdims=True)
    return np.concatenate([found, *longer, lengths / lengths.max(1, keepdims=True, initial=1)]).T
