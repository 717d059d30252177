"""A study's folder: its result, its samples and its prompts."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from sparsetext.common.cache import CACHE
from sparsetext.common.errors import InputError
from sparsetext.common.folders import check_unused, replace_file, sole_writer
from sparsetext.data.files import json_lines, open_text
from sparsetext.studies.result import Ratings, Result, SampleRecord
from sparsetext.studies.upgrade import read_results
from sparsetext.studies.views import Json, as_json, ratings_json, sample_json

RESULT = "result.json"
SAMPLES = "samples.jsonl"
PROMPTS = "prompts.jsonl"
RATINGS = "ratings.sqlite"


@contextmanager
def study_folder(out: str | Path) -> Iterator[tuple[Path, Result | None]]:
    """A new one, or that of an earlier study, with its result if it has finished."""
    from sparsetext.common import ranks  # it loads PyTorch, which a page of saved results does without

    folder = Path(out).expanduser()
    with ranks.on_the_first(sole_writer(folder)):
        stored = read_result(folder, with_samples=False) if (folder / RESULT).is_file() else None
        if not stored and not (folder / CACHE).is_dir():
            check_unused(folder)
        ranks.gather(None)  # no rank may write before all have looked
        yield folder, stored


def read_result(folder: Path, with_samples: bool = True) -> Result:
    (result,) = read_results([_read_json(folder)], str(folder / RESULT))
    if with_samples:
        result.samples = read_samples(folder)
    return result


def read_samples(folder: Path) -> list[SampleRecord]:
    samples = []
    with open_text(folder / SAMPLES, "utf-8") as file:
        for sample, where in json_lines(file, str(folder / SAMPLES)):
            try:
                samples.append(SampleRecord.model_validate(sample))
            except ValidationError as error:
                raise InputError(f"{where} is not a study's sample. Run the study again to restore it.") from error
    return samples


def write_result(folder: Path, result: Result) -> None:
    (folder / CACHE).mkdir(exist_ok=True)  # it marks the folder as a study's, until the result is there
    prompts = {each.id: {"id": each.id, "prompt": each.prompt, "reference": each.reference} for each in result.samples}
    write_lines(folder / PROMPTS, prompts.values())
    write_lines(folder / SAMPLES, map(sample_json, result.samples))
    _write_json(folder, as_json(result))


def write_ratings(folder: Path, ratings: Ratings) -> None:
    """The rest of the result stays as its release wrote it."""
    stored = _read_json(folder)
    if stored.get("ratings") != ratings_json(ratings):
        _write_json(folder, stored | {"ratings": ratings_json(ratings)})


def write_lines(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)
    text = "".join(encoder.encode(record) + "\n" for record in records)
    # Some readers split lines at these too.
    replace_file(path, re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text))


def _read_json(folder: Path) -> Json:
    try:
        stored = json.loads((folder / RESULT).read_bytes())
    except (OSError, ValueError):
        stored = None
    if not isinstance(stored, dict) or stored.get("kind") != "study":
        raise InputError(
            f"{folder} holds no finished study. Give the --out folder of `sparsetext study`, or a new one."
        )
    return stored


def _write_json(folder: Path, stored: Json) -> None:
    replace_file(folder / RESULT, json.dumps(stored, indent=1, allow_nan=False))
