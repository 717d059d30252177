"""What a reader gets from a study's folder: the page, the tables and the figures."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from sparsetext.common.folders import replace_file
from sparsetext.common.study_results import Study, StudySample
from sparsetext.studies.report.page import drawn, render
from sparsetext.studies.report.study_report import study_report
from sparsetext.studies.folder import read_result, write_result

PAGE = "report.html"
_WRITTEN = ".written"  # a hash of the result, and the files that were made from it


def write_files(folder: Path, result: Study, samples: Sequence[StudySample]) -> Path:
    """Returns the page. The result comes first, so that a page which cannot be written does not lose it."""
    write_result(folder, result)
    part = drawn(study_report(result, samples))
    files = {**part.files, PAGE: render([part], links=True).encode()}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        replace_file(folder / name, content)
    for name in set(_earlier(folder)) - files.keys():
        (folder / name).unlink(missing_ok=True)
    replace_file(folder / _WRITTEN, "\n".join([_digest(result), *files]))
    return folder / PAGE


def refresh(folder: Path, result: Study, samples: Sequence[StudySample]) -> Path:
    """Write the files again, unless they are all there and were made from this result."""
    digest, *names = _listed(folder) or [""]
    is_whole = digest == _digest(result) and all((folder / name).is_file() for name in names)
    return folder / PAGE if is_whole and result == read_result(folder) else write_files(folder, result, samples)


def _digest(result: Study) -> str:
    return hashlib.sha256(json.dumps(result, sort_keys=True).encode()).hexdigest()


def _listed(folder: Path) -> list[str]:
    return (folder / _WRITTEN).read_text(encoding="utf-8").split() if (folder / _WRITTEN).is_file() else []


def _earlier(folder: Path) -> list[str]:
    """The tables and figures of the last run. One that is not written again would mislead."""
    return [name for name in _listed(folder) if re.fullmatch(r"(tables|figures)/[\w-]+\.\w+", name)]
