"""Finished work, each piece of it under a hash of all that it depends on. That is how a run resumes."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import progress

CACHE = ".work"
_FORMAT = 2  # raise it whenever the same key would give another value
_Item = TypeVar("_Item", bound=Hashable)
Save = Callable[[Mapping[_Item, object]], None]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


class Cache:
    """Values are JSON, or arrays. With a folder, each process appends them to a log of its own."""

    def __init__(self, folder: Path | None = None) -> None:
        from sparsetext.common import ranks  # it loads PyTorch, which readers of `digest` and `CACHE` do without

        self.values: dict[str, Any] = {}
        self.folder = folder and folder / CACHE
        self._log = f"{_FORMAT}-{time.time_ns()}-{ranks.rank()}.jsonl"
        for log in sorted(self.folder.glob(f"{_FORMAT}-*.jsonl")) if self.folder else ():
            with log.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # a kill or a full disk leaves part of a line
                        self.values.update(json.loads(line))
        ranks.gather(None)  # no rank may write before all have read

    def put(self, entries: Mapping[str, object]) -> None:
        """They are stored together or not at all."""
        self.values.update(entries)
        if not self.folder or not entries:
            return
        try:
            self.folder.mkdir(exist_ok=True)
            with (self.folder / self._log).open("a", encoding="utf-8") as log:
                log.write(json.dumps(entries, default=lambda array: array.tolist()) + "\n")
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. Make room and run it again. Finished work is kept."
            ) from error

    def compute_missing(
        self,
        label: str | None,
        keys: Mapping[_Item, str],
        compute: Callable[[list[_Item], Save[_Item]], None],
        shard_of: Callable[[_Item], Hashable] | None = None,
    ) -> dict[_Item, Any]:
        """Every item's value, on every rank. `compute` gets the missing items, and saves values as it finishes them.

        The ranks divide the shards among them. With no `shard_of`, they all compute every item together.
        With no `label`, `compute` shows its own progress.
        """
        from sparsetext.common import ranks

        missing: dict[str, _Item] = {}
        for item, key in keys.items():
            if key not in self.values:
                missing.setdefault(key, item)
        mine = _my_share(list(missing.values()), shard_of) if shard_of else list(missing.values())
        with progress(label or "", len(mine), shown=bool(mine and label)) as advance:

            def save(values: Mapping[_Item, object]) -> None:
                store = self.put if shard_of or ranks.rank() == 0 else self.values.update
                store({keys[item]: value for item, value in values.items()})
                advance(len(values))

            if mine:
                compute(mine, save)
        if shard_of and missing:
            for share in ranks.gather({keys[item]: self.values[keys[item]] for item in mine}):
                self.values.update(share)
        return {item: self.values[key] for item, key in keys.items()}


def _my_share(items: list[_Item], shard_of: Callable[[_Item], Hashable]) -> list[_Item]:
    """Neighbouring shards stay together, as they may share work. The first rank always gets one."""
    from sparsetext.common import ranks

    shards = defaultdict(list)
    for item in items:
        shards[shard_of(item)].append(item)
    numbered = enumerate(shards.values())
    return [item for n, shard in numbered if n * ranks.count() // len(shards) == ranks.rank() for item in shard]
