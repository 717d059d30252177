import pytest
import torch

import sparsetext
from sparsetext.data.examples import Example
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.loss import objective_loss
from sparsetext.ops.sweep import Head
from sparsetext.training.objectives import NativeLoss, loss_of, training_batch
from sparsetext.training.unlikelihood import (
    LEAST_COMPLEMENT,
    SequenceUnlikelihood,
    TokenUnlikelihood,
    greedy_batch,
    repeated_tokens,
)
from tests import tiny, truth

ROWS = [Example([5, 9, 5, 7, 9, 9, 3, 5, 8], [[1, 9]]), Example([4, 6, 4, 2, 6], [[2, 5]])]
SPECS = "entmax:1@1.5", "entmax:1.2@1.5", "floormax:3e-3@1.5"
BATCH = training_batch(ROWS)


def unlikely(p):
    return -(1 - p).clamp(min=LEAST_COMPLEMENT).log()


def assert_matches(objectives, dense, family, spec, rows=ROWS, batch=BATCH):
    model, twin = sparsetext.enable(tiny.model(family), spec), tiny.model(family).double()
    loss = model(batch["input_ids"], labels=batch["labels"], causal_loss=loss_of(objectives, batch)).loss
    expected = 0
    for row, example in enumerate(rows):
        logits = twin(torch.tensor([example.tokens])).logits[0]
        p = truth.probabilities_of(spec)(logits)
        expected += sum(dense(row, at, example.tokens, logits[at - 1], p[at - 1]) for at in example.scored_positions())
    expected = expected / sum(example.scored_count() for example in rows)
    assert expected > 1e-3
    truth.assert_near(loss, expected, 1e-5)
    loss.backward()
    expected.backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        truth.assert_near(ours.grad, theirs.grad, 2e-5)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("family", ["gpt2", "phi", "granite"])
def test_the_token_term_matches_a_dense_computation(family, spec, monkeypatch):
    monkeypatch.setattr("sparsetext.ops.sweep.chunk_rows", lambda width: 4)

    def dense(row, at, tokens, logits, p):
        penalty = sum(unlikely(p[candidate]) for candidate in set(tokens[:at]) - {tokens[at]})
        return truth.loss_of(spec)(logits, torch.tensor(tokens[at])) + 30 * penalty

    assert_matches([NativeLoss(), TokenUnlikelihood(30)], dense, family, spec)


@pytest.mark.parametrize("spec", SPECS)
def test_the_sequence_term_matches_a_dense_computation(spec):
    batch = greedy_batch(tiny.model(), BATCH, stops=(), context=30)
    rows = [
        Example(tokens[mask == 1].tolist(), [[int((labels >= 0).nonzero()[0]), int(mask.sum())]])
        for tokens, mask, labels in zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True)
    ]
    assert [row.tokens[: row.spans[0][0]] for row in rows] == [row.tokens for row in ROWS]

    def dense(row, at, tokens, logits, p):
        assert logits.argmax() == tokens[at]
        start = rows[row].spans[0][0]
        grams = [tokens[first : first + 4] for first in range(start, len(tokens) - 3)]
        inside = any(gram in grams[:i] and i <= at - start < i + 4 for i, gram in enumerate(grams))
        return 2 * unlikely(p[tokens[at]]) * inside

    assert_matches([SequenceUnlikelihood(2, None, None)], dense, "gpt2", spec, rows, batch)


def test_only_later_occurrences_of_a_4_gram_count():
    assert repeated_tokens([1, 2, 3, 4, 9, 1, 2, 3, 4, 8, 2, 3, 4]) == [False] * 5 + [True] * 4 + [False] * 4


def test_a_certain_candidate_costs_a_finite_amount_and_one_outside_the_support_nothing():
    def penalty(logits):
        def objective(rows):
            return TokenUnlikelihood(1).loss(rows, {"input_ids": torch.tensor([[0, 2]])})

        return objective_loss(Head(torch.tensor([logits])), torch.tensor([2]), Entmax(2), objective, 1)[0]

    assert penalty([5.0, 0, 0]) == pytest.approx(11.5129, abs=1e-3)
    assert penalty([0.0, 0, 5]) == 0


@pytest.mark.parametrize("level", ["sequence", "both"])
@pytest.mark.slow
def test_training_with_it_reduces_greedy_repetition(base, corpus, tmp_path, level):
    def repetition(name, **settings):
        sparsetext.train(base, corpus, tmp_path / name, alpha=1, block_size=64, max_steps=12, lr=3e-3, **settings)
        options = {"max_tokens": 64, "continuations": 16, "prefix_tokens": 20, "max_new_tokens": 60}
        return sparsetext.evaluate(tmp_path / name, corpus, decoders="greedy", **options)["generated"]["decoders"][0]

    penalised = repetition("with", unlikelihood=level, unlikelihood_weight=10)
    assert penalised["seq_rep_4"] < repetition("without")["seq_rep_4"]
