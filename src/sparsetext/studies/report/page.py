"""Reports as one HTML file that needs no network, from a job's results or from saved ones."""

import base64
import hashlib
import json
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.common.folders import replace_file
from sparsetext.common.templates import templates
from sparsetext.common.terminal import is_first_rank, logger
from sparsetext.data.files import json_lines, open_text
from sparsetext.studies.combine import combined
from sparsetext.studies.folder import RESULT, SAMPLES, read_result, read_samples
from sparsetext.studies.report.builder import build_report, prompts_of
from sparsetext.studies.report.content import Report
from sparsetext.studies.report.files import PAGE_MARK
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.latex import as_latex
from sparsetext.studies.report.plots import Plot, draw
from sparsetext.studies.report.samples import SHADES, by_prompt, explorer, shade_of
from sparsetext.studies.report.wording import counted, listed, percent, shortened
from sparsetext.studies.result import Result, SampleRecord
from sparsetext.studies.statistics.verdict import SUPPORT_TOLERANCE
from sparsetext.studies.upgrade import KINDS, read_results
from sparsetext.studies.views import Json

TEMPLATES = templates("sparsetext.studies.report")
TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
TEMPLATES.globals.update(mark=PAGE_MARK, shades=SHADES, shade_of=shade_of, by_prompt=by_prompt, explorer=explorer)
TEMPLATES.globals.update(prompts_of=prompts_of, support_tolerance=SUPPORT_TOLERANCE)
TEMPLATES.filters.update(counted=counted, listed=listed, percent=percent, shortened=shortened)


class Drawn(NamedTuple):
    report: Report
    plots: dict[str, Plot]
    files: dict[str, bytes]  # by their path in a study's folder


def write_page(results: Sequence[Result], path: Path) -> None:
    """The page holds its files. Several runs on running text open with an overview."""
    if not is_first_rank():
        return
    palette = Palette()
    reports = [build_report(result, palette) for result in results]
    runs = [report for report in reports if report.result.kind in ("evaluate", "tune")]
    if len(runs) > 1:
        for number, run in enumerate(runs, 1):
            run.title = f"Run {number}. {run.title}"
        overview = build_report(combined([run.result for run in runs]), palette)
        reports.insert(0, replace(overview, title="All runs", has_method=False, sections=[], spreadsheets={}))
    replace_file(path, render(list(map(drawn, reports)), links=False))
    logger.info("Wrote %s.", path)


def drawn(report: Report) -> Drawn:
    plots = {chart.name: draw(chart) for chart in report.charts()}
    files = {f"tables/{table.name}.tex": as_latex(table, report.context).encode() for table in report.tables()}
    files |= {f"tables/{name}.csv": content for name, content in report.spreadsheets.items()}
    for name, plot in plots.items():
        files |= {f"figures/{name}.pdf": plot.pdf, f"figures/{name}.svg": plot.svg}
    return Drawn(report, plots, files)


def render(parts: Sequence[Drawn], links: bool) -> str:
    """With `links`, the files lie beside the page."""
    has_explorer = any(part.report.texts == "explorer.html" for part in parts)
    script = TEMPLATES.get_template("explorer.js").render() if has_explorer else ""
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = TEMPLATES.get_template("page.html")
    return page.render(parts=parts, links=links, script=script, script_hash=script_hash, data_url=_data_url)


def _data_url(path: str, content: bytes) -> str:
    kind = mimetypes.guess_type(path)[0] if path.startswith("figures/") else "text/plain"
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def report_saved(paths: Sequence[Path], out: Path, encoding: str) -> None:
    """A study's folder stands for its result."""
    files = [path / RESULT if (path / RESULT).is_file() else path for path in paths]
    results = []
    plays = []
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
