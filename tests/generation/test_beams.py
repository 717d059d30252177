import itertools
from collections import Counter

import numpy as np
import pytest
import torch

import sparsetext
from sparsetext.decoding.decoders import resolve
from sparsetext.generation import search as searching
from sparsetext.generation.sample import new_generations
from sparsetext.generation.search import BeamSearch
from sparsetext.models.discriminators import Discriminators, Scorers
from tests import tiny, truth

PROMPT = [1, 2]
MAPPINGS = {
    "softmax": lambda z: np.exp(z) / np.exp(z).sum(),
    "entmax:1.5": lambda z: truth.entmax(torch.tensor(z)[None], 1.5)[0].numpy(),
    "floormax:0.1": lambda z: truth.floormax(torch.tensor(z)[None], 0.1)[0].numpy(),
}


class Dislike:
    """A guide against one token."""

    def __init__(self, token):
        self.token = token

    def start(self, prompts):
        return [0.0] * len(prompts)

    def select(self, state, rows):
        return [state[row] for row in rows]

    def extend(self, state, tokens):
        scores = [score - 50 * (token == self.token) for score, token in zip(state, tokens, strict=True)]
        return scores, scores


def searched(model, spec, length, count=1, **options):
    generations = new_generations([PROMPT] * count, 0)
    BeamSearch(resolve(spec, None, False), length, **options).run(model, generations)
    return generations


@torch.no_grad()
def probabilities(model, spec, tokens):
    """Of each token, by plain passes."""
    logits = model(torch.tensor([PROMPT + list(tokens)])).logits[0, len(PROMPT) - 1 :].double().numpy()
    return [MAPPINGS[spec](row)[token] for row, token in zip(logits, tokens, strict=False)]


@pytest.mark.parametrize("spec", MAPPINGS)
@pytest.mark.parametrize("ends", [(), (0,)])
def test_with_no_weights_the_search_finds_what_brute_force_finds(spec, ends):
    scorers = Scorers(4)
    scorers.take_embeddings(torch.randn(4, 8), range(4))
    for seed in range(3):
        model = tiny.model(seed=seed, vocab_size=4)
        whole = itertools.product(range(4), repeat=3)
        every = {own[: next((n + 1 for n, token in enumerate(own) if token in ends), 3)] for own in whole}
        best = max(every, key=lambda tokens: np.prod(probabilities(model, spec, tokens)))
        (generation,) = searched(model, spec, 3, end_tokens=ends, beams=64, guide=Discriminators(scorers, None, None))
        assert generation.tokens == list(best)
        assert np.exp(generation.log_probs) == pytest.approx(probabilities(model, spec, best), abs=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "mamba", "lfm2", "rwkv"])
def test_a_narrow_search_equals_one_with_no_cache(family):
    model, beams = tiny.model(family, vocab_size=12), [()]
    for _ in range(5):
        grown = [(*beam, token) for beam in beams for token in range(12)]
        beams = sorted(grown, key=lambda tokens: -np.prod(probabilities(model, "softmax", tokens)))[:2]
    assert [generation.tokens for generation in searched(model, "softmax", 5, 2, beams=2)] == [list(beams[0])] * 2


@pytest.mark.parametrize("temperature", [0, 1.8])
def test_a_scorer_that_dislikes_a_token_removes_it(temperature):
    model, options = tiny.model(vocab_size=6), {"beams": 4, "temperature": temperature}
    ((usual, _),) = Counter(searched(model, "softmax", 8, **options)[0].tokens).most_common(1)
    generations = searched(model, "softmax", 8, 5, guide=Dislike(usual), **options)
    assert [len(generation.tokens) - generation.tokens.count(usual) for generation in generations] == [8] * 5


@pytest.mark.parametrize("guide", [None, Dislike(0)])
def test_the_candidates_of_a_wide_search_grow_linearly_with_its_beams(guide, monkeypatch):
    made, grown = Counter(), searching._grown
    monkeypatch.setattr(searching, "_grown", lambda beam, *rest: made.update([len(beam.tokens)]) or grown(beam, *rest))
    searched(tiny.model(), "softmax", 3, beams=256, guide=guide)
    assert 256 <= max(made.values()) <= 256 * (16 if guide else 1)


def test_no_guide_reaches_outside_the_support():
    model = tiny.model(vocab_size=6)
    (only,) = searched(model, "greedy", 4)
    (guided,) = searched(model, "greedy", 4, guide=Dislike(only.tokens[0]), temperature=1.8)
    assert (guided.tokens, guided.support) == (only.tokens, [1] * 4)


def test_one_drawn_beam_is_a_sample_and_survivors_follow_their_scores():
    model = tiny.model(vocab_size=4)
    counts = Counter(
        d.tokens[0] for d in searched(model, "entmax:1.5", 1, 2000, beams=1, temperature=1.8, batch_size=500)
    )
    shares = [probabilities(model, "entmax:1.5", [token])[0] for token in range(4)]
    assert [counts[token] / 2000 for token in range(4)] == pytest.approx(shares, abs=0.035)
    search, (generation,) = (
        BeamSearch(resolve("softmax", None), 1, beams=1, temperature=1.8),
        new_generations([PROMPT], 0),
    )
    rivals = [type("Beam", (), {"generation": generation, "score": score}) for score in (-1.0, -3.0)]
    second = np.mean([search._survivors(generation, rivals)[0] for _ in range(4000)])
    assert second == pytest.approx(1 / (1 + np.exp(2 / 1.8)), abs=0.02)


def test_generate_searches_with_stops_and_any_batch(base):
    prompts, options = ["The cat", "A dog sees the", "My"], {"max_new_tokens": 10, "decoder": "top-k:5"}

    def texts(**more):
        return [sample["text"] for sample in sparsetext.generate(base, prompts, **options | more)]

    assert texts(beams=1) == texts(decoder="greedy") != texts(beams=4) == texts(beams=4, batch_size=1)
    (whole,) = sparsetext.generate(base, "The cat", beams=4, **options)
    stop, pieces = next(letter for letter in whole["text"][1:] if letter.isascii()), []
    (cut,) = sparsetext.generate(base, "The cat", beams=4, stop=stop, on_text=pieces.append, **options)
    assert (cut["finish"], stop in cut["text"], "".join(pieces)) == ("stop", False, cut["text"])
    assert len(cut["token_ids"]) < 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--beams 0", "beams"),
        ("--beams 1000", "256"),
        ("--beams 2 --samples 2", "same text"),
        ("--beams 2 --decoder mirostat:3", "no search"),
        ("--discriminators nowhere", "no discriminators"),
    ],
)
def test_searches_that_cannot_be_run_are_refused(cli, base, flags, message):
    run = cli("generate", base, "--prompt", "The", *flags.split())
    assert (run.status, message in run.err) == (2, True)
