"""Ways of writing that can win a figure and that no reader would accept. Each is measured beside the true text."""

import statistics
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparsetext.common.results import Doubt
from sparsetext.metrics.jackknife import ratio
from sparsetext.metrics.text import ngrams, seq_rep, words
from sparsetext.metrics.texts import Question, Written

_MOST_PROMPTS = 400  # enough to see what is wrong with a quarter of the texts
_OTHER_PROMPTS = 16
_CLEARLY = 0.002  # the risk of each test against the true text. A study makes dozens.


class _Seen(NamedTuple):
    place: int
    text: str
    words: list[str]


class Inspector:
    """It holds what is usual in one set of prompts and true texts."""

    def __init__(self, questions: Sequence[Question], true: Written | None) -> None:
        count = len(questions)
        self._places = np.linspace(0, count - 1, min(count, _MOST_PROMPTS)).round().astype(int).tolist()
        self._prompts = {at: words(questions[at].prompt) for at in self._places}
        self._true = self._seen(true) if true else []
        self._references = {each.place: each.words for each in self._true}
        self._owners = Counter(map(tuple, self._references.values()))
        self._vocabularies = {at: set(prompt) for at, prompt in self._prompts.items()}
        data = [*self._prompts.values(), *self._references.values()]
        self._holders = Counter(gram for text in data for n in (1, 2) for gram in set(ngrams(text, n)))
        self._usual_length = statistics.median([len(each.words) for each in self._true] or [0])

    def doubts(self, name: str, written: Written) -> list[Doubt]:
        found = dict[str, str]()
        if empty := int(written.empty.sum()):
            found["empty"] = f"{name} left {empty:,} of {written.empty.size:,} texts empty."
        # One defect brings the signs of the later ones with it, so only the first is named.
        if defect := next(self._defects(self._seen(written)), None):
            found[defect[0]] = f"{name} {defect[1]}."
        alike = [len(set(seeds)) == 1 for seeds in written.tidied if len(seeds) > 1 and all(seeds)]
        if alike and np.mean(alike) > 0.75 and "same_text" not in found:
            found["same_seeds"] = f"{name} writes the same text for every seed of {np.mean(alike):.0%} of the prompts."
        return [{"kind": kind, "row": name, "message": message} for kind, message in found.items()]

    def _seen(self, written: Written) -> list[_Seen]:
        """One text of each prompt, from each seed in turn."""
        picks = ((at, number % len(written.texts[at])) for number, at in enumerate(self._places))
        return [_Seen(at, written.tidied[at][s], written.worded[at][s]) for at, s in picks if written.tidied[at][s]]

    def _defects(self, texts: list[_Seen]) -> Iterator[tuple[str, str]]:
        if not texts:
            return
        for kind, marks, excess, wording in (
            ("short", self._short, 0.5, "writes less than a third of the usual length"),
            ("copies_prompt", self._copied, 0.25, "copies the prompt"),
            ("loops", self._looping, 0.25, "loops"),
            ("same_text", self._stock, 0.25, "writes much the same, whatever the prompt,"),
            ("off_topic", self._misplaced, 0.25, "gives the true text of another prompt"),
        ):
            share, usual = np.mean(marks(texts)), np.mean(marks(self._true) or [False])
            if share > usual + excess:
                yield kind, f"{wording} in {share:.0%} of its texts"
        for kind, sign, least, wording in (
            ("foreign", self._known_words, 0.4, "uses few of the data's words: another language, or nonsense"),
            ("word_order", self._order, 0.2, "puts words in no order that the data has"),
            ("off_topic", self._relevance, 0.3, "writes texts that fit other prompts as well as their own"),
        ):
            if self._lacks(texts, sign, least):
                yield kind, wording

    def _lacks(self, texts: list[_Seen], sign: Callable[[_Seen], float], least: float) -> bool:
        """Whether they show less than that share of a sign of good text, and clearly less than the true texts do."""
        true = {each.place: sign(each) for each in self._true}
        pairs = np.array([(sign(each), true[each.place]) for each in texts if each.place in true]).reshape(-1, 2)
        shortfall = ratio(pairs[:, 1] - pairs[:, 0])
        bounds = shortfall and shortfall.interval(_CLEARLY)
        return bool(bounds and bounds[0] > 0 and pairs[:, 0].sum() < least * pairs[:, 1].sum())

    def _short(self, texts: list[_Seen]) -> list[bool]:
        return [3 * len(each.words) < self._usual_length for each in texts]

    def _copied(self, texts: list[_Seen]) -> list[bool]:
        return [_mostly_in(ngrams(each.words, 3), set(ngrams(self._prompts[each.place], 3))) for each in texts]

    def _looping(self, texts: list[_Seen]) -> list[bool]:
        """By characters, as a loop need have no spaces."""
        return [seq_rep([each.text], 12) > 0.35 for each in texts]

    def _stock(self, texts: list[_Seen]) -> list[bool]:
        own = [ngrams(each.words, 3) or [(each.text.strip(),)] for each in texts]
        holders = Counter(gram for grams in own for gram in set(grams))
        common = {gram for gram, count in holders.items() if count >= max(3, len(texts) / 4)}
        return [_mostly_in(grams, common) for grams in own]

    def _misplaced(self, texts: list[_Seen]) -> list[bool]:
        """Only a true text that no other prompt shares belongs to one."""
        return [
            len(each.words) > 3
            and self._owners[tuple(each.words)] == 1
            and each.words != self._references.get(each.place)
            for each in texts
        ]

    def _known(self, each: _Seen, text: Sequence[str], n: int) -> float:
        """The share of n-grams that the data has, apart from this prompt's true text."""
        own, grams = set(ngrams(self._references.get(each.place, ()), n)), ngrams(text, n)
        return sum(self._holders[gram] > (gram in own) for gram in grams) / max(len(grams), 1)

    def _known_words(self, each: _Seen) -> float:
        return self._known(each, each.words, 1)

    def _order(self, each: _Seen) -> float:
        """How many more of its pairs of words are known than when it is read backwards."""
        return self._known(each, each.words, 2) - self._known(each, each.words[::-1], 2)

    def _relevance(self, each: _Seen) -> float:
        """How often it shares more rare words with its own prompt than with another, less the reverse."""
        weights = {word: 1 / self._holders[word,] for word in each.words if self._holders[word,]}
        first, count = self._places.index(each.place), len(self._places)
        steps = np.linspace(0, count - 1, min(count, _OTHER_PROMPTS + 1)).round().astype(int)
        prompts = (self._vocabularies[self._places[(first + step) % count]] for step in steps)
        own, *others = (sum(weight for word, weight in weights.items() if word in prompt) for prompt in prompts)
        return float(np.sign(own - np.array(others)).mean()) if others else 0.0


def _mostly_in(items: Sequence[object], known: Container[object]) -> bool:
    return sum(item in known for item in items) > 0.8 * len(items)
