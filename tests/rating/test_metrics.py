"""What the metrics say when they have little to go on."""

import pytest

from sparsetext.rating.assigning import Assigner
from sparsetext.rating.metrics import Tally
from tests.rating.made_up import items_of, joined, leave_out, work


def tally(assigner):
    return Tally(assigner.items, assigner.database.snapshot())


def notes(assigner):
    return " ".join(tally(assigner).notes())


def for_baseline(item):
    return "ab"[item.texts[1].startswith("Base")]


def test_each_missing_metric_says_what_it_needs(assigner):
    assert all(need in notes(assigner) for need in ("No answer counts yet", "mean rating needs", "HUSE needs"))
    work(assigner, joined(assigner, "one", ratings_per_item=1), 9)
    needs = "needs 2 raters and 5 prompts", "win rate needs", "baseline has 0", "Ask for 2 or more ratings per item"
    assert [need for need in needs if need not in notes(assigner)] == []
    leave_out(assigner, "one")
    assert "All raters are left out" in notes(assigner)


def test_no_wins_in_ten_answers_is_no_certainty(assigner):
    assigner = Assigner(assigner.database, items_of([(f"{n}", "") for n in range(10)], x=["Base"] * 10, y=["No"] * 10))
    for name in "12":
        work(assigner, joined(assigner, name, task="choice", ratings_per_item=1, items_per_rater=5), 3, for_baseline)
        work(assigner, joined(assigner, f"{name}b"), 2, for_baseline)
    rate = tally(assigner).metrics("y").scores["win_rate"]
    assert (rate.value, rate.interval) == (0, pytest.approx([0, 0.28], abs=0.01))
    assert "HUSE needs references" in notes(assigner)


def test_equal_texts_are_not_asked_about_and_count_as_ties(assigner):
    items = items_of([(f"{n}", "") for n in range(20)], x=["Base"] * 20, y=["Base", "No"] * 10)
    assigner = Assigner(assigner.database, items)
    for name in "12":
        assert len(work(assigner, joined(assigner, name, task="choice"), choose=for_baseline)) == 10
    rate = tally(assigner).metrics("y").scores["win_rate"]
    low, high = rate.interval
    assert 0 < low < rate.value == 0.25 < high < 0.5
    assert "ties unasked: y: 10" in notes(assigner)


def test_no_setting_moves_a_finished_win_rate(assigner):
    items = items_of([(f"{n}", "") for n in range(30)], x=["Base"] * 30, y=["Base", "Base", "No"] * 10)
    assigner = Assigner(assigner.database, items)
    for name in "12":
        work(assigner, joined(assigner, name, task="choice"), choose=for_baseline)
    finished = tally(assigner).metrics("y")
    assert finished.scores["win_rate"].value == pytest.approx(1 / 3)
    for prompts in 1, 5, 1000:
        joined(assigner, "nobody", task="typicality", prompts=prompts, ratings_per_item=1)
        assert tally(assigner).metrics("y") == finished
