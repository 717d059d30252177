"""What a comparison is asked to do. A study's file gives a `Config`, and `evaluate` and `tune` build one."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, InstanceOf, JsonValue, model_validator

from sparsetext.answers import CHECKS
from sparsetext.common.checks import LIMITS
from sparsetext.common.errors import InputError
from sparsetext.common.settings import AsGiven, Count, Positive, Settings, setting
from sparsetext.data.corpus import DataLike, Location
from sparsetext.decoding.families import Spec

# A function of a text and its prompt's record, or its FILE.py:NAME.
CustomFunction = str | Callable[[str, Mapping[str, JsonValue]], object]
TASK = "A task, for --metric correct"
AUTO = "auto"  # the default judge or sentence encoder
_OFF = "none", "off", "false", "no"
TASK_TOKENS = 1024  # room for a chat model to reason its way to an answer
_OPEN_ENDED_PROMPTS = 64
_OPEN_ENDED_TOKENS = 60
_TEXTS_AT_ONCE = 16


def as_list(value: object) -> list[object]:
    """One value stands for a list of it."""
    if value is None:
        return []
    if isinstance(value, list | tuple) and not isinstance(value, Spec):
        return list(value)
    return [value]


def _model_or_none(value: object) -> object:
    typed = str(value).strip().lower() if isinstance(value, str | bool) else ""
    if typed in _OFF:
        return None
    return AUTO if typed == AUTO else value


OneOrMore = BeforeValidator(as_list)
CanBeOff = BeforeValidator(_model_or_none)


class TaskSettings(Settings):
    """A study's keys, and the arguments and flags of `tune`."""

    template: AsGiven[str | Sequence[object] | None] = setting(None, "Such as 'Q: {question}\\nA:'.", TASK)
    examples: AsGiven[str | Path | Sequence[object] | None] = setting(None, "Worked examples.", TASK, metavar="FILE")
    shots: Count | None = setting(None, "How many of those. Default: all.", TASK)
    chat: bool = setting(False, "Each prompt is a user's turn.", TASK)
    answer: str | None = setting(None, "The field with the right answer.", TASK)
    check: AsGiven[CustomFunction | None] = setting(None, f"{', '.join(CHECKS)}, or FILE.py:NAME.", TASK)
    extract: str | None = setting(None, "A regular expression that finds the answer.", TASK, metavar="REGEX")
    all_required: bool = setting(False, "A list of right answers is needed whole.", TASK)


class System(Settings):
    """An entry of `systems`. Each provider has a subclass with its own keys."""


class RefereeConfig(NamedTuple):
    system: System
    question: str
    max_new_tokens: int


class RunningText(NamedTuple):
    """Next tokens are scored on blocks of the data, and not on the prompts' references."""

    block_size: int | None = None
    max_tokens: int | None = None
    batch_size: int = 1
    separator: str | None = None
    epsilon: float | None = None
    per_block: bool = False
    per_token: Path | None = None
    # With this, prompts are cut from the blocks at tokens. Where there are too few, only `needs_prompts` is an error.
    prefix_tokens: int | None = None
    needs_prompts: bool = True


class Config(TaskSettings):
    data: AsGiven[DataLike]
    systems: AsGiven[Mapping[str, System]]
    prompts: Count | Literal["all"] | None = None
    order: Literal["random", "file"] = "random"
    seeds: Count = 1
    max_new_tokens: Count | None = None
    prefix_words: Count = 40
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore] = []
    judge: Annotated[str | InstanceOf[tuple[object, object]] | None, CanBeOff] = None  # or a model and its tokenizer
    encoder: Annotated[str | None, CanBeOff] = None
    mauve: str | None = None
    referee: AsGiven[RefereeConfig | None] = None
    figures: Annotated[list[AsGiven[CustomFunction]], OneOrMore] = []  # the user's own metrics
    lead: str | None = None
    baseline: str | None = None
    batch_size: Count | None = None
    memory: Positive | None = None  # in GB
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    encoding: str = "utf-8"
    text_column: str | None = None
    split: str | None = None

    kind: Literal["study", "evaluate", "tune"] = Field(default="study", exclude=True)
    home: Path = Field(default=Path(), exclude=True)  # paths start here
    writes: bool = Field(default=True, exclude=True)  # or else only next tokens are scored
    first_seed: int = Field(default=0, exclude=True)
    running_text: AsGiven[RunningText | None] = Field(default=None, exclude=True)
    match_support: float | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _fill_defaults(self) -> Self:
        self.prompts = self.prompts or ("all" if self.check else _OPEN_ENDED_PROMPTS)
        self.max_new_tokens = self.cap
        if self.encoder == AUTO and not self.judge:
            self.encoder = None
        self.check_size(1 if self.prompts == "all" else self.prompts)
        return self

    @property
    def cap(self) -> int:
        return self.max_new_tokens or (TASK_TOKENS if self.check else _OPEN_ENDED_TOKENS)

    @property
    def texts_at_once(self) -> int:
        """For a judge, a search or a server. A local model's sampling fits itself to the memory."""
        return self.batch_size or _TEXTS_AT_ONCE

    def check_size(self, prompts: int) -> None:
        if prompts * self.seeds > LIMITS["samples"]:
            raise InputError(f"A system makes at most {LIMITS['samples']:,} samples: lower `prompts` or `seeds`.")

    def path(self, given: str) -> Path:
        return self.home / Path(given).expanduser()

    def located(self, given: str) -> str:
        """A path from the study's file or, where there is none, a hub name."""
        path = self.path(given)
        if path.exists():
            return str(path)
        return str(path.absolute()) if given.startswith((".", "~")) or Path(given).exists() else given

    def data_files(self) -> list[str]:
        """As they were typed. It is empty for data in memory, and in the keywords of `evaluate` and `tune`."""
        listed = as_list(self.data)
        are_paths = self.kind == "study" and all(isinstance(item, str | Path) for item in listed)
        return list(map(str, listed)) if are_paths else []

    def sources(self) -> DataLike:
        if self.kind == "study" and isinstance(self.data, Mapping | int | float):
            raise InputError("`data` must be a file, a folder, a hub data set, or a list of those.")
        return [Location(self.located(name)) for name in self.data_files()] or self.data
