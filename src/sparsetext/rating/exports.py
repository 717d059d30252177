"""Items, ratings and raters as CSV, for a crowd platform or a spreadsheet."""

import csv
import html
import io
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sparsetext.common.spreadsheets import as_csv
from sparsetext.rating.database import Assignment, Database, Rater, Snapshot
from sparsetext.rating.items import CHOICE, TYPICALITY, Item, Items


class RaterSummary(NamedTuple):
    rater: Rater
    answers: int
    rejected: int
    seconds: float | None  # the median
    checks: int
    passed: int
    code: str  # one for each task that they finished


def rater_summaries(stored: Snapshot) -> dict[str, RaterSummary]:
    answered, codes = defaultdict[str, list[Assignment]](list), defaultdict[str, dict[str, None]](dict)
    for each in stored.assignments:
        answered[each.rater] += [each] if each.answer else []
    for finish in stored.finishes:
        codes[finish.rater][finish.code] = None

    def summary(rater: Rater, own: list[Assignment]) -> RaterSummary:
        times, checks = [each.seconds for each in own if each.seconds is not None], [e for e in own if e.expected]
        counts = sum(each.is_rating for each in own), sum(each.rejected for each in own)
        passed = sum(each.answer == each.expected for each in checks)
        median = statistics.median(times) if times else None
        return RaterSummary(rater, *counts, median, len(checks), passed, ", ".join(codes[rater.id]))

    return {id: summary(rater, answered[id]) for id, rater in stored.raters.items()}


def raters_sheet(stored: Snapshot) -> bytes:
    header = "rater", "name", "left_out", "answers", "rejected", "median_seconds", "checks", "checks_passed", "code"
    summaries = rater_summaries(stored).values()
    return as_csv(header, ([rater.id, rater.name, int(not rater.counts), *rest] for rater, *rest in summaries))


def ratings_sheet(database: Database, items: Items) -> bytes:
    """Without attention checks and rejected answers. A text that the study no longer has names no system."""
    summaries = rater_summaries(stored := database.snapshot())

    def line(each: Assignment) -> list[Any]:
        item, rater = database.item(each.item), stored.raters[each.rater]
        wrote = ["; ".join(use.row for use in items.uses.get(item.id, ()) if use.side == side) for side in range(2)]
        if item.task == CHOICE and any(wrote):
            wrote = [names or items.baseline for names in wrote]
        answer = int(str(each.answer)) if item.task == TYPICALITY else each.answer
        about = [rater.id, rater.name, int(not rater.counts), item.task, item.id, answer, each.seconds]
        return [*about, *wrote, item.context, *[*item.texts, ""][:2], summaries[rater.id].code]

    header = ["rater", "name", "left_out", "task", "item", "answer", "seconds"]
    header += ["system_a", "system_b", "context", "text_a", "text_b", "code"]
    return as_csv(header, (line(each) for each in stored.assignments if each.is_rating))


def items_sheet(items: Sequence[Item], task: str) -> bytes:
    """For a spreadsheet. It is as blind as the pages."""
    header, *rows = _item_table(items, task, str)
    return as_csv(header, rows)


def upload_sheet(items: Sequence[Item], task: str, as_html: bool) -> bytes:
    """For a platform, which would show a spreadsheet's apostrophes and take its byte-order mark for part of a name."""
    out = io.StringIO()
    csv.writer(out).writerows(_item_table(items, task, _html if as_html else str))
    return out.getvalue().encode()


def _item_table(items: Sequence[Item], task: str, spelled: Callable[[str], str]) -> list[list[str]]:
    header = ["item", "context", *(["text_a", "text_b"] if task == CHOICE else ["text"])]
    return [header, *([item.id, *map(spelled, [item.context, *item.texts])] for item in items)]


def _html(text: str) -> str:
    """Mechanical Turk pastes cells into a page as they are, and refuses emoji. No cell opens as a formula either."""
    escaped = re.sub(r"^[=+@-]|[^\n -~]|\$", lambda found: f"&#{ord(found[0])};", html.escape(text))
    return escaped.replace("\n", "<br>")
