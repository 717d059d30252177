"""The settings of every job that runs a model over blocks of text."""

from dataclasses import dataclass

from sparsetext.common.settings import DEVICE_HELP, READING, setting
from sparsetext.data.reading import SEPARATOR_HELP, ReadOptions


@dataclass(kw_only=True)
class BlockSettings:
    block_size: int | None = setting(None, "Tokens per block. Default: 512, or the context if shorter.")
    device: str | None = setting(None, DEVICE_HELP)
    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    text_column: str | None = setting(None, "The column or key that holds the text.", READING)
    split: str | None = setting(None, "The split to read, if there are several.", READING)
    separator: str | None = setting(None, SEPARATOR_HELP, READING, metavar="TEXT")

    def reading(self, held_out: bool) -> ReadOptions:
        return ReadOptions(self.encoding, self.text_column, self.split, self.separator, held_out=held_out)
