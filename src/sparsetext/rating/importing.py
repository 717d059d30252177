"""Adding a CSV file as a platform or a spreadsheet saves it. No answer counts twice, and no rejected one at all."""

import json
import re
import tempfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.common.spreadsheets import unguarded
from sparsetext.data import values
from sparsetext.data.formats import read_file
from sparsetext.data.reading import Findings, ReadOptions, counted
from sparsetext.rating.database import Assignment, Database, Rater, new_rater
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, TYPICALITY, Items

_ITEM = "item", "input.item", "input.\ufeffitem"  # the last is what a platform makes of items.csv
_RATER = "rater", "workerid", "worker_id", "worker id", "_worker_id", "participant id", "participant_id", "prolific_pid"
_ANSWER = tuple(start + name for start in ("", "answer.") for name in ("answer", "rating", "choice"))
_SECONDS = "seconds", "worktimeinseconds"
_STATUS = "assignmentstatus", "status"
_PACKED = "answer.taskanswers"
_LAYOUTS = (*product(_ITEM, _RATER, _ANSWER), *product(_RATER, (*_ITEM, *_STATUS, "left_out")))
_IS_REJECTED = {
    **dict.fromkeys(["rejected", "returned", "timed out", "screened out"], True),
    **dict.fromkeys(["approved", "partially approved"], False),
    **dict.fromkeys(["", "submitted", "awaiting review", "active"]),
}
_IS_LEFT_OUT = {**dict.fromkeys(["1", "true", "yes"], True), **dict.fromkeys(["0", "false", "no"], False), "": None}
_SIDES = {"a": "a", "left": "a", "b": "b", "right": "b", "tie": "tie", "equal": "tie"}
_STEPS = {name: step for step, label in zip(ANSWERS[TYPICALITY], SCALE, strict=True) for name in (step, label.lower())}
_NUMBER = re.compile(r"\d{1,40}(?:[.,]0+|(?:[.,]\d{1,20})?e\+?\d{1,3})?", re.IGNORECASE)
_DIGITS_KEPT = 15  # by a spreadsheet
_MOST_NAMES = 10


class Line(NamedTuple):
    """Without an item, it speaks of the rater. None means that the line does not say."""

    where: str
    rater: str
    item: str
    answer: str  # as typed
    seconds: float | None
    name: str
    left_out: bool | None
    rejected: bool | None


class _Columns(ReadOptions):
    def no_layout_error(self, where: str, keys: Iterable[object]) -> InputError:
        return InputError(
            f"{where}: expected 'item', 'rater' and 'answer', or 'rater' and 'status', but found {_some(keys)}. "
            "Rename the columns."
        )


def read_sheet(name: str, content: bytes, encoding: str, outcome: Counter[str]) -> list[Line]:
    if Path(name).suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{name!r} is not a CSV file. Save it as CSV.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        path.write_bytes(content)
        try:
            rows = read_file(path, _Columns(encoding, layouts=_LAYOUTS), Findings())
            return [_line(raw, where.replace(str(path), name), outcome) for raw, where in rows]
        except InputError as error:
            raise InputError(str(error).replace(str(path), name).replace("with --encoding", "below")) from None


def _meaning(typed: str) -> str | None:
    """Of such as 5, 5.0, Typical or "5 - Typical"; or A, "Text B" or tie."""
    typed = _plain(typed)
    parts = re.fullmatch(r"(?:(\d)(?:[.,]0+)?)?[–:.=)( ]*([a-z ]*)\)?", typed)
    steps = {_STEPS.get(part) for part in parts.groups() if part} if parts else set()
    return _SIDES.get(typed.removeprefix("text ")) or (steps.pop() if len(steps) == 1 else None)


def _line(raw: object, where: str, outcome: Counter[str]) -> Line:
    cells = {key: unguarded(str(cell)).strip() for key, cell in values.keyed(raw, where).items()}
    item, rater, seconds, status = (_one(cells, names, where) for names in (_ITEM, _RATER, _SECONDS, _STATUS))
    answer = _answer(cells, where, is_needed=bool(item))
    if not rater and (answer or not item):
        raise InputError(f"{where}: this line needs its rater.")
    if not item and (answer or cells.keys() & _ITEM):
        raise InputError(f"{where}: an answer needs its item, in a column called 'item' or 'Input.item'.")
    left_out = _one(cells, ["left_out"], where).lower().removesuffix(".0")
    if left_out not in _IS_LEFT_OUT:
        raise InputError(f"{where}: 'left_out' can only be 0 or 1.")
    # A requester marks Mechanical Turk's file in its Reject column, and then uploads it there.
    is_marked = cells.get("reject") and "assignmentstatus" in map(_squeezed, cells)
    status = "rejected" if is_marked else _plain(status)
    if status not in _IS_REJECTED:
        outcome[f"with the unknown status {status[:30]!r}, which rejects nothing"] += 1
    about = cells.get("name", ""), _IS_LEFT_OUT[left_out], _IS_REJECTED.get(status)
    return Line(where, rater, item.lower(), answer, _seconds(seconds, where), *about)


def _answer(cells: Mapping[str, str], where: str, is_needed: bool) -> str:
    """A platform's form gives a plain value, a label, or one true among its buttons, and may pack them as JSON."""
    fields = {key: cell for key, cell in cells.items() if key in _ANSWER or key.startswith("answer.")}
    has_columns = bool(fields)
    if packed := fields.pop(_PACKED, ""):
        try:
            fields |= dict(_unpacked("answer", json.loads(packed)))
        except (ValueError, RecursionError):
            raise InputError(f"{where}: 'Answer.taskAnswers' is not JSON. Download the results again.") from None
    answers = {key: cell for key, cell in fields.items() if key in _ANSWER or key.endswith(".label")}
    for key, cell in fields.items():
        button = key.removesuffix(".on").rpartition(".")[2]
        if cell.lower() in ("true", "false") and _meaning(button):
            answers[key] = button if cell.lower() == "true" else ""
    if is_needed and not answers and (any(fields.values()) or not has_columns):
        raise InputError(f"{where}: none of {_some(fields or cells)} is an answer. Call its column or field 'rating'.")
    return _one(answers, list(answers), where)


def _unpacked(key: str, value: JsonValue) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _unpacked(f"{key}.{name.lower()}", inner)
    elif isinstance(value, list) and len(value) < 2:
        for inner in value:
            yield from _unpacked(key, inner)
    else:
        yield key, "" if value is None else str(value).strip()


def _one(cells: Mapping[str, str], names: Sequence[str], where: str) -> str:
    """A spreadsheet's user may have written a column's name in words."""
    wanted = set(map(_squeezed, names))
    columns = {cell.lower(): name for name, cell in cells.items() if cell and _squeezed(name) in wanted}
    if len(columns) > 1:
        raise InputError(f"{where}: the columns {' and '.join(map(repr, columns.values()))} differ. Keep one.")
    return next((cells[name] for name in columns.values()), "")


@lru_cache(1024)
def _squeezed(name: str) -> str:
    return re.sub("[ _-]", "", name)


def _seconds(typed: str, where: str) -> float | None:
    if not typed:
        return None
    if not re.fullmatch(r"\d{1,9}([.,]\d*)?([eE][+-]?\d{1,2})?", typed):
        raise InputError(f"{where}: {typed[:40]!r} is not a number of seconds.")
    return float(typed.replace(",", "."))


def _plain(typed: str) -> str:
    return " ".join(re.sub(r"_|(?<=.)-", " ", unicodedata.normalize("NFKC", typed).lower()).split())


def _some(keys: Iterable[object]) -> str:
    return ", ".join(repr(str(key)[:30]) for key in list(keys)[:12])


class Merge:
    """Within a transaction, a refused file changes nothing."""

    def __init__(self, database: Database, items: Items, outcome: Counter[str]) -> None:
        self._database = database
        self._items = items
        self._outcome = outcome
        stored = database.snapshot()
        self._raters = stored.raters
        self._spellings = _Spellings(stored.raters.values())
        self._known = {(each.rater, each.item): each for each in stored.assignments if not each.expected}
        self._positions = Counter(each.rater for each in stored.assignments)
        self._changes = defaultdict[str, list[str]](list)  # what happened, and to whom
        self._newcomers = dict[str, Line]()  # each with their first line
        self._added = 0

    def take(self, lines: Sequence[Line]) -> str:
        """Returns what the owner is told."""
        by_rater = defaultdict[str, list[Line]](list)
        for line in sorted(lines, key=lambda line: not line.rejected):  # so that work done again replaces rejected work
            if line.item and not line.answer and not line.rejected:
                self._outcome["without an answer"] += 1
            elif ids := self._raters_of(line):
                for id in ids:
                    by_rater[id].append(line)
                if line.item:
                    self._take_answer(ids[0], line)
            else:
                self._outcome["about people who have not rated here"] += 1
        self._check_newcomers()
        for id, their_lines in by_rater.items():
            self._take_standing(self._raters[id], their_lines)
        told = [f"Added {self._added:,} {'answer' if self._added == 1 else 'answers'}."]
        if self._outcome:
            told.append(f"Lines {counted(self._outcome)}.")
        return " ".join(told + [f"{what}: {_listed(names)}." for what, names in self._changes.items()])

    def _raters_of(self, line: Line) -> list[str]:
        """One for an answer. A line about a rater also finds those who typed its id as their name."""
        ids = self._spellings.matches(line.rater)
        if len(ids) > 1 and line.item:
            stored = {id: self._known[id, line.item].answer for id in ids if (id, line.item) in self._known}
            agreeing = [id for id, answer in stored.items() if answer == _meaning(line.answer)]
            ids = agreeing[:1] or list(stored) or ids
        if len(ids) > 1 or (not ids and line.item and re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", line.rater)):
            raise InputError(
                f"{line.where}: cannot tell who the rater {line.rater!r} is. A spreadsheet may have shortened the id: "
                "use the file as it came, or open its column as text."
            )
        if not line.item:
            return ids or [id for id, rater in self._raters.items() if rater.name.lower() == line.rater.lower()]
        if not ids and line.answer:
            rater = new_rater(line.rater, line.name)
            self._put_rater(rater)
            self._spellings.add(rater)
            self._newcomers[rater.id] = line
            return [rater.id]
        return ids

    def _take_answer(self, rater: str, line: Line) -> None:
        earlier = self._known.get((rater, line.item))
        if not earlier and line.item not in self._items.by_id:
            raise InputError(f"{line.where}: this study has no item {line.item!r}. Have its texts changed since?")
        item = self._items.by_id.get(line.item) or self._database.item(line.item)
        answer = _meaning(line.answer)
        is_valid = answer in ANSWERS[item.task]
        if line.rejected:
            self._outcome["rejected on the platform"] += 1
            if earlier and earlier.answer and (earlier.session or not is_valid or earlier.answer == answer):
                self._put_assignment(earlier._replace(rejected=True))
            if (earlier and earlier.answer) or not is_valid:
                return
        elif not is_valid:
            allowed = "a, b or tie" if item.task == CHOICE else f"1 to 6, or {', '.join(SCALE)}"
            raise InputError(f"{line.where}: {line.answer[:40]!r} is no answer to this item. Give {allowed}.")
        elif earlier and earlier.answer and not (earlier.rejected and line.rejected is False):
            if earlier.rejected or earlier.answer == answer:
                self._outcome["rejected before" if earlier.rejected else "already here"] += 1
            elif earlier.session:
                self._outcome["that differ from the rater's newest answer here, which stands"] += 1
            else:
                raise InputError(f"{line.where}: {line.rater!r} has already given this item {earlier.answer!r}.")
            return
        self._positions[rater] += not earlier
        assignment = earlier or Assignment(rater, self._positions[rater], item.task, item.id)
        self._database.add_item(item)
        self._put_assignment(assignment._replace(answer=answer, seconds=line.seconds, rejected=bool(line.rejected)))
        self._added += not line.rejected

    def _check_newcomers(self) -> None:
        """Without the private file that knew their id, a worker is recognised only by their work."""
        work = defaultdict[str, set[tuple[str, str, float | None]]](set)
        for each in self._known.values():
            if each.answer:
                work[each.rater].add((each.item, each.answer, each.seconds))
        unknown = [id for id, rater in self._raters.items() if rater.worker is None and work[id]]
        for old, (new, line) in product(unknown, self._newcomers.items()):
            if work[new] and (work[new] <= work[old] or work[new] >= work[old]):
                raise InputError(
                    f"{line.where}: {line.rater!r} has the answers of {old}, whose id is not known on this machine, so "
                    f"they would count twice. Bring the private folder, or write {old} in place of that id."
                )

    def _take_standing(self, rater: Rater, lines: Sequence[Line]) -> None:
        """A file can leave a rater out. It cannot undo the owner's choice, as it may be older than that."""
        verdicts = {line.rejected for line in lines if not line.item}
        left_out = {line.left_out for line in lines}
        if True in verdicts and not rater.rejected:
            self._put_rater(rater._replace(rejected=True))
            self._changes["Left out, as the platform says"].append(rater.label)
        elif False in verdicts and True not in verdicts and rater.rejected:
            self._put_rater(rater._replace(rejected=False))
            self._changes["No longer rejected"].append(rater.label)
        elif True in left_out and rater.counts:
            self._put_rater(rater._replace(left_out=True))
            self._changes["Left out, as the file says"].append(rater.label)
        elif False in left_out and True not in left_out and not rater.counts:
            self._changes["Still left out, though the file says otherwise (use “Take back in”)"].append(rater.label)

    def _put_rater(self, rater: Rater) -> None:
        self._raters[rater.id] = rater
        self._database.put_rater(rater)

    def _put_assignment(self, assignment: Assignment) -> None:
        self._known[assignment.rater, assignment.item] = assignment
        self._database.put_assignment(assignment)


class _Spellings:
    """Ids as a spreadsheet gives them back: 001 as 1, 440012345678 as 4.40012E+11, Dana as dana."""

    def __init__(self, raters: Iterable[Rater]) -> None:
        self._pseudonyms = dict[str, str]()  # by every id that a file may give
        self._alike = defaultdict[str | Decimal, list[str]](list)
        self._rounded = dict[str, list[str]]()
        for rater in raters:
            self.add(rater)

    def add(self, rater: Rater) -> None:
        for id in {rater.label, rater.id}:
            self._pseudonyms[id] = rater.id
            self._alike[_key(id)].append(rater.id)

    def matches(self, typed: str) -> list[str]:
        """The pseudonyms of those who may be meant."""
        if typed in self._pseudonyms:
            return [self._pseudonyms[typed]]
        key = _key(typed)
        if key in self._alike or not isinstance(key, Decimal):
            return self._alike.get(key, [])
        if "e" in typed.lower():
            lost = key.adjusted() - max(len(key.as_tuple().digits) - 1, 2)
        else:
            lost = key.adjusted() + 1 - _DIGITS_KEPT
            if lost <= 0 or int(key) % 10**lost:
                return []
        if typed not in self._rounded:
            near = [other for other in self._alike if isinstance(other, Decimal) and abs(other - key) < 10**lost]
            self._rounded[typed] = [id for other in near for id in self._alike[other]]
        return self._rounded[typed]


def _key(id: str) -> str | Decimal:
    return Decimal(id.replace(",", ".")) if _NUMBER.fullmatch(id) else unicodedata.normalize("NFKC", id).casefold()


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
