import pytest
import torch

import sparsetext
from sparsetext import InputError
from sparsetext.dialogue.self_play import is_over
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from tests import tiny

CHATS = tiny.conversations(3)


def speaking(lines):
    """A decoder that says these lines, each followed by the end token."""
    remaining = iter([token for line in lines for token in (*tiny.tokenizer()(line).input_ids, 0)])
    return lambda logits: torch.zeros_like(logits).index_fill_(1, torch.tensor([next(remaining)]), 1)


@pytest.mark.parametrize(
    ("utterances", "over"),
    [
        (["a b c d", "A, b c d e!"], True),  # 4 of 5
        (["a b c", "a b c d"], False),  # 3 of 4
        (["a b", "x y", "a b"], True),
        (["a b", "x y", "p q", "a b"], False),
        (["a b", "x y", "a x"], False),
        (["...", "..."], True),
        ([f"w{number}" for number in range(19)], False),
        ([f"w{number}" for number in range(20)], True),
    ],
)
def test_stopping_rules(utterances, over):
    assert is_over(utterances) == over


def test_an_empty_utterance_ends_it_and_the_metrics_follow_the_transcript(base):
    (result,) = sparsetext.self_play(base, CHATS, conversations=1, decoders=speaking(["x y x", "y z", " "]))
    assert result["conversations"] == [[CHATS[0]["messages"][1]["content"], "x y x", "y z"]]
    assert [result[key] for key in ("mean_length", "unique_words", "distinct_1", "distinct_2")] == [3, 3, 3 / 5, 3 / 5]
    assert result["human"]["mean_length"] == 4


def test_a_reply_that_reaches_the_cap_does_not_end_it(base):
    results = sparsetext.self_play(base, CHATS, conversations=2, max_new_tokens=12, decoders=["softmax", "top-k:100"])
    assert [result["decoder"] for result in results] == ["softmax", "top-k:100"]
    assert max(map(len, results[0]["conversations"])) == 20


def test_each_speaker_sees_its_own_persona_and_itself_as_the_assistant():
    model, tokenizer, prompts = tiny.model(), tiny.tokenizer(), []
    model.transformer.wte.register_forward_pre_hook(lambda _, ids: prompts.append(tokenizer.decode(ids[0][0])))
    sparsetext.self_play((model, tokenizer), CHATS, conversations=1, decoders=speaking(["x", ""]))
    own, opening = (turn["content"] for turn in CHATS[0]["messages"][:2])
    assert [prompt for prompt in prompts if prompt.startswith("System")] == [
        f"System: {own}\nUser: {opening}\nAssistant:",
        f"System: {CHATS[1]['messages'][0]['content']}\nAssistant: {opening}{tiny.END}\nUser: x\nAssistant:",
    ]


def test_plain_text_is_refused(base, corpus):
    with pytest.raises(InputError, match="PersonaChat"):
        sparsetext.self_play(base, corpus)


def test_the_decoder_that_tune_saved_is_the_default(tmp_path):
    save_decoder(LanguageModel(tiny.save(tmp_path)), "top-k:3")
    (result,) = sparsetext.self_play(tmp_path, CHATS, conversations=1, max_new_tokens=3)
    assert result["decoder"] == "top-k:3"
    results = sparsetext.self_play(tmp_path, CHATS, conversations=1, max_new_tokens=3, decoders=[None, "greedy"])
    assert [result["decoder"] for result in results] == ["top-k:3", "greedy"]
