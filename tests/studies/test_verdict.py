"""The verdict and the judge's distance, against SciPy and by simulation."""

import numpy as np
import pytest
import sacrebleu
from scipy import stats
from scipy.special import softmax

from sparsetext.studies.metrics import closeness as distance
from sparsetext.studies.metrics.diversity import overlaps
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.samples import Sample
from sparsetext.studies.statistics.estimates import ratio
from sparsetext.studies.statistics.verdict import Candidate, decide, difference
from sparsetext.studies.views import verdict_json
from tests.studies.bare import sample_set


def by(key, **estimates):
    candidates = {name: Candidate(estimate) for name, estimate in estimates.items()}
    return verdict_json(decide(key, all_metrics()[key].info, candidates, len(next(iter(estimates.values())).without)))


def scores(draw, prompts, seeds=1, shift=0.0, spread=1.0):
    """Skewed, as a judge's are, and alike within a prompt."""
    return np.exp(shift + 0.2 * prompts[:, None] + 0.3 * spread * draw.normal(size=(len(prompts), seeds)))


def judged(values, true=None):
    texts = [[Sample("x" * (v is not None), True, judge_nats=v or 0, judge_bytes=v is not None)] for v in values]
    return sample_set(texts, [], true and judged(true))


def test_the_leader_is_tested_against_every_row_and_not_only_the_baseline():
    draw = np.random.default_rng(0)
    prompts = draw.normal(30, 8, 60)
    own = {name: prompts + lift + draw.normal(size=60) for name, lift in {"weak": 0, "a": 5, "b": 5.02}.items()}
    verdict = by("chrf", **{name: ratio(values) for name, values in own.items()})
    assert {verdict["leader"], *verdict["level_with_leader"]} == {"a", "b"}
    for name, test in verdict["leader_tests"].items():
        paired = stats.ttest_rel(own[name], own[verdict["leader"]]).confidence_interval(1 - 0.05 / 3)
        assert test["interval"] == pytest.approx(list(paired))
    (doubt,) = verdict["warnings"]
    assert doubt["kind"] == "too_few_prompts"
    assert f"about {verdict['prompts_needed']:,} would" in doubt["message"]


def test_as_many_prompts_as_it_asks_for_tell_the_gap_four_times_in_five():
    draw, zero = np.random.default_rng(0), ratio(np.zeros(40))
    noise = stats.zscore(draw.normal(size=40), ddof=1)
    needed = by("f1", a=ratio(0.2 + noise), b=zero)["prompts_needed"]
    again = (by("f1", a=ratio(draw.normal(0.2, 1, needed)), b=ratio(np.zeros(needed))) for _ in range(300))
    assert 0.72 < np.mean([not verdict["level_with_leader"] for verdict in again]) < 0.88


def test_a_handful_of_prompts_tells_nothing_however_alike_their_gaps():
    for gaps in [1.0] * 3, [1.0] * 5 + [0.0] * 45:
        verdict = by("f1", a=ratio(np.array(gaps)), b=ratio(np.zeros(len(gaps))))
        assert (verdict["leader"], verdict["level_with_leader"]) == ("a", ["b"])
        assert verdict["prompts_needed"] > len(gaps)


@pytest.mark.parametrize(
    ("key", "rows", "shift", "least"),
    [
        ("chrf", 2, 0, 0.025),
        ("chrf", 6, 0, 0.015),
        ("judge_distance", 2, -0.4, 0.025),
        ("judge_distance", 2, 0, 0),  # as near as the true text itself, where the test is cautious
    ],
)
def test_samples_of_one_system_are_told_apart_about_one_time_in_twenty(key, rows, shift, least):
    draw, told = np.random.default_rng(0), 0
    for _ in range(400):
        prompts = draw.normal(size=32)
        true, own = scores(draw, prompts)[:, 0], [scores(draw, prompts, 2, shift) for _ in range(rows)]
        found = [ratio(each.mean(1)) if key == "chrf" else distance.wasserstein(each, true, 2) for each in own]
        told += len(by(key, **{str(n): each for n, each in enumerate(found)})["level_with_leader"]) < rows - 1
    assert least <= told / 400 <= 0.08


@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (-0.1, 1), (-0.4, 1), (0, 2)])
def test_the_distances_interval_covers(shift, spread):
    draw, covered = np.random.default_rng(0), 0
    many = draw.normal(size=50_000)
    truth = stats.wasserstein_distance(scores(draw, many, 1, shift, spread)[:, 0], scores(draw, many)[:, 0])
    for _ in range(300):
        prompts = draw.normal(size=48)
        low, high = distance.wasserstein(
            scores(draw, prompts, 3, shift, spread), scores(draw, prompts)[:, 0], 3
        ).interval()
        covered += low <= (truth if (shift, spread) != (0, 1) else 0) <= high
    assert 0.92 <= covered / 300 <= 0.99


def test_the_distance_is_scipys_with_each_prompt_left_out_too():
    draw = np.random.default_rng(0)
    own, true = draw.normal(size=(9, 3)).round(1), draw.normal(size=9).round(1)
    found = distance.wasserstein(own, true, 3)
    assert found.value == pytest.approx(stats.wasserstein_distance(own.ravel(), true))
    without = [stats.wasserstein_distance(np.delete(own, n, 0).ravel(), np.delete(true, n)) for n in range(9)]
    assert found.without == pytest.approx(without)
    one_at_a_time = np.mean([stats.wasserstein_distance(seed, true) for seed in own.T])
    assert distance.wasserstein(own, true, 1).value == pytest.approx(one_at_a_time)


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_true_texts_row_shows_what_a_perfect_system_gets(seeds):
    samples = np.random.default_rng(0).gamma(4, size=(150, 40, 1 + seeds))
    perfect = np.mean([stats.wasserstein_distance(each[:, 1:].ravel(), each[:, 0]) for each in samples])
    assert np.mean([distance.by_chance(each[:, 0], seeds).value for each in samples]) == pytest.approx(perfect, rel=0.1)


def test_loops_and_nonsense_cancel_in_the_gap_but_not_in_the_distance():
    mixed = judged([0.1, 1.9] * 10, [0.9, 1.1] * 10)
    assert all_metrics()["judge_gap"].compute(mixed).value == pytest.approx(0)
    assert all_metrics()["judge_distance"].compute(mixed).value == pytest.approx(0.8)


@pytest.mark.parametrize("key", ["judge_distance", "judge_gap"])
def test_leaving_any_text_empty_never_brings_a_row_nearer(key):
    draw = np.random.default_rng(0)
    for _ in range(200):
        true, own = draw.uniform(0.3, 2, 6).tolist(), draw.uniform(0, draw.uniform(0.2, 5), 6).tolist()
        found = []
        for at in draw.permutation(6):
            found.append(abs(all_metrics()[key].compute(judged(own, true)).value))
            own[at] = None
        assert found == sorted(found)


def test_seed_overlap_is_sacrebleus_chrf_of_each_pair():
    texts = ["a red boat, a red boat", "one red ship", "ab", "模型 red"]
    pairs = [sacrebleu.sentence_chrf(a, [b]).score for a in texts for b in texts if a is not b]
    assert overlaps([texts]) == pytest.approx(np.mean(pairs) / 100)
    assert overlaps([["same"] * 40]) == overlaps([["", "a", ""]]) == 1


def coupled_scores(draw, key, prompts, temperature):
    """Of two settings on 600 sets of prompts, with one Gumbel noise and with two, and their true difference."""
    logits = 2 * draw.normal(size=(600, prompts, 6))
    is_likeliest = logits == logits.max(-1, keepdims=True)
    scores = is_likeliest if key == "correct" else 0.5 + 0.05 * logits + 0.1 * draw.normal(size=logits.shape)
    noise, other_noise = draw.gumbel(size=(2, *logits.shape))

    def drawn(scaled, noise):
        return np.take_along_axis(scores, (scaled + noise).argmax(-1)[..., None], -1)[..., 0].astype(float)

    truth = ((softmax(logits / temperature, -1) - softmax(logits, -1)) * scores).sum(-1).mean()
    return drawn(logits, noise), drawn(logits / temperature, noise), drawn(logits / temperature, other_noise), truth


@pytest.mark.parametrize("key", ["correct", "quality"])
@pytest.mark.parametrize(("prompts", "temperature"), [(32, 0.95), (100, 0.95), (100, 0.8), (100, 0.5), (400, 0.9)])
def test_paired_intervals_cover_and_are_narrower_when_settings_mostly_draw_alike(key, prompts, temperature):
    base, coupled, independent, truth = coupled_scores(np.random.default_rng(prompts), key, prompts, temperature)

    def intervals(others):
        pairs = zip(others, base, strict=True)
        return np.array([difference(all_metrics()[key].info, ratio(a), ratio(b), 0.05).interval for a, b in pairs]).T

    low, high = intervals(coupled)
    assert ((low <= truth) & (truth <= high)).mean() > 0.925
    assert (high - low).mean() < 0.75 * np.diff(intervals(independent), axis=0).mean()
