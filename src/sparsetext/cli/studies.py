"""Comparing systems by the text they write, and making pages of results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparsetext.cli import options as o
from sparsetext.cli.output import print_json, show_report
from sparsetext.studies.report.files import check_page_path

_SECTIONS = "ranking", "temperature", "budget", "referee", "own", "ratings"  # the page has all


def study(
    file: Annotated[Path, Argument(help="The data and the systems, as YAML.", show_default=False)],
    out: Annotated[Path, Option(help="A new folder, or this study's own to go on with it.", metavar="DIR")],
    json: o.Json = False,
) -> None:
    """Compare systems by the text they write: every sample, tables, figures and a page."""
    from sparsetext.studies.report.study_report import study_report
    from sparsetext.workflows.study import study

    result = study(file, out)
    if json:
        print_json([result])
    else:
        show_report(study_report(result), _SECTIONS)


def report(
    results: Annotated[list[Path], Argument(help="Files saved with --json, or studies.", show_default=False)],
    out: Annotated[Path, Option(help="The page to write.", metavar="FILE.html")] = Path("report.html"),
    encoding: o.Encoding = "utf-8",
) -> None:
    """Make one page from saved results, side by side."""
    check_page_path(out)
    from sparsetext.studies.report.saved import report_saved

    report_saved(results, out, encoding)
