"""What a study returns and stores, with its ratings. docs/studies.md and docs/rating.md define the figures."""

from typing import Any, NotRequired, TypedDict

from sparsetext.common.rating_results import Ratings
from sparsetext.common.results import EqualBudget, TextFigures, Verdict


class RefereeRow(TypedDict):
    """A model's verdicts on one row's texts, each against the baseline's."""

    pairs: int
    wins: int
    ties: int
    losses: int
    unread: int  # pairs with a reply that could not be read
    orders_agree: float | None  # of the pairs with two readable replies
    first_chosen: float | None  # of the replies that chose a text
    longer_chosen: float | None  # of those, where the lengths differ
    words: float
    baseline_words: float


class RefereeAbout(TypedDict):
    model: str
    url: str | None
    question: str


class StudyRow(TextFigures, total=False):
    """With the other keys of Diversity, and those of TokenFigures if its model can score the references."""

    name: str
    system: str
    decoder: str | None
    family: str | None
    rule: str | None  # the decoder without its temperature
    temperature: float | None  # None for greedy and for given texts
    model: str
    url: str
    server: str  # which program answers there
    sent: dict[str, Any]  # the fields of each request that choose the decoder
    referee: RefereeRow
    seeds: int
    epsilon: float


class StudySample(TypedDict):
    system: str
    decoder: str | None
    id: str | int
    seed: int
    prompt: str | list[dict[str, Any]]
    reference: str | None  # the first, of several
    text: str
    ended: bool | None
    judge_nats: NotRequired[float]
    judge_bytes: NotRequired[int]  # of the text as the judge read it
    log_prob: NotRequired[float]  # ε-smoothed, as is the next
    reference_log_prob: NotRequired[float]
    answer: NotRequired[str | None]  # as the check found it
    correct: NotRequired[bool]
    right_answers: NotRequired[list[str]]
    referee_outcome: NotRequired[float | None]  # 1 for a win, 0.5 for a tie, and None if a reply was not read
    referee_replies: NotRequired[list[str]]  # with this text first, and with the baseline's first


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
    true: StudyRow | None  # None for prompts with no reference
    rows: list[StudyRow]
    temperatures: NotRequired[list[float]]  # that decoders were crossed with
    equal_budget: NotRequired[EqualBudget]
    check: NotRequired[str]
    referee: NotRequired[RefereeAbout]
    ratings: NotRequired[Ratings]
