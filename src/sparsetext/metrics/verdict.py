"""Which row leads by one figure, and which others the prompts cannot tell from it."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from scipy.special import ndtri

from sparsetext.common.results import Doubt, LeaderTest, Verdict
from sparsetext.metrics.catalogue import Metric
from sparsetext.metrics.critical_values import critical_t, critical_z
from sparsetext.metrics.jackknife import RISK, Estimate
from sparsetext.metrics.reported import difference, value_of

_POWER = 0.8
_FEWEST = 6  # prompts on which two rows differ. Five fall the same way one time in sixteen, however wide the gaps.


def ranked(figure: Metric, estimates: Mapping[str, Estimate | None], barred: Collection[str] = ()) -> list[str]:
    """Best first. Rows that are barred, or lack the figure, come last."""

    def badness(name: str) -> tuple[bool, bool, float]:
        found = estimates[name]
        return not found, name in barred, -figure.better * value_of(figure, found) if found else 0

    return sorted(estimates, key=badness)


def decide(
    key: str,
    figure: Metric,
    estimates: Mapping[str, Estimate | None],
    prompts: int,
    barred: Collection[str] = (),
    tried: int = 0,
    unit: str = "prompts",
) -> Verdict:
    """Any row might have led, so the risk is shared among all pairs: of the rows, or of the `tried` they came from."""
    known = {name: found for name in ranked(figure, estimates, barred) if (found := estimates[name])}
    leader = next((name for name in known if name not in barred), None)
    risk = RISK / max(math.comb(max(len(known), tried), 2), 1)
    tests = {
        name: _test(figure, found, known[leader], risk, prompts)
        for name, found in known.items()
        if leader is not None and name != leader
    }
    level = [name for name, test in tests.items() if not test["significant"] and name not in barred]
    needed = tests[level[0]]["prompts_needed"] if level else None
    warnings: list[Doubt] = []
    if needed or (level and prompts < _FEWEST):
        advice = f"If their gap is real, about {needed:,} would." if needed else f"It takes at least {_FEWEST}."
        message = f"Too few {unit} ({prompts:,}) to tell {leader} from {level[0]} by {figure.label}. {advice}"
        warnings.append({"kind": "too_few_prompts", "row": None, "message": message})
    return {
        "lead": key,
        "leader": leader,
        "level_with_leader": level,
        "leader_tests": tests,
        "barred": [name for name in estimates if name in barred],
        "prompts_needed": needed,
        "warnings": warnings,
    }


def _test(figure: Metric, row: Estimate, leader: Estimate, risk: float, prompts: int) -> LeaderTest:
    test: LeaderTest = {**difference(figure, row, leader, risk), "prompts_needed": None}
    gap, bounds, apart = test["difference"] or 0, test["interval"], row.minus(leader)
    groups = len(apart.without)
    each = groups * apart.value - (groups - 1) * apart.without  # of a mean, each prompt's own difference
    differing = int((np.abs(each) > 1e-9).sum())
    if differing < _FEWEST and test["significant"]:
        test.update({"interval": None, "significant": False, "significant_corrected": False})
    if bounds and abs(gap) > 1e-7 and not test["significant"]:
        error = abs(gap - bounds[gap < 0]) / critical_t(risk, groups - 1)
        by_spread = (error * (critical_z(risk) + ndtri(_POWER)) / gap) ** 2
        needed = max(prompts * max(by_spread, _FEWEST / max(differing, 1)), 1.5 * prompts)
        test["prompts_needed"] = math.ceil(float(f"{needed:.2g}"))
    return test
