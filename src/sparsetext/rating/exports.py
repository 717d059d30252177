"""Items, ratings and raters as CSV, for a crowd platform or a spreadsheet. None is written into the study's folder."""

import html
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sparsetext.common.spreadsheets import as_csv
from sparsetext.rating.database import Assignment, Database, Rater, Snapshot
from sparsetext.rating.items import CHOICE, TYPICALITY, Item, Items


class RaterSummary(NamedTuple):
    rater: Rater
    answers: int
    rejected: int
    median_seconds: float | None
    checks: int
    checks_passed: int
    code: str  # one for each task that they finished
    pseudonym: str
    unfinished: str  # the task that they are in the middle of
    void: int  # of their answers, those about texts that the study no longer has


def rater_summaries(stored: Snapshot, items: Items) -> Iterator[RaterSummary]:
    answered = defaultdict[str, list[Assignment]](list)
    waiting = dict[str, str]()  # the task of the last item on our pages, if that has no answer
    for assignment in stored.assignments:
        if assignment.assigned_at:
            waiting[assignment.rater] = "" if assignment.answer else assignment.task
        if assignment.answer:
            answered[assignment.rater].append(assignment)
    codes = defaultdict[str, list[str]](list)
    for finish in stored.finishes:
        codes[finish.rater].append(finish.code)
        if waiting.get(finish.rater) == finish.task:
            del waiting[finish.rater]
    for id, rater in stored.raters.items():
        times = [each.seconds for each in answered[id] if each.seconds is not None]
        yield RaterSummary(
            rater,
            answers=sum(each.is_rating for each in answered[id]),
            rejected=sum(each.rejected for each in answered[id]),
            median_seconds=statistics.median(times) if times else None,
            checks=sum(bool(each.expected) for each in answered[id]),
            checks_passed=sum(each.answer == each.expected for each in answered[id]),
            code=", ".join(dict.fromkeys(codes[id])),
            pseudonym=id,
            unfinished=waiting.get(id, "") if codes[id] else rater.task or "",
            void=sum(each.is_rating and each.item not in items.by_id for each in answered[id]),
        )


def raters_sheet(stored: Snapshot, items: Items) -> bytes:
    header = "rater", "name", "left_out", *RaterSummary._fields[1:]
    rows = ([rater.label, rater.name, int(not rater.counts), *rest] for rater, *rest in rater_summaries(stored, items))
    return as_csv(header, rows)


def ratings_sheet(database: Database, items: Items) -> bytes:
    """Without attention checks and rejected answers. A text that the study no longer has names no system."""
    stored = database.snapshot()
    codes = {summary.rater.id: summary.code for summary in rater_summaries(stored, items)}
    rows = []
    for rating in sorted(stored.assignments, key=lambda each: stored.raters[each.rater].label):
        if rating.is_rating:
            item = database.item(rating.item)
            rater = stored.raters[rating.rater]
            uses = items.uses.get(item.id, ())
            systems = ["; ".join(use.system for use in uses if use.side == side) for side in range(2)]
            if item.task == CHOICE and uses:
                systems = [names or items.baseline for names in systems]
            answer = int(str(rating.answer)) if item.task == TYPICALITY else rating.answer
            about = [rater.label, rater.name, int(not rater.counts), item.task, item.id, answer, rating.seconds]
            texts = item.texts if item.task == CHOICE else (*item.texts, "")
            rows.append([*about, *systems, item.context, *texts, codes[rater.id]])
    header = ["rater", "name", "left_out", "task", "item", "answer", "seconds"]
    return as_csv([*header, "system_a", "system_b", "context", "text_a", "text_b", "code"], rows)


def item_table(
    items: Sequence[Item], task: str, spell: Callable[[str], str] = str
) -> tuple[list[str], list[list[str]]]:
    """A header and rows, as blind as the pages."""
    texts = ["text_a", "text_b"] if task == CHOICE else ["text"]
    return ["item", "context", *texts], [[item.id, *map(spell, [item.context, *item.texts])] for item in items]


def as_html(text: str) -> str:
    """Mechanical Turk pastes cells into a page as they are, and refuses emoji. No sign of a formula is left either."""
    escaped = re.sub(r"[=+@$-]|[^\n -~]", lambda match: f"&#{ord(match[0])};", html.escape(text))
    return escaped.replace("\n", "<br>")
