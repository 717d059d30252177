"""HUSE and the figures beside it, on made-up ratings."""

from fractions import Fraction
from statistics import pvariance

import numpy as np
import pytest

from sparsetext import InputError, huse
from sparsetext.rating.judgements import Judgements, agreement, huse_with_intervals, mean_with_interval

GENERATED = [False] * 100 + [True] * 100


def exact(columns, generated):
    """In fractions, so that a tie is a tie."""
    variances, wrong = [pvariance(column) or 1 for column in columns], 0
    for one, label in enumerate(generated):
        others = [other for other in range(len(generated)) if other != one]
        far = {o: sum((c[one] - c[o]) ** 2 / v for c, v in zip(columns, variances, strict=True)) for o in others}
        reach = sorted(far.values())[15]
        votes = [generated[other] for other in others if far[other] <= reach]
        wrong += (2 * sum(votes) > len(votes)) != label
    return 2 * wrong / len(generated)


@pytest.mark.parametrize("seed", range(6))
def test_huse_equals_an_exact_version_with_many_ties(seed):
    draw, generated = np.random.default_rng(seed), [False, True] * 25
    ratings = [Fraction(int(draw.integers(8, 22)) - 3 * label, 5) for label in generated]
    log_probs = [Fraction(int(draw.integers(-12, -5)) + label, 3) for label in generated]
    both, quality = exact([ratings, log_probs], generated), exact([ratings], generated)
    found = huse(list(map(float, ratings)), list(map(float, log_probs)), generated)
    assert found == pytest.approx({"huse": both, "quality": quality, "diversity": 1 + both - quality})


def test_cases_whose_answer_is_known():
    draw, apart = np.random.default_rng(0), 20 * np.array(GENERATED)
    same = [huse(*draw.normal(size=(2, 200)), GENERATED)["huse"] for _ in range(30)]
    assert np.mean(same) == pytest.approx(1, abs=0.05)
    ratings, log_probs = draw.normal(size=(2, 200))
    assert huse(ratings - apart, log_probs, GENERATED) == {"huse": 0, "quality": 0, "diversity": 1}
    dull = huse(ratings, log_probs + apart, GENERATED)
    assert dull == pytest.approx({"huse": 0, "quality": 1, "diversity": 0}, abs=0.2)
    assert huse(ratings, None, GENERATED) == {"huse": None, "quality": dull["quality"], "diversity": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3] * 200, [-np.inf] * 200, GENERATED), "smoothed"),
        (([3] * 199, [-1] * 200, GENERATED), "each text"),
        (([3] * 200, [-1] * 200, ["yes"] * 200), "True or False"),
        (([3] * 150, [-1] * 150, GENERATED[:150]), "100 and 50"),
        (([3] * 16, [-1] * 16, [0, 1] * 8), "more than 16"),
    ],
)
def test_what_huse_cannot_use_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        huse(*arguments)


@pytest.mark.parametrize(("of_raters", "of_prompts"), [(1, 0.1), (0.1, 1), (0.7, 0.7)])
def test_intervals_cover_whether_raters_or_prompts_differ(of_raters, of_prompts):
    draw, covered = np.random.default_rng(0), []
    for _ in range(100):
        raters, prompts = np.nonzero(draw.random((8, 20)) < 0.6)
        values = draw.normal(0, of_raters, 8)[raters] + draw.normal(0, of_prompts, 20)[prompts]
        answers = Judgements(raters, prompts, values + draw.normal(0, 0.3, len(values)), values > 0)
        low, high = mean_with_interval(answers, -5, 5)[1]
        covered.append((low <= 0 <= high, high - low))
    share, width = np.mean(covered, 0)
    assert share >= 0.91
    assert width < 1.5 * 2 * 1.96 * np.sqrt(of_raters**2 / 8 + of_prompts**2 / 20)


def test_huses_interval_covers_its_mean_over_other_raters_and_prompts():
    draw, runs = np.random.default_rng(0), []
    for _ in range(12):
        raters, prompts, generated = np.nonzero(draw.random((8, 40, 2)) < 0.7)
        dislike = draw.normal(0.8, 0.3, 8)[raters] * generated
        values = draw.normal(size=(40, 2))[prompts, generated] - dislike + draw.normal(size=len(raters))
        logs = dict(enumerate(draw.normal([0, 1], size=(40, 2))))
        answers = Judgements(raters, prompts, values, generated == 1)
        runs.append(huse_with_intervals(answers, logs))
    truth = np.mean([figures["huse"] for figures, _ in runs])
    assert sum(low <= truth <= high < low + 1 for low, high in (bounds["huse"] for _, bounds in runs)) >= 11


@pytest.mark.parametrize("apart", [0, 50])
def test_huses_intervals_have_width_and_stay_in_range_at_either_end(apart):
    """Where all ratings tie, every vote is wrong, and HUSE-Q is 2."""
    raters, prompts, generated = np.nonzero(np.ones((2, 20, 2)))
    answers = Judgements(raters, prompts, 3.0 - apart * generated, generated == 1)
    figures, intervals = huse_with_intervals(answers, {prompt: [0, apart] for prompt in range(20)})
    assert figures["huse"] == figures["huse_q"] == (0 if apart else 2)
    for key in "huse", "huse_q":
        low, high = intervals[key]
        assert 0 <= low <= figures[key] <= high <= 2
        assert high - low > 0.1


def test_agreement_on_a_table_small_enough_to_work_out():
    counts = np.array([[2, 0], [0, 2], [1, 1], [1, 0]])  # of 6 paired answers 2 differ, where chance gives 3.6
    assert agreement(counts, is_ordered=False) == pytest.approx(1 - 2 / 3.6)
    near, far = (np.array([[2, 0, 0], [0, 2, 0], [0, 0, 2], last]) for last in ([1, 1, 0], [1, 0, 1]))
    assert agreement(near, is_ordered=True) > agreement(far, is_ordered=True)
    assert agreement(np.array([[2, 0], [3, 0]]), is_ordered=False) is None
