"""The verdict between families of decoders, each of which may try the same number of settings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sparsetext.common.results import BudgetFamily, BudgetPoint, EqualBudget
from sparsetext.evaluation.bench import Summary
from sparsetext.evaluation.rows import Row
from sparsetext.metrics.budget import FEWEST_PROMPTS, best_of_curve
from sparsetext.metrics.catalogue import Metric
from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.reported import with_intervals
from sparsetext.metrics.verdict import decide, ranked


def families_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """One model's rows with one family of decoders, in whichever systems they stand. Given texts are each their own."""
    groups = defaultdict[object, list[Row]](list)
    for row in rows:
        guide = row.search.guide and row.search.guide.revision
        groups[(row.writer, row.about["family"], row.search.beams, guide) if row.writer else row].append(row)
    sizes = Counter(row.about["system"] for row in rows)
    kinds = Counter(own[0].about["family"] for own in groups.values())

    def name(own: list[Row]) -> str:
        system, family = own[0].about["system"], own[0].about["family"]
        if sizes[system] == len(own) and all(row.about["system"] == system for row in own):
            return str(system)
        return str(family) if kinds[family] == 1 and family not in sizes.keys() - {system} else f"{system}, {family}"

    return {name(own): own for own in groups.values()}


def equal_budget(summary: Summary, lead: str, families: Mapping[str, Sequence[Row]]) -> EqualBudget | None:
    """None where no family had a choice, or the prompts are too few to halve."""
    figure, estimates = summary.aims(lead, summary.rows)
    known = {name: found for name, found in estimates.items() if found and found.interval()}
    families = {name: own for name, own in families.items() if any(row.name in known for row in own)}
    groups = {len(found.without) for found in known.values()}
    if len(families) < 2 or max(map(len, families.values())) < 2 or len(groups) > 1 or min(groups) < FEWEST_PROMPTS:
        return None
    # A setting that failed still costs its family a try, and counts as the worst of all.
    barred = summary.barred(lead)
    worst = known[ranked(figure, known)[-1]]
    scored = {name: worst if name in barred else found for name, found in known.items()}
    curves = {
        name: best_of_curve([scored.get(row.name, worst) for row in own], figure.better, figure.scale == "size")
        for name, own in families.items()
    }
    figure = figure._replace(scale="plain") if figure.scale == "size" else figure
    counts = {name: len(own) for name, own in families.items() if own[0].about.get("family") not in (None, "greedy")}
    fewest = min(counts, key=counts.__getitem__)
    at_budget = {name: curve[: counts[fewest]][-1] for name, curve in curves.items()}
    failed = {name for name, own in families.items() if all(row.name in barred for row in own)}
    verdict = decide(lead, figure, at_budget, len(summary.job.cases), failed)
    if counts[fewest] < max(counts.values()):
        message = (
            f"The families have up to {max(counts.values())} settings, and are compared at {counts[fewest]}, as "
            f"{fewest} has no more."
        )
        verdict["warnings"].append({"kind": "unequal_budget", "row": None, "message": message})
    described: list[BudgetFamily] = [
        {
            "name": name,
            "family": own[0].about.get("family"),
            "rows": [row.name for row in own],
            "curve": [_point(figure, count, found) for count, found in enumerate(curves[name], 1)],
        }
        for name, own in families.items()
    ]
    return {**verdict, "settings": counts[fewest], "families": described}


def _point(figure: Metric, settings: int, estimate: Estimate) -> BudgetPoint:
    entries = with_intervals({"value": figure}, {"value": estimate})
    return {"settings": settings, "value": entries["value"], "interval": entries["intervals"]["value"]}
