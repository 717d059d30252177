"""What counts of a rater's work. It follows from all their entries, so the order of imports does not matter."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence

from sparsetext.rating.database import Assignment, Database, Entry, Rater


def set_left_out(database: Database, rater: Rater, is_left_out: bool) -> None:
    """The owner's own decision."""
    database.add_entry(Entry(None, rater.id, time.time(), decision="left out" if is_left_out else "taken in"))
    settle(database, rater)


def set_taken_back(database: Database, source: str, is_taken_back: bool) -> None:
    database.mark_import(source, is_taken_back)
    raters = database.raters()
    for id in database.raters_in(source):
        settle(database, raters[id])


def entries_by_item(database: Database, rater: Rater) -> defaultdict[str, list[Entry]]:
    """Those about the rater are under the empty id."""
    by_item = defaultdict[str, list[Entry]](list)
    for entry in database.entries(rater.id):
        by_item[entry.item].append(entry)
    return by_item


def is_rejected(entries: Sequence[Entry], answer: str | None = None) -> bool:
    """By the newest decision on that answer, or on any. Work that was done again has decisions of its own.

    A platform can turn a rejection into an approval, but not the reverse. So with no times, an approval is the newer.
    """
    about = [entry for entry in entries if not answer or entry.answer in (None, answer)]
    rejections = [entry for entry in about if entry.decision == "rejected"]
    if not rejections:
        return False
    rejected_at = max(entry.decided_at or 0 for entry in rejections)
    approved_at = max((entry.decided_at or math.inf for entry in about if entry.decision == "approved"), default=-1)
    taken_in_at = max((entry.stored_at for entry in about if entry.decision == "taken in"), default=-1)
    return approved_at < rejected_at and taken_in_at < (rejected_at or rejections[0].stored_at)


def settle(database: Database, rater: Rater) -> Rater:
    """Brings the rater's row and imported answers into line with their entries. An answer on our pages stands."""
    by_item = entries_by_item(database, rater)
    about_rater = by_item.pop("", [])
    choices = [entry.decision for entry in about_rater if entry.decision in ("left out", "taken in")]
    rater = rater._replace(left_out=choices[-1:] == ["left out"], rejected=is_rejected(about_rater))
    database.put_rater(rater)

    assignments = database.assignments(rater.id)
    positions = itertools.count(assignments[-1].position + 1 if assignments else 1)
    stored = {each.item: each for each in assignments if not each.expected}
    for item in [*{**stored, **by_item}]:
        entries = by_item[item]
        assignment = stored.get(item)
        answers = [entry for entry in entries if entry.answer]
        if assignment and assignment.session:
            database.put_assignment(assignment._replace(rejected=is_rejected(entries)))
        elif answers:
            rejected = {answer: is_rejected(entries, answer) for answer in {entry.answer for entry in answers}}
            first = min(answers, key=lambda entry: rejected[entry.answer])
            assignment = assignment or Assignment(rater.id, next(positions), database.item(item).task, item)
            database.put_assignment(
                assignment._replace(answer=first.answer, seconds=first.seconds, rejected=rejected[first.answer])
            )
        elif assignment and assignment.assigned_at:  # it waits for an answer on our pages
            database.put_assignment(assignment._replace(answer=None, seconds=None, rejected=False))
        elif assignment:
            database.remove_assignment(assignment)
    return rater
