"""Which item a rater gets next, when they have finished, and how much work the settings call for."""

import math
import random
import secrets
import statistics
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sparsetext.common.text import words
from sparsetext.rating.database import Assignment, Database, Finish, Rater, Session
from sparsetext.rating.items import ANSWERS, CHOICE, Items

HELD_SECONDS = 600  # after which an item that waits for an answer is offered to others too
_CHECK_EVERY = 12
_SHARED_AT_FIRST, _SHARED_EVERY = 2, 4
_WORDS_A_SECOND = 4
_SECONDS_TO_DECIDE, _SECONDS_FOR_INSTRUCTIONS = 3, 60
_CONTEXT_READ = 100  # words. Of a long context, raters read the end
_ENOUGH_TIMES = 30


class Progress(NamedTuple):
    rater: Rater
    assignments: list[Assignment]  # all of theirs
    shown: list[Assignment]  # those that count towards finishing, which a change of task does not undo

    @property
    def answered(self) -> int:
        return sum(each.answer is not None for each in self.shown)


class Assigner:
    """It counts in memory what the database holds, so every change to that goes through here."""

    def __init__(self, database: Database, items: Items) -> None:
        self.database = database
        self.items = items
        self._random = random.Random()
        self._recount()

    @contextmanager
    def changing(self) -> Iterator[Database]:
        try:
            with self.database.transaction:
                yield self.database
        finally:
            self._recount()

    def progress(self, rater: Rater) -> Progress:
        assignments = self.database.assignments(rater.id)
        closed_tasks = {finish.task for finish in self.database.finishes(rater.id)} - {self.settings.task}

        def is_shown(assignment: Assignment) -> bool:
            if assignment.answer:
                return assignment.task not in closed_tasks
            return assignment.task == self.settings.task and assignment.item in self.items.by_id

        return Progress(rater, assignments, [each for each in assignments if each.assigned_at and is_shown(each)])

    def due(self, rater: Rater) -> Assignment | None:
        """The one that waits for an answer, or a new one. With None, a rater who has worked has finished."""
        if not rater.counts:
            return None
        progress = self.progress(rater)
        if waiting := [each for each in progress.shown if each.answer is None]:
            return waiting[0]
        index = len(progress.shown)
        id = self._pick(progress) if index < self.settings.items_per_rater else None
        if not id:
            if progress.shown:
                self._finish(rater)
            return None
        task = self.settings.task
        expected = self._random.choice([a for a in ANSWERS[task] if a != "tie"]) if _is_check(rater, index) else None
        is_swapped = task == CHOICE and self._random.random() < 0.5
        position = max((each.position for each in progress.assignments), default=0) + 1
        assignment = Assignment(rater.id, position, task, id, is_swapped, expected, time.time())
        with self.database.transaction:
            self.database.add_item(self.items.by_id[id])
            self.database.put_assignment(assignment)
        if not expected:
            self._held[rater.id] = assignment
        return assignment

    def answer(self, session: Session, assignment: Assignment, answer: str) -> None:
        """A later answer replaces the first, whose time stays."""
        is_first = assignment.answer is None
        seconds = round(max(time.time() - (assignment.assigned_at or 0), 0), 1) if is_first else assignment.seconds
        answered = assignment._replace(answer=answer, seconds=seconds, session=session.id)
        with self.database.transaction:
            self.database.put_assignment(answered)
        if is_first and answered.is_rating and session.rater.counts:
            self.counts.update(self._current(assignment))
        held = self._held.get(assignment.rater)
        if held and held.position == assignment.position:
            del self._held[assignment.rater]

    def expected_total(self, progress: Progress) -> int:
        """It shrinks when others take the last items."""
        if not progress.rater.counts:
            return progress.answered
        total = len(progress.shown)
        most = self.settings.items_per_rater
        counted = set[str | int]()
        for id, _ in self._open_to(progress):
            if total >= most:
                break
            if self.topics[id] not in counted:
                counted.add(self.topics[id])
                total += 1 + _is_check(progress.rater, total)
        return min(total, max(most, len(progress.shown)))

    def _pick(self, progress: Progress) -> str | None:
        """One with the fewest ratings, so that stopping early leaves no hole. But agreement needs some with two."""
        loads = dict(self._open_to(progress))
        index = len(progress.shown)
        is_shared = (index < _SHARED_AT_FIRST or index % _SHARED_EVERY == 0) and 1 in loads.values()
        wanted = 1 if is_shared else min(loads.values(), default=0)
        ids = [id for id, load in loads.items() if load == wanted]
        if not ids:
            return None
        seen = {self._prompts.get(each.item) for each in progress.shown}
        return self._random.choice([id for id in ids if self._prompts[id] not in seen] or ids)

    def _open_to(self, progress: Progress) -> Iterator[tuple[str, int]]:
        """The items that this rater may get, and how many ratings each has or is about to have."""
        since = time.time() - HELD_SECONDS
        real = (each for each in progress.assignments if not each.expected and each.task == self.settings.task)
        had = {self._topic(id) for each in real for id in self._current(each)}
        held = Counter(each.item for each in self._held.values() if (each.assigned_at or 0) > since)
        for id, topic in self.topics.items():
            load = self.counts.get(id, 0) + held.get(id, 0)
            if topic not in had and load < self.settings.ratings_per_item:
                yield id, load

    def _finish(self, rater: Rater) -> None:
        random_code = secrets.choice("ABCDF") + secrets.token_hex(4)[1:].upper()  # no spreadsheet reads it as a number
        code = self.settings.completion_code or random_code
        with self.database.transaction:
            self.database.add_finish(Finish(rater.id, self.settings.task, code, self.settings.return_url))

    def _current(self, assignment: Assignment) -> set[str]:
        return self.items.current.get(assignment.item, set())

    def _topic(self, id: str) -> str | int:
        """A rater gets one item of each. All pairs of a prompt hold the baseline's text."""
        return self.items.prompt_of(id) if self.settings.task == CHOICE else id

    def _recount(self) -> None:
        stored = self.database.snapshot()
        self.settings = stored.settings
        asked = (each.item for each in stored.assignments if each.task == self.settings.task)
        begun = {self.items.prompt_of(id) for id in asked if id in self.items.by_id}
        self.wanted = self.items.of(self.settings.task, self.settings.prompts, begun)
        self.topics = {item.id: self._topic(item.id) for item in self.wanted}
        self._prompts = {item.id: self.items.prompt_of(item.id) for item in self.wanted}
        self.counts = Counter(id for each in stored.ratings() for id in self._current(each))
        waiting = (each for each in stored.assignments if not each.answer and not each.expected)
        self._held = {e.rater: e for e in waiting if e.item in self.topics and stored.raters[e.rater].counts}


def _is_check(rater: Rater, index: int) -> bool:
    """One in each dozen, at a place that differs between raters."""
    dozen, place = divmod(index, _CHECK_EVERY)
    return place == 3 + zlib.crc32(f"{dozen}{rater.id}".encode()) % (_CHECK_EVERY - 3)


class Workload(NamedTuple):
    raters: int  # in all
    more_raters: int  # beyond the ratings that are here
    items: int  # for each rater, as is the next
    minutes: int
    is_measured: bool


def workload(assigner: Assigner, ratings: Sequence[Assignment]) -> Workload | None:
    if not assigner.wanted:
        return None
    settings = assigner.settings
    checks = round(settings.items_per_rater / _CHECK_EVERY)
    ratings_each = min(settings.items_per_rater - checks, len(set(assigner.topics.values())))
    items = min(ratings_each + round(ratings_each / (_CHECK_EVERY - 1)), settings.items_per_rater)

    def raters_for(counts: Counter[str]) -> int:
        lacking = Counter[str | int]()
        for id, topic in assigner.topics.items():
            lacking[topic] += max(settings.ratings_per_item - counts[id], 0)
        return max(math.ceil(lacking.total() / ratings_each), *lacking.values())

    times = [each.seconds for each in ratings if each.task == settings.task and each.assigned_at and each.seconds]
    if is_measured := len(times) >= _ENOUGH_TIMES:
        seconds = statistics.median(times)
    else:
        some = assigner.wanted[:200]
        read = [min(len(words(item.context)), _CONTEXT_READ) + len(words(" ".join(item.texts))) for item in some]
        seconds = _SECONDS_TO_DECIDE + statistics.mean(read) / _WORDS_A_SECOND
    minutes = math.ceil((_SECONDS_FOR_INSTRUCTIONS + items * seconds) / 60)
    return Workload(raters_for(Counter()), raters_for(assigner.counts), items, minutes, is_measured)
