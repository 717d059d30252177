"""Prompts with the true text that follows each. They are chosen with no tokenizer, so all systems get the same."""

import heapq
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus
from sparsetext.data.description import counted, note_unused
from sparsetext.data.reading import MESSAGES, SHAREGPT, Findings
from sparsetext.data.records import Completion, Document, Record, to_record
from sparsetext.data.tables import TableRow
from sparsetext.data.task import Task
from sparsetext.common.text import is_empty, joined, tidy, word_ends
from sparsetext.metrics.texts import Question

PREFIX_WORDS = 40
_WORDS_PER_TOKEN = 0.75
_END_OF_TEXT = "<|endoftext|>"
_SHOWN = 160
_TRUE_TEXT_WANTED = "with a true text after it. Give replies, prompts with a 'reference',"
_SEARCHED_FOR_A_TRUE_TEXT = 1000  # records, after which the data is taken to have none

Id = str | int
_Labelled = tuple[Id, Record, dict[str, Any]]  # a record's id, its meaning, and the further fields of its cases


@dataclass(frozen=True)
class Case:
    """A prompt and, where the data has it, the true text that follows."""

    id: Any  # an Id in a study. Elsewhere it is whatever the caller gave, or None
    prompt: str | Conversation  # a conversation ends where the reply is due
    reference: str = ""  # as typed
    is_whole: bool = True  # the true text ends where the reference does
    other_references: tuple[str, ...] = ()
    is_raw: bool = False  # the prompt and the reference were cut from one text
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the fields that it was made from
    answers: tuple[str, ...] = ()  # the right ones, as its task's check reads them

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference, *self.other_references) if self.reference else ()

    @property
    def question(self) -> Question:
        prompt = self.prompt if isinstance(self.prompt, str) else "\n".join(turn.content for turn in self.prompt.turns)
        record = {"id": self.id, "prompt": self.shown_prompt, "reference": self.reference, **self.record}
        return Question(prompt, self.references, record)

    def following(self, text: str, is_raw: bool) -> str:
        """The text as it follows the prompt. A raw one has the spaces that it was written with."""
        if is_empty(text):
            return ""
        if not is_raw and tidy(text).strip() == (true := tidy(self.reference)).strip():
            # It is the true text, and may have lost spaces or line breaks that no rule could put back.
            text, is_raw = true.removesuffix(true.lstrip()) + text.strip(), self.is_raw
        return text if is_raw else joined(self.prompt, text) if isinstance(self.prompt, str) else text.strip()

    @property
    def is_chat(self) -> bool:
        return isinstance(self.prompt, Conversation)

    @property
    def shown_prompt(self) -> str | list[dict[str, Any]]:
        return self.prompt if isinstance(self.prompt, str) else [turn.message for turn in self.prompt.turns]


@dataclass(frozen=True)
class Picking:
    count: int
    max_new_tokens: int
    prefix_words: int = PREFIX_WORDS
    chat: bool = False  # a prompt that is a text is a user's turn
    task: Task | None = None  # without one, only prompts with a true text are of use


def pick_cases(corpus: Corpus, picking: Picking) -> list[Case]:
    """All have a true text, or none has."""
    findings, task = Findings(), picking.task or Task()
    records = _labelled(corpus, task, findings)
    cases = _for_a_check(records, picking) if task.check else _with_true_texts(corpus.name, records, picking)
    if not cases:
        wanted = "to write after. Give prompts, conversations," if picking.task else _TRUE_TEXT_WANTED
        raise InputError(
            f"{corpus.name} has no prompt {wanted} or plain text of more than {picking.prefix_words} words."
        )
    first = cases[0].prompt if isinstance(cases[0].prompt, str) else cases[0].prompt.turns[-1].content
    kind, after = ("answer", cases[0].answers[0]) if cases[0].answers else ("reference", cases[0].reference)
    marked = f", with ⟦ ⟧ around its {kind}" if after else ", which has no reference"
    logger.info("Took %s prompts from %s. The first%s:", f"{len(cases):,}", corpus.name, marked)
    logger.info("    %s", (first[-_SHOWN:] + (after and f"⟦{after[:_SHOWN]}⟧")).replace("\n", "↵"))
    if findings.dropped:
        logger.warning("In %s: %s.", corpus.name, counted(findings.dropped))
    if not task.check:
        note_unused(corpus.name, findings.unused)
    return cases


def _with_true_texts(name: str, records: Iterable[_Labelled], picking: Picking) -> list[Case]:
    """One from each record, and more from each only if records run out. Replies of one talk are too alike."""
    best, bare = list[tuple[int, int, Case]](), list[Case]()
    without_prompt, without_text = list[Id](), list[Id]()
    for number, (label, record, extras) in enumerate(records, 1):
        if isinstance(record, Completion) and is_empty(record.prompt):
            without_prompt.append(label)
        if not (own := _cases_of(label, record, picking)):
            without_text.append(label)
            if picking.task and len(bare) < picking.count and (case := _last_case(label, record, picking.chat)):
                bare.append(replace(case, **extras))
        for rank, case in enumerate(replace(each, **extras) for each in own):
            if len(best) < picking.count:
                heapq.heappush(best, (-rank, -number, case))
            elif rank < -best[0][0]:
                heapq.heapreplace(best, (-rank, -number, case))
            else:
                break
        if len(best) == picking.count and best[0][0] == 0:
            break
        if not best and len(bare) == picking.count and number >= _SEARCHED_FOR_A_TRUE_TEXT:
            break
    skipped = without_text if best else []
    for odd, what in (without_prompt, "have an empty prompt"), (skipped, "have no true text, and are skipped"):
        if odd:
            logger.warning("Records of %s that %s: %d, such as %r.", name, what, len(odd), odd[0])
    return [case for *_, case in sorted(best, reverse=True)] or bare


def _for_a_check(records: Iterable[_Labelled], picking: Picking) -> list[Case]:
    """A right answer belongs to its record's last turn, and needs no true text."""
    cases = []
    for label, record, extras in islice(records, picking.count):
        if not (case := _last_case(label, record, picking.chat)):
            raise InputError(f"The record {label!r} has no prompt for the `check`. Give it one, or use a `template`.")
        cases.append(replace(case, **extras))
    if 0 < (count := sum(bool(case.reference) for case in cases)) < len(cases):
        logger.warning("Only %d of the %d prompts have a reference, so no figure uses them.", count, len(cases))
        return [replace(case, reference="", other_references=()) for case in cases]
    return cases


def read_id(value: Any, where: str) -> Id:
    if re.fullmatch(r"\d+\.0", str(value)):  # as a data frame saves whole numbers
        value = int(value) if isinstance(value, float) else value[:-2]
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{where}: 'id' must be a text or a whole number.")
    return values.text(value, where, "id").strip() if isinstance(value, str) else value


def _labelled(corpus: Corpus, task: Task, findings: Findings) -> Iterator[_Labelled]:
    labels = set[str]()
    for number, (raw, where) in enumerate(corpus.raw_records(findings), 1):
        label: Id = number
        fields, others = {}, list[str]()
        if not isinstance(raw, Mapping) and (task.template or task.answer):
            raise InputError(f"{where} has no named fields for a `template` or an `answer`. Give records, as in CSV.")
        given = raw
        if isinstance(raw, Mapping):
            in_table, fields, raw = isinstance(raw, TableRow), dict(raw), values.keyed(raw, where)
            typed = values.cell_list(raw.get("reference")) if in_table else raw.get("reference")
            if listed := values.texts(typed, where, "reference"):
                raw["reference"], *others = listed
            label = number if raw.get("id") in (None, "") else read_id(raw["id"], where)
        if task.template and task.template.is_example(raw, where):
            findings.dropped["records skipped as they are worked examples"] += 1
            continue
        if (record := task.record(raw, where) if task.template else _record(raw, where, corpus, findings)) is None:
            continue
        if str(label) in labels:
            raise InputError(f"Two records of {corpus.name} have the id {label!r}. Give each its own.")
        labels.add(str(label))
        answers = task.right_answers(given, where)
        yield label, record, {"record": fields, "other_references": tuple(others), "answers": answers}


def _record(raw: Any, where: str, corpus: Corpus, findings: Findings) -> Record | None:
    """A `reference` beside a conversation is its last reply."""
    reference = None
    if isinstance(raw, dict):
        raw.pop("id", None)
        if corpus.options.layout_of(values.filled(raw)) in (MESSAGES, SHAREGPT):
            reference = values.text(raw.pop("reference", None), where, "reference")
    record = to_record(raw, where, corpus.options, findings)
    if not reference:
        return record
    if not isinstance(record, Conversation) or not record.turns or record.turns[-1].role == "assistant":
        raise InputError(f"{where} has a 'reference' and a true text of its own. Keep one.")
    history = [replace(turn, trained=False) for turn in record.turns]
    return record.with_turns([*history, Turn.spoken("assistant", reference)])


def _cases_of(label: Id, record: Record, picking: Picking) -> Iterable[Case]:
    """An empty list for a record that should give a case and has no true text."""
    if isinstance(record, Document):
        stretches = enumerate(_stretches(record.pieces, picking), 1)
        if picking.chat:
            raise InputError("`chat` makes each prompt a user's turn, and plain text has no prompts. Drop it.")
        return (Case(label if n == 1 else f"{label}/{n}", *stretch, is_raw=True) for n, stretch in stretches)
    if isinstance(record, Completion) and picking.chat:
        record = Conversation([Turn("user", record.prompt), Turn.spoken("assistant", record.completion)])
    if isinstance(record, Completion):
        return [] if is_empty(record.completion) else [Case(label, record.prompt, record.completion)]
    replies = [n for n, turn in enumerate(record.turns) if n and turn.trained and not is_empty(turn.content)]
    random.Random(str(label)).shuffle(replies)  # first replies alone would be mostly greetings
    return (_reply(label if len(replies) == 1 else f"{label}/{n + 1}", record, n) for n in replies) if replies else []


def _last_case(label: Id, record: Record, chat: bool) -> Case | None:
    """Its whole prompt, with a true text or without."""
    if isinstance(record, Document):
        return None
    if isinstance(record, Completion):
        prompt = Conversation([Turn("user", record.prompt)]) if chat else record.prompt
        true = "" if is_empty(record.completion) else record.completion.strip() if chat else record.completion
        return None if is_empty(record.prompt) else Case(label, prompt, true)
    if not record.turns or record.turns[-1].role != "assistant":
        record = record.with_turns([*record.turns, Turn("assistant", "")])
    return _reply(label, record, len(record.turns) - 1) if len(record.turns) > 1 else None


def _reply(label: Id, conversation: Conversation, number: int) -> Case:
    history = [replace(turn, trained=False) for turn in conversation.turns[:number]]
    return Case(label, conversation.with_turns(history), conversation.turns[number].content.strip())


def _stretches(pieces: Iterable[str], picking: Picking) -> Iterator[tuple[str, str, bool]]:
    """A prompt, about as much after it as a system may write, and whether its text ends there."""
    prefix, rest = picking.prefix_words, ""
    length = prefix + max(round(_WORDS_PER_TOKEN * picking.max_new_tokens), 1)
    for piece in chain(pieces, [_END_OF_TEXT]):
        *whole, rest = (rest + piece).split(_END_OF_TEXT)
        for number, text in enumerate([*whole, rest]):
            ends, start, is_open = word_ends(text), 0, number == len(whole)
            # The last words of an open text may be cut short, or be the start of the marker.
            for first in range(0, len(ends) - (length + 2 if is_open else prefix), length):
                cut, is_last = ends[first + prefix - 1], first + length >= len(ends)
                end = len(text.rstrip()) if is_last else ends[first + length - 1]
                yield text[start:cut].lstrip(), text[cut:end], is_last
                start = end
        rest = rest[start:]
