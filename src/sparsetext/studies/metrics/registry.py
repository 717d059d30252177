"""A metric is one function with `@metric` above it, in any file of this package."""

import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal

from sparsetext.common.errors import InputError
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.result import MetricInfo
from sparsetext.studies.statistics.estimates import Estimate

Compute = Callable[[SampleSet], Estimate | None]
Extremes = Callable[[SampleSet], tuple[Estimate, Estimate] | None]
# What a metric can require, and how a message names it.
REQUIREMENTS = {
    "samples": "generated text",
    "reference": "prompts with a reference",
    "judge": "a judge",
    "encoder": "a sentence encoder",
    "mauve": "a model for MAUVE",
    "check": "a check, with its answers",
    "referee": "a referee",
    "seeds": "two seeds or more",
    "failures": "samples that failed",
    "token_ids": "the continuations of `evaluate`",
    "next_tokens": "a local model, and prompts with a reference",
}


@dataclass(frozen=True)
class Metric:
    info: MetricInfo
    compute: Compute
    requires: frozenset[str] = frozenset({"samples"})
    charges_empty: bool = False  # an empty text takes the worst value
    for_reference: bool = True  # the references' own row has it too
    extremes: Extremes | None = None  # its worst and best value, where some samples have no outcome


_METRICS: dict[str, Metric] = {}


def metric(
    label: str,
    reading: str,
    *,
    group: str,
    format: str = ".3f",
    better: int = 0,
    least: float = 0.0,
    most: float | None = None,
    scale: Literal["plain", "absolute", "log", "share"] = "plain",
    requires: Collection[str] = (),
    charges_empty: bool = False,
    for_reference: bool = True,
    extremes: Extremes | None = None,
    key: str | None = None,
) -> Callable[[Compute], Compute]:
    """Its key is the function's name. `MetricInfo` and `Metric` explain the rest."""
    most = 1 if scale == "share" else most
    info = MetricInfo(
        label=label, format=format, reading=reading, better=better, least=least, most=most, group=group, scale=scale
    )
    needs = frozenset(requires) if info.is_next_token else frozenset({"samples", *requires})

    def register(compute: Compute) -> Compute:
        _METRICS[key or compute.__name__] = Metric(info, compute, needs, charges_empty, for_reference, extremes)
        return compute

    return register


@cache
def all_metrics() -> Mapping[str, Metric]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return _METRICS


def next_token_metrics() -> dict[str, MetricInfo]:
    return {key: metric.info for key, metric in all_metrics().items() if metric.info.is_next_token}


def metric_key(typed: str, keys: Collection[str]) -> str:
    """However it was typed. One of the user's may be given as its FILE.py:NAME."""
    name = typed.strip().rpartition(":")[2]
    if ":" in typed and f"own_{name}" in keys:
        return f"own_{name}"
    key = name if name in keys else name.lower().replace("-", "_").replace("@", "_at_")
    return "correct" if key == "pass_at_1" else key


def ranking_key(typed: str, with_text: bool = False) -> str:
    """Of a next-token metric that can pick a winner or, `with_text`, also of any metric of generated text."""
    known = [key for key, m in all_metrics().items() if (m.info.better if m.info.is_next_token else with_text)]
    key = metric_key(typed, known)
    if key not in known:
        raise InputError(f"Cannot rank by {typed!r}. Choose one of: {', '.join(known)}.")
    return key
