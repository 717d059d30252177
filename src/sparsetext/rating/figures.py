"""From a study's ratings to the `ratings` of its result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from sparsetext.common.rating_results import RatedRow, RatedTask, Ratings
from sparsetext.common.study_results import Study, StudySample
from sparsetext.metrics.catalogue import RATED
from sparsetext.metrics.judgements import Judgements, agreement, crossed, huse_figures, rated_pairs
from sparsetext.metrics.text import words
from sparsetext.rating.database import Deal, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, TYPICALITY, Items
from sparsetext.studies.plan import TRUE_TEXT

_LEAST_RATERS, _LEAST_PROMPTS, _HUSE_PROMPTS, _HUSE_RATINGS = 2, 5, 20, 2
_MEANS = {TYPICALITY: "rating", CHOICE: "win_rate"}


def with_ratings(result: Study, items: Items, raters: Mapping[str, Rater], deals: Sequence[Deal]) -> Study:
    result = result.copy()
    result.pop("ratings", None)
    if not (answered := [deal for deal in deals if deal.answer and not deal.expected]):
        return result
    counted, numbers = counted_deals(items, raters, deals), {id: number for number, id in enumerate(raters)}
    entries = defaultdict[tuple[str, str], list[tuple[int, int, float]]](list)
    samples = defaultdict[str, dict[int, StudySample]](dict)
    for deal in counted:
        for use in items.uses[deal.item]:
            entries[deal.task, use.row].append((numbers[deal.rater], use.prompt, _value(deal, use.side, items)))
            if use.sample:
                samples[use.row][use.prompt] = use.sample
    tasks, rows = task_summaries(counted), list[dict[str, Any]]()
    for studied in *result["rows"], result["true"]:
        name, row = studied["name"], dict[str, Any](name=studied["name"], intervals={})
        for task in tasks:
            if (task, name) != (CHOICE, result["baseline"]):
                _add_mean(row, _MEANS[task], _judgements(entries[task, name]))
        if TYPICALITY in tasks and name != TRUE_TEXT:
            row |= {"epsilon": studied["epsilon"]} if "epsilon" in studied else {}
            _add_huse(row, _judgements(entries[TYPICALITY, name], entries[TYPICALITY, TRUE_TEXT]), samples[name])
        rows.append(row)
    ratings: Ratings = {
        "tasks": tasks,
        "left_out": sum(rater.left_out for rater in raters.values()),
        "unattached": sum(deal.item not in items.by_id for deal in answered),
        "rows": cast(list[RatedRow], rows),
        "notes": _too_few(rows),
    }
    return {**result, "ratings": ratings}


def counted_deals(items: Items, raters: Mapping[str, Rater], deals: Sequence[Deal]) -> list[Deal]:
    return [d for d in deals if d.answer and not d.expected and d.item in items.by_id and not raters[d.rater].left_out]


def task_summaries(counted: Sequence[Deal]) -> dict[str, RatedTask]:
    summaries: dict[str, RatedTask] = {}
    for task, answers in ANSWERS.items():
        if own := [deal for deal in counted if deal.task == task]:
            counts = defaultdict[str, np.ndarray](partial(np.zeros, len(answers), int))
            for deal in own:
                counts[deal.item][answers.index(str(deal.answer))] += 1
            alpha = agreement(np.array([*counts.values()]), is_ordered=task == TYPICALITY)
            summaries[task] = {"answers": len(own), "raters": len({deal.rater for deal in own}), "agreement": alpha}
    return summaries


def _value(deal: Deal, side: int, items: Items) -> float:
    if deal.task == TYPICALITY:
        return float(str(deal.answer))
    is_tie = deal.answer == "tie" or len(set(items.by_id[deal.item].texts)) == 1
    return 0.5 if is_tie else float(deal.answer == "ab"[side])


def _judgements(own: list[tuple[int, int, float]], true: Sequence[tuple[int, int, float]] = ()) -> Judgements:
    raters, prompts, values = np.array([*own, *true], float).reshape(-1, 3).T
    return Judgements(raters.astype(int), prompts.astype(int), values, np.arange(len(values)) < len(own))


def _add_mean(row: dict[str, Any], key: str, answers: Judgements) -> None:
    row[key] = None
    if len(set(answers.raters)) >= _LEAST_RATERS and len(set(answers.prompts)) >= _LEAST_PROMPTS:
        _add(row, *crossed(lambda some, _: {key: float(some.values.mean())}, answers))


def _add_huse(row: dict[str, Any], answers: Judgements, samples: Mapping[int, StudySample]) -> None:
    row |= dict.fromkeys(("huse", "huse_q", "huse_d") if "epsilon" in row else ("huse_q",))
    prompts, means = rated_pairs(answers, _HUSE_RATINGS)
    if len(prompts) < _HUSE_PROMPTS:
        return
    log_probs = {prompt: _per_word(samples[prompt]) for prompt in prompts} if "epsilon" in row else None
    _add(row, *crossed(partial(huse_figures, log_probs=log_probs), answers.only(np.isin(answers.prompts, prompts))))
    if log_probs:
        row["points"] = np.stack([means, np.array([*log_probs.values()])], -1).tolist()


def _per_word(sample: StudySample) -> list[float]:
    pairs = (sample["reference_log_prob"], sample["reference"]), (sample["log_prob"], sample["text"])
    return [log_prob / max(len(words(text)), 1) for log_prob, text in pairs]


def _add(row: dict[str, Any], figures: Mapping[str, float], intervals: Mapping[str, list[float] | None]) -> None:
    row |= figures
    for key, bounds in intervals.items():
        least, most = {"rating": 1.0, "huse_d": -1.0}.get(key, 0.0), RATED[key].most or np.inf
        row["intervals"][key] = bounds and [max(bounds[0], least), min(bounds[1], most)]


def _too_few(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    mean = f"{_LEAST_RATERS} raters and {_LEAST_PROMPTS} prompts"
    needs = {
        "rating": f"a mean, which needs {mean}",
        "win_rate": f"a win rate, which needs {mean}",
        "huse_q": f"HUSE, which needs {_HUSE_PROMPTS} prompts whose true and generated texts have {_HUSE_RATINGS} each",
    }
    lacking = {key: [row["name"] for row in rows if row.get(key, 0) is None] for key in needs}
    return [f"Too few ratings for {needs[key]}: {'; '.join(names)}." for key, names in lacking.items() if names]
