import re

import pytest

from sparsetext import InputError
from sparsetext.data.prompt_template import PromptTemplate

RECORD = {
    "question": " Why {n}?\r\n",
    "n": 0,
    "options": ["x", "y"],
    "cell": '{"Deep": [7]}',
    "a.b": "dotted",
    "gap": "",
    "meta": {"title": "x"},
}


def prompt(template, chat=False):
    return PromptTemplate.read(template, chat).prompt(RECORD, "line 3")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Q: {Question}\nA:", "Q: Why {n}?\nA:"),
        ("{n} {options[1]} {options.0} {cell.deep[0]} {a.b}", "0 y x 7 dotted"),
        (r'{n} in \boxed{} or {"a": {"b": 1}}', r'0 in \boxed{} or {"a": {"b": 1}}'),
        (r"\boxed{{}} {{n}} \boxed{{{n}}}", r"\boxed{} {n} \boxed{0}"),
    ],
)
def test_fields_are_filled_once_and_other_braces_stay(template, expected):
    assert prompt(template) == expected


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{qestion}", "line 3 has no value for 'qestion'. It has: 'question', 'n'"),
        ("{gap}", "no value for 'gap'"),
        ("{question.__class__}", "no value for 'question.__class__'"),
        ("{options[2]}", "no value for 'options[2]'"),
        ("{cell.deep} {meta}", "'meta' holds several values"),
        ("{n:>999999999}", "only fills in fields"),
        ("{question.upper()}", "only fills in fields"),
        ("{{ question }}", "names no field"),
        ({"question": None}, "must be a text in quotes"),
        ([{"role": "assistant", "content": "{n}"}], "no reply is due"),
    ],
)
def test_what_cannot_be_filled_is_named(template, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        prompt(template)


def test_worked_examples_come_first_as_text_or_as_turns():
    def with_examples(template):
        read = PromptTemplate.read(template, False)
        return read.with_example({"n": 1}, "one", "").with_example({"n": 2}, "two", "").prompt({"n": 3}, "")

    assert with_examples("Q: {n}\nA:") == "Q: 1\nA: one\n\nQ: 2\nA: two\n\nQ: 3\nA:"
    assert with_examples("{n}\n") == "1\none\n\n2\ntwo\n\n3\n"
    turns = with_examples([{"role": "system", "content": "Spell."}, {"role": "user", "content": "{n}?"}]).turns
    assert [turn.content for turn in turns] == ["Spell.", "1?", "one", "2?", "two", "3?"]
    assert [turn.role[0] for turn in turns] == list("suauau")
    assert [turn.message for turn in prompt("{n}", chat=True).turns] == [{"role": "user", "content": "0"}]


@pytest.mark.parametrize(
    "options",
    [
        ["tin", "it's 2"],
        '["tin", "it\'s 2"]',
        "['tin', \"it's 2\"]",
        "['tin'\n \"it's 2\"]",
        ["A)tin", "B) it's 2"],
        {"text": ["tin", "it's 2"], "label": ["1", "2"]},
        [{"text": "tin", "label": "A"}, {"text": "it's 2", "label": "B"}],
        {"A": "tin", "B": "it's 2", "C": None},
    ],
)
def test_options_become_lettered_lines(options):
    filled = PromptTemplate.read("{question}\n{options}", False).prompt({"question": "[1, 2]", "options": options}, "")
    assert filled == "[1, 2]\nA. tin\nB. it's 2"


@pytest.mark.parametrize(
    ("options", "cause"),
    [(list(range(27)), "only 26 letters"), (["a", None], "several values"), ("['a', b", "is not a list")],
)
def test_options_that_cannot_be_lettered_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        PromptTemplate.read("{options}", False).prompt({"options": options}, "")


@pytest.mark.parametrize(
    ("template", "alone", "after_examples"),
    [
        ("Q: {n}\nA:", "\nQ:", "\nQ:"),
        ("Question:\n{n}\nAnswer:", "\nQuestion:", "\nQuestion:"),
        ("### Problem\n{n}\n### Solution\n", "\n### Problem", "\n### Problem"),
        ("Put it in \\boxed{{}} please.\n\nQ: {n}\nA:", "\nQ:", "\nPut it in \\boxed{} please."),
        ("{n}\nAnswer:", None, "\n\n"),
        ("The {n} is", None, "\n\n"),
        ("1. {n}\n", None, "\n\n"),
        ([{"role": "user", "content": "Q: {n}"}], None, None),
    ],
)
def test_the_opening_is_where_the_next_example_begins(template, alone, after_examples):
    read = PromptTemplate.read(template, False)
    assert read.opening == alone
    assert read.with_example({"n": 1}, "one", "").opening == after_examples


def test_a_blank_line_ends_no_reply_if_the_examples_reason_in_paragraphs():
    assert PromptTemplate.read("{n}\nA:", False).with_example({"n": 1}, "First.\n\nSo one.", "").opening is None
