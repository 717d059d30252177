"""What `generate` and `self_play` return, and their `--json` prints. Comparisons have `studies/result.py`."""

from typing import Any, NotRequired, TypedDict

RESULT_FORMAT = 1

Interval = list[float] | None  # [low, high], or None where there is none


class Sample(TypedDict):
    id: NotRequired[object]
    prompt: str | list[dict[str, Any]]
    text: str
    token_ids: list[int]
    support: list[int]
    log_probs: list[float]
    decoder: str
    finish: str


class Diversity(TypedDict):
    distinct_1: float
    distinct_2: float
    distinct_3: float
    distinct_4: float
    unique_words: int
    mean_words: float


class TalkFigures(TypedDict):
    mean_length: float
    unique_words: int
    distinct_1: float
    distinct_2: float
    mean_words: float


class SelfPlay(TalkFigures):
    format: int
    kind: str
    model: str
    decoder: str
    data: str
    max_new_tokens: int
    seed: int
    human: TalkFigures
    personas: list[list[str]]
    conversations: list[list[str]]
    versions: dict[str, str]
