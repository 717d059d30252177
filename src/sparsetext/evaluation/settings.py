"""The settings of `evaluate`, `tune` and `compare`. It imports nothing heavy, so bad flags fail at once."""

# ruff: noqa: RUF009  (`setting` returns a field)

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_epsilon, check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.settings import setting
from sparsetext.data.reading import SEPARATOR_HELP, ReadOptions
from sparsetext.data.task import TaskSettings
from sparsetext.decoding.families import Family, Spec
from sparsetext.metrics.catalogue import REAL_TEXT, WRITTEN_TEXT, ranking_metric
from sparsetext.metrics.own import OwnFunction, is_own

_READING, GENERATED = "Reading data", "Generated text"
_Decoder = str | Spec | Callable[..., Any]
_BATCH_SIZE = "Rows at a time. It changes speed and memory only."
_METRICS = (
    f"Of the true text: {', '.join(key for key, figure in REAL_TEXT.items() if figure.better)}. "
    f"Of generated text, where judge_distance is the hardest to fool: {', '.join(WRITTEN_TEXT)}. "
    "Or your own, as FILE.py:NAME."
)


@dataclass(kw_only=True)
class ScoringSettings:
    block_size: int | None = setting(None, "Tokens per block. Default: 512, or the context if shorter.")
    max_tokens: int | None = setting(None, "Read only this many tokens from the start.")
    device: str | None = setting(None, "Such as cpu or cuda. Default: a GPU if there is one.")
    encoding: str = setting("utf-8", "The encoding of text files.", _READING)
    text_column: str | None = setting(None, "The column or key that holds the text.", _READING)
    split: str | None = setting(None, "The split to read, if there are several.", _READING)
    separator: str | None = setting(None, SEPARATOR_HELP, _READING, metavar="TEXT")

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.encoding, self.text_column, self.split, self.separator, held_out=True)


@dataclass(kw_only=True)
class EvaluateSettings(ScoringSettings):
    decoders: _Decoder | Sequence[_Decoder] | None = None
    baseline: _Decoder | None = None
    epsilon: float | None = setting(None, "The ε of ε-perplexity. Default: each decoder's best.")
    continuations: int | None = setting(None, "Also generate this many continuations or replies.", GENERATED)
    prefix_tokens: int = setting(50, "Tokens of real text before each.", GENERATED)
    max_new_tokens: int = setting(150, "Tokens to generate for each.", GENERATED)
    seed: int = setting(0, "Makes the samples repeat.", GENERATED)
    mauve: str | None = None
    for_report: bool = False
    per_block: bool = setting(False, "Put each block's sums into the JSON.")
    per_token: str | Path | None = setting(None, "Write each token's figures.", kind=Path, metavar="FILE.parquet")
    batch_size: int = setting(1, _BATCH_SIZE)

    def __post_init__(self) -> None:
        counts = "continuations", "prefix_tokens", "max_new_tokens", "batch_size"
        check_positive(**{name: getattr(self, name) for name in counts})
        check_epsilon(self.epsilon)
        check_seed(self.seed)


@dataclass(kw_only=True)
class TuneSettings(ScoringSettings, TaskSettings):
    metric: str | OwnFunction = setting("epsilon_perplexity", _METRICS, kind=str)
    families: Sequence[_Decoder | Family] | None = setting(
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
    batch_size: int = setting(1, _BATCH_SIZE)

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
    decoders: _Decoder | Sequence[_Decoder] | None = None
    passages: int = setting(10, "How many disputed passages to show.")

    def __post_init__(self) -> None:
        check_positive(passages=self.passages)
