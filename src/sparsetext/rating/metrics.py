"""From a study's ratings to the `ratings` of its result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sparsetext.common.text import words
from sparsetext.rating.database import Assignment, Snapshot
from sparsetext.rating.items import ANSWERS, CHOICE, TYPICALITY, Item, Items
from sparsetext.rating.judgements import Judgements, agreement, huse_with_intervals, mean_with_interval, rated_pairs
from sparsetext.studies.result import REFERENCE, RatedSetting, RatedTask, Ratings, Score
from sparsetext.studies.statistics.proportions import share_interval

_LEAST_RATERS, _LEAST_PROMPTS = 2, 5
_HUSE_PROMPTS, _HUSE_RATINGS = 20, 2
_MEANS = {TYPICALITY: "a mean rating", CHOICE: "a win rate"}
_Score = tuple[int, int, float]  # a rater's number, a prompt's number and the value


def tally_ratings(items: Items, stored: Snapshot) -> Ratings:
    tally = Tally(items, stored)
    return Ratings(
        tasks=tally.tasks,
        left_out=sum(not rater.counts for rater in stored.raters.values()),
        unattached=sum(each.is_rating and each.item not in items.by_id for each in stored.assignments),
        rows=[tally.metrics(system) for system in items.systems],
        notes=list(tally.notes()),
        warnings=items.blindness.warnings(),
    )


class Tally:
    """The answers that count, by task and system. Only `metrics` takes long."""

    def __init__(self, items: Items, stored: Snapshot) -> None:
        self._items = items
        self._stored = stored
        self._counted = [each for each in stored.ratings() if each.item in items.by_id]
        numbers = {id: number for number, id in enumerate(stored.raters)}
        self._scores = defaultdict[tuple[str, str], list[_Score]](list)
        for each in self._counted:
            for system, prompt, side in items.uses[each.item]:
                value = _value(str(each.answer), items.by_id[each.item], side)
                self._scores[each.task, system].append((numbers[each.rater], prompt, value))
        by_task = {task: [each for each in self._counted if each.task == task] for task in ANSWERS}
        self.tasks = {task: _summary(task, ratings, items) for task, ratings in by_task.items() if ratings}

    def metrics(self, system: str) -> RatedSetting:
        row = RatedSetting(name=system)
        if TYPICALITY in self.tasks:
            row.scores["rating"] = Score(value=None)
            if self._has_mean(TYPICALITY, system):
                mean, interval = mean_with_interval(self._answers(TYPICALITY, system), 1, 6)
                row.scores["rating"] = Score(value=mean, interval=interval)
            if system != REFERENCE and REFERENCE in self._items.systems:
                self._add_huse(row)
        if CHOICE in self.tasks and system != self._items.baseline:
            rate, bounds = self._win_rate(system) if self._has_mean(CHOICE, system) else (None, None)
            row.scores["win_rate"] = Score(value=rate, interval=bounds)
        return row

    def notes(self) -> Iterator[str]:
        """What each missing metric needs, and what does not count."""
        items = self._items
        raters = self._stored.raters.values()
        if not self.tasks:
            is_nobody_in = raters and not any(rater.counts for rater in raters)
            yield "All raters are left out, so no answer counts." if is_nobody_in else "No answer counts yet."
        for task, mean in _MEANS.items():
            yield from self._about_task(task, mean)
        yield from self._about_huse()
        if rejected := sum(each.rejected for each in self._stored.assignments):
            yield f"Answers that were rejected on a platform, and do not count: {rejected:,}."
        if old := sum(items.has_earlier_form(each.item) for each in self._counted):
            yield f"Answers that count, but were given when form could still show the reference: {old:,}."
        if aside := len(items.samples) - len(items.prompts):
            yield f"Prompts set aside, as one's context would show another's reference: {aside:,}."

    def _about_task(self, task: str, mean: str) -> Iterator[str]:
        systems = [system for system in self._items.systems if (task, system) != (CHOICE, self._items.baseline)]
        enough = f"{_LEAST_RATERS} raters and {_LEAST_PROMPTS} prompts"
        if task not in self.tasks:
            yield f"{mean.capitalize()} needs answers in the {task} task, from {enough}."
            return
        if lacking := [system for system in systems if not self._has_mean(task, system)]:
            yield f"Too few ratings for {mean}, which needs {enough}: {'; '.join(lacking)}."
        if self.tasks[task].agreement is None:
            advice = " Ask for 2 or more ratings per item." if self._stored.settings.ratings_per_item == 1 else ""
            yield f"Agreement in the {task} task needs 2 items with 2 raters each, and answers that vary.{advice}"
        counts = {system: sum(self._unasked_ties(system)) for system in systems if task == CHOICE}
        if ties := [f"{system}: {count:,}" for system, count in counts.items() if count]:
            yield f"Prompts with the baseline's very text, which count as ties unasked: {'; '.join(ties)}."

    def _about_huse(self) -> Iterator[str]:
        systems = [system for system in self._items.systems if system != REFERENCE]
        enough = f"{_HUSE_PROMPTS} prompts whose reference and generated text have {_HUSE_RATINGS} ratings each"
        if REFERENCE not in self._items.systems:
            yield "HUSE needs references, and this study's prompts have none."
        elif TYPICALITY not in self.tasks:
            yield f"HUSE needs the typicality task, on {enough}."
        else:
            counts = {system: len(self._huse_answers(system)[1]) for system in systems}
            if lacking := [f"{system} has {count}" for system, count in counts.items() if count < _HUSE_PROMPTS]:
                yield f"Too few ratings for HUSE, which needs {enough}: {'; '.join(lacking)}."
            if without := [system for system in systems if system not in self._items.epsilons]:
                yield f"HUSE and HUSE-D need a system's probabilities. These get HUSE-Q alone: {'; '.join(without)}."

    def _answers(self, task: str, system: str, of_references: Sequence[_Score] = ()) -> Judgements:
        scores = self._scores[task, system]
        raters, prompts, values = np.array([*scores, *of_references], float).reshape(-1, 3).T
        return Judgements(raters.astype(int), prompts.astype(int), values, np.arange(len(values)) < len(scores))

    def _has_mean(self, task: str, system: str) -> bool:
        answers = self._answers(task, system)
        return len(set(answers.raters)) >= _LEAST_RATERS and len(set(answers.prompts)) >= _LEAST_PROMPTS

    def _unasked_ties(self, system: str) -> list[bool]:
        """For each prompt that can be rated. No setting comes into it, so none can move a result."""
        rated = {prompt for _, prompt, _ in self._scores[CHOICE, system]}
        pairs = self._items.of_system(CHOICE, system)
        return [item.is_tie and prompt not in rated for prompt, item in pairs.items()]

    def _win_rate(self, system: str) -> tuple[float, list[float]]:
        """Nobody is asked about equal texts. To leave them out would overstate the distance from the baseline."""
        rate, bounds = mean_with_interval(self._answers(CHOICE, system), 0, 1)
        ties = self._unasked_ties(system)
        if not any(ties):
            return rate, bounds
        corners = [bound + share * (0.5 - bound) for bound in bounds for share in share_interval(ties)]
        return rate + sum(ties) / len(ties) * (0.5 - rate), [min(corners), max(corners)]

    def _huse_answers(self, system: str) -> tuple[Judgements, np.ndarray, np.ndarray]:
        """Those of the prompts that have enough, with these prompts and their mean ratings."""
        answers = self._answers(TYPICALITY, system, self._scores[TYPICALITY, REFERENCE])
        prompts, means = rated_pairs(answers, _HUSE_RATINGS)
        return answers.only(np.isin(answers.prompts, prompts)), prompts, means

    def _add_huse(self, row: RatedSetting) -> None:
        answers, prompts, means = self._huse_answers(row.name)
        row.epsilon = self._items.epsilons.get(row.name)
        row.scores["huse_q"] = Score(value=None)
        log_probs = None
        if row.epsilon is not None:
            row.scores |= {"huse": Score(value=None), "huse_d": Score(value=None)}
            log_probs = {prompt: self._log_probs_per_word(row.name, prompt) for prompt in prompts}
        if len(prompts) < _HUSE_PROMPTS:
            return
        values, intervals = huse_with_intervals(answers, log_probs)
        row.scores |= {key: Score(value=value, interval=intervals[key]) for key, value in values.items()}
        if log_probs:
            row.points = np.stack([means, np.array([*log_probs.values()])], -1).tolist()

    def _log_probs_per_word(self, system: str, prompt: int) -> list[float]:
        sample = self._items.samples[prompt][system]
        pairs = zip(sample.log_probs, (sample.reference, sample.text), strict=True)
        return [log_prob / max(len(words(text)), 1) for log_prob, text in pairs]


def _summary(task: str, ratings: Sequence[Assignment], items: Items) -> RatedTask:
    counts = defaultdict[tuple[str, int], list[int]](lambda: [0] * len(ANSWERS[task]))
    first_sides = dict[tuple[str, int], int]()
    for each in ratings:
        # An item's old and present forms are one unit, though their texts may stand on other sides.
        system, prompt, side = items.uses[each.item][0]
        is_mirrored = first_sides.setdefault((system, prompt), side) != side
        answers = ANSWERS[task][::-1] if is_mirrored else ANSWERS[task]
        counts[system, prompt][answers.index(str(each.answer))] += 1
    alpha = agreement(np.array([*counts.values()]), is_ordered=task == TYPICALITY)
    return RatedTask(answers=len(ratings), raters=len({each.rater for each in ratings}), agreement=alpha)


def _value(answer: str, item: Item, side: int) -> float:
    if item.task == TYPICALITY:
        return float(answer)
    return 0.5 if answer == "tie" or item.is_tie else float(answer == "ab"[side])
