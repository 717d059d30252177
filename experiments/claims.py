"""The rules of `experiments.paper_trial`, applied to its results."""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.lab import Result
from experiments.paper_trial import DENSE, GRIDS, NEWER, UNTRAINED
from experiments.verdicts import PPL, paired_interval

_SETTLED = 0.01
_SETTLING_FROM = 400
_BETTER = {PPL: -1, "sparsemax_score": 1, "js": -1, "rep": -1, "wrep": -1, "coverage": 1, "distinct_2": -1}


class Difference(NamedTuple):
    """Entmax's value less a rival's."""

    key: str
    rival: str
    gap: float
    interval: Sequence[float]

    @property
    def gains(self) -> list[float]:
        """The interval, turned so that more favours entmax."""
        return sorted(_BETTER[self.key] * bound for bound in self.interval)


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
    name = f"{each.key} " if each.key in ("rep", "wrep") else ""
    return f"{name}{gap} ({low} to {high}) beside `{each.rival}`"


def rivals_of(trial: Result, arm: str) -> dict[str, list[Result]]:
    """Their rows on test text, by the question that they answer."""
    rows = trial[f"{arm}.rivals"]["decoders"]
    matched_specs = [row["decoder"] for row in trial[f"{arm}.matched"]["decoders"]]
    matched = [row for row in rows if row["decoder"] in matched_specs]
    return {
        "tuned": rows[: 1 + len(GRIDS)],
        "untrained": [row for row in rows if row["family"] == "entmax"],
        "older": [row for row in matched if row["family"] in GRIDS],
        "newer": [row for row in matched if row["family"] in NEWER],
    }


def _against(entmax: Result, rivals: Sequence[Result], *keys: str) -> list[Difference]:
    return [
        Difference(key, rival["decoder"], entmax[key] - rival[key], paired_interval(entmax, rival, key))
        for key in keys
        for rival in rivals
    ]


def _on_next_tokens(entmax: Result, rivals: Sequence[Result]) -> list[Claim]:
    return [
        Claim("a lower ε-perplexity", _against(entmax, rivals, PPL)),
        Claim("a higher sparsemax score", _against(entmax, rivals, "sparsemax_score")),
        Claim("a lower JS", _against(entmax, rivals, "js")),
        Claim("fewer repeats", _against(entmax, rivals, "rep", "wrep")),
    ]


def papers_claims(trial: Result, arm: str) -> list[Claim]:
    entmax, fixed_size = trial[f"{arm}.test"]["decoders"]
    rivals = rivals_of(trial, arm)
    assert len(rivals["untrained"]) == 2 and UNTRAINED.startswith(rivals["untrained"][0]["decoder"])
    variety = [
        Difference("distinct_2", rival, each["difference"], each["interval"])
        for rival, each in trial["variety"][arm].items()
    ]
    return [
        *_on_next_tokens(entmax, rivals["tuned"]),
        Claim("a distinct-2 nearer to people's", variety),
        Claim("a support that follows the context", _against(entmax, [fixed_size], "coverage")),
        Claim("a gain from training with its loss", _against(entmax, rivals["untrained"], PPL)),
    ]


def at_equal_support(trial: Result, arm: str, group: str) -> list[Claim]:
    return _on_next_tokens(trial[f"{arm}.test"]["decoders"][0], rivals_of(trial, arm)[group])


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
