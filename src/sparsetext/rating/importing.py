"""Adding a file's lines to the ratings. No answer counts twice, and no rejected one at all."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from sparsetext.common.errors import InputError
from sparsetext.data.reading import counted, some_of
from sparsetext.rating.database import Database, Decision, Entry, Rater, new_rater
from sparsetext.rating.decisions import entries_by_item, is_rejected, settle
from sparsetext.rating.ids import FRAGILE, ROUNDED, Spellings
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, Items
from sparsetext.rating.sheets import Line, Sheet


class UnconfirmedRatersError(InputError):
    """The owner has to say that the file's new raters are new."""


class Merge:
    """Within a transaction, a refused file changes nothing."""

    def __init__(self, database: Database, items: Items) -> None:
        self._database = database
        self._items = items
        self._source = secrets.token_hex(8)
        self._now = time.time()
        stored = database.snapshot()
        self._known = stored.raters
        self._before = {(each.rater, each.item): each for each in stored.assignments if not each.expected}
        self._raters = database.raters()
        self._spellings = Spellings({id: rater.known_as for id, rater in self._raters.items()})
        self._outcome = Counter[str]()  # of lines
        self._changes = defaultdict[str, list[str]](list)  # what happened, and to whom
        self._added = set[tuple[str, str]]()

    def take(self, sheet: Sheet, are_new_confirmed: bool = False) -> str:
        """Returns what the owner is told."""
        self._outcome.update(sheet.skipped)
        self._database.add_import(self._source, sheet.name, self._now)
        by_rater = defaultdict[str, list[Line]](list)
        for line in sheet.lines:
            for id in self._raters_of(line):
                by_rater[id].append(line)
        if not are_new_confirmed:
            self._check_spellings(by_rater)
        for id, lines in by_rater.items():
            before = self._raters[id]
            for entry in self._entries(before, lines):
                self._database.add_entry(entry)
            after = settle(self._database, before)
            self._count_answers(after, lines)
            self._note_standing(before, after, lines)
        self._check_lost_ids(by_rater)
        told = [f"Added {len(self._added):,} {'answer' if len(self._added) == 1 else 'answers'}."]
        if self._outcome:
            told.append(f"Lines {counted(self._outcome)}.")
        return " ".join(told + [f"{what}: {some_of(names)}." for what, names in self._changes.items()])

    def _raters_of(self, line: Line) -> list[str]:
        """One for an answer. A line about a rater is about all who gave just that id."""
        ids = self._spellings.matches(line.rater)
        if line.item:
            stored = [id for id in ids if (id, line.item) in self._before]
            ids = [id for id in stored if self._before[id, line.item].answer == line.answer][:1] or stored or ids
        if len({self._raters[id].known_as for id in ids}) > 1 or (not ids and ROUNDED.fullmatch(line.rater)):
            raise InputError(
                f"{line.where}: cannot tell who the rater {line.rater!r} is. A spreadsheet may have shortened the id: "
                "use the file as it came, or open its column as text."
            )
        if ids:
            return ids[:1] if line.item else ids
        rater = new_rater(line.rater, line.name)  # also for a decision alone, as their answers may come later
        self._raters[rater.id] = rater
        self._spellings.add(rater.id, rater.known_as)
        return [rater.id]

    def _check_spellings(self, by_rater: dict[str, list[Line]]) -> None:
        matter = {id for id, lines in by_rater.items() if any(line.item or line.is_against for line in lines)}
        new = [rater.known_as for id, rater in self._raters.items() if id in matter and id not in self._known]
        absent = [
            rater.known_as
            for id, rater in self._raters.items()
            if id not in by_rater and (id in self._known or not rater.counts) and FRAGILE.search(rater.known_as)
        ]
        if new and absent:
            raise UnconfirmedRatersError(
                f"These raters are new: {some_of(new)}. The file lacks these, whose ids a spreadsheet can change: "
                f"{some_of(absent)}. If one person is in both lists, mend their id in the file. If not, import it "
                "again under “Files”, and tick “The new raters are other people”."
            )

    def _entries(self, rater: Rater, lines: Sequence[Line]) -> Iterator[Entry]:
        """Our exports may be older than the owner's choice, so a file leaves out only one who was never out."""
        entry = Entry(self._source, rater.id, self._now)
        earlier = {each.decision for each in self._database.entries(rater.id) if not each.item}
        if any(line.left_out for line in lines) and not earlier & {"left out", "rejected"}:
            yield entry._replace(decision="left out")
        rejected = {(line.item, line.answer) for line in lines if line.rejected}
        for line in lines:
            decision: Decision | None = None
            if line.rejected:
                decision = "rejected"
            elif line.rejected is False and (line.item, line.answer) not in rejected:
                decision = "approved"
            answer = self._checked_answer(rater, line) if line.item else None
            if answer or decision:
                about = entry._replace(item=line.item, answer=answer, seconds=line.seconds)
                yield about._replace(decision=decision, decided_at=line.decided_at)

    def _checked_answer(self, rater: Rater, line: Line) -> str | None:
        """Rejected work may hold anything."""
        if (rater.id, line.item) not in self._before and line.item not in self._items.by_id:
            raise InputError(f"{line.where}: this study has no item {line.item!r}. Have its texts changed since?")
        item = self._items.by_id.get(line.item) or self._database.item(line.item)
        if line.answer in ANSWERS[item.task]:
            self._database.add_item(item)
            return line.answer
        if line.rejected:
            return None
        allowed = "a, b or tie" if item.task == CHOICE else f"1 to 6, or {', '.join(SCALE)}"
        raise InputError(f"{line.where}: {line.typed[:40]!r} is no answer to this item. Give {allowed}.")

    def _count_answers(self, rater: Rater, lines: Sequence[Line]) -> None:
        entries = entries_by_item(self._database, rater)
        standing = {each.item: each for each in self._database.assignments(rater.id) if not each.expected}
        lines = [line for line in lines if line.item]
        answers = {(line.item, line.answer) for line in lines}
        rejected = {(item, answer) for item, answer in answers if is_rejected(entries[item], answer)}
        for line in lines:
            key = rater.id, line.item
            if (line.item, line.answer) in rejected:
                self._outcome["rejected on the platform" if line.rejected else "rejected before"] += 1
            elif line.rejected:
                self._outcome["whose rejection was overturned by an approval"] += 1
            elif standing[line.item].answer == line.answer:
                earlier = self._before.get(key)
                if key in self._added or (earlier and earlier.is_rating and earlier.answer == line.answer):
                    self._outcome["already here"] += 1
                else:
                    self._added.add(key)
            elif standing[line.item].session:
                self._outcome["that differ from the rater's newest answer here, which stands"] += 1
            else:
                raise InputError(
                    f"{line.where}: {line.rater!r} has already given this item {standing[line.item].answer!r}. "
                    "If an earlier import was wrong, take it back first."
                )

    def _note_standing(self, before: Rater, after: Rater, lines: Sequence[Line]) -> None:
        is_new = after.id not in self._known
        if is_new and not any(line.item for line in lines):
            self._outcome["about people who have not rated here, kept in case they do"] += len(lines)
            return
        if is_new:
            self._changes["New raters"].append(after.label)
        if after.rejected and (is_new or not before.rejected):
            change = "Left out, as the platform says"
        elif after.left_out and (is_new or not before.left_out):
            change = "Left out, as the file says"
        elif before.rejected and after.counts:
            change = "No longer rejected"
        elif after.counts and any(line.is_against for line in lines):
            change = "Still counted, as a newer decision took them back in (use “Leave out”)"
        elif not after.counts and any(line.left_out is False for line in lines):
            change = "Still left out, though the file says otherwise (use “Take back in”)"
        else:
            return
        self._changes[change].append(after.label)

    def _check_lost_ids(self, by_rater: dict[str, list[Line]]) -> None:
        """Without the private file that knew their id, a worker is recognised only by their work."""

        def work_of(id: str) -> set[tuple[str, str | None, float | None]]:
            answered = (each for each in self._database.assignments(id) if each.answer and not each.expected)
            return {(each.item, each.answer, each.seconds) for each in answered}

        lost = {id: work_of(id) for id, rater in self._known.items() if rater.worker is None}
        newcomers = {id: work_of(id) for id in by_rater if lost and id not in self._known}
        for (old, old_work), (new, new_work) in product(lost.items(), newcomers.items()):
            if old_work and new_work and (new_work <= old_work or new_work >= old_work):
                line = by_rater[new][0]
                raise InputError(
                    f"{line.where}: {line.rater!r} has the answers of {old}, whose id is not known on this machine, so "
                    f"they would count twice. Bring the private folder, or write {old} in place of that id."
                )
