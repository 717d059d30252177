import random
import sqlite3
from collections import Counter

import pytest

from sparsetext import InputError
from sparsetext.rating import dealing
from sparsetext.rating.database import Rater, Settings, open_database
from sparsetext.rating.dealing import Dealer
from sparsetext.rating.items import Items, shown
from sparsetext.studies.folder import read_result, read_samples


@pytest.fixture
def dealer(folder):
    with open_database(folder) as database:
        made = Dealer(database, Items(read_result(folder), read_samples(folder)))
        made._random.seed(0)
        yield made


def joined(dealer, name, **settings):
    with dealer.changing() as database:
        database.add_rater(rater := Rater(str(name), str(name)))
        database.set(dealer.settings._replace(**settings))
    return rater


def work(dealer, rater, most=1000):
    for _ in range(most):
        if deal := dealer.due(rater):
            dealer.answer(rater, deal, deal.expected or ("a" if deal.task == "choice" else "3"))
    return [deal for deal in dealer.hand(rater) if not deal.expected]


@pytest.mark.parametrize(
    ("true", "generated", "alike"),
    [
        (" the cat 's well @-@ known ( old ) hat , 1 @,@ 000 .", "the cat\u2019s  well-known\n(old) hat, 1,000.", None),
        ("a b c d e f g h i j k l.", "a b c d e f g h i j\ufffd", "a b c d e f g h i …"),
        ("一二三四五六七八九十。", "一二三四五六七八九十百", "一二三四五六七八九 …"),
    ],
)
def test_true_and_generated_texts_are_cut_and_spaced_alike(true, generated, alike):
    assert (
        shown(true, False, 9) == shown(generated, bool(alike), 9) == (alike or "the cat's well-known (old) hat, 1,000.")
    )


def test_half_a_word_is_not_shown():
    assert [shown(text, True, 9) for text in ("It was extraord", "It", "")] == ["It was …", "…", "…"]


@pytest.mark.parametrize("task", ["typicality", "choice"])
def test_coverage_stays_even_when_raters_stop_early_and_nobody_gets_a_text_twice(dealer, task):
    draw = random.Random(0)
    for number in range(40):
        hand = work(dealer, joined(dealer, number, task=task, ratings_per_item=3), draw.randint(1, 16))
        items = [dealer.items.by_id[deal.item] for deal in hand]
        seen = Counter((str(item.prompt), text) for item in items for text in set(item.texts))
        assert set(seen.values()) <= {1}
        counts = [dealer.counts[item.id] for item in dealer.wanted]
        assert max(counts) - min(counts) <= (1 if task == "typicality" else 2)
    assert counts == [3] * (72 if task == "typicality" else 48)


def test_order_and_sides_say_nothing_of_the_system(dealer):
    firsts, sides = Counter(), Counter()
    for number in range(60):
        for deal in work(dealer, joined(dealer, number, task="choice", ratings_per_item=1000), 3):
            (use,) = dealer.items.uses[deal.item]
            sides[use.side != deal.swapped] += 1
        firsts[dealer.items.uses[dealer.hand(Rater(str(number), ""))[0].item][0].row] += 1
    assert min(firsts.values()) > 18 and len(firsts) == 2
    assert min(sides[True], sides[False]) > 70


def test_an_item_that_was_left_open_goes_to_another_rater_later(dealer, monkeypatch):
    left = dealer.due(joined(dealer, "gone", prompts=1, ratings_per_item=1))
    assert len(work(dealer, rater := joined(dealer, "stays"))) == 2
    monkeypatch.setattr(dealing, "HELD_SECONDS", 0)
    assert dealer.due(rater).item == left.item


def test_the_total_that_a_rater_sees_comes_true_with_checks_in_it(dealer):
    rater = joined(dealer, "one", items_per_rater=1000)
    total = dealer.expected_total(rater, [])
    assert (len(work(dealer, rater)), len(dealer.hand(rater))) == (72, total)
    assert total - 72 in (6, 7)


def test_the_items_of_a_rater_who_is_left_out_are_dealt_again(dealer):
    first = work(dealer, joined(dealer, "careless", prompts=2, ratings_per_item=1))
    assert not work(dealer, rater := joined(dealer, "careful"))
    with dealer.changing() as database:
        database.leave_out("careless", True)
    assert {deal.item for deal in work(dealer, rater)} == {deal.item for deal in first}
    assert dealer.settings == Settings(prompts=2, ratings_per_item=1)


def test_a_newer_or_damaged_database_is_refused_and_left_alone(folder):
    path = folder / "ratings.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 2").connection.close()
    for content, message in (path.read_bytes(), "Upgrade"), (b"not a database" * 99, "Cannot open"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message), open_database(folder):
            pass
        assert path.read_bytes() == content
