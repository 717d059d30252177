"""Tools: what the model is shown of them, and how the calls in its reply are found."""

import json
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from transformers import PreTrainedConfig
from transformers.utils.chat_parsing import ResponseParser

from sparsetext.common.errors import InputError
from sparsetext.common.internals.huggingface import response_template
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.template import REASONING_KEYS, Template
from sparsetext.serving.fields import ApiError, ChatRequest, Json, Tool, blamed_on
from sparsetext.serving.grammars import Grammar, GrammarCompiler

_WITHOUT_TOOLS = "Leave `tools` out, or start the server with --ignore-tools to answer without them."
# The response template of a call that `tool_choice` demands. A grammar makes the model write that call and no more.
_REQUIRED_CALL: Json = {
    "start_anchor": "\n",
    "fields": {"tool_calls": {"content": "json", "transform": {"type": "function", "function": "{content}"}}},
}


class Message(NamedTuple):
    """An assistant's message, or a part of one."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[Json, ...] = ()

    @classmethod
    def joined(cls, parts: Iterable["Message"]) -> "Message":
        contents, thoughts, calls = zip(cls(), *parts, strict=True)
        return cls("".join(contents), "".join(thoughts), sum(calls, ()))


class ToolCallParser:
    """A call is given out whole, when it closes. One that is malformed or cut off is given out as text."""

    def __init__(
        self, template: Json, invitation: str, tools: list[Json], several: bool, is_valid: Callable[[str, Json], bool]
    ) -> None:
        """`invitation` is the end of the prompt, which may already open a part of the reply."""
        self._parser: ResponseParser | None = ResponseParser(template, prefix=invitation, tools=tools)
        self._several = several
        self._is_valid = is_valid
        self._unsent = ""
        self._calls = 0
        self._has_content = False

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
        kind = event["type"]
        part = event["field"]
        if self._calls and not self._several:
            return Message()
        if part == "tool_calls":
            if kind != "region_close":
                return Message()
            parsed = event["value"] if isinstance(event["value"], list) else [event["value"]]
            functions = [self._function(each["function"]) for each in parsed[: None if self._several else 1]]
            calls: tuple[Json, ...] = tuple(
                {"index": index, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
                for index, function in enumerate(functions, self._calls)
            )
            self._unsent = ""
            self._calls += len(calls)
            return Message(tool_calls=calls)
        text = event.get("text", "")
        if text:
            self._unsent = self._unsent.partition(text)[2]
        elif kind == "region_close" and part != "content":  # the content closes where a call opens
            self._unsent = ""
        if part in REASONING_KEYS:
            return Message(reasoning=text)
        text = text if self._has_content else text.lstrip()
        self._has_content |= bool(text)
        return Message(text)

    def _function(self, parsed: Json) -> Json:
        name = parsed["name"]
        arguments = json.loads(parsed["arguments"]) if isinstance(parsed["arguments"], str) else parsed["arguments"]
        if not (isinstance(name, str) and isinstance(arguments, dict) and self._is_valid(name, arguments)):
            raise ValueError("This is no call of a tool.")
        return {"name": name, "arguments": json.dumps(arguments, allow_nan=False)}


def shown_tools(request: ChatRequest, template: Template, ignore_tools: bool) -> list[Tool]:
    if ignore_tools and request.required_tools:
        raise ApiError("This server answers without tools, so it cannot be made to call one.", "tool_choice")
    if ignore_tools or request.tool_choice == "none" or not request.tools:
        return []
    turns = [Turn("user", "a")]
    options = {"tools": [request.tools[0].for_template]}
    with blamed_on("tools"):
        if template.text(Conversation(turns, "The request", options)) == template.text(Conversation(turns)):
            raise ApiError(f"The model has no chat template that takes tools. {_WITHOUT_TOOLS}", "tools")
    if request.response_format.wanted_schema is not None:
        raise ApiError("A reply cannot be both JSON and a call of a tool. Leave one out.", "response_format")
    return request.tools


class ToolUse:
    def __init__(
        self,
        request: ChatRequest,
        conversation: Conversation,
        template: Template,
        config: PreTrainedConfig,
        compiler: Callable[[], GrammarCompiler],
    ) -> None:
        self._compiler = compiler
        self.grammar: Grammar | None = None
        tools = conversation.options["tools"]
        functions = {tool.function.name: tool.function for tool in request.tools}
        if request.required_tools:
            schemas = {name: functions[name].schema_of_arguments for name in request.required_tools}
            self.grammar = compiler().tool_call(schemas)
            self.new_parser = partial(ToolCallParser, _REQUIRED_CALL, "", tools, False, lambda *_: True)
            return
        form = response_template(template.tokenizer, config)
        if form is None:
            raise InputError(f"The model's tokenizer has no response_template to read calls by. {_WITHOUT_TOOLS}")
        self._strict = {name: function.schema_of_arguments for name, function in functions.items() if function.strict}
        for schema in self._strict.values():
            compiler().value(schema)  # refuses now what could not be checked later
        invitation = template.invitation(conversation.exchange(len(conversation.turns)))
        self.new_parser = partial(ToolCallParser, form, invitation, tools, request.parallel_tool_calls, self._is_valid)

    def _is_valid(self, name: str, arguments: Json) -> bool:
        if (schema := self._strict.get(name)) is None:
            return True
        properties = schema.get("properties")
        order = properties if isinstance(properties, dict) else ()
        in_order = {key: arguments[key] for key in order if key in arguments}
        return self._compiler().accepts(schema, in_order | arguments)
