"""Comparing systems by the text they write."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparsetext.cli import options as o
from sparsetext.cli.output import heading, print_json, say, show_table
from sparsetext.report import study_tables


def study(
    file: Annotated[Path, Argument(help="The data and the systems, as YAML.", show_default=False)],
    out: Annotated[Path, Option(help="A new folder, or this study's own to go on with it.", metavar="DIR")],
    json: o.Json = False,
) -> None:
    """Compare systems by the text they write: every sample, tables, figures and a page."""
    from sparsetext.report.study import study

    result = study(file, out)
    if json:
        print_json([result])
        return
    heading(study_tables.title(result))
    tables = study_tables.tables_of(result)
    show_table(tables["text"])
    say("\n".join([study_tables.about_intervals(result), "", *study_tables.answer(result)]))
    if "ratings" in result:
        heading("What raters say")
        if "ratings" in tables:
            show_table(tables["ratings"])
        say("\n".join(study_tables.about_ratings(result)))
