"""A page from saved results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT
from sparsetext.common.study_results import Study, StudySample
from sparsetext.common.terminal import logger
from sparsetext.data.files import json_lines, open_text
from sparsetext.studies.report.page import write_page
from sparsetext.studies.folder import RESULT, SAMPLES, STUDY_FORMAT, read_result, read_samples, upgraded

_KINDS = "evaluate", "tune", "compare", "self-play", "study"


def report_saved(paths: Sequence[Path], out: Path, encoding: str) -> None:
    """A study's folder stands for its result."""
    files = [path / RESULT if (path / RESULT).is_file() else path for path in paths]
    found = [(file, result) for file in files for result in _read_results(file, encoding)]
    try:
        results = [upgraded(result) if result["kind"] == "study" else result for _, result in found]
        samples = {at: _samples(found[at][0], r) for at, r in enumerate(results) if r["kind"] == "study"}
        write_page(results, out, samples)
    except InputError:
        raise
    except Exception as error:  # whatever an edited file makes the template or the plots raise
        raise InputError(f"These results are incomplete or edited ({error!r}). Save them again with --json.") from error


def _samples(path: Path, result: Study) -> list[StudySample]:
    """Those beside it, unless they are another study's."""
    with suppress(InputError):
        is_its_folder = path.name == RESULT or read_result(path.parent) == result
        if is_its_folder and (path.parent / SAMPLES).is_file():
            return read_samples(path.parent)
    logger.warning("The page shows no texts of %s, as that study's %s cannot be read beside it.", path, SAMPLES)
    return []


def _read_results(path: Path, encoding: str) -> list[Any]:
    """One result, a list of them, or one on each line."""
    with open_text(path, encoding) as file:
        text = file.read()
    try:
        whole = json.loads(text)
        results = whole if isinstance(whole, list) else [whole]
    except (ValueError, RecursionError):
        results = [value for value, _ in json_lines(text.split("\n"), str(path))]
    if not results or not all(isinstance(result, dict) and result.get("kind") in _KINDS for result in results):
        raise InputError(f"{path} holds no results. Save them with --json from one of: {', '.join(_KINDS)}.")
    newest = [STUDY_FORMAT if result["kind"] == "study" else RESULT_FORMAT for result in results]
    if any(result.get("format") not in range(1, most + 1) for result, most in zip(results, newest, strict=True)):
        raise InputError(f"{path} has a format that this sparsetext does not know. Upgrade sparsetext.")
    return results
