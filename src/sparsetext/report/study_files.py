"""What a reader gets from a study's folder: the page, the tables and the figures."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparsetext.common.spreadsheets import as_csv
from sparsetext.common.study_results import Study, StudySample
from sparsetext.metrics.catalogue import RATED, STUDIED
from sparsetext.models.folders import replace_file
from sparsetext.report import study_plots, study_tables
from sparsetext.report.exports import as_latex
from sparsetext.report.files import PAGE_MARK
from sparsetext.report.page import TEMPLATES
from sparsetext.studies.folder import read_result, write_result

PAGE = "report.html"
_SHOWN_PROMPTS = 200
_WRITTEN = ".written"


class _Shown(NamedTuple):
    first: StudySample
    texts: dict[str, list[StudySample]]  # by row


def write_files(folder: Path, result: Study, samples: Sequence[StudySample]) -> Path:
    """Returns the page. The result comes first, so that a page which cannot be written does not lose it."""
    write_result(folder, result)
    tables, drawings = study_tables.tables_of(result), study_plots.curves(result)
    files: dict[str, str | bytes] = {f"tables/{name}.tex": as_latex(table) for name, table in tables.items()}
    files |= _spreadsheets(result)
    scatters = study_plots.huse_scatters(study_tables.rated_rows(result))
    for name, drawing in (drawings | scatters).items():
        files |= {f"figures/{name}.svg": drawing.svg, f"figures/{name}.pdf": drawing.pdf}
    files[PAGE] = TEMPLATES.get_template("study.html").render(
        mark=PAGE_MARK,
        words=study_tables,
        result=result,
        tables=tables,
        drawings=drawings,
        scatters=scatters,
        shown=_side_by_side(result, samples),
    )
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


def _with_bounds(catalogue: Iterable[str], rows: Sequence[Mapping[str, Any]], *names: str) -> bytes:
    keys = [key for key in catalogue if any(key in row for row in rows)]

    def figures(row: Mapping[str, Any]) -> list[Any]:
        return [cell for key in keys for cell in (row.get(key), *(row["intervals"].get(key) or (None, None)))]

    header = [*names, *(key + end for key in keys for end in ("", "_low", "_high"))]
    return as_csv(header, ([*(row[name] for name in names), *figures(row)] for row in rows))


def _spreadsheets(result: Study) -> dict[str, bytes]:
    rows: Sequence[Mapping[str, Any]] = [*result["rows"], result["true"]]
    rated = study_tables.rated_rows(result)
    gaps = (
        [row["system"], row["decoder"], key, gap["difference"], *(gap["interval"] or (None, None)), gap["significant"]]
        for row in rows
        for key, gap in row.get("differences", {}).items()
    )
    return {
        "tables/figures.csv": _with_bounds(STUDIED, rows, "system", "decoder"),
        **({"tables/ratings.csv": _with_bounds(RATED, rated, "name")} if rated else {}),
        "tables/differences.csv": as_csv(
            ["system", "decoder", "figure", "difference", "low", "high", "significant"], gaps
        ),
    }


def _side_by_side(result: Study, samples: Sequence[StudySample]) -> list[_Shown]:
    names, shown = {(row["system"], row["decoder"]): row["name"] for row in result["rows"]}, dict[Any, _Shown]()
    for sample in samples:
        if sample["id"] in shown or len(shown) < _SHOWN_PROMPTS:
            texts = shown.setdefault(sample["id"], _Shown(sample, defaultdict(list))).texts
            texts[names[sample["system"], sample["decoder"]]].append(sample)
    return list(shown.values())
