import json
import math

import numpy as np
import pytest
import torch
import transformers
from scipy import optimize, stats

import sparsetext
from sparsetext import InputError
from sparsetext.common.text import diversity, f1
from tests import tiny, truth
from tests.studies.bare import uses_mauve

TEXT = tiny.text(25, seed=7)
DISTRIBUTIONS = {
    "softmax": lambda z: z.softmax(-1),
    "greedy": lambda z: (z == z.max()).double(),
    "top-p:0.8@0.9": lambda z: transformers.TopPLogitsWarper(0.8)(None, z[None] / 0.9)[0].softmax(-1),
    "entmax:1.5@2": lambda z: truth.entmax(z / 2, 1.5),
    "floormax:0.01@0.8": lambda z: truth.floormax(z / 0.8, 0.01),
}


def by_definition(model, blocks, distribution):
    rows = []
    for block in blocks:
        logits = model(torch.tensor([block])).logits[0].detach().double()
        for at, true in enumerate(block[1:], 1):
            p = distribution(logits[at - 1]).numpy()
            middle = (p + np.eye(len(p))[true]) / 2
            windows = [set(block[max(0, at - size) : at]) for size in (16, 32, 128, 512)]
            rows.append(
                {
                    "g": p[true],
                    "sparsemax_score": p[true] + (1 - p @ p) / 2,
                    "js": stats.entropy(middle) - stats.entropy(p) / 2,
                    "coverage": p[true] > 0,
                    "accuracy": p.argmax() == true,
                    "support_mean": (p > 0).sum(),
                    "rep": np.mean([p[list(window)].sum() for window in windows]),
                    "wrep": np.mean([p[list(window - {true})].sum() for window in windows]),
                    "human": np.mean([true in window for window in windows]),
                }
            )
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def perplexity(g, epsilon):
    return math.exp(-np.log((g + epsilon) / (1 + epsilon * tiny.VOCABULARY)).mean())


@pytest.mark.parametrize("start_token", [False, True])
def test_every_metric_equals_its_definition(trained, start_token):
    model, tokenizer = sparsetext.load(trained)[0], tiny.tokenizer(start_token)
    tokens, room = tiny.tokenizer()(TEXT).input_ids[:150], 60 - start_token
    blocks = [[0] * start_token + tokens[start : start + room] for start in range(0, 150, room)]
    result = sparsetext.evaluate(
        (model, tokenizer), [TEXT], decoders=list(DISTRIBUTIONS), block_size=60, max_tokens=150
    )
    assert result["tokens"] == (150 if start_token else 147)
    for row, distribution in zip(result["decoders"], DISTRIBUTIONS.values(), strict=True):
        expected = by_definition(model, blocks, distribution)
        g = expected.pop("g")
        assert result["human"]["rep"] == pytest.approx(expected.pop("human").mean())
        assert {key: row[key] for key in expected} == pytest.approx(
            {k: v.mean() for k, v in expected.items()}, abs=1e-5
        )
        assert row["support_median"] == np.median(expected["support_mean"])
        best = optimize.minimize_scalar(lambda x, g=g: perplexity(g, math.exp(x)), bounds=(-30, 5)).fun
        assert row["epsilon_perplexity"] == pytest.approx(best, rel=1e-4)
        assert row["perplexity"] == (pytest.approx(perplexity(g, 0), rel=1e-4) if g.all() else None)
    json.dumps(result, allow_nan=False)


def test_a_fixed_epsilon_is_used_and_zero_can_give_null(trained):
    rows = [sparsetext.evaluate(trained, [TEXT], decoders="greedy", epsilon=e)["decoders"][0] for e in (0.01, 0)]
    accuracy, scale = rows[0]["accuracy"], 1 + 0.01 * tiny.VOCABULARY
    assert rows[0]["epsilon_perplexity"] == pytest.approx(scale / (1.01**accuracy * 0.01 ** (1 - accuracy)))
    assert rows[1]["epsilon_perplexity"] is None
    json.dumps(rows, allow_nan=False)


@pytest.mark.parametrize("data", [[TEXT], tiny.conversations()])
def test_batch_size_changes_no_figure(trained, data):
    one, five = (sparsetext.evaluate(trained, data, block_size=100, batch_size=size)["decoders"][0] for size in (1, 5))
    for key in ("sparsemax_score", "js", "epsilon_perplexity", "support_mean", "rep"):
        assert five[key] == pytest.approx(one[key], rel=1e-4)


def test_intervals_agree_with_scipys_bootstrap_and_differences_are_paired(trained, corpus):
    def same(logits):
        return logits.softmax(-1)

    decoders = ["softmax@1.05", same]
    result = sparsetext.evaluate(trained, corpus, decoders=decoders, baseline="softmax", block_size=32, per_block=True)
    warmer, twin, base = result["decoders"]
    sums = (np.array(base["block_sums"][key]) for key in ("js", "tokens"))
    oracle = stats.bootstrap(
        tuple(sums), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", rng=0
    ).confidence_interval
    assert base["intervals"]["js"] == pytest.approx(list(oracle), abs=(oracle.high - oracle.low) / 10)
    gap = warmer["differences"]["js"]
    assert gap["difference"] == pytest.approx(warmer["js"] - base["js"])
    assert gap["significant"]
    assert np.ptp(gap["interval"]) < np.ptp(base["intervals"]["js"]) / 3
    assert not twin["differences"]["js"]["significant"]


def test_continuations_follow_real_prefixes(trained):
    options = {"continuations": 3, "prefix_tokens": 5, "max_new_tokens": 15, "decoders": ["greedy", "entmax"]}
    generated = sparsetext.evaluate(trained, [TEXT], **options)["generated"]
    tokenizer = tiny.tokenizer()
    tokens = tokenizer(TEXT).input_ids
    assert generated["prompts"] == [tokenizer.decode(tokens[start : start + 5]) for start in (0, 20, 40)]
    assert generated["human"]["texts"] == [tokenizer.decode(tokens[start + 5 : start + 20]) for start in (0, 20, 40)]
    for row in generated["decoders"]:
        texts = ["".join(token["text"] for token in sample) for sample in row["samples"]]
        assert row["distinct_2"] == diversity(texts)["distinct_2"]
    with pytest.raises(InputError, match="--prefix-tokens"):
        sparsetext.evaluate(trained, [TEXT], continuations=1)


def test_conversations_score_replies_only_and_get_f1_against_the_true_reply(trained):
    chats = tiny.conversations(2)
    result = sparsetext.evaluate(trained, chats, continuations=3, max_new_tokens=10, decoders="greedy")
    replies = [" " + turn["content"] for chat in chats for turn in chat["messages"] if turn["role"] == "assistant"]
    assert result["tokens"] == sum(len(tiny.tokenizer()(reply).input_ids) + 1 for reply in replies)
    assert result["generated"]["human"]["texts"] == replies[:3]
    row = result["generated"]["decoders"][0]
    texts = ["".join(token["text"] for token in sample) for sample in row["samples"]]
    assert row["f1"] == pytest.approx(sum(map(f1, texts, replies)) / 3)


@pytest.mark.download("distilbert/distilgpt2")
@uses_mauve
def test_mauve_ranks_sampled_text_above_a_loop(trained, corpus):
    def loop(logits):
        return torch.zeros_like(logits).index_fill_(1, torch.tensor([70]), 1)

    options = {"continuations": 12, "prefix_tokens": 4, "max_new_tokens": 8, "max_tokens": 64}
    result = sparsetext.evaluate(trained, corpus, decoders=["top-k:5", loop], mauve="distilbert/distilgpt2", **options)
    sampled, looping = (row["mauve"] for row in result["generated"]["decoders"])
    assert 0 < looping < sampled <= 1


@pytest.mark.shared
@pytest.mark.download("openai-community/gpt2")
def test_gpt2_matches_the_independent_reference(two_threads):
    reference = json.loads((tiny.SHARED / "reference/gpt2-wikitext2.json").read_text())
    result = sparsetext.evaluate(
        "openai-community/gpt2",
        tiny.SHARED / "data/wikitext-2-raw/wiki.test.raw",
        decoders=[row["decoder"] for row in reference["decoders"]],
        block_size=reference["block_size"],
        max_tokens=reference["max_tokens"],
    )
    assert result["tokens"] == reference["tokens"]
    assert len(reference["decoders"]) == 13
    for ours, theirs in zip(result["decoders"], reference["decoders"], strict=True):
        for key in theirs.keys() - {"decoder"}:
            tolerance = {"rel": 1e-3} if "perplexity" in key or "support" in key else {"abs": 2e-4}
            assert ours[key] == pytest.approx(theirs[key], **tolerance), (theirs["decoder"], key)
