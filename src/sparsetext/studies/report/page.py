"""Reports as one HTML file that needs no network, with their tables and figures for a paper."""

import base64
import hashlib
import mimetypes
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sparsetext.common.folders import replace_file
from sparsetext.common.study_results import StudySample
from sparsetext.common.templates import templates
from sparsetext.common.terminal import is_first_rank, logger
from sparsetext.studies.report.content import Report
from sparsetext.studies.report.files import PAGE_MARK
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.latex import as_latex
from sparsetext.studies.report.other_reports import comparison_report, self_play_report
from sparsetext.studies.report.overview_report import overview_report
from sparsetext.studies.report.plots import Plot, draw
from sparsetext.studies.report.scored_report import scored_report
from sparsetext.studies.report.shading import SHADES, shade_of
from sparsetext.studies.report.study_report import study_report

_TEMPLATES = templates("sparsetext.studies.report")
_TEMPLATES.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}


class Drawn(NamedTuple):
    report: Report
    plots: dict[str, Plot]
    files: dict[str, bytes]  # by their path in a study's folder


def write_page(
    results: Sequence[Mapping[str, Any]], path: Path, samples: Mapping[int, Sequence[StudySample]] | None = None
) -> None:
    """The page holds its files. `samples` are those of the studies, by their place among the results."""
    if is_first_rank():
        replace_file(path, render([drawn(report) for report in _reports(results, samples or {})], links=False))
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
    script = _TEMPLATES.get_template("explorer.js").render() if any(part.report.samples for part in parts) else ""
    return _TEMPLATES.get_template("page.html").render(
        mark=PAGE_MARK,
        parts=parts,
        links=links,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data_url=_data_url,
        shades=SHADES,
        shade_of=shade_of,
    )


def _data_url(path: str, content: bytes) -> str:
    kind = mimetypes.guess_type(path)[0] if path.startswith("figures/") else "text/plain"
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _reports(results: Sequence[Any], samples: Mapping[int, Sequence[StudySample]]) -> list[Report]:
    palette, plays = Palette(), dict[tuple[str, str, str], list[Any]]()
    runs = [result for result in results if result["kind"] in ("evaluate", "tune")]
    for play in (result for result in results if result["kind"] == "self-play"):
        plays.setdefault((play["model"], play["data"], str(play["human"])), []).append(play)
    scored = [scored_report(run, palette) for run in runs]
    for number, report in enumerate(scored if runs[1:] else (), 1):
        report.title = f"Run {number}. {report.title}"
    return [
        *([overview_report(runs, palette)] if runs[1:] else []),
        *scored,
        *(study_report(r, samples.get(at, ()), palette) for at, r in enumerate(results) if r["kind"] == "study"),
        *(self_play_report(own, palette) for own in plays.values()),
        *(comparison_report(result, palette) for result in results if result["kind"] == "compare"),
    ]
