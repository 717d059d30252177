"""The folders of models and checkpoints, which are whole or absent."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsetext.common.folders import STAGING

ADAPTER_CONFIG, DISCRIMINATORS = "adapter_config.json", "discriminators.json"
_MARKS_OF_A_MODEL = ("config.json", ADAPTER_CONFIG)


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
def staged(folder: Path) -> Iterator[Path]:
    """Yields a place to write. Its files then move into `folder`, last of all the one that marks it as whole."""
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        flush(staging)
        for path in sorted(staging.iterdir(), key=lambda path: path.name in (*_MARKS_OF_A_MODEL, DISCRIMINATORS)):
            shutil.rmtree(folder / path.name, ignore_errors=True)  # from an attempt that was killed here
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
