"""Which item a rater gets next. It is always one with the fewest ratings, so stopping early leaves no hole."""

import random
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sparsetext.rating.database import Database, Deal, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, Item, Items

HELD_SECONDS = 600  # after which an item that waits for an answer is offered to others too
_CHECK_EVERY = 12


class Dealer:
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

    def hand(self, rater: Rater) -> list[Deal]:
        """The rater's deals in the task at hand, without those whose texts the study no longer has."""
        deals = self.database.deals(rater.id)
        return [deal for deal in deals if deal.task == self.settings.task and deal.item in self.items.by_id]

    def due(self, rater: Rater) -> Deal | None:
        """The one that waits for an answer, or a new one. None means that the rater is done."""
        hand = self.hand(rater)
        if waiting := next((deal for deal in hand if deal.answer is None), None):
            return waiting
        if len(hand) >= self.settings.items_per_rater or not (loads := dict(self._open_to(rater, hand))):
            return None
        seen, chance, fewest = {self._prompts.get(deal.item) for deal in hand}, self._random, min(loads.values())
        neediest = [id for id, load in loads.items() if load == fewest]
        id = chance.choice([id for id in neediest if self._prompts[id] not in seen] or neediest)
        task, position = self.settings.task, len(self.database.deals(rater.id)) + 1
        expected = chance.choice([a for a in ANSWERS[task] if a != "tie"]) if _is_check(rater, len(hand)) else None
        deal = Deal(rater.id, position, task, id, task == CHOICE and chance.random() < 0.5, expected, time.time())
        with self.database.transaction:
            self.database.keep(self.items.by_id[id])
            self.database.put(deal)
        if not expected:
            self._held[rater.id] = deal
        return deal

    def answer(self, rater: Rater, deal: Deal, answer: str) -> None:
        """A later answer replaces the first, whose time stays."""
        is_first = deal.answer is None
        seconds = round(max(time.time() - (deal.dealt_at or 0), 0), 1) if is_first else deal.seconds
        with self.database.transaction:
            self.database.put(deal._replace(answer=answer, seconds=seconds))
        if is_first and not deal.expected and not rater.left_out:
            self.counts[deal.item] += 1
        if (held := self._held.get(rater.id)) and held.position == deal.position:
            del self._held[rater.id]

    def expected_total(self, rater: Rater, hand: list[Deal]) -> int:
        """It shrinks when others take the last items."""
        total, counted = len(hand), set[str | int]()
        for id, _ in self._open_to(rater, hand):
            if total >= self.settings.items_per_rater:
                break
            if self._topics[id] not in counted:
                counted.add(self._topics[id])
                total += 1 + _is_check(rater, total)
        return min(total, max(self.settings.items_per_rater, len(hand)))

    def _open_to(self, rater: Rater, hand: list[Deal]) -> Iterator[tuple[str, int]]:
        """The items that this rater may get, and how many ratings each has or is about to have."""
        since, had = time.time() - HELD_SECONDS, {self._topic(deal.item) for deal in hand if not deal.expected}
        held = Counter(deal.item for deal in self._held.values() if (deal.dealt_at or 0) > since)
        wanted, counts = 0 if rater.left_out else self.settings.ratings_per_item, self.counts
        for id, topic in self._topics.items():
            if topic not in had and (load := counts.get(id, 0) + held.get(id, 0)) < wanted:
                yield id, load

    def _topic(self, id: str) -> str | int:
        """A rater gets one item of each. All pairs of a prompt hold the baseline's text."""
        return self.items.prompt_of(id) if self.settings.task == CHOICE else id

    def _recount(self) -> None:
        self.settings, raters = self.database.settings(), self.database.raters()
        self.wanted: list[Item] = self.items.of(self.settings.task, self.settings.prompts)
        self._topics = {item.id: self._topic(item.id) for item in self.wanted}
        self._prompts = {item.id: self.items.prompt_of(item.id) for item in self.wanted}
        real = [deal for deal in self.database.deals() if not deal.expected and not raters[deal.rater].left_out]
        self.counts = Counter(deal.item for deal in real if deal.answer)
        self._held = {deal.rater: deal for deal in real if not deal.answer and deal.item in self._topics}


def _is_check(rater: Rater, index: int) -> bool:
    """One in each dozen, at a place that differs between raters."""
    dozen, place = divmod(index, _CHECK_EVERY)
    return place == 3 + zlib.crc32(f"{dozen}{rater.token}".encode()) % (_CHECK_EVERY - 3)
