"""What raters are asked. An item is known by what it shows, so no rating can pass to another text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Final, Literal, NamedTuple

from sparsetext.common.cache import digest
from sparsetext.common.study_results import Study, StudySample
from sparsetext.common.text import words
from sparsetext.rating import form, format_1
from sparsetext.rating.blindness import blindness
from sparsetext.rating.form import Prompt
from sparsetext.studies.plan import TRUE_TEXT

Task = Literal["typicality", "choice"]
TYPICALITY: Final = "typicality"
CHOICE: Final = "choice"
SCALE = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"
ANSWERS = {TYPICALITY: ("1", "2", "3", "4", "5", "6"), CHOICE: ("a", "tie", "b")}
MOST_PROMPTS = 1000
_WORDS_BEFORE, _WORDS_AFTER = 12, 8  # around the start of a true text, by which it is known in another context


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

    row: str
    prompt: int
    side: int  # where this row's text stands in the item


class Items:
    """Each row's first text for each prompt: alone, and beside the baseline's.

    `by_id` and `uses` also hold each item as release 875cdeb showed it, so that its ratings still count.
    """

    def __init__(self, result: Study, samples: Sequence[StudySample]) -> None:
        names = {(row["system"], row["decoder"]): row["name"] for row in result["rows"]}
        by_prompt = defaultdict[Any, dict[str, StudySample]](dict)
        for sample in samples:
            if sample["seed"] == 0:
                by_prompt[sample["id"]][names[sample["system"], sample["decoder"]]] = sample
        self.baseline, self.samples = result["baseline"], list(islice(by_prompt.values(), MOST_PROMPTS))
        self.by_id, self.uses = dict[str, Item](), defaultdict[str, list[Use]](list)
        self.current = defaultdict[str, set[str]](set)  # by id, the items that now show the same texts
        self._placed = dict[tuple[str, str, int], Item]()  # by task, row and prompt
        # Nearly every text that met the cap on tokens has this many words, so the cut does not show which did.
        self._most_words = max(result["settings"]["max_new_tokens"] // 2, 1)
        self._of_models = {row["name"] for row in result["rows"] if "model" in row}
        for number, own in enumerate(self.samples):
            self._add_prompt(number, own)
        self.rows = list(dict.fromkeys(row for _, row, _ in self._placed))
        self.prompts = _independent([own[self.baseline] for own in self.samples])
        self.blindness = blindness({row: self._beside_the_truth(row) for row in names.values()})

    def of(self, task: str, prompts: int) -> list[Item]:
        """Those to be rated of the first prompts, in an order that says nothing."""
        found = {item.id: item for row in self.rows for item in self.of_row(task, row, prompts).values()}
        return [item for _, item in sorted(found.items()) if not item.is_tie]

    def of_row(self, task: str, row: str, prompts: int) -> dict[int, Item]:
        return {n: item for n in self.prompts[:prompts] if (item := self._placed.get((task, row, n)))}

    def is_earlier(self, id: str) -> bool:
        return id not in self.current[id]

    def prompt_of(self, id: str) -> int:
        return self.uses[id][0].prompt

    def _add_prompt(self, number: int, own: Mapping[str, StudySample]) -> None:
        prompt, most = own[self.baseline]["prompt"], self._most_words
        written = {row: (s["text"], s["ended"] is False, row in self._of_models) for row, s in own.items()}
        if true := true_text(own[self.baseline]):
            written[TRUE_TEXT] = true, False, False
        texts = {row: form.continuation(prompt, text, most, *how) for row, (text, *how) in written.items()}
        earlier = {row: format_1.shown_text(text, most, is_cut) for row, (text, is_cut, _) in written.items()}
        context, earlier_context = form.shown_prompt(prompt), format_1.shown_prompt(prompt)
        for row in written:
            for task, rows in (TYPICALITY, [row]), (CHOICE, [row, self.baseline]):
                if (task, row) != (CHOICE, self.baseline):
                    item = self._add(task, row, number, *form.together(context, [texts[r] for r in rows]), "format 2")
                    before = self._add(task, row, number, earlier_context, [earlier[r] for r in rows])
                    self._placed[task, row, number] = item
                    for id in item.id, before.id:
                        self.current[id].add(item.id)

    def _add(self, task: str, row: str, number: int, context: Prompt, texts: list[str], *version: str) -> Item:
        """The first text is the row's."""
        ordered = sorted(texts, key=digest)
        id = task[0] + digest(context, ordered, *version)[:15]  # a spreadsheet would take digits alone for a number
        self.uses[id].append(Use(row, number, ordered.index(texts[0])))
        return self.by_id.setdefault(id, Item(id, task, context, tuple(ordered)))

    def _beside_the_truth(self, row: str) -> list[tuple[str, str]]:
        true, own = (self.of_row(TYPICALITY, name, MOST_PROMPTS) for name in (TRUE_TEXT, row))
        return [(item.texts[0], own[number].texts[0]) for number, item in true.items()]


def true_text(sample: StudySample) -> str:
    """Empty for a task's prompt, which may have none."""
    return sample.get("reference") or ""


def _independent(samples: Sequence[StudySample]) -> list[int]:
    """The prompts to ask about. Of two in one conversation, the later one's context shows the other's true reply."""
    kept = dict[int, tuple[str, str]]()
    for number, sample in enumerate(samples):
        turns = sample["prompt"]
        before = words(turns if isinstance(turns, str) else " ".join(turn.get("content") or "" for turn in turns))
        after = words(true_text(sample))[:_WORDS_AFTER]
        context, answer = (f" {' '.join(some)} " for some in (before, before[-_WORDS_BEFORE:] + (after or ["\0"])))
        if not any(answer in other_context or other in context for other_context, other in kept.values()):
            kept[number] = context, answer
    return list(kept)
