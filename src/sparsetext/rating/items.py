"""What raters are asked. An item is known by what it shows, so no rating can pass to another text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparsetext.common.study_results import Study, StudySample
from sparsetext.metrics.text import word_ends
from sparsetext.models.store import digest
from sparsetext.studies.plan import TRUE_TEXT

TYPICALITY, CHOICE = "typicality", "choice"
SCALE = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"
ANSWERS = {TYPICALITY: ("1", "2", "3", "4", "5", "6"), CHOICE: ("a", "tie", "b")}

Prompt = str | list[dict[str, Any]]

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# Corpora that were tokenised by spaces, and models that were not trained on them, differ here.
_LOOSE_SPACE = re.compile(r" @([-.,])@ | (?=[,.;:!?%)\]](?!\w)|(?:'(?:s|re|ve|ll|d|m|t)|n't)\b)|(?<=[(\[]) ")


class Item(NamedTuple):
    id: str
    task: str
    prompt: Prompt
    texts: tuple[str, ...]


class Use(NamedTuple):
    """Systems that wrote the same text share its item."""

    row: str
    prompt: int
    side: int  # where this row's text stands in the item
    sample: StudySample | None  # the true text has none


class Items:
    """Each row's first text for each prompt: alone, and beside the baseline's."""

    def __init__(self, result: Study, samples: Sequence[StudySample]) -> None:
        names = {(row["system"], row["decoder"]): row["name"] for row in result["rows"]}
        by_prompt = defaultdict[Any, dict[str, StudySample]](dict)
        for sample in samples:
            if sample["seed"] == 0:
                by_prompt[sample["id"]][names[sample["system"], sample["decoder"]]] = sample
        self.baseline, self.prompt_count = result["baseline"], len(by_prompt)
        self.by_id, self.uses = dict[str, Item](), defaultdict[str, list[Use]](list)
        # Nearly every text that met the cap on tokens has this many words, so the cut does not show which did.
        most_words = max(result["settings"]["max_new_tokens"] // 2, 1)
        for number, own in enumerate(by_prompt.values()):
            first = own[result["baseline"]]
            prompt = _shown_prompt(first["prompt"])
            texts = {name: shown(s["text"], s["ended"] is False, most_words) for name, s in own.items()}
            texts[TRUE_TEXT] = shown(first["reference"], False, most_words)
            for name, text in texts.items():
                self._add(TYPICALITY, prompt, [text], Use(name, number, 0, own.get(name)))
                if name != result["baseline"]:
                    pair = sorted([text, texts[result["baseline"]]], key=digest)
                    self._add(CHOICE, prompt, pair, Use(name, number, pair.index(text), None))

    def of(self, task: str, prompts: int) -> list[Item]:
        """Those of the first prompts, in an order that says nothing."""
        found = (self.by_id[id] for id in sorted(self.by_id) if self.prompt_of(id) < prompts)
        return [item for item in found if item.task == task]

    def prompt_of(self, id: str) -> int:
        return self.uses[id][0].prompt

    def _add(self, task: str, prompt: Prompt, texts: list[str], use: Use) -> None:
        id = task[0] + digest(prompt, texts)[:15]  # a spreadsheet would take digits alone for a number
        self.by_id[id] = Item(id, task, prompt, tuple(texts))
        self.uses[id].append(use)


def shown(text: str, is_cut: bool, most_words: int) -> str:
    """True and generated texts are spaced and cut alike. The last word of one that was cut off may be half a word."""
    text = _spaced(text)
    ends = word_ends(text)
    kept = min(max(len(ends) - is_cut, 0), most_words)
    return text if kept == len(ends) and not is_cut else f"{text[: ends[kept - 1] if kept else 0]} …".lstrip()


def _spaced(text: str) -> str:
    return _LOOSE_SPACE.sub(lambda match: match[1] or "", " ".join(text.translate(_PLAIN_QUOTES).split()))


def _shown_prompt(prompt: Prompt) -> Prompt:
    if isinstance(prompt, str):
        return "\n".join(map(_spaced, prompt.strip().splitlines()))
    return [{"role": turn["role"], "content": turn.get("content") or ""} for turn in prompt]
