"""Prompts made from the fields of any records. A template is text with names in braces, and runs no code."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Self

from pydantic import JsonValue

from sparsetext.answers.choices import OPTION_FIELDS, read_options
from sparsetext.common.cells import parse_cell
from sparsetext.common.errors import InputError
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn, read_turns
from sparsetext.data.reading import normal_key

_PATH = r"\w[\w -]*(?:\.[\w-]+|\[\w+\])*"
_PART = re.compile(rf"\{{\{{|\}}\}}|\{{\s*({_PATH})([!:(|][^{{}}\s]+)?\s*\}}")
# As typed in single quotes or in a shell, but not LaTeX's \neq or \nu.
_TYPED_LINE_BREAK = re.compile(r"\\n(?!(?:u|e|eq|eg|i|ot|otin|abla|ewline|mid|leq|geq)\b)")
# Such as "Q:", "[Problem]" or "### Instruction", or else a phrase too long for a reply to use by chance.
_SAFE_OPENING = re.compile(r"(?=.*[^\W\d])(?:.*[:\uff1a>\]]\**|#+ .+|\S+(?: +\S+){3,})")


@dataclass(frozen=True)
class PromptTemplate:
    turns: list[Turn]  # a text is one turn of the user
    is_chat: bool
    examples: Sequence[tuple[list[Turn], str]] = ()  # each filled in, with its reply

    @classmethod
    def read(cls, given: object, chat: bool) -> Self:
        """From a text, or a list of messages."""
        if isinstance(given, str):
            text = values.text(given, "The settings", "template")
            template = cls([Turn("user", text if "\n" in text else _TYPED_LINE_BREAK.sub("\n", text))], chat)
        elif isinstance(given, list):
            template = cls([replace(turn, trained=False) for turn in read_turns(given, "The template", "it")], True)
        else:
            raise InputError('`template` must be a text in quotes, such as "Q: {question}", or a list of messages.')
        if any(set(turn.content) & set("\b\f") for turn in template.turns):
            raise InputError("In double quotes, YAML takes \\b and \\f for control codes. Write \\\\boxed or \\\\frac.")
        if not template.paths:
            raise InputError("The template names no field, so all prompts would be equal. Write one as {question}.")
        if template.turns[-1].role == "assistant":
            raise InputError("The template ends with the assistant's turn, so no reply is due. Remove that turn.")
        return template

    @property
    def paths(self) -> tuple[str, ...]:
        """The fields that a record must have."""
        parts = [part for turn in self.turns for part in _PART.finditer(turn.content) if part[1]]
        if formatted := next((part[0] for part in parts if part[2]), None):
            raise InputError(f"A template only fills in fields, so {formatted} cannot work. For braces, double them.")
        return tuple(dict.fromkeys(part[1].strip() for part in parts))

    @property
    def opening(self) -> str | None:
        """A stop that ends a reply where the next example would begin, if there is one that spares reasoning."""
        if self.is_chat:
            return None
        text = self.turns[0].content
        first_field = next(part for part in _PART.finditer(text) if part[1])
        lines = _fill(text[: first_field.start()], {}, "").strip().splitlines()
        # Each worked example repeats the whole template. Without any, a model goes on with the field's label.
        for line in lines[:1] if self.examples else [*lines[-1:], *lines[:1]]:
            if _SAFE_OPENING.fullmatch(line.strip()):
                return f"\n{line.strip()}"
        shows_single_paragraphs = self.examples and not any("\n\n" in reply for _, reply in self.examples)
        return "\n\n" if shows_single_paragraphs else None

    def with_example(self, record: Mapping[str, JsonValue], reply: str, where: str) -> Self:
        return replace(self, examples=[*self.examples, (self._filled(record, where), reply)])

    def is_example(self, record: Mapping[str, JsonValue], where: str) -> bool:
        filled = self._filled(record, where)
        return any(turns == filled for turns, _ in self.examples)

    def prompt(self, record: Mapping[str, JsonValue], where: str) -> str | Conversation:
        filled = self._filled(record, where)
        if not self.is_chat:
            worked = (
                turn.content + " " * (not turn.content[-1:].isspace()) + reply for (turn,), reply in self.examples
            )
            return "\n\n".join([*worked, filled[0].content])
        last = len(filled) - 1  # turns before the last are said once, ahead of the examples
        worked_turns = [turn for turns, reply in self.examples for turn in (turns[last], Turn("assistant", reply))]
        return Conversation([*filled[:last], *worked_turns, filled[last]], where)

    def _filled(self, record: Mapping[str, JsonValue], where: str) -> list[Turn]:
        return [replace(turn, content=_fill(turn.content, record, where)) for turn in self.turns]


def steps(path: str) -> list[str]:
    return [normal_key(step) for step in re.split(r"[.\[]", path.replace("]", ""))]


def look_up(record: Mapping[str, JsonValue], path: str, where: str) -> JsonValue:
    """A field, or a part of one, as in `choices[0]` or `answer.value`. Only keys and places are followed."""
    value: JsonValue = dict(record)
    for step in [normal_key(path)] if normal_key(path) in record else steps(path):
        value = parse_cell(value)
        inside = dict(enumerate(value)) if isinstance(value, list) else value
        value = values.keyed(inside, where).get(step) if isinstance(inside, Mapping) else None
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        present = ", ".join(map(repr, list(values.filled(dict(record)))[:12]))
        raise InputError(f"{where} has no value for {path!r}. It has: {present}.")
    return value


def as_text(value: object, where: str, path: str) -> str:
    if isinstance(value, list | Mapping):
        raise InputError(f"{where}: {path!r} holds several values. Name one of them, as in {path}[0] or {path}.key.")
    return values.text(str(value), where, path).strip()


def _field_text(record: Mapping[str, JsonValue], path: str, where: str) -> str:
    """A list becomes lettered lines. Text that only looks like one stays text, except in a field of options."""
    value = look_up(record, path, where)
    is_text = isinstance(value, str) and steps(path)[-1] not in OPTION_FIELDS
    if is_text or not (options := read_options(value)):
        if not is_text and isinstance(value, str) and re.match(r"""\s*[\[{]['"]""", value):
            raise InputError(f"{where}: {path!r} is not a list of options. Write it as JSON.")
        return as_text(value, where, path)
    if len(options) > len(ascii_uppercase):
        raise InputError(f"{where}: {path!r} holds {len(options)} options, and there are only 26 letters.")
    lines = (f"{letter}. {text}" for letter, (_, text) in zip(ascii_uppercase, options, strict=False))
    return values.text("\n".join(lines), where, path)


def _fill(text: str, record: Mapping[str, JsonValue], where: str) -> str:
    """Braces around anything but a name stay, as in \\boxed{} or JSON. Doubled ones become single."""
    open_pairs = 0

    def filled(part: re.Match[str]) -> str:
        nonlocal open_pairs
        if part[1]:
            return _field_text(record, part[1].strip(), where)
        if part[0] == "}}" and not open_pairs:
            return part[0]
        open_pairs += 1 if part[0] == "{{" else -1
        return part[0][0]

    return _PART.sub(filled, text)
