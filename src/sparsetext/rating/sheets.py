"""Reading a CSV file of ratings or of raters, as a platform or a spreadsheet saves it."""

import json
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.common.spreadsheets import unguarded
from sparsetext.data import values
from sparsetext.data.formats import read_file
from sparsetext.data.reading import Findings, ReadOptions
from sparsetext.rating.items import ANSWERS, SCALE, TYPICALITY

_ITEM = "item", "input.item", "input.\ufeffitem"  # the last is what a platform makes of items.csv
_RATER = "rater", "workerid", "worker_id", "worker id", "_worker_id", "participant id", "participant_id", "prolific_pid"
_ANSWER = tuple(start + name for start in ("", "answer.") for name in ("answer", "rating", "choice"))
_SECONDS, _STATUS = ("seconds", "worktimeinseconds"), ("assignmentstatus", "status")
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
    def no_layout_error(self, where: str, keys: Any) -> InputError:
        return InputError(
            f"{where}: expected 'item', 'rater' and 'answer', or 'rater' and 'status', but found {_some(keys)}. "
            "Rename the columns."
        )


def read_sheet(name: str, content: bytes, encoding: str, outcome: Counter[str]) -> list[Line]:
    if Path(name).suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{name!r} is not a CSV file. Save it as CSV.")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "ratings.csv")).write_bytes(content)
        try:
            rows = read_file(path, _Columns(encoding, layouts=_LAYOUTS), Findings())
            return [_line(raw, where.replace(str(path), name), outcome) for raw, where in rows]
        except InputError as error:
            raise InputError(str(error).replace(str(path), name).replace("with --encoding", "below")) from None


def meaning(typed: str) -> str | None:
    """Of such as 5, 5.0, Typical or "5 - Typical"; or A, "Text B" or tie."""
    typed = _plain(typed)
    parts = re.fullmatch(r"(?:(\d)(?:[.,]0+)?)?[–:.=)( ]*([a-z ]*)\)?", typed)
    steps = {_STEPS.get(part) for part in parts.groups() if part} if parts else set()
    return _SIDES.get(typed.removeprefix("text ")) or (steps.pop() if len(steps) == 1 else None)


def _line(raw: Any, where: str, outcome: Counter[str]) -> Line:
    cells = {key: unguarded(str(cell)).strip() for key, cell in values.keyed(raw, where).items()}
    item, rater, seconds, status = (_one(cells, names, where) for names in (_ITEM, _RATER, _SECONDS, _STATUS))
    answer = _answer(cells, where, is_needed=bool(item))
    if not rater and (answer or not item):
        raise InputError(f"{where}: this line needs its rater.")
    if not item and (answer or cells.keys() & _ITEM):
        raise InputError(f"{where}: an answer needs its item, in a column called 'item' or 'Input.item'.")
    if (left_out := _one(cells, ["left_out"], where).lower().removesuffix(".0")) not in _IS_LEFT_OUT:
        raise InputError(f"{where}: 'left_out' can only be 0 or 1.")
    # A requester marks Mechanical Turk's file in its Reject column, and then uploads it there.
    is_marked = cells.get("reject") and "assignmentstatus" in map(_squeezed, cells)
    if (status := "rejected" if is_marked else _plain(status)) not in _IS_REJECTED:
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
    found = {key: cell for key, cell in fields.items() if key in _ANSWER or key.endswith(".label")}
    for key, cell in fields.items():
        if cell.lower() in ("true", "false") and meaning(button := key.removesuffix(".on").rpartition(".")[2]):
            found[key] = button if cell.lower() == "true" else ""
    if is_needed and not found and (any(fields.values()) or not has_columns):
        raise InputError(f"{where}: none of {_some(fields or cells)} is an answer. Call its column or field 'rating'.")
    return _one(found, list(found), where)


def _unpacked(key: str, value: Any) -> Iterator[tuple[str, str]]:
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
    found = {cell.lower(): name for name, cell in cells.items() if cell and _squeezed(name) in wanted}
    if len(found) > 1:
        raise InputError(f"{where}: the columns {' and '.join(map(repr, found.values()))} differ. Keep one.")
    return next((cells[name] for name in found.values()), "")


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


def _some(keys: Any) -> str:
    return ", ".join(repr(str(key)[:30]) for key in list(keys)[:12])
