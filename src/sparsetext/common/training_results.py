"""What training returns and stores: the summaries of a model and of discriminators."""

from typing import NotRequired, TypedDict

from sparsetext.common.results import Interval


class ModelMetrics(TypedDict):
    tokens: int
    sparsemax_score: float
    js: float
    epsilon_perplexity: float | None
    coverage: float
    accuracy: float
    support_mean: float
    rep: float
    wrep: float


class DistributionSettings(TypedDict):
    alpha: NotRequired[float]
    floor: NotRequired[float]
    temperature: float


class SoftmaxFallback(TypedDict):
    temperature: float
    min_p: float
    top_k: NotRequired[int]
    top_p: NotRequired[float]
    repetition_penalty: NotRequired[float]
    no_repeat_ngram_size: NotRequired[int]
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
