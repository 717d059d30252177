"""Whether form alone tells the reference from a system's text, in what raters see."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsetext.rating.form import CUT_MARK
from sparsetext.studies.statistics.estimates import ALPHA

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

Pairs = Sequence[tuple[str, str]]  # the reference and a system's text, for each prompt


class Guess(NamedTuple):
    accuracy: float  # how often the reference of a pair is picked
    p_value: float
    cue: str  # the one that tells most


class Blindness(NamedTuple):
    guesses: dict[str, Guess]  # by system

    @property
    def exposed(self) -> dict[str, Guess]:
        """The significance level is Bonferroni-adjusted for the number of systems."""
        level = max(ALPHA / max(len(self.guesses), 1), 1 / _SHUFFLES)
        return {system: guess for system, guess in self.guesses.items() if guess.p_value <= level}

    def warnings(self) -> list[str]:
        if not self.exposed:
            return []
        cue = statistics.mode(guess.cue for guess in self.exposed.values())
        return [
            f"The form of their texts gives these systems away: {'; '.join(self.exposed)}. Shown such a text and the "
            f"reference, a classifier that reads no words picks the reference for {_span(self.exposed)} of prompts, "
            f"mostly by {cue}. Raters can do the same, so HUSE may measure form and not quality."
        ]

    def note(self) -> str:
        """On the other systems. Few prompts can hide a real cue, so it gives their accuracies."""
        if not self.guesses:
            return f"With fewer than {_LEAST_PROMPTS} prompts, there is no telling whether form shows the reference."
        others = {system: guess for system, guess in self.guesses.items() if system not in self.exposed}
        if not others:
            return ""
        return (
            f"{'For the other systems, a' if self.exposed else 'A'} classifier on form alone picks the reference for "
            f"{_span(others)} of prompts. That is not significantly different from the 50% of chance."
        )


def check_blindness(by_system: Mapping[str, Pairs]) -> Blindness:
    return Blindness({system: classify(pairs) for system, pairs in by_system.items() if len(pairs) >= _LEAST_PROMPTS})


def _span(guesses: Mapping[str, Guess]) -> str:
    shares = sorted(guess.accuracy for guess in guesses.values())
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))


def classify(pairs: Pairs) -> Guess:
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
    matches = [[bool(re.search(pattern, text)) for text in texts] for cue in _PATTERNS.values() for pattern in cue]
    lengths = np.array([[len(text.split()) for text in texts], [len(text) for text in texts]])
    longer = lengths > np.quantile(lengths, [0.25, 0.5, 0.75], axis=1, keepdims=True)
    return np.concatenate([matches, *longer, lengths / lengths.max(1, keepdims=True, initial=1)]).T
