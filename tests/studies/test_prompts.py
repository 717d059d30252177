"""The prompts that a study takes from each kind of data, and texts from other tools."""

import pytest

from sparsetext import InputError
from sparsetext.studies.prompts.prompt import Prompt
from tests import tiny
from tests.studies.bare import given_texts, picked, study


def test_plain_text_is_cut_at_words_into_stretches_that_do_not_overlap(tmp_path):
    (tmp_path / "a.txt").write_text("a b c d e f g h i\n<|endoftext|>j k\n<|endoftext|>l m n")
    found = [(prompt.content, prompt.reference, prompt.is_whole) for prompt in picked(tmp_path / "a.txt")]
    assert found == [("a b", " c d e", False), ("f g", " h i", True), ("l m", " n", True)]


def test_each_conversation_gives_a_prompt_before_any_gives_two():
    prompts = picked(tiny.conversations(4), 6)
    assert [prompt.id.split("/")[0] for prompt in prompts] == list("123412")
    for prompt in prompts:
        number, turn = map(int, prompt.id.split("/"))
        messages = tiny.conversations(4)[number - 1]["messages"]
        assert (prompt.shown, prompt.reference) == (messages[: turn - 1], messages[turn - 1]["content"])


def test_more_prompts_keep_the_earlier_ones():
    assert picked(tiny.conversations(), 20)[:5] == picked(tiny.conversations(), 5)


def test_prompts_with_references_keep_their_ids(tmp_path):
    (tmp_path / "a.csv").write_text("My prompts\r\n\r\nID;Prompt;Reference\r\nq1;Hello;there\r\n;;\r\nq2;Good;day\r\n")
    assert picked(tmp_path / "a.csv") == [Prompt("q1", "Hello", "there"), Prompt("q2", "Good", "day")]
    assert picked(tmp_path / "a.csv", chat=True)[0].shown == [{"role": "user", "content": "Hello"}]
    (prompt,) = picked([tiny.chat("Hi", reference="Hello", id=7)])
    assert (prompt.id, prompt.shown, prompt.reference) == (7, [{"role": "user", "content": "Hi"}], "Hello")


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"id": 1, "prompt": "a", "reference": "b"}, {"id": "1", "prompt": "c", "reference": "d"}], "the id"),
        ([tiny.chat("Hi", "Hello", reference="Bye")], "Keep one"),
        ([{"text": "Hi"}], "no prompt to write after"),
        ([{"id": [1], "prompt": "a", "reference": "b"}], "whole number"),
    ],
)
def test_unclear_data_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        picked(records)


PROMPTS = [Prompt(1, "Hello", " there"), Prompt("b", "Good", " day")]


def given(tmp_path, content, name="a.csv"):
    (tmp_path / name).write_text(content)
    return given_texts(tmp_path / name, PROMPTS)


def test_given_texts_are_matched_by_id_in_any_order(tmp_path):
    found = given(tmp_path, "Text;ID;ended\nx;b;TRUE\n;1;0\ny;b;\nz;1.0;1\n")
    assert [[(each.text, each.ended) for each in seeds] for seeds in found] == [
        [("", False), ("z", True)],
        [("x", True), ("y", None)],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,x\nb,y\nc,z\n", "no prompt 'c'"),
        ("id,text\n1,x\nb,y\nb,z\n", "as many"),
        ("id,prompt,text\n1,Good,x\nb,Hello,y\n", "not the prompt"),
        ("id,text,ended\n1,x,maybe\n", "true or false"),
    ],
)
def test_given_texts_that_do_not_match_are_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    data = [{"id": prompt.id, "prompt": prompt.content, "reference": prompt.reference} for prompt in PROMPTS]
    with pytest.raises(InputError, match=message):
        study({"data": data, "systems": {"a": {"texts": tmp_path / "a.csv"}}}, tmp_path / "out")
