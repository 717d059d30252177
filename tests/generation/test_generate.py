import pytest
import torch
from scipy import stats

import sparsetext
from sparsetext import InputError
from tests import tiny, truth
from tests.tiny import scripted

PROMPTS = ["The cat", "A dog follows the old", ""]


@pytest.fixture
def pair():
    model = tiny.model()
    model.generation_config.update(do_sample=True, top_k=2, top_p=0.3, repetition_penalty=5.0, suppress_tokens=[1, 2])
    return model, tiny.tokenizer()


def test_draws_follow_entmax_beyond_the_hidden_top_k(pair):
    drawn = sparsetext.generate(
        pair, "The", decoder="entmax:1.3@1.5", samples=4000, max_new_tokens=1, seed=0, batch_size=999
    )
    p = truth.entmax(pair[0](torch.tensor([pair[1]("The").input_ids])).logits[0, -1].detach() / 1.5, 1.3)
    counts = torch.tensor([sample["token_ids"][0] for sample in drawn]).bincount(minlength=len(p))
    assert (counts > 0).sum() > 50
    assert not counts[p == 0].any()
    assert drawn[0]["support"] == [(p > 0).sum()]
    common = p * 4000 > 5
    observed, expected = ([*values[common].tolist(), values[~common].sum()] for values in (counts, p * 4000))
    assert stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_cached_padded_batches_equal_a_plain_loop(family):
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    for result in sparsetext.generate((model, tokenizer), PROMPTS, decoder="greedy", max_new_tokens=8):
        tokens = tokenizer(result["prompt"]).input_ids or [0]
        for token in result["token_ids"]:
            assert token == model(torch.tensor([tokens])).logits[0, -1].argmax()
            tokens.append(token)


def test_a_seed_repeats_whatever_the_batch_size(pair):
    def run(**options):
        samples = sparsetext.generate(pair, PROMPTS, samples=2, max_new_tokens=6, **options)
        return [{**sample, "log_probs": [round(value, 2) for value in sample["log_probs"]]} for sample in samples]

    assert run(seed=1) == run(seed=1, batch_size=1) != run(seed=2)
    assert run(seed=1)[0]["text"] != run(seed=1)[1]["text"]


def test_it_stops_at_end_of_text_and_streams_whole_characters(pair):
    tokens, pieces = [*pair[1]("吶喊!").input_ids, 0], []
    (result,) = sparsetext.generate(pair, "The", decoder=scripted([*tokens, 5]), on_text=pieces.append)
    assert (result["text"], result["token_ids"], result["finish"]) == ("吶喊!", tokens, "end")
    assert list(filter(None, pieces)) == ["吶", "喊", "!"]


def test_the_context_cuts_a_sample_short_and_refuses_a_longer_prompt(pair):
    (result,) = sparsetext.generate(pair, "z" * 125, decoder=scripted([5] * 9))
    assert (len(result["token_ids"]), result["finish"]) == (3, "context")
    with pytest.raises(InputError, match="context of 128"):
        sparsetext.generate(pair, "z" * 128)
