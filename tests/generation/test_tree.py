"""Several decoders and seeds on one reading of each prefix."""

from itertools import chain

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency, chisquare

import sparsetext
from sparsetext.generation.memory import Budget
from sparsetext.generation.sample import Generation
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import Search
from sparsetext.generation.stepper import Stepper
from sparsetext.generation.tree import Tree
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.scorers.judge import surprises
from tests import steps, tiny, truth

PROMPTS = [list(range(5, 5 + length)) for length in (7, 3, 9, 4)]


def with_state_and_dice(logits, *, tokens, state):
    state[0]["calls"] = state[0].get("calls", 0) + 1
    return (logits * state[0]["calls"] + torch.rand(logits.shape) + tokens[0][-1] % 3 * logits).softmax(-1)


SPECS = "softmax", "mirostat:3", "top-k:4", "floormax:0.003", "repetition:1.5+min-p:0.2+xtc:0.1", with_state_and_dice


def counted(family, **changes):
    """A model, and the shape of all that it reads."""
    model, read = tiny.model(family, **changes), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape))
    return LanguageModel((model, tiny.tokenizer())), read


def grown(source, specs=SPECS, prompts=PROMPTS, seeds=2, tokens=6, batch_size=4, budget=None, ends=range(0, 320, 7)):
    """The generations of each decoder."""
    samplers, by_decoder = {}, []
    for spec in specs:
        sampler = Sampler(source.decoder(spec), tokens, ends, source.context, is_coupled=True)
        by_decoder.append([Generation(p, np.random.default_rng([*p, seed])) for p in prompts for seed in range(seeds)])
        samplers |= dict.fromkeys(by_decoder[-1], sampler)
    Tree(source.model, samplers, lambda generation: None, batch_size, budget).grow()
    return by_decoder


def assert_alike(ours, theirs):
    for one, other in zip(chain(*ours), chain(*theirs), strict=True):
        assert one.tokens == other.tokens
        assert one.log_probs == pytest.approx(other.log_probs, abs=2e-4)


def each_alone(source, specs=SPECS, **options):
    return [grown(source, [spec], **options | {"batch_size": 1})[0] for spec in specs]


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", *tiny.MEMORIES])
def test_a_sample_is_that_of_its_decoder_alone_with_any_cache_and_any_budget(family):
    source, _ = counted(family)
    alone = each_alone(source, seeds=1)
    assert len({len(generation.tokens) for generation in chain(*alone)}) > 1
    assert_alike(grown(source, seeds=1, budget=Budget.measured(source.model)), alone)
    assert_alike(grown(source, seeds=1, budget=Budget(total=30, per_row=0, per_token=1)), alone)


def test_the_back_end_of_a_gpu_draws_the_same_tokens(monkeypatch):
    """It keeps rows whole, where the CPU's narrows them after a cut."""
    source, _ = counted("llama")
    specs = *SPECS, "top-k:40+min-p:0.1+top-p:0.9", "greedy"
    on_the_cpu = grown(source, specs)
    monkeypatch.setenv("SPARSETEXT_BACKEND", "portable")
    assert_alike(grown(source, specs), on_the_cpu)


@pytest.mark.parametrize("spec", ["greedy", "softmax", "top-k:5+top-p:0.9", "floormax:0.01"])
def test_logits_that_are_not_finite_are_named(spec):
    source, _ = counted("llama")
    source.model.lm_head.weight.data[7] = torch.nan
    with pytest.raises(sparsetext.InputError, match="NaN or infinity"):
        grown(source, [spec])


def test_every_distinct_prefix_is_read_once():
    source, read = counted("llama")
    specs = "top-k:2", "top-k:3", "top-k:3@1.1", "min-p:0.5", "greedy"
    generations = list(chain(*grown(source, specs, batch_size=8)))
    prefixes = {(*g.prompt, None, *g.tokens[:end]) for g in generations for end in range(1, len(g.tokens))}
    assert [rows for rows, length in read if length > 1] == [len(PROMPTS)]
    assert sum(rows for rows, length in read if length == 1) == len(prefixes)
    assert len(prefixes) < 0.6 * sum(len(generation.tokens) - 1 for generation in generations)


@pytest.mark.parametrize("seeds", [1, 3, 9])
def test_a_prompt_is_read_once_and_no_decoder_gets_more_than_a_batch(seeds):
    source, read = counted("llama")
    given = []
    grown(source, ["softmax", lambda logits: given.append(len(logits)) or logits.softmax(-1)], seeds=seeds)
    assert sum(rows for rows, length in read if length > 1) == len(PROMPTS)
    assert max(given) == 4 - (seeds == 3)


def test_a_search_reads_a_prompt_once_for_all_its_batches():
    source, read = counted("llama")
    search = Search(2).over(Sampler(source.decoder("top-k:4"), 3, batch_size=4))
    search.run(source.model, [Generation(PROMPTS[0], np.random.default_rng(seed)) for seed in range(5)])
    assert sum(rows for rows, length in read if length > 1) == 1


@pytest.mark.parametrize("family", ["gpt2", "llama", "phi", "granite", "mistral"])
def test_a_start_that_prompts_share_is_read_once(family):
    source, read = counted(family)
    prompts = [[*range(1, 91), *ending] for ending in PROMPTS]
    together = grown(source, SPECS[:3], prompts, seeds=1)
    is_shared = sum(rows * length for rows, length in read if length > 1) < 2 * 90
    assert is_shared == (family != "mistral")  # whose window would count the padding
    assert_alike(together, each_alone(source, SPECS[:3], prompts=prompts, seeds=1))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("start", [[], [9, 9, 9]])
def test_prompts_of_unlike_lengths_are_read_with_little_padding(family, start):
    source, read = counted(family, max_position_embeddings=512)
    prompts = [[*start, *range(length, 0, -1)] for length in (1, 2, 5, 6, 30, 31, 300)]
    together = grown(source, SPECS[:3], prompts, seeds=1, batch_size=8)
    assert sum(rows * length for rows, length in read if length > 1) < 1.3 * sum(map(len, prompts))
    assert_alike(together, each_alone(source, SPECS[:3], prompts=prompts, seeds=1))


def test_the_cache_stays_within_the_budget_however_many_settings_branch(monkeypatch):
    source, _ = counted("llama", max_position_embeddings=512)
    held, step = [], Stepper.step

    def noted_step(self, tokens):
        logits = step(self, tokens)
        states = [
            each for cache in self._caches.values() for layer in cache.layers for each in (layer.keys, layer.values)
        ]
        held.append(sum(each.untyped_storage().nbytes() for each in states) + logits.nbytes)
        return logits

    options = {"specs": [f"softmax@{n / 2}" for n in range(1, 9)], "prompts": PROMPTS[:2], "tokens": 200, "ends": ()}
    budget = Budget.measured(source.model, total=400_000)
    assert budget.per_token == 2 * 32 * 4
    monkeypatch.setattr(Stepper, "step", noted_step)
    free = grown(source, seeds=1, **options)
    assert max(held) > 2 * budget.total
    held.clear()
    assert_alike(grown(source, seeds=1, budget=budget, **options), free)
    assert budget.total / 2 < max(held) <= budget.total


def test_a_device_that_runs_out_of_memory_gets_smaller_batches_and_the_same_samples():
    source, _ = counted("llama")
    expected = grown(source)
    most = [5]

    def refuse_many(_, ids):
        if len(ids[0]) > most[0]:
            raise torch.OutOfMemoryError

    source.model.get_input_embeddings().register_forward_pre_hook(refuse_many)
    assert_alike(grown(source, budget=Budget.measured(source.model)), expected)
    most[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        grown(source, budget=Budget(total=1e9, per_row=1, per_token=1))


def test_the_judge_reads_a_prompt_once_and_equal_texts_once():
    source, read = counted("llama")
    surprises(PromptReader(source), Prompt(1, tiny.text(9)), [" a", " b", " a", " c", " d", " e"], batch_size=2)
    assert [(rows, length > 9) for rows, length in read] == [(1, True), (2, False), (2, False), (1, False)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom"])
def test_batches_stay_full_under_a_cap_that_is_longer_than_the_context(family):
    source, read = counted(family)
    options = {"specs": ["top-k:3", None], "seeds": 1, "tokens": 1024, "ends": ()}
    together = grown(source, **options)
    assert len(read) <= 128 + len(PROMPTS)
    assert_alike(together, grown(source, batch_size=1, **options))
    assert max(len(generation.tokens) for generation in chain(*together)) == 128 - 3


TRUTHS = {
    "softmax@0.5": lambda z, written: (z / 0.5).softmax(-1),
    "entmax:1.5@0.8": lambda z, written: truth.entmax(z / 0.8, 1.5),
    "floormax:0.05": lambda z, written: truth.floormax(z, 0.05),
    "top-p:0.7": lambda z, written: steps.defined("top-p:0.7", z, [3, 4], written),
    "top-k:6+repetition:3+min-p:0.2": lambda z, written: steps.defined(
        "top-k:6+repetition:3+min-p:0.2", z, [3, 4], written
    ),
    sparsetext.family(lambda logits: logits.sigmoid())(): lambda z, written: z.sigmoid() / z.sigmoid().sum(),
}
WIDTH = 16


@pytest.fixture(scope="module")
def pairs_of_tokens():
    """A model, and [decoders, seeds, 2] of what one tree drew from it."""
    source, _ = counted("llama", vocab_size=WIDTH)
    by_decoder = grown(source, TRUTHS, [[3, 4]], seeds=4000, tokens=2, batch_size=4000, ends=())
    return source.model.double(), np.array([[each.tokens for each in generations] for generations in by_decoder])


@pytest.mark.parametrize("place", range(len(TRUTHS)))
@torch.no_grad()
def test_each_setting_of_a_tree_samples_its_own_distribution_of_texts(pairs_of_tokens, place):
    model, drawn = pairs_of_tokens

    def after(*written):
        logits = model(torch.tensor([[3, 4, *written]])).logits[0, -1]
        return torch.as_tensor(list(TRUTHS.values())[place](logits, list(written)))

    p = (after()[:, None] * torch.stack([after(first) for first in range(WIDTH)])).flatten().numpy()
    counts = np.bincount(drawn[place] @ [WIDTH, 1], minlength=WIDTH**2)
    assert not counts[p == 0].any()
    expected = p * counts.sum()
    cells = np.where(expected >= 5, np.arange(WIDTH**2), expected.argmax())
    observed, expected = (np.bincount(cells, each)[np.unique(cells)] for each in (counts, expected))
    assert len(observed) > 8
    assert chisquare(observed, expected).pvalue > 1e-3


def test_settings_agree_far_more_than_by_chance_and_seeds_do_not(pairs_of_tokens):
    firsts = pairs_of_tokens[1][:, :, 0]
    one, other = firsts[2], firsts[3]
    assert (one == other).mean() > 3 * (one == np.roll(other, 1)).mean()
    table = np.bincount(one[::2] * WIDTH + other[1::2], minlength=WIDTH**2).reshape(WIDTH, WIDTH)
    assert chi2_contingency(table[table.any(1)][:, table.any(0)]).pvalue > 1e-3
