"""Ways of writing that can win a metric and that no reader would accept. Each counts beyond the references' share."""

import statistics
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from sparsetext.common.text import ngrams, seq_rep, words
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.result import Caveat
from sparsetext.studies.statistics.estimates import ratio

_MOST_PROMPTS = 400  # enough to see what is wrong with a quarter of the texts
_OTHER_PROMPTS = 16
_ALPHA = 0.002  # of each test against the references. A study makes dozens.
_FEW_WORDS = 5
_HONEST_EXCESS = 0.1  # good text may show a defect this much more often than the references
_FEWEST_FOR_SIGNS = 30  # fewer prompts do not show which words, and which orders, the data has


class _Text(NamedTuple):
    place: int  # of its prompt
    text: str
    words: list[str]
    is_cut: bool  # by the cap, so it is not short by its own choice


class _Defect(NamedTuple):
    kind: str
    wording: str
    is_degenerate: bool = False  # such a setting cannot lead


class DefectFinder:
    """It holds what is usual in one set of prompts and references."""

    def __init__(self, prompts: Sequence[Prompt], reference: SampleSet | None, sets: Sequence[SampleSet]) -> None:
        self._places = _evenly_spaced(len(prompts), _MOST_PROMPTS)
        self._prompts = {place: words(prompts[place].text) for place in self._places}
        self._vocabularies = {place: set(prompt) for place, prompt in self._prompts.items()}
        self._references = self._some_texts(reference) if reference else []
        self._reference_words = {each.place: each.words for each in self._references}
        self._reference_counts = Counter(map(tuple, self._reference_words.values()))
        data = [*self._prompts.values(), *self._reference_words.values()]
        self._texts_with = Counter(gram for text in data for n in (1, 2) for gram in set(ngrams(text, n)))
        self._reference_length = statistics.median([len(each.words) for each in self._references] or [0])
        longest = max((float(np.median(samples.lengths)) for samples in sets if samples.samples), default=0)
        self._usual_length = self._reference_length if reference else longest

    def examine(self, samples: SampleSet, is_task: bool) -> tuple[list[Caveat], bool]:
        """Its warnings, and whether its texts are degenerate.

        In a task no defect can win, and a right reply may be one letter or repeat a pattern.
        """
        problems = {}
        failures = [sample.failure for seeds in samples.samples for sample in seeds if sample.failure]
        total = f"{samples.is_empty.size:,}"
        if failures:
            problems["failed"] = f"got no text for {len(failures):,} of {total} samples, such as: {failures[0]}"
        if empty := int(samples.is_empty.sum()) - len(failures):
            problems["empty"] = f"left {empty:,} of {total} texts empty"
        # One defect brings the signs of the later ones with it, so only the first is named.
        if defect := next(self._defects([] if is_task else self._some_texts(samples)), None):
            problems[defect.kind] = defect.wording + (", so it cannot lead" if defect.is_degenerate else "")
        alike = [len(set(seeds)) == 1 for seeds in samples.texts if len(seeds) > 1 and all(seeds)]
        if alike and np.mean(alike) > 0.75 and "same_text" not in problems:
            problems["same_seeds"] = f"writes the same text for every seed of {np.mean(alike):.0%} of the prompts"
        name = samples.setting.name
        warnings = [Caveat(kind=kind, row=name, message=f"{name} {problem}.") for kind, problem in problems.items()]
        return warnings, bool(defect and defect.is_degenerate)

    def _some_texts(self, samples: SampleSet) -> list[_Text]:
        """One of each prompt, from each seed in turn."""
        texts = []
        for number, place in enumerate(self._places):
            seed = number % len(samples.texts[place])
            if text := samples.texts[place][seed]:
                texts.append(_Text(place, text, words(text), samples.samples[place][seed].ended is False))
        return texts

    def _defects(self, texts: list[_Text]) -> Iterator[_Defect]:
        if not texts:
            return
        for kind, marks, excess, is_degenerate, wording in (
            ("short", self._few_words, 0.5, True, "writes only a few words"),
            ("copies_prompt", self._copied, 0.25, True, "copies the prompt"),
            ("loops", self._looping, 0.25, True, "loops"),
            ("same_text", self._stock, 0.25, True, "writes much the same, whatever the prompt,"),
            ("off_topic", self._misplaced, 0.25, True, "gives the reference of another prompt"),
            ("short", self._short, 0.5, False, "writes less than a third of the references' length"),
        ):
            marked = sum(marks(texts))
            usual = float(np.mean(marks(self._references) or [False]))
            by_chance = bdtrc(marked - 1, len(texts), min(usual + _HONEST_EXCESS, 1))
            if marked / len(texts) > usual + excess and by_chance < _ALPHA:
                yield _Defect(kind, f"{wording} in {marked / len(texts):.0%} of its texts", is_degenerate)
        for kind, sign, least, wording in (
            ("foreign", self._known_words, 0.4, "uses few of the data's words: another language, or nonsense"),
            ("word_order", self._order, 0.2, "puts words in no order that the data has"),
            ("off_topic", self._relevance, 0.3, "writes texts that fit other prompts as well as their own"),
        ):
            if self._lacks(texts, sign, least):
                yield _Defect(kind, wording)

    def _lacks(self, texts: list[_Text], sign: Callable[[_Text], float], least: float) -> bool:
        """Whether they show less than that share of a sign of good text, and significantly less than the references."""
        usual = {each.place: sign(each) for each in self._references}
        pairs = [(sign(each), usual[each.place]) for each in texts if each.place in usual]
        if len(pairs) < _FEWEST_FOR_SIGNS:
            return False
        shown, expected = np.array(pairs).T
        shortfall = ratio(expected - shown)
        bounds = shortfall.interval(_ALPHA) if shortfall else None
        return bool(bounds and bounds[0] > 0 and shown.sum() < least * expected.sum())

    def _few_words(self, texts: list[_Text]) -> list[bool]:
        limit = min(_FEW_WORDS + 1, self._usual_length / 3)
        return [not each.is_cut and len(each.words) < limit for each in texts]

    def _short(self, texts: list[_Text]) -> list[bool]:
        return [not each.is_cut and 3 * len(each.words) < self._reference_length for each in texts]

    def _copied(self, texts: list[_Text]) -> list[bool]:
        return [_mostly_in(ngrams(each.words, 3), set(ngrams(self._prompts[each.place], 3))) for each in texts]

    def _looping(self, texts: list[_Text]) -> list[bool]:
        """By characters, as a loop need have no spaces."""
        return [seq_rep([each.text], 12) > 0.35 for each in texts]

    def _stock(self, texts: list[_Text]) -> list[bool]:
        phrases = [ngrams(each.words, 3) or [(each.text.strip(),)] for each in texts]
        texts_with = Counter(gram for grams in phrases for gram in set(grams))
        common = {gram for gram, count in texts_with.items() if count >= max(3, len(texts) / 4)}
        # A handful of safe texts in turn shares no one phrase widely.
        times = Counter(map(tuple, phrases))
        return [_mostly_in(grams, common) or times[tuple(grams)] >= 3 for grams in phrases]

    def _misplaced(self, texts: list[_Text]) -> list[bool]:
        """Only a reference that no other prompt shares belongs to one."""
        return [
            len(each.words) > 3
            and self._reference_counts[tuple(each.words)] == 1
            and each.words != self._reference_words.get(each.place)
            for each in texts
        ]

    def _known(self, place: int, text: Sequence[str], n: int) -> float:
        """The share of n-grams that the data has, apart from this prompt's reference."""
        in_reference = set(ngrams(self._reference_words.get(place, ()), n))
        grams = ngrams(text, n)
        return sum(self._texts_with[gram] > (gram in in_reference) for gram in grams) / max(len(grams), 1)

    def _known_words(self, each: _Text) -> float:
        return self._known(each.place, each.words, 1)

    def _order(self, each: _Text) -> float:
        """How many more of its pairs of words are known than when it is read backwards."""
        return self._known(each.place, each.words, 2) - self._known(each.place, each.words[::-1], 2)

    def _relevance(self, each: _Text) -> float:
        """How often it shares more rare words with its own prompt than with another, less the reverse."""
        weights = {word: 1 / self._texts_with[word,] for word in each.words if self._texts_with[word,]}
        first = self._places.index(each.place)
        count = len(self._places)
        places = [self._places[(first + step) % count] for step in _evenly_spaced(count, _OTHER_PROMPTS + 1)]
        fit, *others = (sum(weights[word] for word in weights if word in self._vocabularies[at]) for at in places)
        return float(np.sign(fit - np.array(others)).mean()) if others else 0.0


def _evenly_spaced(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _mostly_in(items: Sequence[object], known: Container[object]) -> bool:
    return sum(item in known for item in items) > 0.8 * len(items)
