"""The settings of `evaluate`, `tune` and `compare`. It imports nothing heavy, so bad flags fail at once."""

# ruff: noqa: RUF009  (`setting` returns a field)

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_epsilon, check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.settings import BATCH_SIZE_HELP, setting
from sparsetext.data.settings import BlockSettings
from sparsetext.data.task import TaskSettings
from sparsetext.decoding.families import DecoderLike, Family
from sparsetext.metrics.catalogue import REAL_TEXT, WRITTEN_TEXT, ranking_metric
from sparsetext.metrics.own import OwnFunction, is_own

GENERATED = "Generated text"
_METRICS = (
    f"Of the true text: {', '.join(key for key, figure in REAL_TEXT.items() if figure.better)}. "
    f"Of generated text, where judge_distance is the hardest to fool: {', '.join(WRITTEN_TEXT)}. "
    "Or your own, as FILE.py:NAME."
)


@dataclass(kw_only=True)
class ScoringSettings(BlockSettings):
    max_tokens: int | None = setting(None, "Read only this many tokens from the start.")


@dataclass(kw_only=True)
class EvaluateSettings(ScoringSettings):
    decoders: DecoderLike | Sequence[DecoderLike] | None = None
    baseline: DecoderLike | None = None
    epsilon: float | None = setting(None, "The ε of ε-perplexity. Default: each decoder's best.")
    continuations: int | None = setting(None, "Also generate this many continuations or replies.", GENERATED)
    prefix_tokens: int = setting(50, "Tokens of real text before each.", GENERATED)
    max_new_tokens: int = setting(150, "Tokens to generate for each.", GENERATED)
    seed: int = setting(0, "Makes the samples repeat.", GENERATED)
    mauve: str | None = None
    for_report: bool = False
    per_block: bool = setting(False, "Put each block's sums into the JSON.")
    per_token: str | Path | None = setting(None, "Write each token's figures.", kind=Path, metavar="FILE.parquet")
    batch_size: int = setting(1, BATCH_SIZE_HELP)

    def __post_init__(self) -> None:
        counts = "continuations", "prefix_tokens", "max_new_tokens", "batch_size"
        check_positive(**{name: getattr(self, name) for name in counts})
        check_epsilon(self.epsilon)
        check_seed(self.seed)


@dataclass(kw_only=True)
class TuneSettings(ScoringSettings, TaskSettings):
    metric: str | OwnFunction = setting("epsilon_perplexity", _METRICS, kind=str)
    families: Sequence[DecoderLike | Family] | None = setting(
        None, "Sweep only this: min-p, min-p@2 or FILE.py:NAME. Repeatable.", name="family", kind=list[str]
    )
    alphas: Sequence[float] | None = setting(
        None, "Sweep entmax only at this alpha. Repeatable.", name="alpha", kind=list[float]
    )
    match_support: float | None = setting(None, "Bring every family to this mean support.")
    judge: str | Path | tuple[Any, Any] | None = setting(None, "A larger model.", GENERATED, kind=str, metavar="MODEL")
    mauve: str | None = setting(None, "Adds MAUVE.", GENERATED, name="mauve_model", metavar="MODEL")
    prompts: int | None = setting(None, "How many. Default: 32.", GENERATED)
    max_new_tokens: int | None = setting(None, "For each. Default: 60.", GENERATED)
    seed: int | None = setting(None, "Default: 0.", GENERATED)
    stop: str | Sequence[str] | None = setting(None, "End a text before this.", GENERATED, kind=list[str])
    save: bool = setting(False, "Make the winner the default of generate, chat and serve.")
    batch_size: int = setting(1, BATCH_SIZE_HELP)

    def __post_init__(self) -> None:
        counts = "match_support", "batch_size", "prompts", "max_new_tokens"
        check_positive(**{name: getattr(self, name) for name in counts})
        check_seed(self.seed)
        self.alphas = [check_model_alpha(alpha) for alpha in self.alphas or ()]
        if not is_own(self.metric):
            self.metric = ranking_metric(str(self.metric), WRITTEN_TEXT)
        of_text = *fields(TaskSettings), *(each for each in fields(self) if each.metadata["group"] == GENERATED)
        if not self.by_text and any(getattr(self, each.name) is not each.default for each in of_text):
            raise InputError(
                "--judge, --prompts, --check and the other flags of generated text need --metric with a figure of "
                "that: correct for a task, judge_distance if there is a judge, or else one such as chrf."
            )

    @property
    def by_text(self) -> bool:
        return is_own(self.metric) or self.metric not in REAL_TEXT


@dataclass(kw_only=True)
class CompareSettings(ScoringSettings):
    decoders: DecoderLike | Sequence[DecoderLike] | None = None
    passages: int = setting(10, "How many disputed passages to show.")

    def __post_init__(self) -> None:
        check_positive(passages=self.passages)
