"""What raters are asked. An item is known by what it shows, so no rating can pass to another text."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from sparsetext.common.cache import digest
from sparsetext.common.text import words
from sparsetext.rating.blindness import Pairs, check_blindness
from sparsetext.rating.earlier_forms import EARLIER_FORMS
from sparsetext.rating.form import FORM, Form, Prompt
from sparsetext.studies.result import REFERENCE, Result

Task = Literal["typicality", "choice"]
TYPICALITY: Final = "typicality"
CHOICE: Final = "choice"
SCALE = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"
ANSWERS = {TYPICALITY: ("1", "2", "3", "4", "5", "6"), CHOICE: ("a", "tie", "b")}
MOST_PROMPTS = 1000
_WORDS_BEFORE, _WORDS_AFTER = 12, 8  # around the start of a reference, by which it is known in another context


class Sample(NamedTuple):
    lot: str  # of its prompt. Prompts are rated in this order, which is random
    prompt: Prompt
    reference: str  # empty if the prompt has none
    text: str
    is_cut: bool = False  # by the cap on tokens
    is_raw: bool = False  # a local model wrote it
    log_probs: Sequence[float] = ()  # of the reference and of the text, if the system gives them


class Item(NamedTuple):
    id: str
    task: str
    prompt: Prompt
    texts: tuple[str, ...]

    @property
    def is_tie(self) -> bool:
        return self.task == CHOICE and self.texts[0] == self.texts[1]

    @property
    def context(self) -> str:
        turns = self.prompt
        return turns if isinstance(turns, str) else "\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)


class Use(NamedTuple):
    """Systems that wrote the same text share its item."""

    system: str
    prompt: int
    side: int  # where this system's text stands in the item


class Items:
    """Each system's first text for each prompt: alone, and beside the baseline's.

    `by_id` and `uses` also hold each item as earlier releases showed it, so that its ratings still count.
    """

    def __init__(self, result: Result) -> None:
        assert result.baseline and result.generation
        self.baseline = result.baseline
        self.epsilons = {setting.name: setting.tokens.epsilon for setting in result.settings if setting.tokens}
        # Nearly every text that met the cap on tokens has this many words, so the cut does not show which did.
        self._most_words = max(result.generation.max_new_tokens // 2, 1)
        self.samples = _first_samples(result)
        generators = [setting.name for setting in result.settings]

        self.by_id = dict[str, Item]()
        self.uses = defaultdict[str, list[Use]](list)
        self.current = defaultdict[str, set[str]](set)  # by id, the items that now show the same texts
        self._placed = dict[tuple[str, str, int], Item]()  # by task, system and prompt
        for number, by_system in enumerate(self.samples):
            self._add_prompt(number, by_system)
        self.systems = list(dict.fromkeys(system for _, system, _ in self._placed))
        prompts = [by_system[self.baseline] for by_system in self.samples]
        self.prompts = sorted(_independent(prompts), key=lambda number: prompts[number].lot)
        self.blindness = check_blindness(self._beside_references(generators))

    def of(self, task: str, count: int, begun: Container[int] = ()) -> list[Item]:
        """Those to be rated of so many random prompts, in an order that says nothing. Begun prompts come first."""
        prompts = sorted(self.prompts, key=lambda number: number not in begun)[:count]
        placed = (self._placed.get((task, system, number)) for system in self.systems for number in prompts)
        return [item for _, item in sorted({item.id: item for item in placed if item}.items()) if not item.is_tie]

    def of_system(self, task: str, system: str) -> dict[int, Item]:
        """By prompt, for all that can be rated."""
        numbers = sorted(self.prompts[:MOST_PROMPTS])
        return {n: self._placed[task, system, n] for n in numbers if (task, system, n) in self._placed}

    def has_earlier_form(self, id: str) -> bool:
        return id not in self.current[id]

    def prompt_of(self, id: str) -> int:
        return self.uses[id][0].prompt

    def _add_prompt(self, number: int, by_system: Mapping[str, Sample]) -> None:
        lot, prompt, reference, *_ = by_system[self.baseline]
        if reference:
            by_system = {**by_system, REFERENCE: Sample(lot, prompt, reference, reference)}
        for form in FORM, *EARLIER_FORMS:
            context = form.context(prompt)
            texts = {
                system: form.continuation(prompt, sample.text, self._most_words, sample.is_cut, sample.is_raw)
                for system, sample in by_system.items()
            }
            for system in by_system:
                for task, shown in (TYPICALITY, [system]), (CHOICE, [system, self.baseline]):
                    if (task, system) != (CHOICE, self.baseline):
                        self._add(form, task, system, number, *form.joined(context, [texts[s] for s in shown]))

    def _add(self, form: Form, task: str, system: str, number: int, context: Prompt, texts: list[str]) -> None:
        """The first text is the system's. Today's form must come first."""
        ordered = sorted(texts, key=digest)
        id = task[0] + digest(context, ordered, *form.salt)[:15]  # a spreadsheet takes digits alone for a number
        item = self.by_id.setdefault(id, Item(id, task, context, tuple(ordered)))
        self.current[id].add(self._placed.setdefault((task, system, number), item).id)
        use = Use(system, number, ordered.index(texts[0]))
        if use not in self.uses[id]:
            self.uses[id].append(use)

    def _beside_references(self, generators: Sequence[str]) -> dict[str, Pairs]:
        """Texts as they are shown alone. The baseline's is also shown in a pair with the reference."""
        references = self.of_system(TYPICALITY, REFERENCE)
        by_system = dict[str, Pairs]()
        for system in generators:
            generated = self.of_system(TYPICALITY, system)
            by_system[system] = [(item.texts[0], generated[number].texts[0]) for number, item in references.items()]
        in_pairs = []
        for number, item in self.of_system(CHOICE, REFERENCE).items():
            is_first = Use(REFERENCE, number, 0) in self.uses[item.id]
            first, second = item.texts
            in_pairs.append((first, second) if is_first else (second, first))
        if in_pairs != by_system[self.baseline]:
            by_system[f"{self.baseline}, in the choice task"] = in_pairs
        return by_system


def _first_samples(result: Result) -> list[dict[str, Sample]]:
    """For each prompt, each system's sample of the first seed.

    Of very many prompts, it keeps those with the least lots, and the first, which earlier releases asked about.
    """
    settings = {(setting.system, setting.decoder): setting for setting in result.settings}
    by_prompt = defaultdict[str | int, dict[str, Sample]](dict)
    for sample in result.samples:
        if sample.seed == 0:
            setting = settings[sample.system, sample.decoder]
            by_prompt[sample.id][setting.name] = Sample(
                digest("part", str(sample.id)),  # as a study draws, so a larger part of the data keeps these
                sample.prompt,
                sample.reference or "",
                sample.text,
                is_cut=sample.ended is False,
                is_raw=setting.model is not None,
                log_probs=[each for each in (sample.reference_log_prob, sample.log_prob) if each is not None],
            )
    prompts = list(by_prompt.values())
    drawn = sorted(range(len(prompts)), key=lambda number: prompts[number][str(result.baseline)].lot)
    kept = {*range(MOST_PROMPTS), *drawn[:MOST_PROMPTS]}
    return [by_system for number, by_system in enumerate(prompts) if number in kept]


def _independent(samples: Sequence[Sample]) -> list[int]:
    """The prompts to ask about. Of two in one conversation, the later one's context shows the other's reference."""
    kept = dict[int, tuple[str, str]]()
    for number, (_, prompt, reference, *_) in enumerate(samples):
        before = words(prompt if isinstance(prompt, str) else " ".join(turn.get("content") or "" for turn in prompt))
        after = words(reference)[:_WORDS_AFTER] or ["\0"]  # which no context holds
        context = f" {' '.join(before)} "
        opening = f" {' '.join(before[-_WORDS_BEFORE:] + after)} "
        if not any(opening in other or other_opening in context for other, other_opening in kept.values()):
            kept[number] = context, opening
    return list(kept)
