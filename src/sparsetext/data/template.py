"""A chat template's text for a conversation, and where in it each turn lies.

Templates seldom say where the replies are, so a second rendering carries marks. These are lone surrogates, which no
input may hold. Without them, the marked text must equal the plain one.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError
from pydantic import JsonValue
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError, first_line
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.reading import Findings
from sparsetext.data.tokens import start_tokens

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize }}: {{ message['content'] | trim }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_MARKS = re.compile("\ud800|\ud801(-?[0-9]+)\ud802")  # inside a marker that is only text; a turn's end, by its number
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_OPENING = -1  # the number of the mark before a reply that opens a conversation
# A reply writes these itself, around its reasoning and its tool calls.
_REPLY_MARKUP = re.compile("think|thought|reason|channel|tool|arg|function|param", re.IGNORECASE)
REASONING_KEYS = "reasoning_content", "reasoning", "thinking"


class Rendering(NamedTuple):
    text: str
    ends: dict[int, int]  # by a turn's number, where its content ends
    literal: list[int]  # one place inside each marker that a turn only mentions

    @property
    def opening(self) -> int | None:
        return self.ends.get(_OPENING)


class Template:
    """The tokenizer's own chat template, or a plain one where it has none. Any date that it prints is `today`."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, today: date | None = None) -> None:
        self.tokenizer = tokenizer
        self.today = today or date.today()
        start = "{{ bos_token }}" if start_tokens(tokenizer) else ""
        self.plain = None if tokenizer.chat_template else start + _PLAIN_TEMPLATE
        self.source = str(tokenizer.chat_template or self.plain)

    def text(self, conversation: Conversation, prompt: bool = False) -> str:
        """With `prompt`, it invites the next reply."""
        try:
            return self._apply(conversation, prompt, self._takes_parts)
        except (TemplateError, TypeError, ValueError, LookupError, AttributeError) as error:
            raise InputError(
                f"{conversation.where}: the model's chat template refuses these turns ({first_line(error)})."
            ) from error

    def _apply(self, conversation: Conversation, prompt: bool, as_parts: bool) -> str:
        messages = [turn.message for turn in conversation.turns]
        for message in messages if as_parts else ():
            message["content"] = [{"type": "text", "text": message["content"]}]
        source = self.tokenizer.get_chat_template(self.plain, conversation.options.get("tools"))
        dated = _NOW.sub(lambda call: repr(self.today.strftime(call[2])), source)
        fixed = {"chat_template": dated, "tokenize": False, "add_generation_prompt": prompt}
        return str(self.tokenizer.apply_chat_template(messages, **fixed, **conversation.options))

    @cached_property
    def _takes_parts(self) -> bool:
        """Some templates of multimodal models read a content only as a list of parts."""
        for as_parts in (False, True):
            try:
                if "\ud800" in self._apply(Conversation([Turn("user", "a\ud800")]), True, as_parts):
                    return as_parts
            except (TemplateError, TypeError):
                continue
        return False

    def render(self, conversation: Conversation, prompt: bool = False) -> Rendering:
        safe = self._escaped(conversation)
        expected = _unmarked(self.text(safe, prompt))
        for mark_replies in (True, False):  # a mark makes a reply of nothing but reasoning look as if it had more
            turns = [_marked(safe.turns, number, mark_replies) for number in range(len(safe.turns))]
            rendering = _unmarked(self.text(safe.with_turns(turns), prompt))
            if rendering.text == expected.text:
                self._check_all_shown(conversation, rendering, mark_replies)
                return rendering
        raise InputError(f"{conversation.where}: cannot tell where the model's chat template puts these turns.")

    def invitation(self, conversation: Conversation) -> str:
        """What follows the last turn's content when a reply is invited, or else what the template puts before one."""
        *earlier, last = conversation.turns
        turns = [*earlier, replace(last, content=_with_end(last.content, 0))]
        if "add_generation_prompt" not in self.source:
            turns.append(Turn("assistant", _with_end("", 1) + "a"))
        text, ends, _ = _unmarked(self.text(conversation.with_turns(turns), prompt=True))
        invitation = text[ends.get(0, len(text)) : ends.get(1)]
        return invitation.rstrip(" ") if 1 in ends else invitation

    @staticmethod
    def _check_all_shown(conversation: Conversation, rendering: Rendering, replies_too: bool) -> None:
        for number, turn in enumerate(conversation.turns):
            if turn.content.strip() and number not in rendering.ends and (replies_too or turn.role != "assistant"):
                raise InputError(
                    f"{conversation.where}: the model's chat template leaves out the content of message {number + 1} "
                    f"({turn.role}). Remove it, or work it into another turn."
                )

    @cached_property
    def _markers(self) -> dict[bool, re.Pattern[str]]:
        """The tokens that give a conversation its structure: as a reply must not write them, and as others."""
        added = self.tokenizer.added_tokens_decoder.values()
        every = [t.content for t in added if t.content.strip() and (t.special or t.content in self.source)]
        groups = {False: every, True: [marker for marker in every if not _REPLY_MARKUP.search(marker)]}
        return {
            in_reply: re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)")
            for in_reply, markers in groups.items()
        }

    def _escaped(self, conversation: Conversation) -> Conversation:
        def escape(value: Any, in_reply: bool) -> Any:
            if isinstance(value, dict):
                return {key: escape(item, in_reply) for key, item in value.items()}
            if isinstance(value, list):
                return [escape(item, in_reply) for item in value]
            if isinstance(value, str):
                return self._markers[in_reply].sub(lambda match: f"{match[0][:-1]}\ud800{match[0][-1]}", value)
            return value

        turns = []
        for turn in conversation.turns:
            in_reply = turn.role == "assistant"
            turns.append(replace(turn, content=escape(turn.content, in_reply), extras=escape(turn.extras, in_reply)))
        return replace(conversation, turns=turns, options=escape(conversation.options, False))


def _with_end(content: str, number: int) -> str:
    """Inside any white space, which a template may trim."""
    end = len(content.rstrip())
    return f"{content[:end]}\ud801{number}\ud802{content[end:]}"


def _marked(turns: list[Turn], number: int, mark_replies: bool) -> Turn:
    turn = turns[number]
    content = turn.content
    before_a_reply = number + 1 < len(turns) and turns[number + 1].role == "assistant"
    if (mark_replies or turn.role != "assistant") and (content.strip() or before_a_reply):
        content = _with_end(content, number)
    if number == 0 and turn.role == "assistant":
        indent = len(content) - len(content.lstrip())
        content = f"{content[:indent]}\ud801{_OPENING}\ud802{content[indent:]}"
    return replace(turn, content=content)


def _unmarked(marked: str) -> Rendering:
    ends = {}
    literal = []
    removed = 0
    for mark in _MARKS.finditer(marked):
        if mark[1] is None:
            literal.append(mark.start() - removed)
        else:
            ends[int(mark[1])] = mark.start() - removed
        removed += len(mark[0])
    return Rendering(_MARKS.sub("", marked), ends, literal)


def check_keys(template: Template, conversation: Conversation, findings: Findings) -> None:
    """Refuse what carries meaning and changes nothing in the template's text."""

    def require(key: str, is_shown: bool) -> None:
        if not is_shown:
            raise InputError(
                f"{conversation.where}: the model's chat template ignores {key!r}, so the model would never see it. "
                "Remove it, or use a model whose template shows it."
            )

    for key, value in conversation.options.items():
        if isinstance(value, list):
            without = replace(conversation, options=_without(conversation.options, key))
            require(key, template.text(without) != template.text(conversation))
        else:  # a setting may equal the template's default, so only its name can show that it is read
            require(key, key in template.source)
    for number, turn in enumerate(conversation.turns):
        for key in turn.extras:
            if key in (*REASONING_KEYS, "tool_calls"):
                exchange = conversation.exchange(number + 1)
                without = exchange.with_turns([*exchange.turns[:-1], replace(turn, extras=_without(turn.extras, key))])
                require(key, template.text(without) != template.text(exchange))
            elif key not in template.source:
                findings.unused.add(key)
    thoughts = [str(turn.extras[key]) for turn in conversation.turns for key in turn.extras.keys() & REASONING_KEYS]
    if thoughts:
        whole = template.text(conversation)
        if hidden := sum(thought.strip() not in whole for thought in thoughts):
            findings.dropped["earlier turns whose reasoning the chat template leaves out"] += hidden


def _without(entries: Mapping[str, JsonValue], key: str) -> dict[str, JsonValue]:
    return {name: value for name, value in entries.items() if name != key}
