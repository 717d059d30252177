"""What people's ratings add to a study's result. docs/rating.md defines the figures."""

from typing import NotRequired, TypedDict

from sparsetext.common.results import Measured


class Huse(TypedDict):
    huse: float | None
    quality: float
    diversity: float | None


class RatedRow(Measured, total=False):
    """A figure is None while it has too few ratings, and absent where it cannot apply."""

    name: str
    rating: float | None
    win_rate: float | None
    huse: float | None
    huse_q: float | None
    huse_d: float | None
    epsilon: float
    points: list[list[list[float]]]  # [prompts][true, generated][rating, log-probability per word]


class RatedTask(TypedDict):
    answers: int
    raters: int
    agreement: float | None


class Ratings(TypedDict):
    tasks: dict[str, RatedTask]
    left_out: int  # raters
    unattached: int  # answers about texts that the study no longer has
    rows: list[RatedRow]
    notes: list[str]  # what each missing figure needs, and what was set aside
    warnings: NotRequired[list[str]]  # reasons to distrust the figures
