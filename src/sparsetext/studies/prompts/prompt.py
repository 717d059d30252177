"""A prompt, with what its record says should follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.cache import digest
from sparsetext.common.text import is_empty, joined, tidy
from sparsetext.data.conversation import Conversation
from sparsetext.studies.result import Message

Id = str | int


class PromptTokens(NamedTuple):
    """`evaluate` cuts its prompts at tokens, and not at words."""

    prompt: list[int]
    reference: list[int]
    is_reply: bool


@dataclass(frozen=True)
class Prompt:
    id: Id
    content: str | Conversation  # a conversation ends where the reply is due
    reference: str = ""
    is_whole: bool = True  # the text that the reference is from ends with it
    other_references: tuple[str, ...] = ()
    is_raw: bool = False  # the prompt and the reference were cut from one text
    fields: Mapping[str, JsonValue] = field(default_factory=dict, compare=False)  # of its record
    keys: tuple[str, ...] = ()  # the right answers, as the check reads them
    tokens: PromptTokens | None = None

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference, *self.other_references) if self.reference else ()

    @property
    def is_chat(self) -> bool:
        return isinstance(self.content, Conversation)

    @property
    def text(self) -> str:
        """Of a conversation, all that was said."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(turn.content for turn in self.content.turns)

    @property
    def topic(self) -> str:
        """What a text should keep to. Of a conversation it is the last two turns, as its subject moves on."""
        if isinstance(self.content, str):
            return self.content
        spoken = [turn.content for turn in self.content.turns if turn.role != "system"]
        return "\n".join(spoken[-2:]) or self.text

    @property
    def shown(self) -> str | list[Message]:
        return self.content if isinstance(self.content, str) else [turn.message for turn in self.content.turns]

    @property
    def template_options(self) -> Mapping[str, object]:
        return {} if isinstance(self.content, str) else self.content.options

    @cached_property
    def record(self) -> Mapping[str, JsonValue]:
        """What a check, or a user's function, gets with each text."""
        shown: JsonValue = self.content if isinstance(self.content, str) else [*self.shown]
        return {"id": self.id, "prompt": shown, "reference": self.reference, **self.fields}

    @cached_property
    def digest(self) -> str:
        """Of all that a sample depends on. The id counts, as the random numbers follow from it."""
        return digest(str(self.id), self.shown, self.template_options)

    def following(self, text: str, is_raw: bool) -> str:
        """The text as it follows the prompt. A raw one has the spaces that it was written with."""
        if is_empty(text):
            return ""
        reference = tidy(self.reference)
        if not is_raw and tidy(text).strip() == reference.strip():
            # It is the reference, and may have lost spaces or line breaks that no rule could put back.
            text = reference.removesuffix(reference.lstrip()) + text.strip()
            is_raw = self.is_raw
        if is_raw:
            return text
        return joined(self.content, text) if isinstance(self.content, str) else text.strip()


def content_hash(prompts: Sequence[Prompt]) -> str:
    return digest(
        [[str(p.id), p.shown, p.template_options, p.reference, p.is_whole, *p.other_references] for p in prompts]
    )
