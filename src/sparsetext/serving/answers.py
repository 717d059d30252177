"""An answer in OpenAI's shapes, whole or as the chunks of a stream."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sparsetext.serving.choices import Choice, Delta, TokenScore
from sparsetext.serving.tools import Message

Json = dict[str, object]


@dataclass
class Answer:
    model: str
    decoder: str
    is_chat: bool
    choices: Sequence[Choice]
    n: int  # choices for each prompt
    spell: Callable[[int], bytes]

    def __post_init__(self) -> None:
        name = f"{'chatcmpl' if self.is_chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._head = {"id": name, "created": int(time.time()), "model": self.model, "decoder": self.decoder}

    def whole(self, deltas: Sequence[Delta]) -> Json:
        by_choice: list[list[Delta]] = [[] for _ in self.choices]
        for delta in deltas:
            by_choice[delta.choice].append(delta)
        choices = []
        for index, parts in enumerate(by_choice):
            message = Message.joined(part.message for part in parts)
            scores = [score for part in parts for score in part.scores]
            choices.append(self._choice(Delta(index, message, scores, parts[-1].finish), "message", role="assistant"))
        return self._framed("chat.completion", choices) | {"usage": self._usage()}

    def openings(self) -> Iterator[Json]:
        for choice in self.choices if self.is_chat else ():
            yield self.chunk(Delta(choice.index, Message(), [], None), role="assistant")

    def chunk(self, delta: Delta, **message: str) -> Json:
        return self._framed("chat.completion.chunk", [self._choice(delta, "delta", **message)])

    def usage_chunk(self) -> Json:
        return self._framed("chat.completion.chunk", []) | {"usage": self._usage()}

    def _framed(self, chat_kind: str, choices: list[Json]) -> Json:
        return {**self._head, "object": chat_kind if self.is_chat else "text_completion", "choices": choices}

    def _choice(self, delta: Delta, chat_key: str, **more: str) -> Json:
        content, reasoning, calls = delta.message
        if chat_key == "message":  # only a stream numbers its calls
            calls = tuple({key: value for key, value in call.items() if key != "index"} for call in calls)
        extras = {key: value for key, value in (("reasoning_content", reasoning), ("tool_calls", calls)) if value}
        message = {**more, "content": None if calls and not content else content, **extras}
        scores = self._chat_scores if self.is_chat else self._text_scores
        return {
            "index": delta.choice,
            **({chat_key: message} if self.is_chat else {"text": content}),
            "logprobs": None if self.choices[delta.choice].top_logprobs is None else scores(delta.scores),
            "finish_reason": delta.finish,
        }

    def _usage(self) -> Json:
        read = sum(len(choice.prompt) for choice in self.choices[:: self.n])
        written = sum(len(choice.tokens) for choice in self.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _name(self, token: int) -> str:
        """A part of a character is named by its bytes, as OpenAI does it."""
        try:
            return self.spell(token).decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in self.spell(token))

    def _chat_scores(self, scores: list[TokenScore]) -> Json:
        def entry(token: int, log_prob: float | None) -> Json:
            return {"token": self._name(token), "logprob": log_prob, "bytes": list(self.spell(token))}

        tops = ([entry(*other) for other in score.likeliest] for score in scores)
        return {"content": [entry(*score[:2]) | {"top_logprobs": top} for score, top in zip(scores, tops, strict=True)]}

    def _text_scores(self, scores: list[TokenScore]) -> Json:
        def top(score: TokenScore) -> Json:
            return {self._name(token): log_prob for token, log_prob in (*score.likeliest, score[:2])}

        return {
            "tokens": [self._name(score.token) for score in scores],
            "token_logprobs": [score.log_prob for score in scores],
            "top_logprobs": [None if score.log_prob is None else top(score) for score in scores],
            "text_offset": [score.offset for score in scores],
        }
