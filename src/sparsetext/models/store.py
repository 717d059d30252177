"""Finished pieces of a long job, each under a hash of all that it depends on."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from sparsetext.common import ranks
from sparsetext.models.folders import replace_file

STORE = ".work"
_FORMAT = 1  # raise it whenever the same input would give another piece
_Piece = TypeVar("_Piece")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


class Store:
    def __init__(self, job_folder: Path) -> None:
        self._folder = job_folder / STORE
        self._folder.mkdir(exist_ok=True)

    def missing(self, keys: Mapping[_Piece, str]) -> list[_Piece]:
        """All ranks agree on these. Of pieces with one key, only the first is named."""
        firsts = {key: piece for piece, key in reversed(list(keys.items()))}
        absent = set(ranks.gather([key for key in firsts if self.get(key) is None])[0])
        return [piece for piece, key in keys.items() if key in absent and firsts[key] == piece]

    def get(self, key: str) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave an empty file
            return None

    def put(self, key: str, value: Any) -> None:
        replace_file(self._path(key), json.dumps(value))

    def _path(self, key: str) -> Path:
        return self._folder / f"{_FORMAT}-{key}.json"
