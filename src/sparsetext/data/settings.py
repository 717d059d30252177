"""The settings of every command that runs a model over blocks of text."""

from sparsetext.common.settings import DEVICE_HELP, READING, Settings, setting
from sparsetext.data.reading import SEPARATOR_HELP, ReadOptions


class BlockSettings(Settings):
    block_size: int | None = setting(None, "Tokens per block. Default: 512, or the context if shorter.")
    device: str | None = setting(None, DEVICE_HELP)
    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    text_column: str | None = setting(None, "The column or key that holds the text.", READING)
    split: str | None = setting(None, "The split to read, if there are several.", READING)
    separator: str | None = setting(None, SEPARATOR_HELP, READING, metavar="TEXT")

    def reading(self, held_out: bool) -> ReadOptions:
        return ReadOptions(self.encoding, self.text_column, self.split, self.separator, held_out=held_out)
