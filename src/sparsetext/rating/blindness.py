"""Whether form alone tells the true text from a system's, in what raters see."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsetext.metrics.jackknife import RISK
from sparsetext.rating.form import CUT_MARK

LEAST_PROMPTS = 10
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


def form_warnings(pairs_by_row: Mapping[str, Pairs]) -> list[str]:
    guesses = {row: guess(pairs) for row, pairs in pairs_by_row.items() if len(pairs) >= LEAST_PROMPTS}
    return [
        f"Form gives {row} away. Shown its text and the true one, a classifier that reads no words picks the true one "
        f"for {found.accuracy:.0%} of prompts, mostly by {found.cue}. Raters can do the same, so its HUSE may "
        "measure form and not quality."
        for row, found in guesses.items()
        if found.p_value <= max(RISK / len(guesses), 1 / _SHUFFLES)
    ]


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
