"""Conversations as tokens, through the model's chat template."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

from jinja2 import TemplateError

from sparsetext.common.errors import InputError
from sparsetext.data.examples import Example
from sparsetext.data.records import Message
from sparsetext.data.tokens import encode, start_tokens

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize }}: {{ message['content'] | trim }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_REPLY_MARK = "\ue000reply\ue001"


class ChatFormat:
    """The tokenizer's own chat template, or a plain one where it has none."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        start = "{{ bos_token }}" if start_tokens(tokenizer) else ""
        self.plain_template = None if tokenizer.chat_template else start + _PLAIN_TEMPLATE
        self._added = set(tokenizer.added_tokens_decoder)

    def _render(self, messages: list[Message], where: str, prompt: bool = False) -> str:
        options = {"chat_template": self.plain_template, "tokenize": False, "add_generation_prompt": prompt}
        try:
            return str(self.tokenizer.apply_chat_template(messages, **options))
        except TemplateError as error:
            raise InputError(f"{where}: the model's chat template refuses these turns ({error}).") from error

    def example(self, messages: list[Message], where: str) -> Example:
        """Spans cover each assistant turn with its end token. Templates seldom mark these, so plant marks."""
        if not self.tokenizer.is_fast:
            raise InputError("Conversations need a tokenizer that reports offsets. Use a model with a tokenizer.json.")
        replies = [message["content"].strip() for message in messages if message["role"] == "assistant"]
        marked = [{**turn, "content": _REPLY_MARK} if turn["role"] == "assistant" else turn for turn in messages]
        text, *followers = self._render(marked, where).split(_REPLY_MARK)
        if len(followers) != len(replies):
            raise InputError(f"{where}: the model's chat template drops or repeats assistant turns. Use another one.")
        stretches = []
        for reply, follower in zip(replies, followers, strict=True):
            end = len(text) + len(reply)
            stretches.append((len(text.rstrip(" ")), end, end + len(follower) - len(follower.lstrip())))
            text += reply + follower

        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        tokens, (starts, ends) = encoding["input_ids"], zip(*encoding["offset_mapping"], strict=True)
        spans = []
        for begin, end, next_visible in stretches:
            first, last = max(bisect_right(ends, begin), 1), bisect_left(starts, end)
            closing = bisect_right(ends, next_visible)
            if closing < len(tokens) and tokens[closing] in self._added:
                last = closing + 1
            if first < last:
                spans.append([first, last])
        return Example(tokens, spans, is_reply=True)

    def prompt(self, messages: list[Message], limit: int | None) -> list[int]:
        """Tokens that invite the next reply, without the oldest turns if they would pass `limit`."""

        def tokens(kept: list[Message]) -> list[int]:
            return list(encode(self.tokenizer, self._render(kept, "The conversation", prompt=True)))

        return tokens(newest_turns(messages, lambda kept: limit is None or len(tokens(kept)) <= limit))

    def end_tokens(self) -> set[int]:
        """What closes an assistant turn, which a model's config does not always list."""
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        example = self.example(turns, "The conversation")
        return {example.tokens[example.spans[0][1] - 1]} & self._added


def prompt_limit(context: int | None, max_new_tokens: int) -> int | None:
    """Room for the history, with some kept for the reply."""
    return context and context - min(max_new_tokens, context // 2)


def with_system(system: str, turns: list[Message]) -> list[Message]:
    return [{"role": "system", "content": system}, *turns] if system else turns


def newest_turns(messages: list[Message], fits: Callable[[list[Message]], bool]) -> list[Message]:
    """Drop the oldest exchanges until the rest fits. The system turn and the last exchange always stay."""
    if fits(messages):
        return messages
    system = messages[:1] if messages[0]["role"] == "system" else []
    starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not starts:
        return messages
    first_fit = bisect_left(starts, True, hi=len(starts) - 1, key=lambda start: fits(system + messages[start:]))
    return system + messages[starts[first_fit] :]
