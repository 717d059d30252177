"""Which of the data's prompts a study takes. A part is a random one, and a larger part contains a smaller one."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.common.text import is_empty
from sparsetext.data.reading import counted, note_unused
from sparsetext.studies.prompts.prompt import Id, Prompt
from sparsetext.studies.prompts.records import PromptSource

_SHOWN = 160


class Selection(NamedTuple):
    prompts: list[Prompt]  # all have a reference, or none has
    available: int | None  # None if the data was not read to its end


class _Candidate(NamedTuple):
    """The least are taken: one from each record, and more only if records run out, as replies of one talk are alike."""

    lacks_reference: bool
    rank: int  # within its record
    lot: str
    record: int
    prompt: Prompt


def pick_prompts(
    source: PromptSource, count: int | None, is_random: bool = True, answered: Mapping[str, Set[str]] | None = None
) -> Selection:
    """`answered` has, for each file of texts, the ids that it answers. With no `count`, all are taken."""
    picker = _Picker(source, count or sys.maxsize, is_random, answered or {})
    chosen = heapq.nsmallest(count, picker.candidates()) if count else sorted(picker.candidates())
    picker.check_ids()
    name = source.corpus.name
    if not chosen:
        problem = "no prompt that all files of texts answer" if answered else "no prompt to write after"
        raise InputError(
            f"{name} has {problem}. Give prompts, conversations, or a text of more than {source.prefix_words} words."
        )
    lacks_reference = chosen[0].lacks_reference
    chosen = [candidate for candidate in chosen if candidate.lacks_reference == lacks_reference]
    prompts = [candidate.prompt for candidate in sorted(chosen, key=lambda each: (each.rank, each.record))]
    available = picker.available[lacks_reference] if picker.is_complete else None
    _describe(source, prompts, available, is_random, bool(answered))

    skipped = [] if lacks_reference else picker.without_reference
    for ids, problem in (picker.empty, "have an empty prompt"), (skipped, "have no reference, and are skipped"):
        if ids:
            logger.warning("Records of %s that %s: %d, such as %r.", name, problem, len(ids), ids[0])
    with_reference = sum(bool(prompt.reference) for prompt in prompts)
    if 0 < with_reference < len(prompts):
        logger.warning(
            "Only %d of the %d prompts have a reference, so no metric uses it.", with_reference, len(prompts)
        )
        prompts = [replace(prompt, reference="", other_references=()) for prompt in prompts]
    return Selection(prompts, available)


class _Picker:
    def __init__(self, source: PromptSource, count: int, is_random: bool, answered: Mapping[str, Set[str]]) -> None:
        self._source = source
        self._count = count
        self._is_random = is_random
        self._answered = answered
        self._met: set[str] = set()  # the ids of prompts, if there are files to check them against
        self._may_stop_early = not (is_random or answered or source.task.check)
        self.is_complete = True
        self.available = Counter[bool]()  # by whether they lack a reference
        self.empty: list[Id] = []
        self.without_reference: list[Id] = []

    def candidates(self) -> Iterator[_Candidate]:
        records_with_reference = 0
        for number, prompts in enumerate(self._source.by_record()):
            if self._may_stop_early and records_with_reference == self._count:
                self.is_complete = False
                return
            usable = self._usable(islice(prompts, self._count) if self._may_stop_early else prompts)
            best = heapq.nsmallest(self._count, usable, key=lambda prompt: self._lot(prompt) if prompt.is_raw else "")
            self.is_complete &= not (self._may_stop_early and len(best) == self._count)
            records_with_reference += any(prompt.reference for prompt in best)
            for rank, prompt in enumerate(best):
                yield _Candidate(self._lacks_reference(prompt), rank, self._lot(prompt), number, prompt)

    def _usable(self, prompts: Iterator[Prompt]) -> Iterator[Prompt]:
        for prompt in prompts:
            lacks_reference = self._lacks_reference(prompt)
            self.available[lacks_reference] += 1
            if lacks_reference:
                self.without_reference.append(prompt.id)
            if isinstance(prompt.content, str) and is_empty(prompt.content):
                self.empty.append(prompt.id)
            if self._answered:
                self._met.add(str(prompt.id))
            if all(str(prompt.id) in ids for ids in self._answered.values()):
                yield prompt

    def _lacks_reference(self, prompt: Prompt) -> bool:
        return not prompt.reference and not self._source.task.check

    def _lot(self, prompt: Prompt) -> str:
        """It follows from the id alone, so that other records and other counts leave it as it is."""
        return digest("part", str(prompt.id)) if self._is_random else ""

    def check_ids(self) -> None:
        for file, ids in self._answered.items():
            if unknown := sorted(ids - self._met - self._source.ids):
                is_shifted = "0" in unknown and not self._source.has_own_ids
                fix = " Records without an `id` count from 1, and the file counts from 0." if is_shifted else ""
                raise InputError(f"The ids of {file} do not match: the data has no prompt {unknown[0]!r}.{fix}")


def _describe(
    source: PromptSource, prompts: list[Prompt], available: int | None, is_random: bool, of_files: bool
) -> None:
    name = source.corpus.name
    if available == len(prompts):
        taken = f"all {available:,} prompts of {name}"
    else:
        of_all = f" of {available:,}" if available else ""
        how = "at random" if is_random else "in the file's order"
        among = ", among those that the files of texts answer" if of_files else ""
        taken = f"{len(prompts):,}{of_all} prompts of {name}, {how}{among}"
    first = prompts[0]
    shown = first.content if isinstance(first.content, str) else first.content.turns[-1].content
    kind, after = ("answer", first.keys[0]) if first.keys else ("reference", first.reference)
    marked = f", with ⟦ ⟧ around its {kind}" if after else ", which has no reference"
    logger.info("Took %s. The first%s:", taken, marked)
    logger.info("    %s", (shown[-_SHOWN:] + (after and f"⟦{after[:_SHOWN]}⟧")).replace("\n", "↵"))
    if source.findings.dropped:
        logger.warning("In %s: %s.", name, counted(source.findings.dropped))
    if not source.task.check:
        note_unused(name, source.findings.unused)
