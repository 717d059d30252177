import json
import re

import pytest

from experiments import build_page, claims, verdicts
from experiments.lab import RESULTS


def test_the_results_page_is_what_the_committed_results_give():
    assert (build_page.DOCS / "results.md").read_text(encoding="utf-8") == build_page.page()


def test_committed_results_hold_no_corpus_text():
    paths = [path for path in RESULTS.rglob("*.json") if not path.name.endswith(".samples.json")]
    typed = "".join(path.read_text(encoding="utf-8") for path in (build_page.DOCS.parent / "examples").glob("*.yaml"))
    assert paths
    for path in paths:
        ours = re.sub(r'"(message|reading)":"[^"]*"', "", path.read_text(encoding="utf-8"))  # a verdict's own sentences
        strings = [text for text in re.findall(r'"([^"]*)"', ours) if text not in typed]
        assert not [text for text in strings if len(text.split()) > 7 and not text.startswith("sparsetext ")], path


def test_committed_samples_hold_only_what_a_model_wrote():
    samples = [sample for path in RESULTS.rglob("*.samples.json") for sample in json.loads(path.read_text())]
    assert {tuple(sample) for sample in samples} == {("system", "decoder", "text")}


@pytest.mark.parametrize(
    ("key", "intervals", "verdict", "strongest"),
    [
        ("js", [(-9, -7), (-3, -1)], "holds", 1),
        ("js", [(-1, 3), (-9, -7)], "open", 0),
        ("js", [(-1, 3), (1, 2), (-9, -7)], "fails", 1),
        ("sparsemax_score", [(1, 2), (3, 4)], "holds", 0),
        ("sparsemax_score", [(1, 2), (-3, -1)], "fails", 1),
    ],
)
def test_a_claim_must_hold_against_every_rival_and_shows_the_strongest(key, intervals, verdict, strongest):
    differences = [claims.Difference(key, str(n), sum(bounds) / 2, bounds) for n, bounds in enumerate(intervals)]
    claim = claims.Claim("it is better", differences)
    assert claim.verdict == verdict
    assert claim.result.endswith(f"beside `{strongest}`")


def test_a_sparse_arm_that_leads_in_quality_is_judged_against_the_truncations():
    tests = {
        "top-k": {"difference": -0.03, "interval": [-0.05, -0.01]},
        "top-p": {"difference": -0.06, "interval": [-0.08, -0.04]},
        "entmax-paper": {"difference": -0.01, "interval": [-0.04, 0.02]},
    }
    claim = claims.quality_claim({"leader": "floormax", "leader_tests": tests}, "floormax")
    assert (claim.verdict, claim.result) == ("holds", "+0.0300 (+0.0100 to +0.0500) beside `top-k`")


def test_a_method_is_set_beside_the_curve_at_its_own_diversity():
    curve = [{"self_bleu": 20, "quality": 0.7}, {"self_bleu": 10, "quality": 0.5}]
    points = (15, [0.61, 0.7]), (15, [0.55, 0.65]), (19, [0.61, 0.7]), (30, [0.71, 0.8])
    rows = [{"self_bleu": x, "intervals": {"quality": y}} for x, y in points]
    assert [verdicts.helps_against_dullness(row, curve) for row in rows] == [True, False, False, True]


def test_quality_orders_85_percent_of_each_rated_sets_clear_pairs_as_people_did():
    sets = build_page.load("human-agreement")
    assert {name: len(rated["clear_pairs"]) for name, rated in sets.items()} == {
        "contrastive": 1,
        "hanna": 34,
        "mauve": 23,
    }
    for rated in sets.values():
        assert len(verdicts.misordered(rated, "quality")) <= 0.15 * len(rated["clear_pairs"])
