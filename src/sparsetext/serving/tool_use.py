"""What a request's `tools` and `tool_choice` mean for the model: what it is shown, and how its reply is read."""

from collections.abc import Callable
from typing import Any

from sparsetext.common.internals.huggingface import response_template
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.template import Template
from sparsetext.serving.fields import ApiError, ChatRequest, Tool, about
from sparsetext.serving.grammars import Grammar, GrammarCompiler
from sparsetext.serving.tool_calls import ToolCallParser

_WITHOUT_TOOLS = "Leave `tools` out, or start the server with --ignore-tools to answer without them."
# The response template of a call that `tool_choice` demands. A grammar makes the model write that call and no more.
_REQUIRED_CALL = {
    "start_anchor": "\n",
    "fields": {"tool_calls": {"content": "json", "transform": {"type": "function", "function": "{content}"}}},
}


def shown_tools(request: ChatRequest, template: Template, ignore_tools: bool) -> list[Tool]:
    if ignore_tools and request.required_tools:
        raise ApiError("This server answers without tools, so it cannot be made to call one.", "tool_choice")
    if ignore_tools or request.tool_choice == "none" or not request.tools:
        return []
    turns, first = [Turn("user", "a")], {"tools": [request.tools[0].for_template]}
    with about("tools"):
        if template.text(Conversation(turns, "The request", first)) == template.text(Conversation(turns)):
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
        config: Any,
        compiler: Callable[[], GrammarCompiler],
    ) -> None:
        self._tools, self._compiler = conversation.options["tools"], compiler
        schemas = {tool.function.name: tool.function.schema_of_arguments for tool in request.tools}
        self.grammar: Grammar | None = None
        with about("tools"):
            if request.required_tools:
                self.grammar = compiler().tool_call({name: schemas[name] for name in request.required_tools})
                self._form, self._invitation, self._several, self._strict = _REQUIRED_CALL, "", False, {}
                return
            self._form, self._several = response_template(template.tokenizer, config), request.parallel_tool_calls
            if self._form is None:
                raise ApiError(
                    f"The model's tokenizer has no response_template to read calls by. {_WITHOUT_TOOLS}", "tools"
                )
            self._invitation = template.invitation(conversation.exchange(len(conversation.turns)))
            self._strict = {
                tool.function.name: schemas[tool.function.name] for tool in request.tools if tool.function.strict
            }
            for schema in self._strict.values():
                compiler().value(schema)  # refuses now what could not be checked later

    def new_parser(self) -> ToolCallParser:
        return ToolCallParser(self._form, self._invitation, self._tools, self._several, self._is_valid)

    def _is_valid(self, name: str, arguments: dict[str, Any]) -> bool:
        if (schema := self._strict.get(name)) is None:
            return True
        in_order = {key: arguments[key] for key in schema.get("properties", ()) if key in arguments}
        return self._compiler().accepts(schema, in_order | arguments)
