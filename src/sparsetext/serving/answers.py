"""An answer in OpenAI's shapes, whole or as the chunks of a stream."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from sparsetext.serving.orders import Choice, Drawn, Piece, Token

Json = dict[str, Any]


class Answer:
    def __init__(self, model: str, decoder: str, is_chat: bool, choices: Sequence[Choice], n: int) -> None:
        self.is_chat, self.choices, self.n = is_chat, choices, n
        name = f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._head = {"id": name, "created": int(time.time()), "model": model, "decoder": decoder}

    def whole(self, pieces: Sequence[Piece]) -> Json:
        parts: list[list[Piece]] = [[] for _ in self.choices]
        for piece in pieces:
            parts[piece.choice].append(piece)
        joined = (
            Piece(index, "".join(p.text for p in own), [each for p in own for each in p.drawn], own[-1].finish)
            for index, own in enumerate(parts)
        )
        choices = [self._choice(piece, "message", role="assistant") for piece in joined]
        return self._framed("chat.completion", choices) | {"usage": self._usage()}

    def openings(self) -> Iterator[Json]:
        for choice in self.choices if self.is_chat else ():
            yield self.chunk(Piece(choice.index, "", [], None), role="assistant")

    def chunk(self, piece: Piece, **message: str) -> Json:
        return self._framed("chat.completion.chunk", [self._choice(piece, "delta", **message)])

    def usage_chunk(self) -> Json:
        return self._framed("chat.completion.chunk", []) | {"usage": self._usage()}

    def _framed(self, chat_kind: str, choices: list[Json]) -> Json:
        return {**self._head, "object": chat_kind if self.is_chat else "text_completion", "choices": choices}

    def _choice(self, piece: Piece, chat_key: str, **message: str) -> Json:
        text = {chat_key: {**message, "content": piece.text}} if self.is_chat else {"text": piece.text}
        scores = _chat_scores if self.is_chat else _text_scores
        logprobs = scores(piece.drawn) if self.choices[piece.choice].scored else None
        return {"index": piece.choice, **text, "logprobs": logprobs, "finish_reason": piece.finish}

    def _usage(self) -> Json:
        read = sum(len(choice.draft.prompt) for choice in self.choices[:: self.n])
        written = sum(len(choice.draft.tokens) for choice in self.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _name(token: Token) -> str:
    """Parts of characters are told apart, as OpenAI does it."""
    try:
        return token.spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token.spelling)


def _chat_scores(drawn: list[Drawn]) -> Json:
    def entry(token: Token) -> Json:
        return {"token": _name(token), "logprob": token.log_prob, "bytes": list(token.spelling)}

    return {"content": [entry(each.token) | {"top_logprobs": list(map(entry, each.alternatives))} for each in drawn]}


def _text_scores(drawn: list[Drawn]) -> Json:
    return {
        "tokens": [_name(each.token) for each in drawn],
        "token_logprobs": [each.token.log_prob for each in drawn],
        "top_logprobs": [
            {_name(token): token.log_prob for token in (*each.alternatives, each.token)} for each in drawn
        ],
        "text_offset": [each.offset for each in drawn],
    }
