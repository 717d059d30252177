"""Metrics of text against plain versions of them, and their intervals against simulation."""

import itertools
import random

import numpy as np
import pytest
import sacrebleu
import torch

from sparsetext.models.loading import LanguageModel
from sparsetext.studies.metrics.diversity import equal_word_count
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.samples import Sample
from sparsetext.studies.scorers.judge import surprises
from sparsetext.studies.statistics.estimates import absolute_difference_interval, ratio
from sparsetext.studies.statistics.verdict import difference
from tests import tiny
from tests.studies.bare import sample_set


def worded(count, seed, longest=9, kinds="abcdef"):
    draw = random.Random(seed)
    return [draw.choices(kinds, k=draw.randint(0, longest)) for _ in range(count)]


def computed(texts, keys, references=None, **counts):
    written = sample_set(texts, [Prompt(1, "", true) for true in references or ()], **counts)
    return {key: all_metrics()[key].compute(written) for key in keys}


def of_words(texts, key, **counts):
    """A text with no words is a sign, since an empty one would get the worst value."""
    return computed([[Sample(" ".join(text) or "-", True)] for text in texts], [key], **counts)[key]


def plain_self_bleu(texts):
    bleu, joined = sacrebleu.BLEU(tokenize="none", effective_order=True), [" ".join(text) for text in texts]
    return np.mean([bleu.sentence_score(t, joined[:i] + joined[i + 1 :]).score for i, t in enumerate(joined)])


@pytest.mark.parametrize("seed", range(12))
def test_self_bleu_is_sacrebleus_with_each_prompt_left_out_too(seed):
    texts = worded(7, seed)
    found = of_words(texts, "self_bleu")
    assert found.value == pytest.approx(plain_self_bleu(texts))
    assert found.without == pytest.approx([plain_self_bleu(texts[:i] + texts[i + 1 :]) for i in range(7)])


def test_more_prompts_do_not_raise_self_bleu():
    texts = worded(64, 0)
    assert of_words(texts, "self_bleu").value == pytest.approx(
        np.mean([*map(plain_self_bleu, (texts[:32], texts[32:]))])
    )


@pytest.mark.parametrize("n", [1, 2])
def test_distinct_is_the_mean_over_all_choices_of_so_many_words(n):
    def plain(texts):
        starts = [tuple(text[i : i + n]) for text in texts for i in range(len(text))]
        return np.mean([len({g for g in pick if len(g) == n}) for pick in itertools.combinations(starts, 4)]) / 4

    texts = [list("abab"), list("abc"), list("cca"), list("d")]
    found = of_words(texts, f"equal_distinct_{n}", equal_words=4)
    assert found.value == pytest.approx(plain(texts))
    assert found.without == pytest.approx([plain(texts[:i] + texts[i + 1 :]) for i in range(4)])


def test_plain_metrics():
    texts = [[Sample("a b c d a b c d", True), Sample("", True)], [Sample("The cat sat", False), Sample("dog", True)]]
    pairs = ("a b c d a b c d", "a b"), ("", "a b"), ("The cat sat", "the cat"), ("dog", "the cat")
    chrf = np.mean([sacrebleu.sentence_chrf(text, [true]).score for text, true in pairs])
    truth = {"chrf": chrf, "f1": (0.4 + 0.8) / 4, "repetition": 1.2 / 4, "mean_words": 3, "ended": 0.75}
    truth |= {"empty": 0.25, "self_bleu": None, "distinct_2": (6 / 11 + 0) / 2}
    found = computed(texts, truth, ["a b", "the cat"])
    assert {key: each and each.value for key, each in found.items()} == pytest.approx(truth)


def test_a_system_that_wrote_nothing_does_not_set_the_word_count():
    def system(length):
        return sample_set([[Sample("word " * length, True)]] * 10)

    assert equal_word_count([system(20), system(8), system(0), system(30)]) == 40


def test_intervals_cover_95_times_in_100_though_seeds_of_a_prompt_are_alike():
    draw, rank = np.random.default_rng(0), np.arange(1, 41)

    def texts(prompts):
        def seeds():
            topic, length = np.roll(1 / rank, draw.integers(4)), draw.integers(4, 14)
            drawn = (draw.choice(rank, length + draw.integers(2), p=topic / topic.sum()) for _ in range(2))
            return [Sample(" ".join(f"w{word}" for word in text), length < 9) for text in drawn]

        return [seeds() for _ in range(prompts)]

    keys = "mean_words", "ended", "equal_distinct_1", "equal_distinct_2", "distinct_2", "self_bleu", "seed_overlap"
    runs = [computed(texts(24), keys, equal_words=60) for _ in range(150)]
    for key in keys:
        truth = np.mean([run[key].value for run in runs])
        covered = np.mean([low <= truth <= high for low, high in (run[key].interval() for run in runs)])
        assert 0.90 <= covered <= 0.995, key


@pytest.mark.parametrize(("one", "other"), [(0.3, 0.3), (0.3, -0.3), (0.5, 0.1), (-0.5, 0.1), (0.0, 0.0), (0.02, 0.3)])
def test_the_interval_of_a_difference_of_gaps_covers_on_either_side_of_the_true_text(one, other):
    draw, covered = np.random.default_rng(1), 0
    for _ in range(600):
        true, sizes = draw.normal(size=40), draw.uniform(0.5, 1.5, 40)
        gaps = (
            ratio((mean + draw.normal(size=40) - true) * sizes / 3 + mean * sizes * 2 / 3, sizes)
            for mean in (one, other)
        )
        low, high = absolute_difference_interval(*gaps)
        covered += low <= abs(one) - abs(other) <= high
    assert covered / 600 >= 0.92


def test_pairing_finds_what_the_spread_of_prompts_would_hide():
    draw = np.random.default_rng(0)
    prompts = draw.normal(30, 10, 50)
    one, other = ratio(prompts + 1 + draw.normal(size=50) / 2), ratio(prompts)
    assert one.interval()[0] < other.value
    assert difference(all_metrics()["chrf"].info, one, other, 0.05).significant
    assert not difference(all_metrics()["chrf"].info, other, other, 0.05).significant


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "mistral", "mamba", "lfm2", "jamba", "rwkv"])
def test_the_judge_gives_what_a_plain_pass_gives(family):
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    prompt, texts = "The cat sees the moon.", [" A dog paints", " A dog follows a red boat. café", "", " My"]

    def plain(text):
        tokens, first = torch.tensor(tokenizer(prompt + text).input_ids), len(tokenizer(prompt).input_ids)
        with torch.no_grad():
            logs = model(tokens[None]).logits[0].double().log_softmax(-1)
        return -sum(float(logs[at - 1, tokens[at]]) for at in range(first, len(tokens)))

    found = surprises(PromptReader(LanguageModel((model, tokenizer))), Prompt(1, prompt, ""), texts)[:, 0]
    assert found == pytest.approx(list(map(plain, texts)), abs=2e-3)


def test_the_judge_reads_every_token_of_a_text_longer_than_its_context():
    model, tokenizer, text = tiny.model(max_position_embeddings=16), tiny.tokenizer(), " " + tiny.text(12)
    torch.nn.init.zeros_(model.get_output_embeddings().weight)
    ((nats, _),) = surprises(PromptReader(LanguageModel((model, tokenizer))), Prompt(1, "The cat", ""), [text])
    assert nats == pytest.approx(len(tokenizer(text).input_ids) * np.log(tiny.VOCABULARY), rel=1e-5)


@pytest.mark.parametrize("gap", [0.01, np.log(2)])
def test_the_interval_of_a_difference_of_perplexities_covers_and_is_one_from_either_side(gap):
    draw, metric, covered = np.random.default_rng(0), all_metrics()["epsilon_perplexity"].info, 0
    for _ in range(500):
        logs = draw.normal(4, 0.5, 30)
        one, other = ratio(logs - gap + draw.normal(0, 0.02, 30)), ratio(logs)
        low, high = difference(metric, one, other, 0.05).interval
        covered += low <= np.exp(4 - gap) - np.exp(4) <= high
    assert 0.92 <= covered / 500 <= 0.98
    assert difference(metric, other, one, 0.05).interval == pytest.approx([-high, -low])
