"""Records to examples: documents are packed into blocks, and each completion or conversation is a row of its own."""

from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain, groupby

from transformers import PreTrainedTokenizerBase

from sparsetext.data.chat import ChatFormat
from sparsetext.data.conversation import Conversation
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import Example
from sparsetext.data.reading import Findings
from sparsetext.data.records import Completion, Document, Record
from sparsetext.data.template import check_keys
from sparsetext.data.tokens import clipped, encode, encode_after, encode_stream, start_tokens, without_start

EMPTY_RECORDS = "empty records skipped"


class Packer:
    """One pass over a corpus. Its `findings` count everything dropped or truncated."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        block_size: int,
        max_tokens: int | None = None,
        today: date | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.block_size = block_size
        self.findings = Findings()
        self.documents = self.single_lines = 0
        self._dropped = self.findings.dropped
        self._budget = float("inf") if max_tokens is None else max_tokens
        self._start = start_tokens(tokenizer)
        self._room = block_size - len(self._start)
        self._end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        self._chat = ChatFormat(tokenizer, today)
        self._stream: list[int] = []
        self._owed: list[int] = []  # the end token of the last document, once another follows

    def examples(self, corpus: Corpus) -> Iterator[Example]:
        records = corpus.records(self.findings)
        if corpus.options.separator is not None:
            records = _joined(records, corpus.options.separator)
        for record in records:
            if isinstance(record, Document):
                yield from self._pack(record)
            elif row := self._reply(record):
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
        chunks = iter(document.chunks)
        opening = ""
        for chunk in chunks:
            opening += chunk
            if chunk.strip():
                break
        else:
            self._dropped[EMPTY_RECORDS] += 1
            return
        self.documents += 1
        self.single_lines += opening.find("\n") == len(opening) - 1
        opening = without_start(self.tokenizer, opening, self._start)
        if self._owed and opening.startswith(self.tokenizer.eos_token):  # as GPT-2's texts begin
            self._owed = []
        last: list[int] = []
        for tokens in chain([self._owed], encode_stream(self.tokenizer, chain([opening], chunks))):
            last = [*last, *tokens[-4:]][-4:]
            self._stream += self._spend(tokens)
            whole = len(self._stream) - len(self._stream) % self._room
            for start in range(0, whole, self._room):
                yield from self._block(self._stream[start : start + self._room])
            del self._stream[:whole]
            if not self.has_budget:
                break
        is_ended = self._end and self._end[0] in last and self._is_ended(self.tokenizer.decode(last))
        self._owed = [] if is_ended else self._end

    def _is_ended(self, text: str) -> bool:
        return bool(self._end) and text.rstrip().endswith(self.tokenizer.eos_token)

    def _reply(self, record: Completion | Conversation) -> Example | None:
        if isinstance(record, Conversation):
            return self._conversation(record)
        if not record.completion.strip():
            self._dropped["records without a completion skipped"] += 1
            return None
        tokenizer = self.tokenizer
        room = self._room
        ending = record.completion
        if self._is_ended(ending):
            ending = ending.rstrip().removesuffix(tokenizer.eos_token)
        opening = clipped(tokenizer, without_start(tokenizer, record.prompt, self._start), room, keep_end=True)
        prompt = encode(tokenizer, opening) or ([] if self._start else self._end)
        completion = encode_after(tokenizer, [(opening, clipped(tokenizer, ending, room))])[0] + self._end
        if len(prompt) + len(completion) > room:
            self._dropped["prompt and completion pairs truncated to the block size"] += 1
            prompt = prompt[-max(room - len(completion), room // 2, 1) :]
        tokens = self._start + prompt + completion
        first = max(len(tokens) - len(completion), 1)
        return Example(tokens, [[first, len(tokens)]], is_reply=True).cut(self.block_size)

    def _conversation(self, record: Conversation) -> Example | None:
        trained = [number for number, turn in enumerate(record.turns) if turn.trained]
        if not trained:
            has_reply = any(turn.role == "assistant" for turn in record.turns)
            missing = "a reply to train on" if has_reply else "an assistant turn"
            self._dropped[f"conversations without {missing} skipped"] += 1
            return None
        conversation = record.with_turns(record.turns[: trained[-1] + 1])
        kept = self._chat.newest_turns(conversation, self.block_size)
        check_keys(self._chat.template, kept, self.findings)
        whole = self._chat.example(kept, self.block_size)
        example = whole.cut(self.block_size)
        if not example.spans:
            self._dropped["conversations dropped because no reply fits the block size"] += 1
            return None
        if len(kept.turns) < len(conversation.turns):
            self._dropped["conversations truncated by their oldest turns"] += 1
            self._dropped["oldest turns dropped"] += len(conversation.turns) - len(kept.turns)
        if example.spans != whole.spans or len(whole.spans) < sum(turn.trained for turn in kept.turns):
            self._dropped["replies truncated to the block size"] += 1
        if not self._chat.closes_last_reply:
            self._dropped["last replies to which the chat template gives no end token"] += 1
        return example


def _joined(records: Iterable[Record], separator: str) -> Iterator[Record]:
    """Each run of documents as one, empty ones included."""

    def chunks(documents: Iterable[Record]) -> Iterator[str]:
        for number, document in enumerate(documents):
            assert isinstance(document, Document)
            yield separator if number else ""
            yield from document.chunks

    for are_documents, run in groupby(records, key=lambda record: isinstance(record, Document)):
        yield from [Document(chunks(run))] if are_documents else run  # noqa: B031
