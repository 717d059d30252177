"""The folders of models and checkpoints: reading their files, and writing them whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import logging

from sparsetext.common.errors import InputError
from sparsetext.common.folders import STAGING
from sparsetext.common.internals.huggingface import find_file

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
SAMPLING_CODE = "custom_generate/generate.py"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# `transformers` takes any folder with a config.json for a whole model, so an adapter keeps its sparse settings here.
ADAPTER_SETTINGS = "sparsetext.json"
OLD_DECODER_FILE = "sparsetext-decoder.json"  # where earlier releases kept a tuned decoder
DISCRIMINATORS = "discriminators.json"
WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_MARKS_OF_A_MODEL = CONFIG, ADAPTER_CONFIG
_JSON_OBJECT = TypeAdapter(dict[str, Any])


@dataclass(frozen=True)
class ModelFiles:
    """Of a folder, or of a model on the hub."""

    location: str
    revision: str | None = None

    def find(self, name: str) -> Path | None:
        return find_file(self.location, name, self.revision)

    def read_json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.find(name)
        try:
            return _JSON_OBJECT.validate_python(json.loads(path.read_bytes()) if path else {})
        except (ValueError, RecursionError) as error:
            raise InputError(f"The {name} of {self.location} is damaged: it must hold a JSON object.") from error

    @property
    def is_adapter(self) -> bool:
        return self.find(ADAPTER_CONFIG) is not None

    def content_revision(self) -> str:
        """A hub model's commit, or the hash of a folder's files."""
        if not Path(self.location).is_dir():
            config = self.find(ADAPTER_CONFIG if self.is_adapter else CONFIG)
            assert config is not None
            return config.parent.name
        digest = hashlib.sha256()
        for path in sorted(Path(self.location).iterdir()):
            if path.is_file() and not path.name.startswith((".", "README", "sparsetext-")):
                with path.open("rb") as file:
                    digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"

    def weights(self) -> dict[str, Tensor]:
        """They are mapped into memory, so only the parts that are used get read."""
        whole = ADAPTER_WEIGHTS if self.is_adapter else WEIGHTS
        shards = [whole] if self.find(whole) else set(self.read_json(_SHARD_INDEX).get("weight_map", {}).values())
        paths = filter(None, map(self.find, shards))
        return {name: weight for path in paths for name, weight in load_file(path).items()}


def holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_MODEL)


def checkpoints(folder: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first. They get their name only once they are whole."""
    steps = {path.name.removeprefix("checkpoint-"): path for path in folder.glob("checkpoint-*")}
    return dict(sorted((int(step), path) for step, path in steps.items() if step.isdecimal()))


def flush(folder: Path) -> None:
    """It also gives each file the mode that the umask asks for, which `safetensors` does not."""
    mode = folder.stat().st_mode & 0o666
    for path in folder.rglob("*"):
        if path.is_file():
            with suppress(OSError):  # some shared disks have no modes
                path.chmod(mode)
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def discard(checkpoint: Path) -> None:
    """Take its name away first, so that a kill cannot leave half a checkpoint that looks whole."""
    doomed = checkpoint.with_name(STAGING)
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(checkpoint.rename(doomed))


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """A hidden, empty folder inside `folder`, which is gone afterwards."""
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a place to write. Its files then move into `folder`, last of all the one that marks it as whole."""
    with scratch(folder) as staging:
        yield staging
        flush(staging)
        for path in sorted(staging.iterdir(), key=lambda path: path.name in (*_MARKS_OF_A_MODEL, DISCRIMINATORS)):
            shutil.rmtree(folder / path.name, ignore_errors=True)  # from an attempt that was killed here
            path.replace(folder / path.name)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the bars that `transformers` draws for reading and writing weights. Downloads keep theirs."""
    previous = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)
