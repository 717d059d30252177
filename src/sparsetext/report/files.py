"""Saved results coming in, and the place where a page may go."""

import json
import mimetypes
import os
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT, Result
from sparsetext.data.files import json_lines, open_text

PAGE_MARK = '<meta name="generator" content="sparsetext">'
_KINDS = ("evaluate", "tune", "compare", "self-play")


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


def read_results(path: Path, encoding: str = "utf-8") -> list[Result]:
    """One result, a list of them, or one on each line."""
    with open_text(path, encoding) as file:
        text = file.read()
    try:
        whole = json.loads(text)
        results = whole if isinstance(whole, list) else [whole]
    except (ValueError, RecursionError):
        results = [value for value, _ in json_lines(text.split("\n"), str(path))]
    if any(isinstance(result, dict) and result.get("kind") == "study" for result in results):
        raise InputError(f"{path} is a study's result, which has its own page: report.html in the same folder.")
    if not results or not all(isinstance(result, dict) and result.get("kind") in _KINDS for result in results):
        raise InputError(f"{path} holds no results. Save them with --json from one of: {', '.join(_KINDS)}.")
    if any(result.get("format") not in range(1, RESULT_FORMAT + 1) for result in results):
        raise InputError(f"{path} has a format that this sparsetext does not know. Upgrade sparsetext.")
    return results
