import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsetext import InputError
from sparsetext.answers import CHECKS, make_check, without_reasoning
from tests import tiny


def checked(name, text, *right, record=None, finished=True, **options):
    check, record = make_check(name, **options), record or {}
    return check.grade(text, check.read_key(list(right), record), record, finished=finished)


def find_number(text):
    return checked("number", text, 7).answer


def find_choice(text):
    return checked("choice", text, "A").answer


def published(name):
    return [json.loads(line) for line in (tiny.SHARED / "data/tasks" / name).read_text().splitlines()]


def accuracy(name, records):
    return 100 * sum(checked(name, r["output"], r["answer"], record=r).correct for r in records) / len(records)


@pytest.mark.shared
@pytest.mark.parametrize("name", ["number", "math"])
def test_every_verdict_of_the_authors_of_gsm8k_is_ours(name):
    right = Counter()
    for record in published("gsm8k_solutions_part.jsonl"):
        for system in "6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification":
            verdict = checked(name, record[system]["solution"], record["ground_truth"])
            assert verdict.correct == record[system]["is_correct"], record[system]
            right[system] += verdict.correct
    assert list(right.values()) == [71, 118, 113, 170]


@pytest.mark.shared
def test_every_check_that_suits_a_task_of_bbh_gives_its_published_accuracy():
    tasks = defaultdict(list)
    for record in published("bbh_outputs.jsonl"):
        tasks[record["task"]].append(record)
    assert len(tasks) == 14
    for task, records in tasks.items():
        names = ["exact"] if task == "dyck_languages" else ["exact", "contains"]
        if records[0]["answer"].isdecimal():
            names += ["number", "math"]
        if records[0]["answer"].startswith("("):
            names += ["choice"]
        for name in names:
            assert accuracy(name, records) == pytest.approx(records[0]["published"], abs=1), (task, name)


@pytest.mark.shared
@pytest.mark.parametrize("model", ["Phi-3-mini-4k-instruct", "gemini-1.5-flash-002"])
@pytest.mark.parametrize("name", ["choice", "exact"])
def test_mmlu_pro_has_its_published_accuracy(model, name):
    records = [record for record in published("mmlu_pro_outputs.jsonl") if record["model"] == model]
    expected = 100 * sum(record["published"] == record["answer"] for record in records) / len(records)
    assert accuracy(name, records) == pytest.approx(expected, abs=1)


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
        "<think>Maybe the answer is 12. No.</think>She makes $18",
        "Maybe the answer is 12.\n</think>\n\nShe makes $18",
        '{"answer": 18, "confidence": 0.8}',
        '```json\n{"steps": 3, "final_answer": "18 eggs", "p": 1}\n```',
        "{'answer': 18, 'p': 0.5}",
        "<answer>\n18\n</answer> 2",
        "#### 1. Count\nThere are 9.\n#### 2. Double them to get 18 km.",
        r"\boxed{3}. Wait, that is wrong: \boxed{18}",
        "The area is 18 m^2.",
        "So she makes **$18** in 2 days.",
        "**Step 2:** she has 18",
        "Answer: She has 20 eggs. She loses 2.\nSo 18 are left.",
        "Answer:\n1. She has 20.\n2. She has 18.",
        "Answer: 9 * 2 = 18 eggs.\nExplanation: 9 hens",
        "### Final Answer\n\n**18** (after 2 days)\n\nAsk me 1 more!",
        "**Final Answer:** After 3 years, he has $18 in 2 banks.\n\nBye",
        "The answer is 18. Let me check that the answer is 2 digits long.",
        "The answer is 18. So the answer is correct.",
        "The answer is approximately 18.",
        "The answer is x = 18.",
        "The answer is 18, not 20.",
        "The answer is 18 - she lost 2.",
        "The answer to question 3 is 18, in 2 steps.",
        "The answer is:\n$$\n18\n$$\nin 2 steps",
        r"\boxed{\$18.00}",
        r"\boxed{18 \text{ cm}^2}",
        r"\boxed{18^\circ}",
        "The answer is eighteen.",
        "答案是18。共2步",
        "9 * 2 = <<9*2=18>>18",
        "9 + 9 -> 18",
        "<b>18</b>",
        "She needs at least 18 boxes.",
        "She makes $18 a day (9 eggs at $2).",
        "#### **18**\nIn 2 steps",
        "#### 18 dollars\nIn 2 steps",
        "It is 9 twice. A: 18\nQ: 2?",
        "A: 8\nB: 10\nTogether, 18.",
        '{"answer": 18, "why": "the answer is 9 doubled"}',
        "The answer is 18. A common wrong answer is 9.",
        "The answer is 36/2 or 18.",
        "I am sure the answer is 18, after 2 tries.",
    ],
    "-5": ["-5", "It is −5.", "-$5", "$-5", "#### -5", "The answer is -5.", "The answer is 2 - 7 = -5"],
    "0.75": ["3/4", ".75", r"\boxed{\frac{3}{4}}", r"The answer is \dfrac{6}{8}", "The answer is 0.750."],
    "23450": [r"\boxed{23,\!450}", r"23\,450"],
    "1.5": ["1 1/2", r"\boxed{1\frac{1}{2}}", r"The answer is $15 \times 10^{-1}$."],
    "0": ["-0", "0.00"],
    "12345678901234567891": ["12,345,678,901,234,567,891"],
    None: [
        "",
        "The answer is unknown.",
        "####",
        "<think>The answer is 12",
        "The answer is <30",
        "It is 18 or 19.",
        "The answer is 18 or 19.",
        "The answer is not 30.",
        "The answer is between 10 and 20.",
        "The answer is 10-12.",
        "The answer is at least 30.",
        r"\boxed{3} or \boxed{5}",
        r"\boxed{5\sqrt{7}}",
        r"\boxed{(8, 6)}",
        r"\boxed{2^{10}}",
        r"\boxed{\sqrt{2}}",
        r"\boxed{\frac{\pi}{2}}",
        r"\boxed{2x+1}",
        "The answer is 3:30.",
        "The time is 3:30",
        "It is 3,5 kg",
        r"It is $5\sqrt{7}$",
        r"\boxed{x<30}",
        "The answer is over 30",
        "Answer: 1, 2, 3",
        "Answer: 3 or 4\nBye 4",
        '{"answer": [1, 2]}',
    ],
}


@pytest.mark.parametrize("expected", NUMBERS)
def test_a_number_is_found_as_a_reader_would(expected):
    assert {text: find_number(text) for text in NUMBERS[expected]} == dict.fromkeys(NUMBERS[expected], expected)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from(["{:,.2f}", "{:.2f}", "So the answer is ${:,.3f}. Step 9"]))
def test_any_amount_keeps_its_value(cents, form):
    assert Fraction(find_number(form.format(cents / 100))) == Fraction(cents, 100)


LOOPS = ["9", "1,000,", " ", "\n", "#", "*", "the answer is ", "answer: 1 + 1 = ", "1/0 ", "(A", "A, ", "1 ", "<think>"]


@pytest.mark.parametrize("loop", [*LOOPS, "\\boxed{", "\\boxed{1} ", "\\text{", '"answer": [', "#### ", "**1 ", "$"])
@pytest.mark.parametrize("opening", ["", "The answer is ", "#### "])
def test_a_long_loop_is_just_wrong(opening, loop):
    for name, key in ("number", "7"), ("choice", "C"), ("exact", "yes"), ("contains", "yes"):
        assert not checked(name, opening + loop * 20_000, key).correct


@pytest.mark.parametrize(
    "unclear",
    [
        *("1,5", "0,125", "1.234,50", "1 200", "many", "(4)", "4-", "#DIV/0!", "3,5 kg", "3:30", "1.200.000", "5k"),
        *(r"5\sqrt{7}", "(8, 6)", "2^3", "5 pi", "3 or 4", "10-12", "<30", "12/25/1937", "So 3 and then 4", "1/0"),
        *("#### 3,5", "3 or more", "1,00,000", "5 squared", "2 x", "", None, True, float("nan"), [], [[1]], {"a": 1}),
    ],
)
def test_a_key_that_may_be_misread_is_refused(unclear):
    with pytest.raises(InputError, match="It expects one number"):
        make_check("number").read_key(unclear, {})


def test_a_key_that_is_one_number_is_read():
    keys = {"1 1/2": "1.5", "12 m^2": "12", r"23,\!450": "23450", "$1,200.00": "1200", "18%": "18", 51.0: "51"}
    keys |= {1e-20: "0.00000000000000000001", "2 + 2 = 4\n#### 4": "4", "\u22128": "-8", "5 million": "5000000"}
    assert {key: make_check("number").read_key(key, {})[0] for key in keys} == keys


CHOICES = {
    "B": ["B", " b", "(B)", "B. Paris", "**B**", "B) A cat", "The answer is (b).", "A dog barks, so (B) fits."],
    "C": ["Not (A). The answer is C because", "Answer: option C", r"\boxed{\text{C}}", "A: C", "C\nA. Why"],
    "Q": ["So the answer is (Q).", "(Q) sixteen"],
    "D": [
        "<answer>D</answer>",
        "The correct option is D.",
        '{"answer": "D", "why": "not (A)"}',
        "(A) cannot be, as tin is no gas. So I pick D.",
        "(B) looks tempting, but (D) is right.\n\nThe best choice is **D**.",
        "The correct answer is:\n\n**(D) Both A and B**\n\n(A) alone is too little.",
        "**Answer: D.** A is wrong.",
        "**Final Answer**: $\\boxed{D}$",
        "The answer is D, A is wrong.",
        "The answer is D, I think.",
        "The answer is 'D'.",
        "Answer: D\n\nIncorrect answers:\nA. too low",
        "The answer is D. The incorrect option is B.",
        "The answer is T = 300 K, which is option (D).",
        "The answer is (D). I hope that the answer is clear.",
        "The answer is not (A), but (D).",
        "The answer is Paris (D).",
        "Option D is correct.",
        "D is the correct answer.",
        "A. Tin is a metal.\nB. So is lead.\nC. And iron.\nD. Neon is not.\n\nSo the gas is **D**.",
        "D. Neon\n\nOption A is a metal, and (B) too.",
        "Answer: A gas has no shape.\nSo it must be D.",
        "<think>The answer is (A).</think>D",
    ],
    "I": ["The answer is I.", "The answer is (I)", "I"],
    "A": ["A", "The answer is A because it barks", "A."],
    None: [
        "A dog barks.",
        "The answer is a dog.",
        "The answer is I think unclear",
        "Either (A) or (B)",
        "e.g. so",
        "2",
        "Answer: A, B, C or D",
        "The answer is (E) and (G).",
        "The answer is A or B.",
        "The answer is (A) tin or (B) lead.",
        "The answer is A/B",
        "Answer: A B C D",
        "Answer: (A) (B) (C)",
        "Answer:\nA. x\nB. y\nC. z",
        "The answer is not (A).",
        "(A) cannot be, as tin is no gas.",
        "A. Tin is a metal.\nB. So is lead.\nC. And iron.",
        "The closest is (H).\nAnswer: None of the above.",
        "I cannot answer.",
        "The answer is C++.",
        "The answer is a (very small) dog.",
        "AC",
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


def test_math_reads_the_same_statement_and_tells_tiny_values_apart():
    assert not checked("math", r"\boxed{6.0 \times 10^{-20}}", r"1.5 \times 10^{-20}").correct
    assert not checked("math", r"\boxed{\frac{\pi}{10^{9}}}", r"\frac{2\pi}{10^{9}}").correct
    assert checked("math", r"\boxed{15 \cdot 10^{-21}}", r"1.5 \times 10^{-20}").correct
    assert checked("math", r"\boxed{3}, but no. It is \boxed{5}", "5") == ("5", True)
    assert checked("math", r"\boxed{3} or \boxed{5}", "5") == (None, False)
    assert not checked("math", r"\boxed{(10^{-20}, 2)}", r"(3.0 \times 10^{-20}, 2)").correct
    for loop in "9", "1 ", "{", "a_", "(A) ":
        assert not checked("math", "The answer is " + loop * 100_000, "5").correct


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (r"\boxed{23,\!450}", "23450"),
        (r"\boxed{23450}", r"23,\!450"),
        (r"The roots are $\boxed{2}$ and $\boxed{-3}$.", "-3, 2"),
        (r"Final Answer: The final answer is $\frac{\sqrt{3}}{2}$. I hope it is correct.", r"\sqrt{3}/2"),
        (r"\boxed{\left( 3, \frac{\pi}{2} \right)}", r"(3,\frac{\pi}{2})"),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}"),
        (r"\boxed{\text{no real solution}}", r"\text{no real solution}"),
        (r"\boxed{90}", r"90^\circ"),
        (r"\boxed{x = 5}", "5"),
        (r"\boxed{5!}", "120"),
        (r"\boxed{0.333333}", r"\frac13"),
        (r"\boxed{[-2, 7]}", r"x \in [-2,7]"),
        (r"\boxed{\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}}", r"\begin{pmatrix} 0.5 \\ 3 \end{pmatrix}"),
        (r"\boxed{\{1, 2\}}", r"\{2, 1\}"),
        (r"\boxed{\text{(C)}}", r"\text{(C)}"),
        ("The answer is:\n\\[\n2\\sqrt{2}\n\\]", r"\sqrt{8}"),
        ("The answer is **x^2 + 1**.", "1 + x^2"),
        ("The answer is 18 dollars.", "18"),
        (r"The answer is $x = \frac{1}{2}$ because $y=2$.", "1/2"),
        ('{"answer": 14, "confidence": 0.8}', "14"),
        ("She pays $5 and $13, so $18 in all.", "18"),
        (r"So the area is $4\pi$.", r"4\pi"),
    ],
)
def test_math_takes_answers_as_models_write_them(text, key):
    assert checked("math", text, key).correct
    assert not checked("math", text, "77").correct


@pytest.mark.parametrize("name", ["exact", "contains"])
@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("Not True is False. So the answer is False.", "False", "True"),
        ("Is it valid? No.\n\n**Final Answer:** **invalid**", "invalid", "valid"),
        ("**Answer: Yes**, there is no reason to doubt it.", "yes", "no"),
        ("The answer is No, because yes would be absurd.", "no", "yes"),
        ('Yes and no. The answer is "no".\n\n#### Notes\nAsk again!', "no", "yes"),
        (r"Yes? $\boxed{\text{No}}$", "no", "yes"),
        ('{"answer": true, "other": false}', True, False),
        ("**Answer:** No, Elias says yes and lies.\n\nThat is all.", "no", "yes"),
        ("The answer is **valid** rather than invalid.", "valid", "invalid"),
        ("The answer is -8.", "-8", "8"),
        ("The answer is C#.", "C#", "C++"),
        ("The answer is St. Louis. Not Paris.", "St. Louis", "Paris"),
        ("The answer is John F. Kennedy.", "John F. Kennedy", "Nixon"),
        ("So the answer is 12/25/1937.", "12/25/1937", "12"),
        ("So the answer is ash because it's or since.", "ash because it's or since", "ash it's because or since"),
        ("(A) is out. So the answer is **(B) heptagon**.", "(B)", "(A)"),
        ("It has 8 legs.\n#### 4", "2 + 2\n#### 4", 8.0),
    ],
)
def test_text_checks_read_the_stated_answer(name, text, right, wrong):
    assert checked(name, text, right).correct
    assert not checked(name, text, wrong).correct


def test_brackets_are_an_exact_answer():
    for text in "So the answer is ] } >.", "The answer is `]}>`", "**Answer:**\n```\n] } >\n```", r"\boxed{] \} >}":
        assert checked("exact", text, "] } >").correct, text
        assert not checked("exact", text, "] }").correct, text
    with pytest.raises(InputError, match="use `exact`"):
        checked("contains", "] ]", "] ]")


def test_contains_takes_no_hedge_denial_or_cut_reasoning():
    for key in "yes", "no":
        assert checked("contains", "The answer is yes or no.", key) == (None, False)
        assert checked("exact", "The answer is yes or no.", key) == (None, False)
    assert not checked("contains", "The answer is not valid.", "valid").correct
    assert not checked("contains", "It is 8 degrees", "-8").correct
    assert not checked("contains", "True = " + "not False = " * 50 + "not", "False").correct
    assert checked("contains", "Let me think. " * 50 + "\nParis", "Paris").correct
    assert checked("contains", "Answer: Let me think about France for a while.\nIt is Paris.", "Paris").correct


@pytest.mark.parametrize("name", CHECKS)
def test_a_cut_text_has_an_answer_only_if_it_stated_one(name):
    key = "B" if name == "choice" else "18"
    assert checked(name, key, key).correct
    assert checked(name, key, key, finished=False) == (None, False)
    assert checked(name, f"So \\boxed{{{key}", key, finished=False) == (None, False)
    assert checked(name, f"The answer is {key}. To check, take 3 and", key, finished=False).correct


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (" plain ", " plain "),
        ("<think>a</think>\n\nb", "b"),
        ("a</think>b", "b"),
        ("<think>a", ""),
        ("b<think>a", "b"),
        ("<think>a</think>b <think>c</think>d", "b d"),
        ("[THINK]a[/THINK]b", "b"),
    ],
)
def test_reasoning_is_dropped(text, reply):
    assert without_reasoning(text) == reply


def test_a_key_names_an_option_by_letter_label_or_text_and_never_by_count():
    arc = {"choices": {"text": ["tin", "neon", "1"], "label": ["1", "2", "3"]}}
    nested = {"question": {"choices": [{"text": "tin", "label": "1"}, {"text": "neon", "label": "2"}]}}
    listed = {"Options": '["tin", "neon", "2", "1937"]'}
    read = make_check("choice").read_key
    for key, record in ("2", arc), (2, nested), ("(b)", {}), ("B. neon", {}), ("Neon", listed), ("b", listed):
        assert read(key, record) == ("B",)
    assert read(1937, listed) == ("D",)
    for key, record in (2, {}), (2, listed), (0, arc), ("E", listed), ("AC", {}), ("A or B", {}), ("A dog", {}):
        with pytest.raises(InputError, match="from 0 or from 1"):
            read(key, record)
    assert checked("choice", "The answer is neon.", "2", record=arc) == ("B", True)


def test_all_keys_can_be_required():
    for text in "AC", "C, A", "The answer is (A) and (C).", '{"answer": ["A", "C"]}', r"\boxed{A}, \boxed{C}":
        assert checked("choice", text, "A", "C", all_required=True) == ("AC", True), text
        assert checked("choice", text, "CA", all_required=True).correct
    for text in "A", "ABC", "The answer is A or C.":
        assert not checked("choice", text, "A", "C", all_required=True).correct
    assert checked("choice", "A", "A", "C").correct
    assert checked("contains", "The answer is tin, lead and iron.", "iron", "tin", all_required=True).correct
    assert not checked("contains", "The answer is tin.", "iron", "tin", all_required=True).correct
    for name in "number", "exact", "math":
        with pytest.raises(InputError, match="cannot require several"):
            make_check(name, all_required=True)


def test_extract_replaces_the_search():
    assert checked("number", "Total=3 Total=1,200. The answer is 5", 1200, extract=r"Total=([\d,]+)").correct
    assert checked("number", "The answer is 5", 5, extract=r"Total=(\d+)") == (None, False)
    assert checked("choice", "[[b]]<think>[[c]]", "B", extract=r"<<(.)>>|\[\[(.)\]\]").correct
    assert checked("exact", "no, yes", "yes", extract="yes|no").correct
    for bad in "(", "", "\bword":
        with pytest.raises(InputError, match="`extract` is"):
            make_check("exact", extract=bad)


def test_a_key_that_is_no_letter_among_letters_is_never_read_as_one():
    assert make_check("choice").read_key("J. Edgar", {"options": ["Up", "J. Edgar", *"12345678"]}) == ("B",)
    for key in "Monsters, Inc", "dearth, wind, & fire", "A Beautiful Mind":
        with pytest.raises(InputError, match="others are texts, use `exact`"):
            checked("choice", "So the answer is (A).", key)
        assert not checked("exact", "So the answer is (A).", key).correct


@pytest.mark.parametrize("name", ["exact", "contains"])
def test_a_key_of_one_letter_is_an_option_also_where_the_record_lists_none(name):
    assert checked(name, "So the answer is (B) Paris.", "B").correct
    assert not checked(name, "It is a city, so I pick C.", "A").correct
