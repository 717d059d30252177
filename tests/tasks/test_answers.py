import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsetext.metrics.answers import CHECKS, find_choice, find_number
from tests import tiny


def checked(name, text, *right):
    check = CHECKS[name]
    return check.verdict(text, [check.read(each) for each in right], {})


@pytest.mark.shared
def test_number_agrees_with_the_authors_of_gsm8k_on_every_solution():
    right = Counter()
    for line in (tiny.SHARED / "data/tasks/gsm8k_solutions_part.jsonl").read_text().splitlines():
        record = json.loads(line)
        for system in "6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification":
            verdict = checked("number", record[system]["solution"], record["ground_truth"])
            assert verdict.correct == record[system]["is_correct"], record[system]
            right[system] += verdict.correct
    assert list(right.values()) == [71, 118, 113, 170]


NUMBERS = {
    "1200": ["1,200", "$1200", "1200.0", "It is $1,200.00.", r"\boxed{1{,}200}", "1.2e3", "１２００", "1\u202f200"],  # noqa: RUF001
    "18": [
        "9 * 2 = 18\n#### 18\nThat took 3 steps.",
        "The answer is 18 eggs, in 3 boxes.",
        "The answer is **$18**, after 2 days.",
        "the answer is that she has 18 eggs in 3 boxes",
        "The answer is 9 * 2 = 18. I used 3 steps.",
        "The answer is 12. No, the answer is 18.",
        "The final answer is:\n\n\\[ \\boxed{\\text{18}} \\] in 2 ways",
        "**Answer:** 18 (of 20)",
        "Answer: She had 20 and lost 2, so 18.",
        "A: 18\nQ: What is 2 and 5?",
        "#### Step 1\nTake 20-18",
        "Plan A: 7 eggs. Then 18",
        "In the end...18",
        "3,4,18",
        "18%",
    ],
    "-5": ["-5", "It is −5.", "-$5", "$-5", "#### -5", "The answer is -5.", "The answer is 2 - 7 = -5"],
    "0.75": ["3/4", ".75", r"\boxed{\frac{3}{4}}", r"The answer is \dfrac{6}{8}", "The answer is 0.750."],
    "0": ["-0", "0.00"],
    "12345678901234567891": ["12,345,678,901,234,567,891"],
    None: ["", "The answer is unknown.", "####"],
}


@pytest.mark.parametrize("expected", NUMBERS)
def test_a_number_is_found_as_a_reader_would(expected):
    assert {text: find_number(text) for text in NUMBERS[expected]} == dict.fromkeys(NUMBERS[expected], expected)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from(["{:,.2f}", "{:.2f}", "So the answer is ${:,.3f}. Step 9"]))
def test_any_amount_keeps_its_value(cents, form):
    assert Fraction(find_number(form.format(cents / 100))) == Fraction(cents, 100)


@pytest.mark.parametrize("loop", ["9", "1,000,", " ", "#", "the answer is ", "answer: 1 + 1 = ", "1/0 ", "(A"])
def test_a_long_loop_is_just_wrong(loop):
    assert not checked("number", loop * 20_000, "7").correct
    assert not checked("choice", loop * 20_000, "C").correct


@pytest.mark.parametrize("unclear", ["1,5", "0,125", "1.234,50", "1 200", "many", "(4)", "4-", "#DIV/0!"])
def test_a_right_answer_that_may_be_misread_is_not_read(unclear):
    assert CHECKS["number"].read(unclear) is None


CHOICES = {
    "B": ["B", " b", "(B)", "B. Paris", "**B**", "B) A cat", "The answer is (b).", "A dog barks, so (B) fits."],
    "C": ["Not (A). The answer is C because", "Answer: option C", r"\boxed{\text{C}}", "A: C", "C\nA. Why"],
    "A": ["A", "The answer is A because it barks", "A."],
    None: [
        "A dog barks.",
        "The answer is a dog.",
        "The answer is I think unclear",
        "Either (A) or (B)",
        "e.g. so",
        "2",
    ],
}


@pytest.mark.parametrize("expected", CHOICES)
def test_a_choice_is_never_an_article(expected):
    assert {text: find_choice(text) for text in CHOICES[expected]} == dict.fromkeys(CHOICES[expected], expected)


def test_exact_and_contains_ignore_only_form():
    assert checked("exact", "  Cafe\u0301  Noir.\n", "café noir") == ("café noir", True)
    assert checked("exact", "It is Paris", "Paris") == ("it is paris", False)
    assert checked("exact", "It isn\u2019t", "it isn't").correct
    assert not checked("exact", "C", "C++").correct
    assert checked("exact", " ", "Paris") == checked("contains", "", "none") == (None, False)
    assert checked("contains", "It is NEW  YORK, I think", "NYC", "New York") == ("new york", True)
    assert not checked("contains", "A comparison of 120", "Paris", "12").correct
    assert not checked("contains", "It is 3.5", "5", "3").correct
    assert checked("contains", "首都是北京市", "北京").correct


def test_math_knows_equal_expressions():
    assert checked("math", r"So $\boxed{0.5}$.", r"\frac{1}{2}") == checked("math", "It is $2/4$", "0.5")
    assert checked("math", r"So $\boxed{0.5}$.", r"\frac{1}{2}") == ("0.5", True)
    assert checked("math", r"\boxed{(x+1)^2}", r"We expand, and get $\boxed{x^2+2x+1}$.").correct
    assert not checked("math", r"\boxed{2}", r"2\sqrt{3}").correct
    assert checked("math", "I give up", "3") == (None, False)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(checked, "math", r"\boxed{\sqrt{12}}", r"2\sqrt{3}").result().correct
