"""What a record means, whatever file it came from."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sparsetext.common.errors import InputError

Message = dict[str, str]
_ROLES = ("system", "user", "assistant", "tool")
_SILENCE = "__SILENCE__"


@dataclass
class Document:
    pieces: Iterable[str]  # a large file arrives bit by bit


@dataclass
class Completion:
    prompt: str
    completion: str


@dataclass
class Conversation:
    messages: list[Message]
    where: str


Record = Document | Completion | Conversation


def normal_key(key: Any) -> str:
    return str(key).strip().lower()


def wanted_keys(keys: Iterable[str], text_column: str | None) -> tuple[str, ...]:
    """The keys that make a record of these, or none."""
    shapes = ("messages",), ("prompt", "completion"), ("personality", "utterances"), ("text",)
    present = set(keys)
    return next((s for s in ([(normal_key(text_column),)] if text_column else shapes) if present.issuperset(s)), ())


def missing_keys_error(where: str, keys: Iterable[Any], text_column: str | None) -> InputError:
    expected = repr(text_column) if text_column else "'text', 'prompt' with 'completion', or 'messages'"
    found = ", ".join(repr(str(key)[:40]) for key in list(keys)[:12]) or "nothing"
    return InputError(f"{where}: expected {expected}, but found {found}. Name the text's column with --text-column.")


def to_record(raw: Any, where: str, text_column: str | None) -> Record:
    if isinstance(raw, str):
        return Document([_text(raw, where, "text")])
    fields = keyed(raw, where)
    # Tables give every row every column, so an empty one must not hide a filled one.
    filled = [key for key, value in fields.items() if value is not None and value != ""]
    keys = wanted_keys(filled, text_column) or wanted_keys(fields, text_column)
    if not keys:
        raise missing_keys_error(where, raw, text_column)
    values = [fields[key] for key in keys]
    if text_column or keys == ("text",):
        return Document([_text(values[0], where, keys[0])])
    if keys == ("personality", "utterances"):
        return _from_persona_entry(values[0], values[1], where)
    if keys == ("messages",) or all(isinstance(value, list) for value in values):
        return Conversation([message for value in values for message in _messages(value, where)], where)
    return Completion(*(_text(value, where, key) for key, value in zip(keys, values, strict=True)))


def keyed(raw: Any, where: str) -> dict[str, Any]:
    if not isinstance(raw, Mapping):
        raise InputError(f'{where}: expected an object such as {{"text": "..."}}, not {type(raw).__name__}.')
    fields = {normal_key(key): value for key, value in raw.items()}
    if len(fields) < len(raw):
        raise InputError(f"{where}: two keys differ only in letter case or spaces. Rename one.")
    return fields


def _text(value: Any, where: str, key: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise InputError(f"{where}: {key!r} must be text, not {type(value).__name__}. Put it in quotes.")
    if re.search("[\ud800-\udfff]", value):
        raise InputError(f"{where}: {key!r} holds half of a Unicode surrogate pair. Repair or remove it.")
    return re.sub("\r\n?", "\n", value)


def _messages(value: Any, where: str) -> list[Message]:
    if isinstance(value, str) and value.lstrip().startswith("["):  # a table's cell
        try:
            value = json.loads(value)
        except json.JSONDecodeError as error:
            raise InputError(f"{where}: 'messages' is not valid JSON ({error.msg}). Repair it.") from error
    if not isinstance(value, list):
        raise InputError(f'{where}: \'messages\' must be a list like [{{"role": "user", "content": "..."}}].')
    messages: list[Message] = []
    for fields in (keyed(message, where) for message in value):
        role = normal_key(fields.get("role"))
        if role not in _ROLES or fields.get("content") is None:
            raise InputError(
                f"{where}: message {len(messages) + 1} needs a 'content' and a 'role' of {', '.join(_ROLES)}."
            )
        messages.append({"role": role, "content": _text(fields["content"], where, "content")})
    return messages


def persona_conversation(persona: list[str], turns: list[str], where: str) -> Conversation:
    """PersonaChat: the persona is the system turn, and its owner, who speaks second, is the assistant."""
    messages = [
        {"role": "assistant" if index % 2 else "user", "content": turn.strip()}
        for index, turn in enumerate(turns)
        if turn.strip() != _SILENCE
    ]
    if persona:
        # The JSON release has a space before each persona line's last mark, and the text release does not.
        lines = (re.sub(r"\s+([.!?])$", r"\1", line.strip()) for line in persona)
        messages.insert(0, {"role": "system", "content": " ".join(lines)})
    return Conversation(messages, where)


def _from_persona_entry(persona: Any, utterances: Any, where: str) -> Conversation:
    try:
        last = keyed(utterances[-1], where)
        turns = [*last["history"], last["candidates"][-1]]
    except (LookupError, TypeError) as error:
        raise InputError(f"{where}: each of 'utterances' needs lists 'history' and 'candidates'.") from error
    if len(turns) % 2:
        turns.insert(0, _SILENCE)
    lines = persona if isinstance(persona, list) else [persona]
    return persona_conversation(
        [_text(line, where, "personality") for line in lines], [_text(turn, where, "history") for turn in turns], where
    )
