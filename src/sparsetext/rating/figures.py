"""From a study's ratings to the `ratings` of its result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from sparsetext.common.rating_results import RatedRow, RatedTask
from sparsetext.common.study_results import Study
from sparsetext.rating.judgements import Judgements, agreement, huse_with_intervals, mean_with_interval, rated_pairs
from sparsetext.studies.statistics.proportions import share_interval
from sparsetext.common.text import words
from sparsetext.rating.database import Assignment, Snapshot
from sparsetext.rating.items import ANSWERS, CHOICE, TYPICALITY, Item, Items, true_text
from sparsetext.studies.plan import TRUE_TEXT

_LEAST_RATERS, _LEAST_PROMPTS, _HUSE_PROMPTS, _HUSE_RATINGS = 2, 5, 20, 2
_MEANS = {TYPICALITY: "a mean rating", CHOICE: "a win rate"}


def with_ratings(result: Study, items: Items, stored: Snapshot) -> Study:
    tally, epsilons = Tally(items, stored), {row["name"]: row["epsilon"] for row in result["rows"] if "epsilon" in row}
    return {
        **result,
        "ratings": {
            "tasks": tally.tasks,
            "left_out": sum(not rater.counts for rater in stored.raters.values()),
            "unattached": sum(each.is_rating and each.item not in items.by_id for each in stored.assignments),
            "rows": [tally.row(name, epsilons.get(name)) for name in items.rows],
            "notes": list(tally.notes()),
            "warnings": items.blindness.warnings(),
        },
    }


class Tally:
    """The answers that count, by task and row. Only `row` takes long."""

    def __init__(self, items: Items, stored: Snapshot) -> None:
        self._items, self._stored = items, stored
        counted = [each for each in stored.ratings() if each.item in items.by_id]
        numbers = {id: number for number, id in enumerate(stored.raters)}
        self._entries = defaultdict[tuple[str, str], list[tuple[int, int, float]]](list)
        for each in counted:
            for row, prompt, side in items.uses[each.item]:
                value = _value(str(each.answer), items.by_id[each.item], side)
                self._entries[each.task, row].append((numbers[each.rater], prompt, value))
        by_task = {task: [each for each in counted if each.task == task] for task in ANSWERS}
        self.tasks = {task: _summary(task, own, items) for task, own in by_task.items() if own}
        self._earlier = sum(items.is_earlier(each.item) for each in counted)

    def row(self, name: str, epsilon: float | None) -> RatedRow:
        row: RatedRow = {"name": name, "intervals": {}}
        if TYPICALITY in self.tasks:
            row["rating"] = None
            if self._has_mean(TYPICALITY, name):
                row["rating"], row["intervals"]["rating"] = mean_with_interval(self._answers(TYPICALITY, name), 1, 6)
            if name != TRUE_TEXT and TRUE_TEXT in self._items.rows:
                self._add_huse(row, epsilon)
        if CHOICE in self.tasks and name != self._items.baseline:
            row["win_rate"] = None
            if self._has_mean(CHOICE, name):
                row["win_rate"], row["intervals"]["win_rate"] = self._win_rate(name)
        return row

    def notes(self) -> Iterator[str]:
        """What each missing figure needs, and what does not count."""
        items, raters = self._items, self._stored.raters.values()
        if not self.tasks:
            is_nobody_in = raters and not any(rater.counts for rater in raters)
            yield "All raters are left out, so no answer counts." if is_nobody_in else "No answer counts yet."
        for task, mean in _MEANS.items():
            yield from self._about_task(task, mean)
        yield from self._about_huse()
        if rejected := sum(each.rejected for each in self._stored.assignments):
            yield f"Answers that were rejected on a platform, and do not count: {rejected:,}."
        if self._earlier:
            yield f"Answers that count, but were given when form could still show the true text: {self._earlier:,}."
        if aside := len(items.samples) - len(items.prompts):
            yield f"Prompts set aside, as one's context would show another's true text: {aside:,}."

    def _about_task(self, task: str, mean: str) -> Iterator[str]:
        rows = [row for row in self._items.rows if (task, row) != (CHOICE, self._items.baseline)]
        enough = f"{_LEAST_RATERS} raters and {_LEAST_PROMPTS} prompts"
        if task not in self.tasks:
            yield f"{mean.capitalize()} needs answers in the {task} task, from {enough}."
            return
        if lacking := [row for row in rows if not self._has_mean(task, row)]:
            yield f"Too few ratings for {mean}, which needs {enough}: {'; '.join(lacking)}."
        if self.tasks[task]["agreement"] is None:
            advice = " Ask for 2 or more ratings per item." * (self._stored.settings.ratings_per_item == 1)
            yield f"Agreement in the {task} task needs 2 items with 2 raters each, and answers that vary.{advice}"
        if task == CHOICE and (ties := [f"{row}: {n:,}" for row in rows if (n := sum(self._unasked_ties(row)))]):
            yield f"Prompts with the baseline's very text, which count as ties unasked: {'; '.join(ties)}."

    def _about_huse(self) -> Iterator[str]:
        items = self._items
        rows = [row for row in items.rows if row != TRUE_TEXT]
        enough = f"{_HUSE_PROMPTS} prompts whose true and generated texts have {_HUSE_RATINGS} ratings each"
        if TRUE_TEXT not in items.rows:
            yield "HUSE needs true texts, and this study's prompts have none."
        elif TYPICALITY not in self.tasks:
            yield f"HUSE needs the typicality task, on {enough}."
        else:
            counts = {row: len(self._huse_answers(row)[1]) for row in rows}
            if lacking := [f"{row} has {count}" for row, count in counts.items() if count < _HUSE_PROMPTS]:
                yield f"Too few ratings for HUSE, which needs {enough}: {'; '.join(lacking)}."
            if without := [row for row in rows if "log_prob" not in items.samples[0][row]]:
                yield f"HUSE and HUSE-D need a system's probabilities. These get HUSE-Q alone: {'; '.join(without)}."

    def _answers(self, task: str, row: str, true: Sequence[tuple[int, int, float]] = ()) -> Judgements:
        own = self._entries[task, row]
        raters, prompts, values = np.array([*own, *true], float).reshape(-1, 3).T
        return Judgements(raters.astype(int), prompts.astype(int), values, np.arange(len(values)) < len(own))

    def _has_mean(self, task: str, row: str) -> bool:
        answers = self._answers(task, row)
        return len(set(answers.raters)) >= _LEAST_RATERS and len(set(answers.prompts)) >= _LEAST_PROMPTS

    def _unasked_ties(self, row: str) -> list[bool]:
        """For each prompt that is to be rated."""
        rated = {prompt for _, prompt, _ in self._entries[CHOICE, row]}
        pairs = self._items.of_row(CHOICE, row, self._stored.settings.prompts)
        return [item.is_tie and prompt not in rated for prompt, item in pairs.items()]

    def _win_rate(self, row: str) -> tuple[float, list[float]]:
        """Nobody is asked about equal texts. To leave them out would overstate how far a row is from the baseline."""
        rate, bounds = mean_with_interval(self._answers(CHOICE, row), 0, 1)
        if not any(ties := self._unasked_ties(row)):
            return rate, bounds
        corners = [bound + share * (0.5 - bound) for bound in bounds for share in share_interval(ties)]
        return rate + sum(ties) / len(ties) * (0.5 - rate), [min(corners), max(corners)]

    def _huse_answers(self, row: str) -> tuple[Judgements, np.ndarray, np.ndarray]:
        """Those of the prompts that have enough, with these prompts and their mean ratings."""
        answers = self._answers(TYPICALITY, row, self._entries[TYPICALITY, TRUE_TEXT])
        prompts, means = rated_pairs(answers, _HUSE_RATINGS)
        return answers.only(np.isin(answers.prompts, prompts)), prompts, means

    def _add_huse(self, row: RatedRow, epsilon: float | None) -> None:
        answers, prompts, means = self._huse_answers(row["name"])
        row["huse_q"], log_probs = None, None
        if epsilon is not None:
            row.update({"huse": None, "huse_d": None, "epsilon": epsilon})
            log_probs = {prompt: self._per_word(row["name"], prompt) for prompt in prompts}
        if len(prompts) < _HUSE_PROMPTS:
            return
        figures, intervals = huse_with_intervals(answers, log_probs)
        row["huse_q"] = figures["huse_q"]
        row["intervals"].update(intervals)
        if log_probs:
            row["huse"], row["huse_d"] = figures["huse"], figures["huse_d"]
            row["points"] = np.stack([means, np.array([*log_probs.values()])], -1).tolist()

    def _per_word(self, row: str, prompt: int) -> list[float]:
        sample = self._items.samples[prompt][row]
        pairs = (sample["reference_log_prob"], true_text(sample)), (sample["log_prob"], sample["text"])
        return [log_prob / max(len(words(text)), 1) for log_prob, text in pairs]


def _summary(task: str, ratings: Sequence[Assignment], items: Items) -> RatedTask:
    counts = defaultdict[tuple[str, int], np.ndarray](partial(np.zeros, len(ANSWERS[task]), int))
    sides = dict[tuple[str, int], int]()
    for each in ratings:
        # An item's earlier and present forms are one unit, though their texts may stand on other sides.
        row, prompt, side = items.uses[each.item][0]
        index = ANSWERS[task].index(str(each.answer))
        counts[row, prompt][index if sides.setdefault((row, prompt), side) == side else -1 - index] += 1
    alpha = agreement(np.array([*counts.values()]), is_ordered=task == TYPICALITY)
    return {"answers": len(ratings), "raters": len({each.rater for each in ratings}), "agreement": alpha}


def _value(answer: str, item: Item, side: int) -> float:
    if item.task == TYPICALITY:
        return float(answer)
    return 0.5 if answer == "tie" or item.is_tie else float(answer == "ab"[side])
