"""A page from saved results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.files import json_lines, open_text
from sparsetext.studies.folder import RESULT, SAMPLES, read_result, read_samples
from sparsetext.studies.report.page import write_page
from sparsetext.studies.result import Result, SampleRecord
from sparsetext.studies.upgrade import KINDS, read_results
from sparsetext.studies.views import Json


def report_saved(paths: Sequence[Path], out: Path, encoding: str) -> None:
    """A study's folder stands for its result."""
    files = [path / RESULT if (path / RESULT).is_file() else path for path in paths]
    results, plays = [], []
    for file in files:
        for stored in _read(file, encoding):
            if stored["kind"] == "self-play":  # its decoders belong together, whichever files they are in
                plays.append(stored)
                continue
            results += read_results([stored], str(file))
            if stored["kind"] == "study":
                results[-1].samples = _samples_beside(file, results[-1])
    results += read_results(plays, "The result of self-play")
    try:
        write_page(results, out)
    except InputError:
        raise
    except Exception as error:  # whatever an edited file makes the template or the plots raise
        raise InputError(f"These results are incomplete or edited ({error!r}). Save them again with --json.") from error


def _read(path: Path, encoding: str) -> list[Json]:
    """One result, a list of them, or one on each line."""
    with open_text(path, encoding) as file:
        text = file.read()
    try:
        whole = json.loads(text)
        stored = whole if isinstance(whole, list) else [whole]
    except (ValueError, RecursionError):
        stored = [value for value, _ in json_lines(text.split("\n"), str(path))]
    if not stored or not all(isinstance(each, dict) and each.get("kind") in KINDS for each in stored):
        raise InputError(f"{path} holds no results. Save them with --json from one of: {', '.join(KINDS)}.")
    return stored


def _samples_beside(path: Path, result: Result) -> list[SampleRecord]:
    """Unless they are another study's."""
    with suppress(InputError):
        is_its_folder = path.name == RESULT or read_result(path.parent, with_samples=False) == result
        if is_its_folder and (path.parent / SAMPLES).is_file():
            return read_samples(path.parent)
    logger.warning("The page shows no texts of %s, as that study's %s cannot be read beside it.", path, SAMPLES)
    return []
