"""A file of prompts: one per line, or the prompts of a file of records."""

from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.data.corpus import Corpus
from sparsetext.data.formats import READERS, format_of, open_text
from sparsetext.data.records import Completion, Document


def read_prompts(path: Path, encoding: str = "utf-8", text_column: str | None = None) -> list[str]:
    if format_of(path) in (*READERS, ".parquet"):
        try:
            corpus = Corpus(path, encoding, text_column or "prompt")
        except InputError:
            corpus = Corpus(path, encoding, text_column)
        prompts = []
        for record in corpus.records():
            if not isinstance(record, Document | Completion):
                raise InputError(f"{record.where}: expected a 'prompt' or 'text', not a conversation.")
            prompts.append(record.prompt if isinstance(record, Completion) else "".join(record.pieces))
    else:
        with open_text(path, encoding) as file:
            prompts = [line.removesuffix("\n") for line in file]
    if not (prompts := [prompt for prompt in prompts if prompt.strip()]):
        raise InputError(f"{path} is empty. Put one prompt on each line.")
    return prompts
