"""The commands that compare decoders and systems, and make pages of the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sparsetext.cli import options as o
from sparsetext.cli import output
from sparsetext.cli.options import with_flags
from sparsetext.data.settings_file import unescaped
from sparsetext.decoding import from_file
from sparsetext.studies.report.files import check_page_path
from sparsetext.studies.result import Result
from sparsetext.studies.settings import GENERATED, CompareSettings, EvaluateSettings, ScoringSettings, TuneSettings

_MAUVE_MODEL = "openai-community/gpt2-large"


@with_flags(EvaluateSettings, last=ScoringSettings.model_fields)
def evaluate(
    model: o.Model,
    data: o.Data,
    decoders: o.Decoders = None,
    baseline: o.Baseline = None,
    mauve: Annotated[bool, Option("--mauve", help="Add MAUVE. Needs mauve-text.", rich_help_panel=GENERATED)] = False,
    mauve_model: Annotated[
        str, Option(help="The model whose features MAUVE compares.", rich_help_panel=GENERATED)
    ] = _MAUVE_MODEL,
    report: o.Report = None,
    json: o.Json = False,
    **flags: Any,
) -> None:
    """Score decoders on real text, in one pass and with error bars."""
    settings = EvaluateSettings(**unescaped(flags), mauve=mauve_model if mauve else None, for_report=bool(report))
    check_page_path(report)
    from sparsetext.studies.evaluate import run_evaluation

    settings.decoders = from_file.decoders(decoders)
    settings.baseline = from_file.decoder(baseline)
    deliver(run_evaluation(model, o.locations(data), settings), json, report)


@with_flags(TuneSettings, last=ScoringSettings.model_fields)
def tune(model: o.Model, data: o.Data, report: o.Report = None, json: o.Json = False, **flags: Any) -> None:
    """Find each decoder family's best setting on validation text."""
    settings = TuneSettings(**unescaped(flags))
    check_page_path(report)
    from sparsetext.studies.tune import run_tuning

    settings.families = from_file.families(flags["families"])
    deliver(run_tuning(model, o.locations(data), settings), json, report)


@with_flags(CompareSettings, last=ScoringSettings.model_fields)
def compare(
    models: Annotated[list[str], Argument(help="Two or more, with one vocabulary.", show_default=False)],
    data: o.Data,
    decoders: o.Decoders = None,
    report: o.Report = None,
    json: o.Json = False,
    **flags: Any,
) -> None:
    """Find where models disagree. Give one decoder for all, or one for each."""
    settings = CompareSettings(**unescaped(flags))
    check_page_path(report)
    from sparsetext.studies.compare import run_comparison

    settings.decoders = from_file.decoders(decoders)
    deliver(run_comparison(models, o.locations(data), settings), json, report)


def study(
    file: Annotated[Path, Argument(help="The data and the systems, as YAML.", show_default=False)],
    out: Annotated[Path, Option(help="A new folder, or this study's own to go on with it.", metavar="DIR")],
    json: o.Json = False,
) -> None:
    """Compare systems by the text they write: every sample, tables, plots and a page."""
    from sparsetext.studies.study import run_study

    deliver(run_study(file, out), json)


def report(
    results: Annotated[list[Path], Argument(help="Files saved with --json, or studies.", show_default=False)],
    out: Annotated[Path, Option(help="The page to write.", metavar="FILE.html")] = Path("report.html"),
    encoding: o.Encoding = "utf-8",
) -> None:
    """Make one page from saved results, side by side."""
    check_page_path(out)
    from sparsetext.studies.report.page import report_saved

    report_saved(results, out, encoding)


def deliver(result: Result, json: bool, page: Path | None = None, lines: Sequence[Mapping[str, object]] = ()) -> None:
    """The metrics come first, so that a page which cannot be written does not lose them."""
    from sparsetext.studies.views import as_json

    if json:
        output.print_json(lines or [as_json(result)])
    else:
        output.show_result(result)
    if page:
        from sparsetext.studies.report.page import write_page

        write_page([result], page)
