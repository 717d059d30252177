"""Output folders: with one writer, never overwritten, and never left half-written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsetext.common.errors import InputError

STAGING = ".partial"
_LOCK = ".lock"
ADAPTER_CONFIG, DISCRIMINATORS = "adapter_config.json", "discriminators.json"
_MARKS_OF_A_MODEL = ("config.json", ADAPTER_CONFIG)


def check_unused(out: str | Path, fix: str = "Choose another --out, or empty it.") -> Path:
    folder = Path(out).expanduser()
    if folder.exists() and (not folder.is_dir() or {entry.name for entry in folder.iterdir()} - {STAGING, _LOCK}):
        raise InputError(f"{folder} already holds something, and nothing is overwritten. {fix}")
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder. Choose another --out.")
    return folder


@contextmanager
def sole_writer(folder: Path, fix: str = "Wait for it, or choose another --out.") -> Iterator[None]:
    """The system holds the lock, so it ends with the process. A job that writes nothing leaves no folder behind."""
    from filelock import FileLock, Timeout

    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another job is writing to {folder}. {fix}") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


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


def replace_file(path: Path, content: str | bytes) -> None:
    """A reader, or a kill, finds the old file or the new one, and never a part."""
    partial = path.with_name(f".{path.name}{STAGING}")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}. Make room, or choose another place.") from error
