import pytest

from sparsetext.common.text import diversity, f1, seq_rep


def test_distinct_n_counts_words_and_never_spans_two_texts():
    figures = diversity(["a b a b", "b c"])  # pairs: ab, ba, bc. Triples: aba, bab.
    assert [figures[f"distinct_{n}"] for n in (1, 2, 3, 4)] == [3 / 6, 3 / 6, 2 / 6, 1 / 6]
    assert (figures["unique_words"], figures["mean_words"]) == (3, 3)
    assert diversity(["", " "])["distinct_1"] == 0


def test_seq_rep_is_a_mean_over_continuations():
    assert seq_rep([[1, 2, 1, 2, 1, 2, 1], [1, 2, 3, 4, 5], [7]]) == (2 / 4 + 0) / 2


@pytest.mark.parametrize(
    ("reply", "true", "expected"),
    [("the the the", "the cat", 2 * (1 / 3) * (1 / 2) / (1 / 3 + 1 / 2)), ("Hi, you!", "you hi", 1), ("", "a", 0)],
)
def test_f1_clips_counts(reply, true, expected):
    assert f1(reply, true) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "true", "expected"),
    [
        ("काला पानी", "कील पीना", 0),
        ("काला पानी", "काला घोड़ा", 0.5),
        ("我今天想去北京看看", "我明天想去北京看看", 8 / 9),
        ("コーヒーを飲む。", "コーヒーを買う", 5 / 7),
        ("Caf\u00e9, isn\u2019t it?", "cafe\u0301 isn't it", 1),
    ],
)
def test_marks_belong_to_their_word_and_unspaced_scripts_count_characters(reply, true, expected):
    assert f1(reply, true) == pytest.approx(expected)


def test_diversity_has_the_same_words():
    figures = diversity(["我看看你。", "Hi, hi! GPT2模型"])
    assert (figures["unique_words"], figures["mean_words"]) == (7, 4.5)
