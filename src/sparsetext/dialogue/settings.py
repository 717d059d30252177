"""The settings of self-play. It imports nothing heavy, so bad flags fail at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sparsetext.common.checks import check_positive, check_seed
from sparsetext.common.settings import setting
from sparsetext.decoding.families import Spec

_Decoder = str | Spec | Callable[..., Any]


@dataclass(kw_only=True)
class SelfPlaySettings:
    decoders: _Decoder | Sequence[_Decoder] | None = None
    conversations: int = setting(20, "How many, each from a real opening line.")
    max_new_tokens: int = setting(40, "The most tokens to generate for one utterance.")
    seed: int = setting(0, "Makes the conversations repeat.")
    batch_size: int = setting(16, "Rows at a time. It changes speed and memory only.")
    device: str | None = setting(None, "Such as cpu or cuda. Default: a GPU if there is one.")
    encoding: str = setting("utf-8", "The encoding of text files.", "Reading data")
    split: str | None = setting(None, "The split to read, if there are several.", "Reading data")

    def __post_init__(self) -> None:
        check_positive(conversations=self.conversations, max_new_tokens=self.max_new_tokens, batch_size=self.batch_size)
        check_seed(self.seed)
