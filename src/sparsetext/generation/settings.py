"""The settings of `generate`. It imports nothing heavy, so bad flags fail at once."""

# ruff: noqa: RUF009  (`setting` returns a field)

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparsetext.common.checks import check_positive, check_seed, check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.settings import BATCH_SIZE_HELP, DEVICE_HELP, setting
from sparsetext.decoding.families import DecoderLike


@dataclass(kw_only=True)
class GenerateSettings:
    decoder: DecoderLike | None = None
    max_new_tokens: int = setting(100, "The most tokens to generate for one text.")
    samples: int = setting(1, "Continuations per prompt.")
    seed: int | None = setting(None, "Makes the samples repeat.")
    chat: bool = setting(False, "Treat each prompt as a user's turn.")
    system: str | None = setting(None, "A system prompt. It implies --chat.", metavar="TEXT")
    stop: str | Sequence[str] | None = setting(
        None, r"End before this text, in which \n is a line break. Repeatable.", kind=list[str], metavar="TEXT"
    )
    beams: int | None = setting(None, "Search with this many beams, and do not sample.", metavar="N")
    discriminators: str | Path | None = setting(
        None, "Guide a search, of 10 beams unless told, by these scorers.", kind=Path, metavar="DIR"
    )
    batch_size: int = setting(16, BATCH_SIZE_HELP)
    device: str | None = setting(None, DEVICE_HELP)
    on_text: Callable[[str], None] | None = None
    on_sample: Callable[[Sample], None] | None = None

    def __post_init__(self) -> None:
        check_positive(max_new_tokens=self.max_new_tokens, samples=self.samples, batch_size=self.batch_size)
        check_seed(self.seed)
        check_unicode(self.system or "")
        if self.beams and not self.discriminators and self.samples > 1:
            raise InputError("A plain beam search finds the same text each time. Drop --samples.")
