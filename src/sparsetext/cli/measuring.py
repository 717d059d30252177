"""The commands that measure."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sparsetext
from sparsetext.cli import options as o
from sparsetext.cli import output
from sparsetext.cli.flags import with_flags
from sparsetext.common.results import Result
from sparsetext.decoding import from_file
from sparsetext.evaluation.settings import GENERATED, CompareSettings, EvaluateSettings, ScoringSettings, TuneSettings
from sparsetext.studies.report.files import check_page_path

_MAUVE_MODEL = "openai-community/gpt2-large"
_SHARED = {each.name for each in fields(ScoringSettings)}


def _checked(kind: Callable[..., object], page: Path | None, flags: dict[str, Any], **more: Any) -> dict[str, Any]:
    """The job's keywords. Bad ones are refused here, before the job's imports take their seconds."""
    keywords = {**flags, "separator": o.unescaped(flags["separator"]), **more}
    kind(**keywords)
    check_page_path(page)
    return keywords


@with_flags(EvaluateSettings, last=_SHARED)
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
    keywords = _checked(EvaluateSettings, report, flags, mauve=mauve_model if mauve else None, for_report=bool(report))
    keywords |= {"decoders": from_file.decoders(decoders), "baseline": from_file.decoder(baseline)}
    result = sparsetext.evaluate(model, o.locations(data), **keywords)
    deliver([result], json, report, lambda: output.show_scores(result))


@with_flags(TuneSettings, last=_SHARED)
def tune(model: o.Model, data: o.Data, report: o.Report = None, json: o.Json = False, **flags: Any) -> None:
    """Find each decoder family's best setting on validation text."""
    stops = [o.unescaped(text) for text in flags["stop"]] if flags["stop"] else None
    keywords = _checked(TuneSettings, report, flags, stop=stops)
    keywords["families"] = from_file.families(flags["families"])
    result = sparsetext.tune(model, o.locations(data), **keywords)
    deliver([result], json, report, lambda: output.show_scores(result))


@with_flags(CompareSettings, last=_SHARED)
def compare(
    models: Annotated[list[str], Argument(help="Two or more, with one vocabulary.", show_default=False)],
    data: o.Data,
    decoders: o.Decoders = None,
    report: o.Report = None,
    json: o.Json = False,
    **flags: Any,
) -> None:
    """Find where models disagree. Give one decoder for all, or one for each."""
    keywords = _checked(CompareSettings, report, flags)
    result = sparsetext.compare(models, o.locations(data), decoders=from_file.decoders(decoders), **keywords)
    deliver([result], json, report, lambda: output.show_comparison(result))


def deliver(results: Sequence[Result], json: bool, page: Path | None, show: Callable[[], None]) -> None:
    """The figures come first, so that a page which cannot be written does not lose them."""
    if json:
        output.print_json(results)
    else:
        show()
    if page:
        from sparsetext.studies.report.page import write_page

        write_page(results, page)
