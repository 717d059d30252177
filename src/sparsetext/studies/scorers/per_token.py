"""A Parquet file with a row for each scored token and decoder, written as the blocks are scored."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import parquet
from transformers import PreTrainedTokenizerBase

from sparsetext.common import ranks
from sparsetext.common.errors import InputError, first_line
from sparsetext.data.examples import Example
from sparsetext.data.text import spell

_MARK = b"sparsetext.per_token.format"
_COLUMNS = {
    "decoder": pa.string(),
    "block": pa.int64(),
    "position": pa.int32(),
    "token_id": pa.int32(),
    "token": pa.string(),
    "probability": pa.float32(),
    "support": pa.int32(),
}
_SCHEMA = pa.schema(_COLUMNS, metadata={_MARK: "1"})
_ROWS_IN_A_GROUP = 1 << 16
# Gets a block's number and example, and the true token's probability and the support, both [decoders, tokens].
OnBlock = Callable[[int, Example, np.ndarray, np.ndarray], None]


def check_per_token_path(path: Path) -> None:
    """An earlier such file may be replaced. Nothing else is."""
    if path.suffix.lower() != ".parquet":
        raise InputError(f"The tokens' scores are written as Parquet. End the name {path.name} in .parquet.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {path.parent} is not a writable folder. Create it, or choose another.")
    with suppress(pa.ArrowException, OSError):
        if not path.exists() or _MARK in (parquet.read_schema(path).metadata or ()):
            return
    raise InputError(
        f"{path} exists and was not written by --per-token, so it is not overwritten. Choose another name."
    )


@contextmanager
def per_token_file(
    path: Path | None, specs: Sequence[str], tokenizer: PreTrainedTokenizerBase
) -> Iterator[OnBlock | None]:
    """It takes each block's first decoders, one for each spec. Each rank writes a part, and the first joins them."""
    if path is None:
        yield None
        return
    parts = [path.with_name(f".{path.name}.{rank}.partial") for rank in range(ranks.count())]
    mine = parts[ranks.rank()]
    waiting: list[pa.Table] = []

    def write_waiting() -> None:
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
        waiting.clear()

    def on_block(block: int, example: Example, probability: np.ndarray, support: np.ndarray) -> None:
        positions = example.scored_positions()
        tokens = example.tokens
        shared = {
            "block": [block] * len(positions),
            "position": positions,
            "token_id": [tokens[at] for at in positions],
            "token": [spell(tokenizer, [tokens[at]], tokens[at - 1 : at]) for at in positions],
        }
        for row, spec in enumerate(specs):
            scores = {"decoder": [spec] * len(positions), "probability": probability[row], "support": support[row]}
            waiting.append(pa.table({**shared, **scores}, _SCHEMA))
        if sum(map(len, waiting)) >= _ROWS_IN_A_GROUP:
            write_waiting()

    with ranks.on_the_first(_sole_writer(path)):
        try:
            with parquet.ParquetWriter(mine, _SCHEMA) as writer:
                yield on_block
                write_waiting()
                if ranks.rank() == 0:
                    ranks.gather(None)
                    for part in parts[1:]:
                        for batch in parquet.ParquetFile(part).iter_batches(_ROWS_IN_A_GROUP):
                            writer.write_batch(batch)
            if ranks.rank() == 0:
                mine.replace(path)
            else:
                ranks.gather(None)  # this part is whole
            ranks.gather(None)  # and has been read
        except OSError as error:
            raise InputError(f"Cannot write {path}: {first_line(error)}. Choose another place.") from error
        finally:
            mine.unlink(missing_ok=True)


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another job is writing to {path}. Wait for it, or choose another name.") from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
