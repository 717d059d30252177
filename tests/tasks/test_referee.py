import re

import pytest

from sparsetext import InputError
from sparsetext.studies.scorers.referee import read_reply
from tests import tiny
from tests.tasks.servers import finished, mock_server

PROMPTS = [{"prompt": f"Story {n}"} for n in range(8)]
REPLIES = {
    1: ["A", " a.", "**A**", "Text A", "Text A is better.", "[[A]]", "A\n\nB is dull.", "A. It is vivid", "I prefer A"],
    0: ["B", "Answer:\nB", "Text A rambles.\nSo, the answer is B.", "<think>A</think>B", "B, because A loops"],
    0.5: ["tie", "Tie.", "It's a tie", "Verdict: tie"],
    None: [
        *("", "A or B", "A and B are both good", "A story about a dog", "Text A is worse", "Text A is not better"),
        *("The answer is a matter of taste", "A: Once upon", "**Text A**\nVivid.\n**Text B**\nDull.", "A, B or tie"),
        *("<think>The answer is A", "Neither", "Text A is better than nothing, but", "The answer is A…"),
        "A. Vivid\nB. Dull",
        "**Text A**\n\nIt is vivid, but the other…",
    ],
}


@pytest.mark.parametrize("expected", REPLIES)
def test_only_a_plain_verdict_is_read(expected):
    assert {reply: read_reply(reply) for reply in REPLIES[expected]} == dict.fromkeys(REPLIES[expected], expected)


@pytest.fixture
def refereed(study, given):
    def run(reply, mine, **settings):
        def answer(body):
            return reply(*re.findall(r"<text .>\n(.*)\n", body["messages"][0]["content"]))

        systems = {"baseline": given([["so so"]] * 8), "mine": given(mine)}
        with mock_server(answer) as mock:
            referee = {"url": mock.url, "model": "mock", "question": "Which is longer?"}
            result = study(data=PROMPTS, referee=referee, systems=systems, **settings)
            asked = len(mock.bodies)
            assert study(data=PROMPTS, referee=referee, systems=systems, **settings) == result
        assert len(mock.bodies) == asked
        assert all("Which is longer?" in b["messages"][0]["content"] and not b["temperature"] for b in mock.bodies)
        return result, result["rows"][1]

    return run


def test_a_win_takes_both_orders(refereed):
    mine = [["a long story"]] * 4 + [["bad"], ["so so"], [""], ["two words"]]
    result, row = refereed(lambda first, second: "A" if first.count(" ") >= second.count(" ") else "B", mine)
    assert [sample["referee_outcome"] for sample in result["samples"][8:]] == [1, 1, 1, 1, 0, 0.5, 0, 0.5]
    assert row["referee"] == pytest.approx(
        {"pairs": 8, "wins": 4, "ties": 2, "losses": 2, "unread": 0, "words": 17 / 8, "baseline_words": 2}
        | {"orders_agree": 5 / 6, "first_chosen": 7 / 12, "longer_chosen": 1}
    )
    low, high = row["intervals"]["referee_win_rate"]
    assert 0 < low < row["referee_win_rate"] == 5 / 8 < high < 1
    assert result["lead"] == "referee_win_rate"
    assert "ratings" not in result


def test_a_referee_that_always_takes_the_first_gives_only_ties(refereed):
    _, row = refereed(lambda *_: "A", [["one", "two"]] * 8)
    assert [row["referee"][key] for key in ("ties", "orders_agree", "first_chosen")] == [16, 0, 1]


def test_a_reply_that_cannot_be_read_is_counted_and_not_guessed(refereed):
    def reply(first, second):
        return finished("Text A", "length") if "odd" in first else "B" if first == "so so" else "A"

    def texts(odd):
        return [[f"{'odd' if n < odd else 'good'} {n}"] for n in range(8)]

    result, row = refereed(reply, texts(odd=5))
    assert (row["referee"]["unread"], row["referee"]["wins"], row["referee_win_rate"]) == (5, 3, 1)
    assert row["intervals"]["referee_win_rate"][0] < 0.5
    assert result["samples"][8]["referee_replies"] == ["Text A…", "B"]
    assert (result["leader"], result["warnings"][0]["kind"]) == (None, "undecided")
    result, _ = refereed(reply, texts(odd=2))
    assert result["leader"] == "mine"


def test_a_local_model_is_asked_as_a_served_one_is(study, given, tmp_path, base):
    model = tiny.model(max_position_embeddings=512)
    model.transformer.ln_f.weight.data.zero_()  # whatever it reads, it says B
    model.transformer.ln_f.bias.data = model.lm_head.weight.data[tiny.tokenizer().convert_tokens_to_ids("B")].clone()
    model.save_pretrained(tmp_path / "referee")
    tiny.tokenizer().save_pretrained(tmp_path / "referee")
    systems = {"a": given([["one"]] * 2), "b": given([["two"]] * 2)}
    result = study(data=PROMPTS[:2], referee={"model": tmp_path / "referee", "max-new-tokens": 3}, systems=systems)
    assert result["samples"][-1]["referee_replies"] == ["BBB…", "BBB…"]
    assert (result["rows"][1]["referee"]["unread"], result["rows"][1]["referee_win_rate"]) == (2, None)
    assert result["leader"] is None
    with pytest.raises(InputError, match=r"The referee: .* leaves no room"):
        study(data=PROMPTS[:2], referee=base, systems=systems)


def test_the_referee_is_shown_no_reasoning(study, given):
    with mock_server(lambda _: "tie") as mock:
        systems = {
            "old": given([["Red"], ["Blue"]]),
            "new": given([["<think>Hm</think>Red"], ["<think>Hm</think>Tan"]]),
        }
        study(data=[{"prompt": "One"}, {"prompt": "Two"}], systems=systems, referee={"url": mock.url, "model": "mock"})
    assert (len(mock.bodies), "Hm" in str(mock.bodies)) == (2, False)
