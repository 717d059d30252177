"""Output folders: never overwritten, and never left half-written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparsetext.common.errors import InputError

STAGING = ".partial"
ADAPTER_CONFIG = "adapter_config.json"
_MARKS_OF_A_MODEL = ("config.json", ADAPTER_CONFIG)


def check_unused(out: str | Path, fix: str = "Choose another --out, or empty it.") -> Path:
    folder = Path(out).expanduser()
    if folder.exists() and (not folder.is_dir() or any(entry.name != STAGING for entry in folder.iterdir())):
        raise InputError(f"{folder} already holds something, and nothing is overwritten. {fix}")
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another --out.")
    return folder


def holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_MODEL)


def checkpoints(folder: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first. They get their name only once they are whole."""
    steps = {path.name.removeprefix("checkpoint-"): path for path in folder.glob("checkpoint-*")}
    return dict(sorted((int(step), path) for step, path in steps.items() if step.isdecimal()))


def flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def discard(checkpoint: Path) -> None:
    """Take its name away first, so that a kill cannot leave half a checkpoint that looks whole."""
    doomed = checkpoint.with_name(STAGING)
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(checkpoint.rename(doomed))


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a place to write. Its files then move into `folder`, last of all the one that makes it a model."""
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        flush(staging)
        for path in sorted(staging.iterdir(), key=lambda path: path.name in _MARKS_OF_A_MODEL):
            shutil.rmtree(folder / path.name, ignore_errors=True)  # from an attempt that was killed here
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
