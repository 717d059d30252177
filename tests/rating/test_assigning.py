import random
from collections import Counter

import pytest

from sparsetext.rating import assigning, items
from sparsetext.rating.assigning import workload
from sparsetext.rating.metrics import Tally
from tests.rating.made_up import items_of, joined, leave_out, work


def with_many_prompts(assigner):
    cases = [(f"Prompt {n}.", f" True {n}.") for n in range(100)]
    systems = {name: [f" By {name} {n}." for n in range(100)] for name in "xyz"}
    return assigning.Assigner(assigner.database, items_of(cases, **systems))


@pytest.mark.parametrize("task", ["typicality", "choice"])
def test_coverage_stays_even_when_raters_stop_early_and_nobody_gets_a_text_twice(assigner, task):
    draw = random.Random(0)
    for number in range(40):
        given = work(assigner, joined(assigner, number, task=task, ratings_per_item=3), draw.randint(1, 16))
        shown = [assigner.items.by_id[each.item] for each in given]
        assert set(Counter((item.context, text) for item in shown for text in item.texts).values()) <= {1}
        counts = [assigner.counts[item.id] for item in assigner.wanted]
        assert max(counts) - min(counts) <= 2
    assert counts == [3] * (72 if task == "typicality" else 48)


@pytest.mark.parametrize("task", ["typicality", "choice"])
def test_agreement_is_there_from_the_second_rater(assigner, task):
    assigner, draw = with_many_prompts(assigner), random.Random(0)
    answers = "ab" if task == "choice" else "123456"
    first, second = (
        work(assigner, joined(assigner, n, task=task), choose=lambda _: draw.choice(answers)) for n in "12"
    )
    assert 10 <= len({each.item for each in first} & {each.item for each in second}) <= 15
    assert Tally(assigner.items, assigner.database.snapshot()).tasks[task].agreement is not None


@pytest.mark.parametrize(
    "settings",
    [
        {"prompts": 20, "ratings_per_item": 3},
        {"prompts": 20, "ratings_per_item": 2, "task": "choice"},
        {"prompts": 5, "ratings_per_item": 2, "items_per_rater": 7},
    ],
)
def test_the_raters_that_the_owner_is_told_of_do_all_the_work(assigner, settings):
    assigner, raters = with_many_prompts(assigner), 0
    joined(assigner, "nobody", **settings)
    told = workload(assigner, [])
    while work(assigner, rater := joined(assigner, raters)):
        raters += 1
        assert raters > 1 or abs(assigner.progress(rater).answered - told.items) <= 1
    assert abs(raters - told.raters) <= 1
    assert workload(assigner, []).more_raters == 0


def test_order_and_sides_say_nothing_of_the_system(assigner):
    firsts, sides = Counter(), Counter()
    for number in range(60):
        given = work(assigner, joined(assigner, number, task="choice", ratings_per_item=1000), 3)
        sides.update(assigner.items.uses[each.item][0].side != each.swapped for each in given)
        firsts[assigner.items.uses[given[0].item][0].system] += 1
    assert min(firsts.values()) > 18 and len(firsts) == 2
    assert min(sides[True], sides[False]) > 70


def test_an_item_that_was_left_open_goes_to_another_rater_later(assigner, monkeypatch):
    left = assigner.due(joined(assigner, "gone", prompts=1, ratings_per_item=1))
    assert len(work(assigner, rater := joined(assigner, "stays"))) == 2
    monkeypatch.setattr(assigning, "HELD_SECONDS", 0)
    assert assigner.due(rater).item == left.item


def test_the_total_that_a_rater_sees_comes_true_with_checks_in_it(assigner):
    rater = joined(assigner, "one", items_per_rater=1000)
    total = assigner.expected_total(assigner.progress(rater))
    assert (len(work(assigner, rater)), assigner.progress(rater).answered) == (72, total)
    assert total - 72 in (6, 7)


def test_the_items_of_a_rater_who_is_left_out_go_to_others(assigner):
    first = work(assigner, joined(assigner, "careless", prompts=2, ratings_per_item=1))
    assert not work(assigner, careful := joined(assigner, "careful"))
    leave_out(assigner, "careless")
    assert {each.item for each in work(assigner, careful)} == {each.item for each in first}


@pytest.mark.parametrize("most", [1000, 60])
def test_the_rated_prompts_are_a_random_part_that_grows_with_the_setting(monkeypatch, most):
    monkeypatch.setattr(items, "MOST_PROMPTS", most)
    made = items_of([(f"{n}", "") for n in range(400)], x=["Text."] * 400)
    few, more = ({int(item.context) for item in made.of("typicality", count)} for count in (20, 60))
    assert few < more and len(more) == 60
    assert all(7 <= count <= 23 for count in Counter(number // 100 for number in more).values())
    assert {item.context for item in made.by_id.values()} >= set(map(str, range(60)))  # which were once asked about
