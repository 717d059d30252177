"""What a reader gets from a study's folder: the page, the tables and the figures."""

import hashlib
import json
import re
from pathlib import Path

from sparsetext.common.folders import replace_file
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.page import drawn, render
from sparsetext.studies.result import Result
from sparsetext.studies.views import as_json

PAGE = "report.html"
_WRITTEN = ".written"  # a hash of the result, and the files that are made from it


def write_files(folder: Path, result: Result) -> Path:
    """Returns the page. The earlier files go first, so that none outlives its result if the disk is full."""
    earlier = [name for name in _listed(folder) if re.fullmatch(r"(tables|figures)/[\w-]+\.\w+", name)]
    for name in PAGE, *earlier:
        (folder / name).unlink(missing_ok=True)
    part = drawn(build_report(result))
    files = {**part.files, PAGE: render([part], links=True).encode()}
    replace_file(folder / _WRITTEN, "\n".join([_digest(result), *files]))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, content)
    return folder / PAGE


def refresh(folder: Path, result: Result) -> Path:
    """Write the files again, unless they are all there and were made from this result."""
    digest, *names = _listed(folder) or [""]
    is_whole = digest == _digest(result) and all((folder / name).is_file() for name in names)
    return folder / PAGE if is_whole else write_files(folder, result)


def _digest(result: Result) -> str:
    return hashlib.sha256(json.dumps(as_json(result), sort_keys=True).encode()).hexdigest()


def _listed(folder: Path) -> list[str]:
    return (folder / _WRITTEN).read_text(encoding="utf-8").split() if (folder / _WRITTEN).is_file() else []
