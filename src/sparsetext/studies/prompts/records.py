"""The prompts that each record of the data can give. They need no tokenizer, so all systems get the same."""

import random
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.common.text import is_empty, word_ends
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import MESSAGES, SHAREGPT, Findings
from sparsetext.data.records import Completion, Document, Record, to_record
from sparsetext.data.tables import TableRow
from sparsetext.studies.prompts.prompt import Id, Prompt
from sparsetext.studies.prompts.task import Task

_WORDS_PER_TOKEN = 0.75
_END_OF_TEXT = "<|endoftext|>"


@dataclass
class PromptSource:
    corpus: Corpus
    max_new_tokens: int
    prefix_words: int
    chat: bool = False  # a prompt that is a text is a user's turn
    task: Task = field(default_factory=Task)
    findings: Findings = field(default_factory=Findings)
    ids: set[str] = field(default_factory=set)  # of the records read so far
    has_own_ids: bool = False

    def by_record(self) -> Iterator[Iterator[Prompt]]:
        """A text gives its stretches in order, and a conversation its replies in a random one."""
        for number, (raw, where) in enumerate(self.corpus.raw_records(self.findings), 1):
            if isinstance(raw, Mapping):
                yield self._of_fields(number, raw, where)
            elif self.task.template or self.task.answer:
                raise InputError(
                    f"{where} has no named fields for a `template` or an `answer`. Give records, as in CSV."
                )
            else:
                yield self._of_record(number, to_record(raw, where, self.corpus.options, self.findings))

    def _of_fields(self, number: int, raw: Mapping[str, JsonValue], where: str) -> Iterator[Prompt]:
        fields = values.keyed(raw, where)
        typed = values.cell_list(fields.get("reference")) if isinstance(raw, TableRow) else fields.get("reference")
        references = values.texts(typed, where, "reference")
        if references:
            fields["reference"] = references[0]
        has_id = fields.get("id") not in (None, "")
        self.has_own_ids |= has_id
        label = read_id(fields["id"], where) if has_id else number
        if self.task.template and self.task.template.is_example(fields, where):
            self.findings.dropped["records skipped as they are worked examples"] += 1
            self.ids.add(str(label))
            return
        record = self.task.record(fields, where) if self.task.template else self._record(fields, where)
        keys = self.task.keys(raw, where) if record else ()
        for prompt in self._of_record(label, record):
            yield replace(prompt, fields=dict(raw), other_references=tuple(references[1:]), keys=keys)

    def _record(self, fields: dict[str, JsonValue], where: str) -> Record | None:
        """A `reference` beside a conversation is its last reply."""
        fields.pop("id", None)
        is_conversation = self.corpus.options.layout_of(values.filled(fields)) in (MESSAGES, SHAREGPT)
        reference = values.text(fields.pop("reference", None), where, "reference") if is_conversation else ""
        record = to_record(fields, where, self.corpus.options, self.findings)
        if not reference:
            return record
        if not isinstance(record, Conversation) or not record.turns or record.turns[-1].role == "assistant":
            raise InputError(f"{where} has a 'reference' and a last reply of its own. Keep one.")
        history = [replace(turn, trained=False) for turn in record.turns]
        return record.with_turns([*history, Turn.spoken("assistant", reference)])

    def _of_record(self, label: Id, record: Record | None) -> Iterator[Prompt]:
        if record is None:
            return
        if str(label) in self.ids:
            raise InputError(f"Two records of {self.corpus.name} have the id {label!r}. Give each its own.")
        self.ids.add(str(label))
        if self.task.check:  # a right answer belongs to its record's last turn, and needs no reference
            if not (prompt := self._whole(label, record)):
                raise InputError(f"The record {label!r} has no prompt for the `check`. Give it one, or a `template`.")
            yield prompt
        elif isinstance(record, Document):
            yield from self._stretches(label, record.chunks)
        else:
            yield from self._with_references(label, record) or filter(None, [self._whole(label, record)])

    def _with_references(self, label: Id, record: Completion | Conversation) -> Iterable[Prompt]:
        if isinstance(record, Completion) and not self.chat:
            return [] if is_empty(record.completion) else [Prompt(label, record.prompt, record.completion)]
        if isinstance(record, Completion):
            record = Conversation([Turn("user", record.prompt), Turn.spoken("assistant", record.completion)])
        replies = [n for n, turn in enumerate(record.turns) if n and turn.trained and not is_empty(turn.content)]
        if len(replies) < 2:
            return [_reply(label, record, n) for n in replies]
        random.Random(str(label)).shuffle(replies)  # first replies alone would be mostly greetings
        return (_reply(f"{label}/{n + 1}", record, n) for n in replies)

    def _whole(self, label: Id, record: Record) -> Prompt | None:
        """All of the record as one prompt, with a reference or without."""
        if isinstance(record, Document) or (isinstance(record, Completion) and is_empty(record.prompt)):
            return None
        if isinstance(record, Completion):
            reference = "" if is_empty(record.completion) else record.completion
            if self.chat:
                return Prompt(label, Conversation([Turn("user", record.prompt)]), reference.strip())
            return Prompt(label, record.prompt, reference)
        if not record.turns or record.turns[-1].role != "assistant":
            record = record.with_turns([*record.turns, Turn("assistant", "")])
        return _reply(label, record, len(record.turns) - 1) if len(record.turns) > 1 else None

    def _stretches(self, label: Id, chunks: Iterable[str]) -> Iterator[Prompt]:
        """A prompt, and about as much after it as a system may write."""
        if self.chat:
            raise InputError("`chat` makes each prompt a user's turn, and plain text has no prompts. Drop it.")
        prefix = self.prefix_words
        length = prefix + max(round(_WORDS_PER_TOKEN * self.max_new_tokens), 1)
        rest = ""
        count = 0
        for chunk in chain(chunks, [_END_OF_TEXT]):
            *whole_texts, rest = (rest + chunk).split(_END_OF_TEXT)
            for number, text in enumerate([*whole_texts, rest]):
                ends = word_ends(text)
                start = 0
                # The last words of a text that goes on may be cut short, or be the start of the marker.
                words_needed = length + 2 if number == len(whole_texts) else prefix
                for first in range(0, len(ends) - words_needed, length):
                    cut = ends[first + prefix - 1]
                    is_last = first + length >= len(ends)
                    end = len(text.rstrip()) if is_last else ends[first + length - 1]
                    count += 1
                    stretch_id = label if count == 1 else f"{label}/{count}"
                    yield Prompt(stretch_id, text[start:cut].lstrip(), text[cut:end], is_last, is_raw=True)
                    start = end
            rest = rest[start:]


def _reply(label: Id, conversation: Conversation, number: int) -> Prompt:
    history = [replace(turn, trained=False) for turn in conversation.turns[:number]]
    return Prompt(label, conversation.with_turns(history), conversation.turns[number].content.strip())


def read_id(value: JsonValue, where: str) -> Id:
    if re.fullmatch(r"\d+\.0", str(value)):  # as a data frame saves whole numbers
        value = int(value) if isinstance(value, float) else str(value)[:-2]
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{where}: 'id' must be a text or a whole number.")
    return values.text(value, where, "id").strip() if isinstance(value, str) else value
