"""Adding a file's lines to the database, so that no answer counts twice and no rejected one counts at all."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

from sparsetext.common.errors import InputError
from sparsetext.rating.database import Assignment, Database, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, Items
from sparsetext.rating.sheets import Line, meaning

_NUMBER = re.compile(r"\d{1,40}(?:[.,]0+|(?P<exponent>(?:[.,]\d{1,20})?e\+?\d{1,3}))?", re.IGNORECASE)
_DIGITS_KEPT = 15  # by a spreadsheet
_MOST_NAMES = 10


class Merge:
    """Within a transaction, a refused file changes nothing."""

    def __init__(self, database: Database, items: Items, outcome: Counter[str]) -> None:
        self._database, self._items, self._outcome = database, items, outcome
        stored = database.snapshot()
        self._raters, self._spellings = stored.raters, _Spellings(stored.raters)
        self._known = {(each.rater, each.item): each for each in stored.assignments if not each.expected}
        self._positions = Counter(each.rater for each in stored.assignments)
        self._named = defaultdict[str, dict[str, None]](dict)
        self.added = 0

    def take(self, lines: Sequence[Line]) -> list[str]:
        """Returns what happened to whom."""
        by_rater = defaultdict[str, list[Line]](list)
        for line in sorted(lines, key=lambda line: not line.rejected):  # so that work done again replaces rejected work
            if line.item and not line.answer and not line.rejected:
                self._outcome["without an answer"] += 1
            elif ids := self._ids(line):
                for id in ids:
                    by_rater[id].append(line)
                if line.item:
                    self._take_answer(ids[0], line)
            else:
                self._outcome["about people who have not rated here"] += 1
        for id, own in by_rater.items():
            self._take_standing(self._raters[id], own)
        return [f"{what}: {_listed(list(names))}." for what, names in self._named.items()]

    def _ids(self, line: Line) -> list[str]:
        """One for an answer. A line about a rater also finds those who typed its id as their name."""
        ids = self._spellings.matches(line.rater)
        if len(ids) > 1 and line.item:
            stored = {id: self._known[id, line.item].answer for id in ids if (id, line.item) in self._known}
            ids = [id for id, answer in stored.items() if answer == meaning(line.answer)][:1] or [*stored] or ids
        if len(ids) > 1 or (not ids and line.item and re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", line.rater)):
            raise InputError(
                f"{line.where}: cannot tell who the rater {line.rater!r} is. A spreadsheet may have shortened the id: "
                "use the file as it came, or open its column as text."
            )
        if not line.item:
            return ids or [id for id, rater in self._raters.items() if rater.name.lower() == line.rater.lower()]
        if not ids and line.answer:
            self._put(Rater(line.rater, line.name))
            self._spellings.add(line.rater)
            return [line.rater]
        return ids

    def _take_answer(self, rater: str, line: Line) -> None:
        earlier, answer = self._known.get((rater, line.item)), meaning(line.answer)
        if not earlier and line.item not in self._items.by_id:
            raise InputError(f"{line.where}: this study has no item {line.item!r}. Have its texts changed since?")
        item = self._items.by_id.get(line.item) or self._database.item(line.item)
        is_valid, is_here = answer in ANSWERS[item.task], bool(earlier and earlier.answer)
        if line.rejected:
            self._outcome["rejected on the platform"] += 1
            if earlier and is_here and (earlier.token or not is_valid or earlier.answer == answer):
                self._store(earlier._replace(rejected=True))
            if is_here or not is_valid:
                return
        elif not is_valid:
            allowed = "a, b or tie" if item.task == CHOICE else f"1 to 6, or {', '.join(SCALE)}"
            raise InputError(f"{line.where}: {line.answer[:40]!r} is no answer to this item. Give {allowed}.")
        elif earlier and is_here and not (earlier.rejected and line.rejected is False):
            if earlier.rejected or earlier.answer == answer:
                self._outcome["rejected before" if earlier.rejected else "already here"] += 1
            elif earlier.token:
                self._outcome["that differ from the rater's newest answer here, which stands"] += 1
            else:
                raise InputError(f"{line.where}: {line.rater!r} has already given this item {earlier.answer!r}.")
            return
        self._positions[rater] += not earlier
        new = earlier or Assignment(rater, self._positions[rater], item.task, item.id)
        self._database.keep(item)
        self._store(new._replace(answer=answer, seconds=line.seconds, rejected=bool(line.rejected)))
        self.added += not line.rejected

    def _take_standing(self, rater: Rater, lines: Sequence[Line]) -> None:
        """A file can leave a rater out. It cannot undo the owner's choice, as it may be older than that."""
        verdicts, left_out = {line.rejected for line in lines if not line.item}, {line.left_out for line in lines}
        if True in verdicts and not rater.rejected:
            rater, what = rater._replace(rejected=True), "Left out, as the platform says"
        elif False in verdicts and True not in verdicts and rater.rejected:
            rater, what = rater._replace(rejected=False), "No longer rejected"
        elif True in left_out and rater.counts:
            rater, what = rater._replace(left_out=True), "Left out, as the file says"
        elif False in left_out and True not in left_out and not rater.counts:
            what = "Still left out, though the file says otherwise (use “Take back in”)"
        else:
            return
        self._put(rater)
        self._named[what][rater.id] = None

    def _put(self, rater: Rater) -> None:
        self._raters[rater.id] = rater
        self._database.put_rater(rater)

    def _store(self, assignment: Assignment) -> None:
        self._known[assignment.rater, assignment.item] = assignment
        self._database.put(assignment)


class _Spellings:
    """Ids as a spreadsheet gives them back: 001 as 1, 440012345678 as 4.40012E+11, Dana as dana."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._alike, self._numbers = defaultdict[str | Decimal, list[str]](list), dict[str, Decimal]()
        self._rounded = dict[str, list[str]]()
        for id in ids:
            self.add(id)

    def add(self, id: str) -> None:
        self._alike[key := _key(id)].append(id)
        if isinstance(key, Decimal):
            self._numbers[id] = key

    def matches(self, typed: str) -> list[str]:
        alike, found = self._alike.get(key := _key(typed), []), _NUMBER.fullmatch(typed)
        if alike or not found or not isinstance(key, Decimal):
            return [typed] if typed in alike else alike
        if found["exponent"]:
            lost = key.adjusted() - max(len(key.as_tuple().digits) - 1, 2)
        elif (lost := key.adjusted() + 1 - _DIGITS_KEPT) <= 0 or int(key) % 10**lost:
            return []
        if typed not in self._rounded:
            self._rounded[typed] = [id for id, number in self._numbers.items() if abs(number - key) < 10**lost]
        return self._rounded[typed]


def _key(id: str) -> str | Decimal:
    return Decimal(id.replace(",", ".")) if _NUMBER.fullmatch(id) else unicodedata.normalize("NFKC", id).casefold()


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
