"""Results on standard output. Text from data or a model is never read as markup or control codes."""

import json
import sys
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING

from sparsetext.common.results import Comparison, Scored, SelfPlay, is_tuning
from sparsetext.common.terminal import is_first_rank, printable
from sparsetext.studies.report.content import Report
from sparsetext.studies.report.tables import Cell, Table
from sparsetext.studies.report.wording import one_line

if TYPE_CHECKING:
    from rich.console import Console

_UNLIMITED = 10_000
_GAP = 3


def _console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else _UNLIMITED
    return Console(markup=False, emoji=False, highlight=False, width=width, quiet=not is_first_rank())


def say(text: str, end: str = "\n") -> None:
    if is_first_rank():
        print(printable(text), end=end, flush=True)


def heading(text: str) -> None:
    _console().print("\n" + printable(text), style="bold")


def print_json(results: Iterable[Mapping[str, object]]) -> None:
    for result in results:
        say(json.dumps(result, allow_nan=False, default=str))  # a record's id may be a date


def show_table(table: Table) -> None:
    """A long name takes several lines, and columns that do not fit go into a further table. Nothing is cut."""
    from rich import box
    from rich.cells import cell_len
    from rich.table import Table as Grid

    console = _console()
    names = [table.heading, *(one_line(row.label.name) for row in table.rows)]
    name_width = min(max(map(cell_len, names)), console.width // 2)
    groups, room = list[list[list[str]]](), 0
    for index, metric in enumerate(table.columns):
        cells = [row.cells[min(index, len(row.cells) - 1)] for row in table.rows]  # one that spans is repeated
        column = [one_line(metric.label), *(_brief(cell, any(other.mark for other in cells)) for cell in cells)]
        width = max(map(cell_len, column)) + _GAP
        if width > room:
            groups.append([])
            room = console.width - name_width
        groups[-1].append(column)
        room -= width
    for group in groups:
        drawn = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        drawn.add_column(names[0], width=name_width, overflow="fold")
        for column in group:
            drawn.add_column(column[0], justify="right", overflow="fold")
        for line in list(zip(names, *group, strict=True))[1:]:
            drawn.add_row(*line)
        console.print(drawn, "")


def _brief(cell: Cell, has_marks: bool) -> str:
    text = " ".join(filter(None, (cell.word, cell.value, cell.margin and f"±{cell.margin}")))
    return text + ("*" if cell.mark else " " * has_marks)


def show_report(report: Report, sections: Container[str] | None = None, differences: bool = False) -> None:
    """The answer comes last, where the eye is when the command ends."""
    heading(f"From {report.context}")
    for section in report.sections:
        if sections is None or section.id in sections:
            tables = [*section.tables, *(section.differences if differences else ())]
            for table in tables:
                heading(table.title)
                show_table(table)
            if not tables:
                heading(section.title)
            for line in *section.warnings, *section.notes:
                say(line)
    if report.table:
        heading(report.table.title)
        show_table(report.table)
    say("± is half of an interval's width, and * marks a difference that is told from zero.")
    heading(report.answer[0])
    for line in *report.answer[1:], *(f"- {doubt}" for doubt in report.doubts):
        say(line)


def show_scores(result: Scored) -> None:
    from sparsetext.studies.report.scored_report import scored_report

    if text := is_tuning(result) and result.get("text"):
        heading(f"The first texts of the winner, {result['baseline']}:")
        for sample in text["samples"][result["baseline"]]:
            say(f"  {' '.join(sample.split())}")
    report = scored_report(result)
    by_text = [section.id for section in report.sections if section.id not in ("tokens", "coverage", "settings")]
    show_report(report, by_text if text else None, differences=not is_tuning(result))


def show_comparison(result: Comparison) -> None:
    names = [f"{model['model']} with {model['decoder']}" for model in result["models"]]
    heading(f"Generalised JS {result['js']:.4f} over {result['tokens']:,} tokens of {result['data']}")
    for number, name in enumerate(names, 1):
        say(f"  {number}: {name}")
    for passage in result["passages"]:
        worst = passage["worst"]
        heading(f"JS {passage['js']:.3f}")
        say(" ".join(passage["text"].split()))
        say(f"  Worst, at {worst['js']:.3f}: after {worst['context']!r} came {worst['token']!r}")
        for number, tokens in enumerate(worst["top_tokens"], 1):
            say(f"  {number}: " + ", ".join(f"{token!r} {p:.2f}" for token, p in tokens))


def show_self_play(results: list[SelfPlay]) -> None:
    from sparsetext.studies.report.other_reports import self_play_report

    for result in results:
        heading(f"{result['decoder']}, the first conversation")
        for turn, utterance in enumerate(result["conversations"][0]):
            say(f"  {'AB'[turn % 2]}: {' '.join(utterance.split())}")
    heading(f"{len(results[0]['conversations']):,} conversations for each decoder; --json prints them all")
    for table in self_play_report(results).tables()[:1]:
        show_table(table)
