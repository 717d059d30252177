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
        ("{options}", "holds several values"),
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
