"""The prompts that a study takes from each kind of data, and texts from other tools."""

import pytest

from sparsetext import InputError
from sparsetext.data.cases import Case, Picking, pick_cases
from sparsetext.data.corpus import Corpus
from sparsetext.data.given_texts import read_given_texts
from sparsetext.data.reading import ReadOptions
from tests import tiny


def picked(data, count=10, **options):
    return pick_cases(Corpus(data, ReadOptions(held_out=True)), Picking(count, 4, 2, **options))


def test_plain_text_is_cut_at_words_into_stretches_that_do_not_overlap(tmp_path):
    (tmp_path / "a.txt").write_text("a b c d e f g h i\n<|endoftext|>j k\n<|endoftext|>l m n")
    found = [(case.prompt, case.reference, case.is_whole) for case in picked(tmp_path / "a.txt")]
    assert found == [("a b", " c d e", False), ("f g", " h i", True), ("l m", " n", True)]


def test_each_conversation_gives_a_prompt_before_any_gives_two():
    cases = picked(tiny.conversations(4), 6)
    assert [case.id.split("/")[0] for case in cases] == list("123412")
    for case in cases:
        number, turn = map(int, case.id.split("/"))
        messages = tiny.conversations(4)[number - 1]["messages"]
        assert (case.shown_prompt, case.reference) == (messages[: turn - 1], messages[turn - 1]["content"])


def test_more_prompts_keep_the_earlier_ones():
    assert picked(tiny.conversations(), 20)[:5] == picked(tiny.conversations(), 5)


def test_prompts_with_references_keep_their_ids(tmp_path):
    (tmp_path / "a.csv").write_text("My prompts\r\n\r\nID;Prompt;Reference\r\nq1;Hello;there\r\n;;\r\nq2;Good;day\r\n")
    assert picked(tmp_path / "a.csv") == [Case("q1", "Hello", "there"), Case("q2", "Good", "day")]
    assert picked(tmp_path / "a.csv", chat=True)[0].shown_prompt == [{"role": "user", "content": "Hello"}]
    (case,) = picked([tiny.chat("Hi", reference="Hello", id=7)])
    assert (case.id, case.shown_prompt, case.reference) == (7, [{"role": "user", "content": "Hi"}], "Hello")


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"id": 1, "prompt": "a", "reference": "b"}, {"id": "1", "prompt": "c", "reference": "d"}], "the id"),
        ([tiny.chat("Hi", "Hello", reference="Bye")], "Keep one"),
        ([tiny.chat("Hi")], "no prompt with a true text"),
        ([{"id": [1], "prompt": "a", "reference": "b"}], "whole number"),
    ],
)
def test_unclear_data_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        picked(records)


CASES = [Case(1, "Hello", " there"), Case("b", "Good", " day")]


def given(tmp_path, content, name="a.csv"):
    (tmp_path / name).write_text(content)
    return read_given_texts(tmp_path / name, CASES, "utf-8", may_have_more=False)


def test_given_texts_are_matched_by_id_in_any_order(tmp_path):
    found = given(tmp_path, "Text;ID;ended\nx;b;TRUE\n;1;0\ny;b;\nz;1.0;1\n")
    assert [[(each.text, each.ended) for each in seeds] for seeds in found] == [
        [("", False), ("z", True)],
        [("x", True), ("y", None)],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,x\n", "lacks 1, such as 'b'"),
        ("id,text\n1,x\nb,y\nc,z\n", "no prompt 'c'"),
        ("id,text\n1,x\nb,y\nb,z\n", "as many"),
        ("id,prompt,text\n1,Good,x\nb,Hello,y\n", "not the prompt"),
        ("id,text,ended\n1,x,maybe\n", "true or false"),
    ],
)
def test_given_texts_that_do_not_match_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        given(tmp_path, content)
