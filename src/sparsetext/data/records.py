"""What a record means, whatever file it came from."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.data import personachat, values
from sparsetext.data.conversation import MEDIA_KEYS, Conversation, Turn, read_turns
from sparsetext.data.reading import MESSAGES, PERSONACHAT, REFERENCE, SHAREGPT, TEXT, Findings, Layout, ReadOptions

CHUNK = 1 << 16  # characters that are tokenised at a time

# Beside a prompt or a conversation, each of these would change what the model sees or learns.
_CARRY_MEANING = (
    *("system", "system_prompt", "tools", "functions", "documents", "chat_template_kwargs"),
    *("history", "input", "context", *MEDIA_KEYS),
    *("labels", "loss_mask", "completion_mask", "assistant_masks"),
)


@dataclass
class Document:
    chunks: Iterable[str]  # a long text arrives bit by bit


@dataclass
class Completion:
    prompt: str
    completion: str


Record = Document | Completion | Conversation


def to_record(raw: object, where: str, options: ReadOptions, findings: Findings) -> Record | None:
    """None for a record that asks to be left out."""
    if isinstance(raw, Record):  # plain text and ParlAI's form have no keys
        findings.records["plain text" if isinstance(raw, Document) else "PersonaChat"] += 1
        return raw
    if isinstance(raw, str):
        findings.records["plain text"] += 1
        return _document(values.text(raw, where, "text"))
    every_field = values.keyed(raw, where)
    fields = values.filled(every_field)
    layout = options.layout_of(fields) or options.layout_of(every_field)
    if not layout:
        raise options.no_layout_error(where, every_field)
    findings.records[" with ".join(map(repr, layout))] += 1
    record: Record | None
    if layout == TEXT or options.text_column:
        record = _document(values.text(fields.pop(layout[0], None), where, layout[0]))
    else:
        if layout == REFERENCE and (listed := values.texts(fields.get("reference"), where, "reference")):
            fields["reference"], *others = listed
            findings.dropped.update("references after the first left out" for _ in others)
        record = _with_replies(layout, fields, where)
        for key in sorted(fields.keys() & _CARRY_MEANING):
            if _repeats(record, fields[key]) or (key == "labels" and not isinstance(fields[key], list)):
                continue
            raise InputError(
                f"{where}: {key!r} would change what the model sees, but cannot be honoured beside {layout[0]!r}. "
                "Work it into the text or the turns, or remove it."
            )
        if str(fields.get("label")).lower() == "false":
            raise InputError(f"{where}: 'label' marks this reply as a bad one. Keep only the records to learn from.")
    if not values.yes_or_no(fields.pop("weight", 1), where, "weight"):
        findings.dropped["records with weight 0 skipped"] += 1
        record = None
    findings.unused.update(fields)
    return record


def _document(text: str) -> Document:
    return Document(text[start : start + CHUNK] for start in range(0, len(text), CHUNK))


def _repeats(record: Completion | Conversation, value: object) -> bool:
    """Data sets often keep the columns that their turns were made from."""
    texts = [record.prompt] if isinstance(record, Completion) else [turn.content for turn in record.turns]
    return isinstance(value, str) and any(value.strip() in text for text in texts)


def _with_replies(layout: Layout, fields: dict[str, JsonValue], where: str) -> Completion | Conversation:
    """It takes from `fields` all that it honours."""

    def take(key: str) -> str:
        return values.text(fields.pop(key, None), where, key)

    if layout == REFERENCE:
        fields["completion"] = fields.pop("reference", None)
    if layout == PERSONACHAT:
        conversation = personachat.from_entry(fields.pop("personality", []), fields.pop("utterances", []), where)
    elif layout in (MESSAGES, SHAREGPT):
        conversation = Conversation(read_turns(fields.pop(layout[0], []), where, layout[0]), where)
    elif "instruction" in layout:
        request = Turn("user", "\n\n".join(filter(None, (take("instruction"), take("input")))))
        reply = [Turn.spoken("assistant", output)] if (output := take("output")).strip() else []
        conversation = Conversation([*_history(fields.pop("history", []), where), request, *reply], where)
    elif any(_holds_turns(fields.get(key)) for key in ("prompt", "completion")):
        prompt = _turns_or_one("user", fields.pop("prompt", []), where, "prompt")
        completion = _turns_or_one("assistant", fields.pop("completion", []), where, "completion")
        conversation = Conversation([*(replace(turn, trained=False) for turn in prompt), *completion], where)
    else:
        return Completion(take("prompt"), take("completion"))
    for system in take("system"), take("system_prompt"):
        if conversation.turns[:1] != [Turn("system", system)]:
            conversation = conversation.with_system(system)
    return replace(conversation, options=_template_options(fields, where))


def _holds_turns(value: object) -> bool:
    if isinstance(value, str) and value.lstrip().startswith("["):  # a table's cell, unless it is only text like that
        with suppress(ValueError, RecursionError):
            listed = json.loads(value)
            return bool(listed) and all(
                isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in listed
            )
    return isinstance(value, list)


def _turns_or_one(role: str, value: object, where: str, key: str) -> list[Turn]:
    return read_turns(value, where, key) if _holds_turns(value) else [Turn.spoken(role, values.text(value, where, key))]


def _history(value: object, where: str) -> list[Turn]:
    pairs = values.structure(value, list, where, "history")
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{where}: 'history' must be a list of [instruction, reply] pairs.")
    return [
        Turn.spoken(role, values.text(said, where, "history"))
        for pair in pairs
        for role, said in zip(("user", "assistant"), pair, strict=True)
    ]


def _template_options(fields: dict[str, JsonValue], where: str) -> dict[str, JsonValue]:
    options = dict(values.structure(fields.pop("chat_template_kwargs", {}), dict, where, "chat_template_kwargs"))
    for key in ("tools", "documents"):
        if listed := values.structure(fields.pop(key, []), list, where, key):
            options[key] = [values.structure(item, dict, where, key) for item in listed]
    return {key: values.plain(value, where, key) for key, value in options.items() if value is not None}
