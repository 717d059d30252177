"""The settings of self-play. It imports nothing heavy, so bad flags fail at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparsetext.common.checks import check_positive, check_seed
from sparsetext.common.settings import BATCH_SIZE_HELP, DEVICE_HELP, READING, setting
from sparsetext.decoding.families import DecoderLike


@dataclass(kw_only=True)
class SelfPlaySettings:
    decoders: DecoderLike | Sequence[DecoderLike] | None = None
    conversations: int = setting(20, "How many, each from a real opening line.")
    max_new_tokens: int = setting(40, "The most tokens to generate for one utterance.")
    seed: int = setting(0, "Makes the conversations repeat.")
    batch_size: int = setting(16, BATCH_SIZE_HELP)
    device: str | None = setting(None, DEVICE_HELP)
    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    split: str | None = setting(None, "The split to read, if there are several.", READING)

    def __post_init__(self) -> None:
        check_positive(conversations=self.conversations, max_new_tokens=self.max_new_tokens, batch_size=self.batch_size)
        check_seed(self.seed)
