"""The settings of self-play. It imports nothing heavy, so bad flags fail at once."""

from collections.abc import Sequence

from sparsetext.common.settings import BATCH_SIZE_HELP, DEVICE_HELP, READING, AsGiven, Count, Seed, Settings, setting
from sparsetext.decoding.families import DecoderLike


class SelfPlaySettings(Settings):
    decoders: AsGiven[DecoderLike | Sequence[DecoderLike] | None] = None
    conversations: Count = setting(20, "How many, each from a real opening line.")
    max_new_tokens: Count = setting(40, "The most tokens to generate for one utterance.")
    seed: Seed = setting(0, "Makes the conversations repeat.")
    batch_size: Count = setting(16, BATCH_SIZE_HELP)
    device: str | None = setting(None, DEVICE_HELP)
    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    split: str | None = setting(None, "The split to read, if there are several.", READING)
