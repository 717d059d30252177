import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from sparsetext.studies.statistics.proportions import share_interval


@pytest.mark.parametrize(("wins", "count", "within"), [(0, 10, 1e-9), (10, 10, 1e-9), (3, 400, 1e-3), (170, 400, 1e-3)])
def test_independent_answers_get_wilsons_interval(wins, count, within):
    wilson = binomtest(wins, count).proportion_ci(method="wilson")
    assert share_interval(np.arange(count) < wins) == pytest.approx(wilson, abs=within)


@pytest.mark.parametrize("wins", [0, 1, 12])
def test_copies_within_a_cluster_add_nothing(wins):
    values = np.arange(30) < wins
    copied = share_interval(values.repeat(8), np.arange(30).repeat(8))
    assert copied == pytest.approx(share_interval(values), abs=0.005)


def test_one_cluster_says_nothing():
    assert share_interval([0, 1, 1], ["a"] * 3) == share_interval([1]) == [0, 1]


@pytest.mark.parametrize("log_odds", [-3.5, 0, 2.2])
@pytest.mark.parametrize(("of_raters", "of_prompts"), [(0, 0), (1, 0), (0, 2)])
def test_intervals_cover_about_95_percent_of_the_time(log_odds, of_raters, of_prompts):
    draw, prompts, covered = np.random.default_rng(0), np.arange(40).repeat(4), []
    truth = expit(draw.normal(log_odds, np.hypot(of_raters, of_prompts), 10**5)).mean()
    for _ in range(200):
        raters = draw.integers(12, size=len(prompts))
        chance = expit(log_odds + draw.normal(0, of_raters, 12)[raters] + draw.normal(0, of_prompts, 40)[prompts])
        low, high = share_interval(draw.random(len(prompts)) < chance, raters, prompts)
        assert 0 <= low < high <= min(low + 0.6, 1)
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) < 1
