"""Samples, as the figures see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparsetext.answers import Grade
from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.text import is_empty, tidy, words


@dataclass
class Text:
    """One sample. Its writer gives the first fields, and scoring adds the rest."""

    text: str
    ended: bool | None  # by itself, where that is known
    is_raw: bool = False  # it has the spaces that it was written with, so it may go on inside the prompt's last word
    log_probs: Sequence[float] = ()
    notes: dict[str, Any] = field(default_factory=dict)  # kept with it in a study's samples
    nats: float | None = None  # the judge's surprise
    judged_bytes: int = 0
    checked: Grade | None = None


Texts = list[list[Text]]  # [prompts][seeds]


class Question(NamedTuple):
    prompt: str  # of a conversation, all that was said
    references: tuple[str, ...]
    record: Mapping[str, Any]


@dataclass
class Written:
    """One row's texts, and all that a figure may set them against."""

    texts: Texts
    questions: Sequence[Question]
    true: "Written | None" = None  # the true text's own has none
    equal_words: int = 0  # the counts that every row can reach
    equal_seeds: int = 1
    mauve: Estimate | None = None

    @cached_property
    def tidied(self) -> list[list[str]]:
        """An empty text is ""."""
        return [["" if is_empty(each.text) else tidy(each.text) for each in seeds] for seeds in self.texts]

    @cached_property
    def worded(self) -> list[list[list[str]]]:
        return [[words(text) for text in seeds] for seeds in self.tidied]

    @cached_property
    def empty(self) -> np.ndarray:
        return np.array([[not text for text in seeds] for seeds in self.tidied])
