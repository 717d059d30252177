"""The settings of `generate`. It imports nothing heavy, so bad flags fail at once."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from sparsetext.common.checks import LIMITS, check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.settings import BATCH_SIZE_HELP, DEVICE_HELP, AsGiven, Count, Seed, Settings, setting
from sparsetext.decoding.families import DecoderLike


class GenerateSettings(Settings):
    decoder: AsGiven[DecoderLike | None] = None
    max_new_tokens: Count = setting(100, "The most tokens to generate for one text.")
    samples: Annotated[Count, Field(le=LIMITS["samples"])] = setting(1, "Continuations per prompt.")
    seed: Seed | None = setting(None, "Makes the samples repeat.")
    chat: bool = setting(False, "Treat each prompt as a user's turn.")
    system: str | None = setting(None, "A system prompt. It implies --chat.", metavar="TEXT")
    stop: AsGiven[str | Sequence[str] | None] = setting(
        None, r"End before this text, in which \n is a line break. Repeatable.", kind=list[str], metavar="TEXT"
    )
    beams: int | None = setting(None, "Search with this many beams, and do not sample.", metavar="N")
    discriminators: Path | None = setting(
        None, "Guide a search, of 10 beams unless told, by these scorers.", metavar="DIR"
    )
    batch_size: Count = setting(16, BATCH_SIZE_HELP)
    device: str | None = setting(None, DEVICE_HELP)
    on_text: Callable[[str], None] | None = None
    on_sample: Callable[[Sample], None] | None = None

    def model_post_init(self, context: object) -> None:
        check_unicode(self.system or "")
        if self.beams and not self.discriminators and self.samples > 1:
            raise InputError("A plain beam search finds the same text each time. Drop --samples.")
