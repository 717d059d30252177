import pytest

from sparsetext.metrics.text import diversity, f1, seq_rep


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
