"""Which item a rater gets next, and when they have finished."""

import random
import secrets
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sparsetext.rating.database import Assignment, Database, Finish, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, Items

HELD_SECONDS = 600  # after which an item that waits for an answer is offered to others too
CHECK_EVERY = 12
_SHARED_AT_FIRST, _SHARED_EVERY = 2, 4


class Progress(NamedTuple):
    rater: Rater
    assignments: list[Assignment]  # all of theirs
    shown: list[Assignment]  # those that count towards finishing, which a change of task does not undo
    finishes: list[Finish]

    @property
    def answered(self) -> int:
        return sum(each.answer is not None for each in self.shown)


class Assigner:
    """It counts in memory what the database holds, so every change to that goes through here."""

    def __init__(self, database: Database, items: Items) -> None:
        self.database, self.items, self._random = database, items, random.Random()
        self._recount()

    @contextmanager
    def changing(self) -> Iterator[Database]:
        try:
            with self.database.transaction:
                yield self.database
        finally:
            self._recount()

    def progress(self, rater: Rater) -> Progress:
        assignments, finishes = self.database.assignments(rater.id), self.database.finishes(rater.id)
        task = self.settings.task
        closed = {finish.task for finish in finishes} - {task}
        shown = [
            each
            for each in assignments
            if each.assigned_at
            and (each.task not in closed if each.answer else each.task == task and each.item in self.items.by_id)
        ]
        return Progress(rater, assignments, shown, finishes)

    def due(self, rater: Rater) -> Assignment | None:
        """The one that waits for an answer, or a new one. With None, a rater who has worked has finished."""
        progress = self.progress(rater)
        if not rater.counts:
            return None
        if waiting := next((each for each in progress.shown if each.answer is None), None):
            return waiting
        index, task, chance = len(progress.shown), self.settings.task, self._random
        if index >= self.settings.items_per_rater or not (id := self._pick(progress)):
            if progress.shown:
                self._finish(rater)
            return None
        expected = chance.choice([a for a in ANSWERS[task] if a != "tie"]) if _is_check(rater, index) else None
        position, is_swapped = len(progress.assignments) + 1, task == CHOICE and chance.random() < 0.5
        assignment = Assignment(rater.id, position, task, id, is_swapped, expected, time.time())
        with self.database.transaction:
            self.database.keep(self.items.by_id[id])
            self.database.put(assignment)
        if not expected:
            self._held[rater.id] = assignment
        return assignment

    def answer(self, rater: Rater, assignment: Assignment, answer: str, token: str) -> None:
        """A later answer replaces the first, whose time stays."""
        is_first = assignment.answer is None
        seconds = round(max(time.time() - (assignment.assigned_at or 0), 0), 1) if is_first else assignment.seconds
        with self.database.transaction:
            self.database.put(answered := assignment._replace(answer=answer, seconds=seconds, token=token))
        if is_first and answered.is_rating and rater.counts:
            self.counts.update(self._current(assignment))
        if (held := self._held.get(rater.id)) and held.position == assignment.position:
            del self._held[rater.id]

    def expected_total(self, progress: Progress) -> int:
        """It shrinks when others take the last items."""
        if not progress.rater.counts:
            return progress.answered
        total, most, counted = len(progress.shown), self.settings.items_per_rater, set[str | int]()
        for id, _ in self._open_to(progress):
            if total >= most:
                break
            if self.topics[id] not in counted:
                counted.add(self.topics[id])
                total += 1 + _is_check(progress.rater, total)
        return min(total, max(most, len(progress.shown)))

    def _pick(self, progress: Progress) -> str | None:
        """One with the fewest ratings, so that stopping early leaves no hole. But agreement needs some with two."""
        loads, index = dict(self._open_to(progress)), len(progress.shown)
        is_shared = (index < _SHARED_AT_FIRST or index % _SHARED_EVERY == 0) and 1 in loads.values()
        wanted = 1 if is_shared else min(loads.values(), default=0)
        if not (ids := [id for id, load in loads.items() if load == wanted]):
            return None
        seen = {self._prompts.get(each.item) for each in progress.shown}
        return self._random.choice([id for id in ids if self._prompts[id] not in seen] or ids)

    def _open_to(self, progress: Progress) -> Iterator[tuple[str, int]]:
        """The items that this rater may get, and how many ratings each has or is about to have."""
        since, wanted = time.time() - HELD_SECONDS, self.settings.ratings_per_item
        real = (each for each in progress.assignments if not each.expected and each.task == self.settings.task)
        had = {self._topic(id) for each in real for id in self._current(each)}
        held = Counter(each.item for each in self._held.values() if (each.assigned_at or 0) > since)
        for id, topic in self.topics.items():
            if topic not in had and (load := self.counts.get(id, 0) + held.get(id, 0)) < wanted:
                yield id, load

    def _finish(self, rater: Rater) -> None:
        own = secrets.choice("ABCDF") + secrets.token_hex(4)[1:].upper()  # no spreadsheet takes it for a number
        settings = self.settings
        with self.database.transaction:
            self.database.add_finish(
                Finish(rater.id, settings.task, settings.completion_code or own, settings.return_url)
            )

    def _current(self, assignment: Assignment) -> set[str]:
        return self.items.current.get(assignment.item, set())

    def _topic(self, id: str) -> str | int:
        """A rater gets one item of each. All pairs of a prompt hold the baseline's text."""
        return self.items.prompt_of(id) if self.settings.task == CHOICE else id

    def _recount(self) -> None:
        stored = self.database.snapshot()
        self.settings = stored.settings
        self.wanted = self.items.of(self.settings.task, self.settings.prompts)
        self.topics = {item.id: self._topic(item.id) for item in self.wanted}
        self._prompts = {item.id: self.items.prompt_of(item.id) for item in self.wanted}
        self.counts = Counter(id for each in stored.ratings() for id in self._current(each))
        waiting = (each for each in stored.assignments if not each.answer and not each.expected)
        self._held = {e.rater: e for e in waiting if e.item in self.topics and stored.raters[e.rater].counts}


def _is_check(rater: Rater, index: int) -> bool:
    """One in each dozen, at a place that differs between raters."""
    dozen, place = divmod(index, CHECK_EVERY)
    return place == 3 + zlib.crc32(f"{dozen}{rater.id}".encode()) % (CHECK_EVERY - 3)
