"""What a study returns and stores, with its ratings. docs/studies.md and docs/rating.md define the figures."""

from typing import Any, NotRequired, TypedDict

from sparsetext.common.rating_results import Ratings
from sparsetext.common.results import Difference, TextFigures, Verdict


class StudyRow(TextFigures, total=False):
    """With the other keys of Diversity, and those of TokenFigures if its model can score the references."""

    name: str
    system: str
    decoder: str | None
    family: str | None
    model: str
    seeds: int
    epsilon: float
    differences: dict[str, Difference]


class StudySample(TypedDict):
    system: str
    decoder: str | None
    id: str | int
    seed: int
    prompt: str | list[dict[str, Any]]
    reference: str  # the first, of several
    text: str
    ended: bool | None
    judge_nats: NotRequired[float]
    judge_bytes: NotRequired[int]  # of the text as the judge read it
    log_prob: NotRequired[float]  # ε-smoothed, as is the next
    reference_log_prob: NotRequired[float]


class Study(Verdict):
    format: int
    kind: str
    settings: dict[str, Any]
    versions: dict[str, str]
    revisions: dict[str, str]  # by model
    data_hash: str
    prompts: int
    distinct_words: int
    baseline: str
    comparisons: int
    true: StudyRow
    rows: list[StudyRow]
    ratings: NotRequired[Ratings]
