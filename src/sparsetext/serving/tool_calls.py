"""Tool calls in what a model writes, found by the response parsing of `transformers`."""

import json
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from transformers.utils.chat_parsing import ResponseParser

_REASONING = "reasoning_content", "reasoning", "thinking"


class Message(NamedTuple):
    """An assistant's message, or a part of one."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()

    @classmethod
    def joined(cls, parts: Iterable["Message"]) -> "Message":
        contents, thoughts, calls = zip(cls(), *parts, strict=True)
        return cls("".join(contents), "".join(thoughts), sum(calls, ()))


class ToolCallParser:
    """A call is given out whole, when it closes. One that is malformed or cut off is given out as text."""

    def __init__(
        self,
        template: Any,
        invitation: str,
        tools: list[Any],
        several: bool,
        is_valid: Callable[[str, dict[str, Any]], bool],
    ) -> None:
        """`invitation` is the end of the prompt, which may already open a part of the reply."""
        self._parser: Any = ResponseParser(template, prefix=invitation, tools=tools)
        self._several, self._is_valid = several, is_valid
        self._unsent, self._calls, self._has_content = "", 0, False

    def feed(self, text: str, finish: str | None) -> tuple[Message, str | None]:
        """What this text adds to the message, and why the reply is over, if it is."""
        self._unsent += text
        parts = []
        try:
            for event in self._parser.feed(text) if self._parser else ():
                parts.append(self._read(event))
            if self._parser and finish == "stop":
                parts += map(self._read, self._parser.finalize()[1])
        except (ValueError, LookupError, TypeError, SyntaxError, RecursionError):
            self._parser = None
        if not self._parser or finish == "length":
            parts.append(Message(self._unsent))
            self._unsent = ""
        if self._calls and (finish == "stop" or not self._several):
            finish = "tool_calls"
        return Message.joined(parts), finish

    def _read(self, event: dict[str, Any]) -> Message:
        kind, part = event["type"], event["field"]
        if self._calls and not self._several:
            return Message()
        if part == "tool_calls":
            if kind != "region_close":
                return Message()
            found = event["value"] if isinstance(event["value"], list) else [event["value"]]
            functions = [self._function(each["function"]) for each in found[: None if self._several else 1]]
            calls = tuple(
                {"index": index, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
                for index, function in enumerate(functions, self._calls)
            )
            self._unsent, self._calls = "", self._calls + len(calls)
            return Message(tool_calls=calls)
        text = event.get("text", "")
        if text:
            self._unsent = self._unsent.partition(text)[2]
        elif kind == "region_close" and part != "content":  # the content closes where a call opens
            self._unsent = ""
        if part in _REASONING:
            return Message(reasoning=text)
        text = text if self._has_content else text.lstrip()
        self._has_content |= bool(text)
        return Message(text)

    def _function(self, parsed: dict[str, Any]) -> dict[str, str]:
        name, arguments = parsed["name"], parsed["arguments"]
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if not (isinstance(name, str) and isinstance(arguments, dict) and self._is_valid(name, arguments)):
            raise ValueError("This is no call of a tool.")
        return {"name": name, "arguments": json.dumps(arguments, allow_nan=False)}
