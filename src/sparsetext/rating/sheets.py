"""Items and ratings as CSV, for a crowd platform or a spreadsheet."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.common.spreadsheets import as_csv, unguarded
from sparsetext.data import values
from sparsetext.data.formats import read_file
from sparsetext.data.reading import Findings, ReadOptions
from sparsetext.rating.database import Database, Deal, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, TYPICALITY, Item, Items, Prompt

_ITEM = "item", "input.item"
_RATER = "rater", "workerid", "worker_id", "worker id", "_worker_id", "participant id", "prolific_pid"
_ANSWER = tuple(start + name for start in ("", "answer.") for name in ("answer", "rating", "choice"))
_SECONDS = "seconds", "worktimeinseconds"
_SIDES = {"a": "a", "left": "a", "b": "b", "right": "b", "tie": "tie", "equal": "tie"}
_LABELS = {label.lower(): str(step) for step, label in enumerate(SCALE, 1)}


class _Columns(ReadOptions):
    def no_layout_error(self, where: str, keys: Any) -> InputError:
        found = ", ".join(repr(str(key)[:30]) for key in list(keys)[:12])
        return InputError(f"{where}: expected 'item', 'rater' and 'answer', but found {found}. Rename the columns.")


class Line(NamedTuple):
    where: str
    item: str
    rater: str
    answer: str
    seconds: float | None
    left_out: bool


def items_sheet(items: Sequence[Item], task: str) -> bytes:
    """It is as blind as the pages."""
    header = ["item", "context", *(["text_a", "text_b"] if task == CHOICE else ["text"])]
    return as_csv(header, ([item.id, _flat(item.prompt), *item.texts] for item in items))


def ratings_sheet(database: Database, items: Items) -> bytes:
    """Every answer but the attention checks. A text that the study no longer has names no system."""
    raters = database.raters()

    def line(deal: Deal) -> list[Any]:
        item, rater = database.item(deal.item), raters[deal.rater]
        wrote = ["; ".join(use.row for use in items.uses.get(item.id, ()) if use.side == side) for side in range(2)]
        if item.task == CHOICE and any(wrote):
            wrote = [names or items.baseline for names in wrote]
        answer = int(str(deal.answer)) if item.task == TYPICALITY else deal.answer
        about = [rater.id, rater.name, int(rater.left_out), item.task, item.id, answer, deal.seconds]
        return [*about, *wrote, _flat(item.prompt), *item.texts, *[""] * (2 - len(item.texts))]

    header = ["rater", "name", "left_out", "task", "item", "answer", "seconds"]
    header += ["system_a", "system_b", "context", "text_a", "text_b"]
    return as_csv(header, (line(deal) for deal in database.deals() if deal.answer and not deal.expected))


def read_sheet(path: Path, encoding: str, skipped: Counter[str]) -> Iterator[Line]:
    options = _Columns(encoding, layouts=tuple(product(_ITEM, _RATER, _ANSWER)))
    for raw, where in read_file(path, options, Findings()):
        cells = {key: unguarded(cell).strip() for key, cell in values.keyed(raw, where).items()}
        item, rater, answer, seconds = (_one(cells, names, where) for names in (_ITEM, _RATER, _ANSWER, _SECONDS))
        if cells.get("assignmentstatus", "").lower() == "rejected":
            skipped["rejected on the platform"] += 1
        elif not answer:
            skipped["without an answer"] += 1
        elif not item or not rater:
            raise InputError(f"{where}: an answer needs its item and its rater.")
        elif (left_out := cells.get("left_out", "").lower()) not in ("", "0", "false", "1", "true"):
            raise InputError(f"{where}: 'left_out' can only be 0 or 1.")
        else:
            yield Line(where, item.lower(), rater, answer, _seconds(seconds, where), left_out in ("1", "true"))


def take_in(database: Database, items: Items, lines: Sequence[Line], skipped: Counter[str]) -> int:
    """How many answers were new. Within a transaction, a refused file changes nothing."""
    deals, added = database.deals(), 0
    known, counts = {(d.rater, d.item): d for d in deals if not d.expected}, Counter(d.rater for d in deals)
    for line in lines:
        earlier = known.get((line.rater, line.item))
        if not earlier and line.item not in items.by_id:
            raise InputError(f"{line.where}: this study has no item {line.item!r}. Have its texts changed since?")
        item = items.by_id.get(line.item) or database.item(line.item)
        answer = _answer(line, item.task)
        if earlier and earlier.answer:
            if earlier.answer != answer:
                raise InputError(f"{line.where}: {line.rater!r} has already given this item {earlier.answer!r}.")
            skipped["already here"] += 1
            continue
        counts[line.rater] += not earlier
        deal = earlier or Deal(line.rater, counts[line.rater], item.task, item.id)
        known[line.rater, line.item] = deal = deal._replace(answer=answer, seconds=line.seconds)
        database.add_rater(Rater(line.rater, None, left_out=line.left_out))
        database.keep(item)
        database.put(deal)
        added += 1
    return added


def _flat(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(f"{turn['role']}: {turn['content']}" for turn in prompt)


def _one(cells: Mapping[str, str], names: Sequence[str], where: str) -> str:
    found = {cells[name]: name for name in names if cells.get(name)}
    if len(found) > 1:
        raise InputError(f"{where}: the columns {' and '.join(map(repr, found.values()))} differ. Keep one.")
    return next(iter(found), "")


def _answer(line: Line, task: str) -> str:
    """Such as 5, 5.0, Typical or "5 - Typical"; or A, "Text B" or tie."""
    typed = " ".join(line.answer.lower().replace("_", " ").split())
    if task == CHOICE:
        found = {_SIDES.get(typed.removeprefix("text "))}
    else:
        parts = re.fullmatch(r"(?:(\d)(?:[.,]0+)?)?[-–:.=)( ]*([a-z ]*)\)?", typed)
        found = {_LABELS.get(part, part) for part in parts.groups() if part} if parts else set()
    if len(found) != 1 or (answer := str(found.pop())) not in ANSWERS[task]:
        allowed = "a, b or tie" if task == CHOICE else f"1 to 6, or {', '.join(SCALE)}"
        raise InputError(f"{line.where}: {line.answer[:40]!r} is no answer to this item. Give {allowed}.")
    return answer


def _seconds(typed: str, where: str) -> float | None:
    if not typed:
        return None
    if not re.fullmatch(r"\d{1,9}([.,]\d*)?([eE][+-]?\d{1,2})?", typed):
        raise InputError(f"{where}: {typed[:40]!r} is not a number of seconds.")
    return float(typed.replace(",", "."))
