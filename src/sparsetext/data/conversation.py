"""The one form that every layout of a conversation takes."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.data import values
from sparsetext.data.reading import normal_key

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool", "observation"), "tool"),
}
_SAYS_TRAINED = {"weight": True, "train": True, "training": True, "loss": True, "masked": False}
MEDIA_KEYS = "image", "images", "audio", "audios", "video", "videos"
_NOT_HONOURED = "function_call", "train_detail", "loss_mask", "loss_weight", "mask", *MEDIA_KEYS


@dataclass(frozen=True)
class Turn:
    role: str
    content: str
    trained: bool = False  # it is trained on and scored, which only a reply can be
    extras: dict[str, JsonValue] = field(default_factory=dict)  # for the chat template, such as tool_calls

    @classmethod
    def spoken(cls, role: str, content: str) -> Self:
        return cls(role, content, trained=role == "assistant")

    @property
    def message(self) -> dict[str, JsonValue]:
        return {"role": self.role, "content": self.content, **self.extras}


@dataclass(frozen=True)
class Conversation:
    turns: list[Turn]
    where: str = "The conversation"
    options: dict[str, Any] = field(default_factory=dict)  # for the chat template, such as tools

    def with_turns(self, turns: list[Turn]) -> Self:
        return replace(self, turns=turns)

    def exchange(self, end: int) -> Self:
        """The turns before `end`, from the last user's on. Rendering all earlier ones for each would be quadratic."""
        start = next((number for number in reversed(range(end)) if self.turns[number].role == "user"), 0)
        return self.with_turns(self.turns[start:end])

    def with_system(self, system: str) -> Self:
        if system and self.turns and self.turns[0].role == "system":
            raise InputError(f"{self.where} has a system turn already, and is given another. Drop one.")
        return self.with_turns([Turn("system", system), *self.turns]) if system else self


def read_turns(value: object, where: str, key: str) -> list[Turn]:
    listed = values.structure(value, list, where, key)
    return [_turn(message, f"{where}: message {number}") for number, message in enumerate(listed, 1)]


def _turn(message: object, where: str) -> Turn:
    fields = values.keyed(message, where)
    fields = {key: value for key, value in fields.items() if value is not None}
    role = _ROLES.get(normal_key(fields.pop("role" if "role" in fields else "from", None)))
    content = fields.pop("content" if "content" in fields else "value", None)
    fields = values.filled(fields)
    if role is None or (content is None and "tool_calls" not in fields):
        raise InputError(f"{where} needs a 'content' and a 'role' of {', '.join(dict.fromkeys(_ROLES.values()))}.")
    for key in fields.keys() & _NOT_HONOURED:
        raise InputError(f"{where} has {key!r}, which sparsetext cannot honour. Remove it, or leave the record out.")
    flags = [key for key in _SAYS_TRAINED if key in fields]
    says_trained = [values.yes_or_no(fields.pop(key), where, key) == _SAYS_TRAINED[key] for key in flags]
    if role != "assistant" and any(says_trained):
        raise InputError(f"{where} asks to be trained on, but only an assistant's turn can be. Give it weight 0.")
    if "tool_calls" in fields:
        calls = values.structure(fields["tool_calls"], list, where, "tool_calls")
        fields["tool_calls"] = [_tool_call(call, where) for call in calls]
    extras = {key: values.plain(value, where, key) for key, value in fields.items()}
    return Turn(role, _content(content, where), role == "assistant" and all(says_trained), extras)


def _content(content: object, where: str) -> str:
    if not isinstance(content, list):
        return values.text(content, where, "content")
    parts = [{"text": part} if isinstance(part, str) else values.filled(values.keyed(part, where)) for part in content]
    for part in parts:
        if others := part.keys() - {"type", "text"} or {normal_key(part.get("type", "text"))} - {"text"}:
            raise InputError(f"{where} has a part with {min(others)!r}, and sparsetext reads only text. Remove it.")
    return "".join(values.text(part.get("text"), where, "text") for part in parts)


def _tool_call(given: object, where: str) -> dict[str, JsonValue]:
    """OpenAI's files hold the arguments as a text of JSON, and chat templates want the object."""
    call = dict(values.structure(given, dict, where, "tool_calls"))
    if "function" in call:
        call["function"] = _tool_call(values.structure(call["function"], dict, where, "function"), where)
    elif isinstance(call.get("arguments"), str):
        call["arguments"] = values.structure(call["arguments"] or {}, dict, where, "arguments")
    return call
