"""Reading a CSV file of answers or decisions, as a platform or a spreadsheet saves it."""

import json
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.common.spreadsheets import unguarded
from sparsetext.data import values
from sparsetext.data.formats import read_file
from sparsetext.data.reading import Findings, ReadOptions
from sparsetext.rating.ids import ID_KEYS, squeezed
from sparsetext.rating.items import ANSWERS, SCALE, TYPICALITY

_ITEM = "item", "input.item", "input.\ufeffitem"  # the last is what a platform makes of items.csv
_ANSWER = tuple(start + name for start in ("", "answer.") for name in ("answer", "rating", "choice"))
_SECONDS = "seconds", "worktimeinseconds"
_STATUS = "assignmentstatus", "status"
_DECIDED_AT = {True: ("rejectiontime", "reviewedat"), False: ("approvaltime", "reviewedat"), None: ()}
_PACKED = "answer.taskanswers"
_LAYOUTS = (*product(_ITEM, ID_KEYS, _ANSWER), *product(ID_KEYS, (*_ITEM, *_STATUS, "left_out")))
_IS_REJECTED = {
    **dict.fromkeys(["rejected", "returned", "timed out", "screened out"], True),
    **dict.fromkeys(["approved", "partially approved"], False),
    **dict.fromkeys(["", "submitted", "awaiting review", "active"]),
}
_IS_LEFT_OUT = {**dict.fromkeys(["1", "true", "yes"], True), **dict.fromkeys(["0", "false", "no"], False), "": None}
_SIDES = {"a": "a", "left": "a", "b": "b", "right": "b", "tie": "tie", "equal": "tie"}
_STEPS = {name: step for step, label in zip(ANSWERS[TYPICALITY], SCALE, strict=True) for name in (step, label.lower())}
_THOUSANDS = re.compile(r"[1-9]\d{,2}([.,])\d{3}")


class Line(NamedTuple):
    """Without an item, it speaks of the rater. None means that the line does not say."""

    where: str
    rater: str
    item: str
    typed: str
    answer: str | None  # what was typed, if it is an answer in either task
    seconds: float | None
    name: str
    left_out: bool | None
    rejected: bool | None
    decided_at: float | None

    @property
    def is_against(self) -> bool:
        """The rater, and not one answer."""
        return bool(self.left_out or (self.rejected and not self.item))


class Sheet(NamedTuple):
    name: str
    lines: list[Line]
    skipped: Counter[str]  # lines, or what they say, by the reason


class _Columns(ReadOptions):
    def no_layout_error(self, where: str, keys: Iterable[object]) -> InputError:
        return InputError(
            f"{where}: expected 'item', 'rater' and 'answer', or 'rater' and 'status', but found {_some(keys)}. "
            "Rename the columns."
        )


def read_sheet(name: str, content: bytes, encoding: str) -> Sheet:
    rows = _rows(name, content, encoding)
    decimal_mark = _decimal_mark([_one(cells, _SECONDS, where) for cells, where in rows])
    sheet = Sheet(name, [], Counter())
    for cells, where in rows:
        line = _line(cells, where, decimal_mark, sheet.skipped)
        if line.rater and (line.typed or line.rejected or not line.item):
            sheet.lines.append(line)
        else:
            sheet.skipped["without an answer"] += 1
    return sheet


def _rows(name: str, content: bytes, encoding: str) -> list[tuple[dict[str, str], str]]:
    """Each row's cells by their column, and where it stands."""
    if Path(name).suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{name!r} is not a CSV file. Save it as CSV.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        path.write_bytes(content)
        rows = []
        try:
            for raw, where in read_file(path, _Columns(encoding, layouts=_LAYOUTS), Findings()):
                cells = {key: unguarded(str(cell)).strip() for key, cell in values.keyed(raw, where).items()}
                rows.append((cells, where.replace(str(path), name)))
        except InputError as error:
            raise InputError(str(error).replace(str(path), name).replace("with --encoding", "below")) from None
        return rows


def _meaning(typed: str) -> str | None:
    """Of such as 5, 5.0, Typical or "5 - Typical"; or A, "Text B" or tie."""
    typed = _plain(typed)
    parts = re.fullmatch(r"(?:(\d)(?:[.,]0+)?)?[–:.=)( ]*([a-z ]*)\)?", typed)
    steps = {_STEPS.get(part) for part in parts.groups() if part} if parts else set()
    return _SIDES.get(typed.removeprefix("text ")) or (steps.pop() if len(steps) == 1 else None)


def _line(cells: Mapping[str, str], where: str, decimal_mark: str, skipped: Counter[str]) -> Line:
    item, rater, seconds, status = (_one(cells, names, where) for names in (_ITEM, ID_KEYS, _SECONDS, _STATUS))
    answer = _answer(cells, where, is_needed=bool(item))
    if not rater and (answer or not item):
        raise InputError(f"{where}: this line needs its rater.")
    if not item and (answer or cells.keys() & _ITEM):
        raise InputError(f"{where}: an answer needs its item, in a column called 'item' or 'Input.item'.")
    left_out = _one(cells, ["left_out"], where).lower().removesuffix(".0")
    if left_out not in _IS_LEFT_OUT:
        raise InputError(f"{where}: 'left_out' can only be 0 or 1.")
    # A requester marks Mechanical Turk's file in its Reject column, and then uploads it there.
    is_marked = cells.get("reject") and "assignmentstatus" in map(squeezed, cells)
    status = "rejected" if is_marked else _plain(status)
    if status not in _IS_REJECTED:
        skipped[f"with the unknown status {status[:30]!r}, which rejects nothing"] += 1
    rejected = _IS_REJECTED.get(status)
    return Line(
        where,
        rater,
        item.lower(),
        typed=answer,
        answer=_meaning(answer),
        seconds=_seconds(seconds, decimal_mark, where),
        name=cells.get("name", ""),
        left_out=_IS_LEFT_OUT[left_out],
        rejected=rejected,
        decided_at=_moment(_one(cells, _DECIDED_AT[rejected], where)),
    )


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
    columns = {cells[name].lower(): name for name in _columns_called(tuple(names), tuple(cells)) if cells[name]}
    if len(columns) > 1:
        raise InputError(f"{where}: the columns {' and '.join(map(repr, columns.values()))} differ. Keep one.")
    return next((cells[name] for name in columns.values()), "")


@lru_cache(1024)
def _columns_called(names: tuple[str, ...], columns: tuple[str, ...]) -> list[str]:
    wanted = set(map(squeezed, names))
    return [column for column in columns if squeezed(column) in wanted]


def _moment(typed: str) -> float | None:
    """As a platform writes it. A spreadsheet's form, such as 3/5/26, does not say which is the month."""
    try:
        moment = datetime.fromisoformat(typed.removesuffix(" UTC"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _decimal_mark(column: Sequence[str]) -> str:
    """Empty among whole numbers, where 1.200 may be one too."""
    clear = "".join(cell for cell in column if not _THOUSANDS.fullmatch(cell))
    if "," in clear:
        return ","
    return "" if clear.isdecimal() else "."


def _seconds(typed: str, decimal_mark: str, where: str) -> float | None:
    if not typed:
        return None
    if not re.fullmatch(r"\d{1,9}([.,]\d*)?([eE][+-]?\d{1,2})?", typed):
        raise InputError(f"{where}: {typed[:40]!r} is not a number of seconds.")
    grouped = _THOUSANDS.fullmatch(typed)
    if grouped and grouped[1] != decimal_mark:
        whole = typed.replace(grouped[1], "")
        raise InputError(
            f"{where}: {typed!r} seconds can be {whole} or {int(whole) / 1000:g}. "
            "Save that column with no separator of thousands, or with fewer decimals."
        )
    return float(typed.replace(",", "."))


def _plain(typed: str) -> str:
    return " ".join(re.sub(r"_|(?<=.)-", " ", unicodedata.normalize("NFKC", typed).lower()).split())


def _some(keys: Iterable[object]) -> str:
    return ", ".join(repr(str(key)[:30]) for key in list(keys)[:12])
