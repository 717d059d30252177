"""Output folders and files: with one writer, never overwritten, and never left half-written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsetext.common.errors import InputError

STAGING = ".partial"
_LOCK = ".lock"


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

    created = [path for path in (folder, *folder.parents) if not path.exists()]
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
            for path in created:
                path.rmdir()


def replace_file(path: Path, content: str | bytes) -> None:
    """A reader, or a kill, finds the old file or the new one, and never a part."""
    partial = path.with_name(f".{path.name}{STAGING}")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise InputError(f"Cannot write {path}: {error.strerror}. Make room, or choose another place.") from error
