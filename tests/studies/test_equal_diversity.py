"""Families' curves are compared at one diversity, with intervals that hold."""

import numpy as np
import pytest

from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.statistics.equal_diversity import CurvePoint, equal_diversity
from sparsetext.studies.statistics.estimates import ratio

PROMPTS = 48


def curve(places, lift=0.0, draw=None, easiness=0):
    """Quality is the overlap plus `lift`. With `draw`, each prompt has noise in both."""

    def values(mean, spread):
        return np.full(PROMPTS, mean) + (draw.normal(0, spread, PROMPTS) if draw else 0)

    return [CurvePoint(str(x), ratio(values(x, 0.2)), ratio(values(x + lift, 0.1) + easiness)) for x in places]


def compared(**families):
    return equal_diversity("quality", all_metrics()["quality"].info, "seed_overlap", families, PROMPTS)


def values(result):
    return {family.name: family.score.value for family in result.families}


def test_the_family_with_the_best_setting_loses_if_its_curve_lies_lower():
    result = compared(dull=curve([0.9, 0.3, 0.6], -0.05), lively=curve([0.1, 0.5]))
    assert result.range == pytest.approx([0.3, 0.5])
    assert values(result) == pytest.approx({"dull": 0.35, "lively": 0.4})
    assert result.verdict.leader == "lively"


def test_a_family_that_does_not_reach_the_shared_range_is_left_out():
    result = compared(a=curve([0.1, 0.4]), b=curve([0.2, 0.5]), far=curve([0.7, 0.9], 1), single=curve([0.3], 1), no=[])
    assert values(result) == pytest.approx({"a": 0.3, "b": 0.3, "far": None, "single": None, "no": None})
    assert list(result.verdict.tests) in (["a"], ["b"])


def test_one_curve_meets_a_single_setting_at_that_settings_diversity():
    result = compared(mine=curve([0.1, 0.5], 0.1), baseline=curve([0.2]))
    assert (result.range, values(result)) == (pytest.approx([0.2, 0.2]), pytest.approx({"mine": 0.3, "baseline": 0.2}))


def test_families_that_never_meet_get_no_verdict():
    result = compared(a=curve([0.1, 0.2]), b=curve([0.3, 0.4]))
    assert (result.range, result.verdict.leader) == (None, None)


@pytest.mark.parametrize("rival", [[0.2, 0.4, 0.8], [0.4]], ids=["curve", "single setting"])
def test_the_interval_of_a_difference_covers_it_though_most_of_the_error_is_the_diversitys(rival):
    draw = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        easiness = draw.normal(0, 0.3, PROMPTS)
        verdict = compared(a=curve([0.1, 0.3, 0.6], 0.1, draw, easiness), b=curve(rival, 0, draw, easiness)).verdict
        ((name, test),) = verdict.tests.items()
        covered.append(test.interval[0] <= (0.1 if name == "a" else -0.1) <= test.interval[1])
    assert 0.92 <= np.mean(covered) <= 0.98
