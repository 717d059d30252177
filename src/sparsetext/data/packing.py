"""Records to examples: documents are packed into blocks, and each completion or conversation is a row of its own."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from sparsetext.data.chat import ChatFormat, newest_turns
from sparsetext.data.examples import Example
from sparsetext.data.records import Completion, Conversation, Document, Record
from sparsetext.data.tokens import encode, encode_after, encode_stream, start_tokens


class Packer:
    """`losses` counts everything dropped or truncated, under words that can be shown to the user."""

    def __init__(self, tokenizer: Any, block_size: int, max_tokens: int | None = None) -> None:
        self.tokenizer, self.block_size = tokenizer, block_size
        self.losses: Counter[str] = Counter()
        self._budget = float("inf") if max_tokens is None else max_tokens
        self._start = start_tokens(tokenizer)
        self._end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        self._chat = ChatFormat(tokenizer)
        self._stream: list[int] = []
        self._separator: list[int] = []

    def examples(self, records: Iterable[Record]) -> Iterator[Example]:
        for record in records:
            if isinstance(record, Document):
                yield from self._pack(record)
            elif row := self._completion(record) if isinstance(record, Completion) else self._conversation(record):
                row = row.cut(len(self._spend(row.tokens)))
                if row.spans:
                    yield row
            if not self.has_budget:
                break
        yield from self._block(self._stream)

    @property
    def has_budget(self) -> bool:
        return self._budget > 0

    def _spend(self, tokens: list[int]) -> list[int]:
        kept = tokens[: int(min(len(tokens), self._budget))]
        self._budget -= len(kept)
        return kept

    def _block(self, tokens: list[int]) -> Iterator[Example]:
        tokens = self._start + tokens
        first = max(len(self._start), 1)
        if len(tokens) > first:
            yield Example(tokens, [[first, len(tokens)]])

    def _pack(self, document: Document) -> Iterator[Example]:
        pieces, opening = iter(document.pieces), []
        for piece in pieces:
            opening.append(piece)
            if piece.strip():
                break
        else:
            self.losses["empty records skipped"] += 1
            return
        room = self.block_size - len(self._start)
        for tokens in chain([self._separator], encode_stream(self.tokenizer, chain(opening, pieces))):
            self._stream += self._spend(tokens)
            whole = len(self._stream) - len(self._stream) % room
            for start in range(0, whole, room):
                yield from self._block(self._stream[start : start + room])
            del self._stream[:whole]
            if not self.has_budget:
                break
        self._separator = self._end

    def _completion(self, record: Completion) -> Example | None:
        if not record.completion.strip():
            self.losses["records without a completion skipped"] += 1
            return None
        prompt = encode(self.tokenizer, record.prompt) or ([] if self._start else self._end)
        completion = encode_after(self.tokenizer, [(record.prompt, record.completion)])[0] + self._end
        room = self.block_size - len(self._start)
        if len(prompt) + len(completion) > room:
            self.losses["prompt and completion pairs truncated to the block size"] += 1
            prompt = prompt[-max(room - len(completion), room // 2, 1) :]
        tokens = self._start + prompt + completion
        first = max(len(tokens) - len(completion), 1)
        return Example(tokens, [[first, len(tokens)]], is_reply=True).cut(self.block_size)

    def _conversation(self, record: Conversation) -> Example | None:
        replies = [index for index, message in enumerate(record.messages) if message["role"] == "assistant"]
        if not replies:
            self.losses["conversations without an assistant turn skipped"] += 1
            return None
        messages = record.messages[: replies[-1] + 1]
        example = self._chat.example(messages, record.where)
        if len(example.tokens) <= self.block_size:
            return example
        kept = newest_turns(messages, lambda turns: len(self._chat.example(turns, "").tokens) <= self.block_size)
        whole = self._chat.example(kept, record.where)
        example = whole.cut(self.block_size)
        if not example.spans:
            self.losses["conversations dropped because no reply fits the block size"] += 1
            return None
        if len(kept) < len(messages):
            self.losses["conversations truncated by their oldest turns"] += 1
            self.losses["oldest turns dropped"] += len(messages) - len(kept)
        if example.spans != whole.spans:
            self.losses["replies truncated to the block size"] += 1
        return example
