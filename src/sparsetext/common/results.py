"""What `generate`, `inspect` and `self_play` return. Comparisons have `studies/result.py`."""

import platform
from importlib.metadata import version
from typing import Any, NotRequired, TypedDict

RESULT_FORMAT = 1

Interval = list[float] | None  # [low, high], or None where there is none
_PACKAGES = "sparsetext", "torch", "transformers", "tokenizers", "numpy", "numba", "sacrebleu"


class Sample(TypedDict):
    id: NotRequired[object]
    prompt: str | list[dict[str, Any]]
    text: str
    token_ids: list[int]
    support: list[int]
    log_probs: list[float]
    decoder: str
    finish: str


class InspectedToken(TypedDict):
    id: int
    text: str
    label: str
    rank: int
    model: float
    probabilities: list[float]  # by decoder, as are the support and the mass


class InspectedStep(TypedDict):
    step: int
    before: str
    token: int
    given: bool
    tokens: list[InspectedToken]
    support: list[int]
    mass: list[float]


class Inspection(TypedDict):
    format: int
    kind: str
    model: str
    distribution: str
    decoders: list[str]
    seed: int
    prompt: str | list[dict[str, Any]]
    text: str
    steps: list[InspectedStep]
    versions: dict[str, str]


class Diversity(TypedDict):
    distinct_1: float
    distinct_2: float
    distinct_3: float
    distinct_4: float
    unique_words: int
    mean_words: float


class ConversationMetrics(TypedDict):
    mean_length: float
    unique_words: int
    distinct_1: float
    distinct_2: float
    mean_words: float


class SelfPlay(ConversationMetrics):
    format: int
    kind: str
    model: str
    decoder: str
    data: str
    max_new_tokens: int
    seed: int
    human: ConversationMetrics
    personas: list[list[str]]
    conversations: list[list[str]]
    versions: dict[str, str]


def versions() -> dict[str, str]:
    """Those that a result records."""
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
