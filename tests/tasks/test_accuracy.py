from itertools import combinations

import numpy as np
import pytest

from sparsetext.answers import Grade
from sparsetext.studies.metrics.task import pass_at, pass_sizes
from sparsetext.studies.metrics.task import vote as majority
from sparsetext.studies.statistics.budget import best_of_curve
from sparsetext.studies.statistics.estimates import ratio


def answers(spelled):
    """R is the right one, and _ is none."""
    return [Grade(None if letter == "_" else letter, letter == "R") for letter in spelled]


@pytest.mark.parametrize("spelled", ["aaaaaa", "Rab_cd", "RRa_Rb", "RRRRRR"])
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_right_answer(spelled):
    for k in range(1, 7):
        assert pass_at(answers(spelled), k) == pytest.approx(np.mean(["R" in c for c in combinations(spelled, k)]))


def test_many_seeds_give_few_sizes():
    assert pass_sizes(1) == [1]
    assert pass_sizes(100) == [*range(1, 17), 32, 64, 100]


def test_a_tied_vote_is_shared_and_no_answer_is_no_vote():
    votes = {"RRa": 1, "Raa": 0, "RRaab": 1 / 2, "Rab": 1 / 3, "R___": 1, "___": 0}
    assert {spelled: majority(answers(spelled)) for spelled in votes} == votes


def curve(scores, better=1):
    return best_of_curve([ratio(np.array(own, float)) for own in scores], better)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_curve_is_the_mean_over_all_draws_and_halves(sign):
    scores = np.random.default_rng(1).random((4, 8)) < np.array([[0.2], [0.4], [0.6], [0.7]])
    for drawn, point in enumerate(curve(scores, sign), 1):
        found = []
        for half in map(list, combinations(range(8), 4)):
            seen, unseen = sign * scores[:, half].mean(1), np.delete(scores, half, 1).mean(1)
            for draw in map(list, combinations(range(4), drawn)):
                found.append(unseen[draw][seen[draw] == seen[draw].max()].mean())
        assert point.value == pytest.approx(np.mean(found), abs=1e-12 if drawn == 1 else 0.02)


def test_more_settings_of_equal_worth_gain_nothing_and_are_seldom_told_from_fewer():
    random = np.random.default_rng(0)
    naive, fair, covered, told = [], [], [], []
    for _ in range(150):
        scores = random.random((10, 30)) < random.beta(2, 3, 30)
        many, few = curve(scores[:8]), curve(scores[8:])
        naive.append(scores[:8].mean(1).max())
        fair.append(many[-1].value)
        low, high = many[-1].interval()
        covered.append(low <= 0.4 <= high)
        low, high = many[1].minus(few[1]).interval()
        told.append(not low <= 0 <= high)
    assert np.mean(naive) > 0.48
    assert np.mean(fair) == pytest.approx(0.4, abs=0.02)
    assert 0.9 <= np.mean(covered) < 1
    assert np.mean(told) <= 0.08
