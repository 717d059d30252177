"""What training returns and stores: the summaries of a model and of discriminators."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from sparsetext.common.results import Interval, TokenFigures


class ModelMetrics(TokenFigures):
    tokens: int


def model_metrics(row: Mapping[str, Any]) -> ModelMetrics:
    """Those that a model's summary keeps, of a row that has more."""
    return ModelMetrics(
        tokens=row["tokens"],
        sparsemax_score=row["sparsemax_score"],
        js=row["js"],
        epsilon_perplexity=row["epsilon_perplexity"],
        coverage=row["coverage"],
        accuracy=row["accuracy"],
        support_mean=row["support_mean"],
        rep=row["rep"],
        wrep=row["wrep"],
    )


class DistributionSettings(TypedDict):
    alpha: NotRequired[float]
    floor: NotRequired[float]
    temperature: float


class SoftmaxFallback(TypedDict):
    temperature: float
    min_p: float
    top_k: NotRequired[int]
    top_p: NotRequired[float]
    total_variation: NotRequired[float]  # the mean, on rows that the fit did not see


class Progress(TypedDict):
    steps: int
    kept_step: NotRequired[int]
    history: NotRequired[list[dict[str, float]]]


class ModelSummary(Progress, DistributionSettings):
    format: int
    base_model: str
    data: list[str]
    distribution: str
    decoder: NotRequired[str]  # that it was saved to write with; earlier releases name none
    metrics_are_held_out: bool
    metrics: ModelMetrics
    stand_in: SoftmaxFallback


class ScorerMetrics(TypedDict):
    accuracy: float  # on held-out pairs, with a tie as half
    interval: Interval
    weight: float


class DiscriminatorSummary(TypedDict):
    format: int
    model: str
    tokenizer: str  # a hash of its vocabulary
    decoder: str
    entailment: str | None
    pairs: int
    held_out_pairs: int
    scorers: dict[str, ScorerMetrics]
