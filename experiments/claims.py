"""The rules of `experiments.paper_trial`, applied to its results."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from experiments.lab import Result
from experiments.paper_trial import DENSE, GRIDS, NEWER, UNTRAINED, family_of
from experiments.verdicts import PPL, paired_interval

_SETTLED = 0.01
_SETTLING_FROM = 400
_FREE = 1.01
_LOWER_IS_BETTER = PPL, "js", "rep", "wrep", "distinct_2"  # the last as a distance from the references'
_NAMES = {"rep": "rep ", "wrep": "wrep ", "distinct_2": "distance ", "coverage": "coverage ", PPL: "ε-perplexity "}


class Difference(NamedTuple):
    """A sparse arm's value less a rival's."""

    key: str
    rival: str
    gap: float
    interval: Sequence[float]

    @property
    def gains(self) -> list[float]:
        """The interval, turned so that more favours the arm."""
        sign = -1 if self.key in _LOWER_IS_BETTER else 1
        return sorted(sign * bound for bound in self.interval)


class Claim(NamedTuple):
    wording: str
    differences: list[Difference]

    @property
    def verdict(self) -> str:
        if all(each.gains[0] > 0 for each in self.differences):
            return "holds"
        return "fails" if any(each.gains[1] < 0 for each in self.differences) else "open"

    @property
    def result(self) -> str:
        """Against the strongest rival, by each of its metrics."""
        keys = dict.fromkeys(each.key for each in self.differences)
        by_strength = sorted(self.differences, key=lambda each: sum(each.gains))
        return "; ".join(_in_words(next(each for each in by_strength if each.key == key)) for key in keys)


def _in_words(each: Difference) -> str:
    digits = 2 if each.key == PPL else 4
    gap, low, high = (f"{value:+z,.{digits}f}" for value in (each.gap, *each.interval))
    return f"{_NAMES.get(each.key, '')}{gap} ({low} to {high}) beside `{each.rival}`"


def rivals_of(trial: Result, arm: str) -> dict[str, list[Result]]:
    """Their rows on test text, by the question that they answer."""
    rows = trial[f"{arm}.rivals"]["decoders"]
    matched_specs = [row["decoder"] for row in trial[f"{arm}.matched"]["decoders"]]
    matched = [row for row in rows if row["decoder"] in matched_specs]
    return {
        "tuned": rows[: 1 + len(GRIDS)],
        "untrained": [row for row in rows if row["family"] == family_of(arm)],
        "older": [row for row in matched if row["family"] in GRIDS],
        "newer": [row for row in matched if row["family"] in NEWER],
    }


def _against(sparse: Result, rivals: Sequence[Result], *keys: str) -> list[Difference]:
    return [
        Difference(key, rival["decoder"], sparse[key] - rival[key], paired_interval(sparse, rival, key))
        for key in keys
        for rival in rivals
    ]


def _on_next_tokens(sparse: Result, rivals: Sequence[Result]) -> list[Claim]:
    return [
        Claim("a lower ε-perplexity", _against(sparse, rivals, PPL)),
        Claim("a higher sparsemax score", _against(sparse, rivals, "sparsemax_score")),
        Claim("a lower JS", _against(sparse, rivals, "js")),
        Claim("fewer repeats", _against(sparse, rivals, "rep", "wrep")),
    ]


def papers_claims(trial: Result, arm: str) -> list[Claim]:
    sparse, fixed_size, _ = trial[f"{arm}.test"]["decoders"]
    rivals = rivals_of(trial, arm)
    assert len(rivals["untrained"]) == 2 and rivals["untrained"][0]["decoder"] == UNTRAINED[arm]
    variety = [
        Difference("distinct_2", rival, each["difference"], each["interval"])
        for rival, each in trial["variety"][arm].items()
    ]
    return [
        *_on_next_tokens(sparse, rivals["tuned"]),
        Claim("a distinct-2 nearer to people's", variety),
        Claim("a support that follows the context", _against(sparse, [fixed_size], "coverage")),
        Claim("a gain from training with its loss", _against(sparse, rivals["untrained"], PPL)),
    ]


def quality_claim(study: Result, arm: str) -> Claim:
    """The study tests each family against its best one, at a level that is corrected for all pairs."""
    best, tests = study["leader"], study["leader_tests"]
    wording = "a higher `quality` at equal diversity"
    if arm != best:
        return Claim(wording, [Difference("quality", best, tests[arm]["difference"], tests[arm]["interval"])])
    leads = [
        Difference("quality", rival, -test["difference"], sorted(-bound for bound in test["interval"]))
        for rival, test in tests.items()
        if rival not in UNTRAINED
    ]
    return Claim(wording, leads)


def our_claims(trial: Result, arm: str) -> list[Claim]:
    rivals = rivals_of(trial, arm)
    sparse = trial[f"{arm}.test"]["decoders"][0]
    groups = {"older": "top-k and top-p", "newer": "the newer ones"}
    at_equal_support = [
        claim._replace(wording=f"{claim.wording} than {name}")
        for group, name in groups.items()
        for claim in _on_next_tokens(sparse, rivals[group])
    ]
    return [*at_equal_support, quality_claim(trial["texts"]["equal_diversity"], arm)]


def best_truncation(trial: Result, arm: str) -> Result:
    """By ε-perplexity, at the arm's support."""
    rivals = rivals_of(trial, arm)
    return min(rivals["older"] + rivals["newer"], key=itemgetter(PPL))


def excess(trial: Result, arm: str) -> float:
    return trial[f"{arm}.test"]["decoders"][0][PPL] / best_truncation(trial, arm)[PPL]


def free_arms(trial: Result) -> list[str]:
    return [arm for arm in UNTRAINED if excess(trial, arm) <= _FREE]


def held_out_curve(trial: Result, arm: str) -> dict[int, float]:
    history = trial[f"{arm}.train"]["history"]
    return {entry["step"]: entry[f"eval_{PPL}"] for entry in history if f"eval_{PPL}" in entry}


def gaps(trial: Result, arm: str) -> dict[int, float]:
    """By step, the arm's held-out ε-perplexity over the cross-entropy model's."""
    dense = held_out_curve(trial, DENSE)
    return {step: value / dense[step] for step, value in held_out_curve(trial, arm).items()}


def has_settled(trial: Result, arm: str) -> bool:
    late = [gap for step, gap in gaps(trial, arm).items() if step >= _SETTLING_FROM]
    return max(late) - min(late) < _SETTLED
