"""The place where a page may go."""

import mimetypes
import os
from pathlib import Path

from sparsetext.common.errors import InputError

PAGE_MARK = '<meta name="generator" content="sparsetext">'


def check_page_path(path: Path | None) -> None:
    """An earlier page may be replaced. Nothing else is."""
    if path is None:
        return
    if "html" not in (mimetypes.guess_type(path.name)[0] or "html") and not path.exists():
        raise InputError(f"A report is an HTML page, which {path.name} would not open as. End its name in .html.")
    if path.is_file():
        with path.open("rb") as file:
            replaceable = PAGE_MARK.encode() in file.read(512)
    else:
        replaceable = not path.exists()
    if not replaceable:
        raise InputError(
            f"{path} exists and is not a sparsetext report, so it is not overwritten. Choose another name."
        )
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {path.parent} is not a writable folder. Create it, or choose another.")
