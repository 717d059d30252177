"""The keywords and flags of `evaluate`, `tune`, `compare` and `inspect`. It imports nothing heavy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from sparsetext.common.checks import check_model_alpha, check_unicode
from sparsetext.common.settings import BATCH_SIZE_HELP, DEVICE_HELP, AsGiven, Count, Positive, Seed, Settings, setting
from sparsetext.data.reading import BlockSettings
from sparsetext.decoding.families import DecoderLike, Family
from sparsetext.studies.config import CustomFunction, TaskSettings

GENERATED = "Generated text"
_METRICS = (
    "Of next tokens, such as js or sparsemax_score; of generated text, such as correct, quality or chrf; "
    "or your own, as FILE.py:NAME. A wrong name lists all."
)
Decoders = AsGiven[DecoderLike | Sequence[DecoderLike] | None]


class ScoringSettings(BlockSettings):
    max_tokens: Count | None = setting(None, "Read only this many tokens from the start.")


class EvaluateSettings(ScoringSettings):
    decoders: Decoders = None
    baseline: AsGiven[DecoderLike | None] = None
    epsilon: Annotated[float, Field(ge=0)] | None = setting(
        None, "The ε of ε-perplexity. Default: each decoder's best."
    )
    continuations: Count | None = setting(None, "Also generate this many continuations or replies.", GENERATED)
    prefix_tokens: Count = setting(50, "Tokens of real text before each.", GENERATED)
    max_new_tokens: Count = setting(150, "Tokens to generate for each.", GENERATED)
    seed: Seed = setting(0, "Makes the samples repeat.", GENERATED)
    mauve: str | None = None
    for_report: bool = False
    per_block: bool = setting(False, "Put each block's sums into the JSON.")
    per_token: Path | None = setting(None, "Write each token's probability and support.", metavar="FILE.parquet")
    batch_size: Count = setting(1, BATCH_SIZE_HELP)


class TuneSettings(ScoringSettings, TaskSettings):
    metric: AsGiven[CustomFunction] = setting("epsilon_perplexity", _METRICS)
    families: AsGiven[Sequence[DecoderLike | Family] | None] = setting(
        None, "Sweep only this: min-p, min-p@2 or FILE.py:NAME. Repeatable.", name="family", kind=list[str]
    )
    alphas: list[Annotated[float, AfterValidator(check_model_alpha)]] | None = setting(
        None, "Sweep entmax only at this alpha. Repeatable.", name="alpha", kind=list[float]
    )
    match_support: Positive | None = setting(None, "Bring every family to this mean support.")
    judge: AsGiven[object] = setting(None, "Scores texts. Default: gpt2.", GENERATED, kind=str, metavar="MODEL")
    encoder: str | None = setting(None, "Embeds texts. Default: all-MiniLM-L6-v2.", GENERATED, metavar="MODEL")
    mauve: str | None = setting(None, "Adds MAUVE.", GENERATED, name="mauve_model", metavar="MODEL")
    prompts: Count | None = setting(None, "How many. Default: all of a task, and else 32.", GENERATED)
    order: Literal["random", "file"] | None = setting(None, "file takes the first. Default: random.", GENERATED)
    max_new_tokens: Count | None = setting(None, "For each. Default: 1024 in a task, and else 60.", GENERATED)
    seed: Seed | None = setting(None, "Default: 0.", GENERATED)
    stop: str | list[str] | None = setting(None, "End a text before this.", GENERATED, kind=list[str])
    save: bool = setting(False, "Make the winner the decoder that the model's folder writes with.")
    batch_size: Count = setting(1, BATCH_SIZE_HELP)


class CompareSettings(ScoringSettings):
    decoders: Decoders = None
    passages: Count = setting(10, "How many disputed passages to show.")


class InspectSettings(Settings):
    decoders: Decoders = None
    continuation: str | None = setting(
        None, "Follow this text. Default: what the first decoder writes.", metavar="TEXT"
    )
    steps: Count | None = setting(None, "How many to show. Default: those of the continuation, or else 3.")
    skip: NonNegativeInt = setting(0, "Steps to take before the first that is shown.")
    top: Count = setting(8, "Tokens to list at each step.")
    plot: Annotated[Path, AfterValidator(Path.expanduser)] | None = setting(
        None, "Also draw the steps, as .pdf, .svg or .png.", metavar="FILE"
    )
    seed: Seed = setting(0, "Of the text, and of the decoders' dice.")
    chat: bool = setting(False, "Treat the prompt as a user's turn.")
    system: str | None = setting(None, "A system prompt. It implies --chat.", metavar="TEXT")
    device: str | None = setting(None, DEVICE_HELP)

    def model_post_init(self, context: object) -> None:
        check_unicode(f"{self.system} {self.continuation}")
