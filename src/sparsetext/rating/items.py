"""What raters are asked. An item is known by what it shows, so no rating can pass to another text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Final, Literal, NamedTuple

from sparsetext.common.cache import digest
from sparsetext.common.text import words
from sparsetext.rating import form
from sparsetext.rating.blindness import check_blindness
from sparsetext.rating.form import Prompt
from sparsetext.studies.result import REFERENCE, Result

Task = Literal["typicality", "choice"]
TYPICALITY: Final = "typicality"
CHOICE: Final = "choice"
SCALE = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"
ANSWERS = {TYPICALITY: ("1", "2", "3", "4", "5", "6"), CHOICE: ("a", "tie", "b")}
MOST_PROMPTS = 1000
_WORDS_BEFORE, _WORDS_AFTER = 12, 8  # around the start of a reference, by which it is known in another context


class Sample(NamedTuple):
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

    `by_id` and `uses` also hold each item as format 1 showed it, so that its ratings still count.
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
        self.prompts = _independent([by_system[self.baseline] for by_system in self.samples])
        self.blindness = check_blindness({system: self._beside_references(system) for system in generators})

    def of(self, task: str, prompts: int) -> list[Item]:
        """Those to be rated of the first prompts, in an order that says nothing."""
        by_id = {item.id: item for system in self.systems for item in self.of_system(task, system, prompts).values()}
        return [item for _, item in sorted(by_id.items()) if not item.is_tie]

    def of_system(self, task: str, system: str, prompts: int) -> dict[int, Item]:
        return {n: self._placed[task, system, n] for n in self.prompts[:prompts] if (task, system, n) in self._placed}

    def is_format_1(self, id: str) -> bool:
        return id not in self.current[id]

    def prompt_of(self, id: str) -> int:
        return self.uses[id][0].prompt

    def _add_prompt(self, number: int, by_system: Mapping[str, Sample]) -> None:
        prompt, reference, *_ = by_system[self.baseline]
        if reference:
            by_system = {**by_system, REFERENCE: Sample(prompt, reference, reference)}
        context = form.shown_prompt(prompt)
        old_context = form.prompt_in_format_1(prompt)
        most = self._most_words
        texts = {name: form.continuation(prompt, s.text, most, s.is_cut, s.is_raw) for name, s in by_system.items()}
        old_texts = {name: form.text_in_format_1(s.text, most, s.is_cut) for name, s in by_system.items()}
        for system in by_system:
            for task, shown in (TYPICALITY, [system]), (CHOICE, [system, self.baseline]):
                if (task, system) != (CHOICE, self.baseline):
                    item = self._add(task, system, number, *form.joined(context, [texts[s] for s in shown]), "format 2")
                    old_item = self._add(task, system, number, old_context, [old_texts[s] for s in shown])
                    self._placed[task, system, number] = item
                    self.current[item.id].add(item.id)
                    self.current[old_item.id].add(item.id)

    def _add(self, task: str, system: str, number: int, context: Prompt, texts: list[str], *version: str) -> Item:
        """The first text is the system's."""
        ordered = sorted(texts, key=digest)
        id = task[0] + digest(context, ordered, *version)[:15]  # a spreadsheet would take digits alone for a number
        self.uses[id].append(Use(system, number, ordered.index(texts[0])))
        return self.by_id.setdefault(id, Item(id, task, context, tuple(ordered)))

    def _beside_references(self, system: str) -> list[tuple[str, str]]:
        references, generated = (self.of_system(TYPICALITY, name, MOST_PROMPTS) for name in (REFERENCE, system))
        return [(item.texts[0], generated[number].texts[0]) for number, item in references.items()]


def _first_samples(result: Result) -> list[dict[str, Sample]]:
    """For each prompt, each system's sample of the first seed."""
    settings = {(setting.system, setting.decoder): setting for setting in result.settings}
    by_prompt = defaultdict[str | int, dict[str, Sample]](dict)
    for sample in result.samples:
        if sample.seed == 0:
            setting = settings[sample.system, sample.decoder]
            by_prompt[sample.id][setting.name] = Sample(
                sample.prompt,
                sample.reference or "",
                sample.text,
                is_cut=sample.ended is False,
                is_raw=setting.model is not None,
                log_probs=[each for each in (sample.reference_log_prob, sample.log_prob) if each is not None],
            )
    return list(by_prompt.values())[:MOST_PROMPTS]


def _independent(samples: Sequence[Sample]) -> list[int]:
    """The prompts to ask about. Of two in one conversation, the later one's context shows the other's reference."""
    kept = dict[int, tuple[str, str]]()
    for number, (prompt, reference, *_) in enumerate(samples):
        before = words(prompt if isinstance(prompt, str) else " ".join(turn.get("content") or "" for turn in prompt))
        after = words(reference)[:_WORDS_AFTER] or ["\0"]  # which no context holds
        context = f" {' '.join(before)} "
        opening = f" {' '.join(before[-_WORDS_BEFORE:] + after)} "
        if not any(opening in other or other_opening in context for other, other_opening in kept.values()):
            kept[number] = context, opening
    return list(kept)
