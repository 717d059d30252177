"""A study's folder: its samples and its result."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.folders import check_unused, replace_file, sole_writer
from sparsetext.common.store import STORE
from sparsetext.common.study_results import Study, StudySample
from sparsetext.data.files import json_lines, open_text

STUDY_FORMAT = 2  # of the result, the samples and the prompts
RESULT, SAMPLES, PROMPTS, RATINGS = "result.json", "samples.jsonl", "prompts.jsonl", "ratings.sqlite"


@contextmanager
def study_folder(out: str | Path) -> Iterator[Path]:
    """A new one, or that of an earlier study."""
    folder = Path(out).expanduser()
    with ranks.on_the_first(sole_writer(folder)):
        if (folder / RESULT).is_file():
            read_result(folder)
        elif not (folder / STORE).is_dir():
            check_unused(folder)
        ranks.gather(None)  # no rank may write before all have looked
        yield folder


def write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    lines = (json.dumps(record, ensure_ascii=False, allow_nan=False, default=str) + "\n" for record in records)
    # Some readers split lines at these too.
    replace_file(path, re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", "".join(lines)))


def write_result(folder: Path, result: Study) -> None:
    replace_file(folder / RESULT, json.dumps(result, indent=1, allow_nan=False))


def read_result(folder: Path) -> Study:
    try:
        result = json.loads((folder / RESULT).read_bytes())
    except (OSError, ValueError):
        result = None
    if not isinstance(result, dict) or result.get("kind") != "study":
        raise InputError(
            f"{folder} holds no finished study. Give the --out folder of `sparsetext study`, or a new one."
        )
    if result.get("format") not in (1, STUDY_FORMAT):
        raise InputError(f"The study in {folder} is from a newer sparsetext. Upgrade sparsetext.")
    return upgraded(result)


def upgraded(result: Any) -> Study:
    """Format 1 has no verdict, and its `distinct_n` are today's `equal_distinct_n`. It keeps all its own keys."""
    if result["format"] == 1:
        for row in result["true"], *result["rows"]:
            for entries in row, row["intervals"], row.get("differences", {}):
                entries |= {f"equal_{key}": value for key, value in entries.items() if key.startswith("distinct_")}
    study: Study = result
    return study


def read_samples(folder: Path) -> list[StudySample]:
    with open_text(folder / SAMPLES, "utf-8") as file:
        return [sample for sample, _ in json_lines(file, str(folder / SAMPLES))]
