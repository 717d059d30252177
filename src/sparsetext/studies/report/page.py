"""Reports as one HTML file that needs no network, with their tables and figures for a paper."""

import base64
import hashlib
import mimetypes
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sparsetext.common.folders import replace_file
from sparsetext.common.templates import templates
from sparsetext.common.terminal import is_first_rank, logger
from sparsetext.studies.combine import combined
from sparsetext.studies.report.builder import build_report, prompts_of
from sparsetext.studies.report.content import Report
from sparsetext.studies.report.files import PAGE_MARK
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.latex import as_latex
from sparsetext.studies.report.plots import Plot, draw
from sparsetext.studies.report.samples import by_prompt, explorer
from sparsetext.studies.report.shading import SHADES, shade_of
from sparsetext.studies.report.wording import counted, listed, percent, shortened
from sparsetext.studies.result import Result
from sparsetext.studies.statistics.verdict import SUPPORT_TOLERANCE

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
