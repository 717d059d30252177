"""Finished pieces of a long job, each under a hash of all that it depends on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sparsetext.common import ranks
from sparsetext.common.folders import replace_file

STORE = ".work"
_FORMAT = 1  # raise it whenever the same input would give another piece
_Piece = TypeVar("_Piece")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def my_share(pieces: Sequence[_Piece]) -> Sequence[_Piece]:
    """This rank's. Neighbours stay together, as they may share work."""
    rank, count = ranks.rank(), ranks.count()
    return pieces[len(pieces) * rank // count : len(pieces) * (rank + 1) // count]


class Store:
    """In memory, for a job that keeps nothing."""

    def __init__(self) -> None:
        self._pieces: dict[str, Any] = {}

    def missing(self, keys: Mapping[_Piece, str]) -> list[_Piece]:
        """All ranks agree on these. Of pieces with one key, only the first is named."""
        firsts = {key: piece for piece, key in reversed(list(keys.items()))}
        absent = set(ranks.gather([key for key in firsts if self.get(key) is None])[0])
        return [piece for piece, key in keys.items() if key in absent and firsts[key] == piece]

    def get(self, key: str) -> Any:
        return self._pieces.get(key)

    def put(self, key: str, value: Any) -> None:
        self._pieces[key] = value

    def drop(self, key: str) -> None:
        self._pieces.pop(key, None)

    def share(self) -> None:
        """Afterwards, each rank can get what any has put."""
        self._pieces = {key: value for pieces in ranks.gather(self._pieces) for key, value in pieces.items()}


class FolderStore(Store):
    def __init__(self, job_folder: Path) -> None:
        self._folder = job_folder / STORE
        self._folder.mkdir(exist_ok=True)

    def share(self) -> None:
        ranks.gather(None)

    def get(self, key: str) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave an empty file
            return None

    def put(self, key: str, value: Any) -> None:
        replace_file(self._path(key), json.dumps(value))

    def drop(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{_FORMAT}-{key}.json"
