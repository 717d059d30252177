"""Results on standard output. Text from data or a model is never read as markup or control codes."""

import json
import sys
from collections.abc import Iterable, Mapping
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from sparsetext.common.results import Inspection
from sparsetext.common.terminal import is_first_rank, printable
from sparsetext.studies.report.content import Report, Section
from sparsetext.studies.report.tables import Cell, Table
from sparsetext.studies.report.token_tables import lettered, step_table
from sparsetext.studies.report.wording import one_line
from sparsetext.studies.result import Result

_UNLIMITED = 10_000
_SHOWN_TEXTS = 3
_ROOM_FOR_DECODERS = 48  # characters of a terminal's 80
_NEXT_TOKEN_SECTIONS = "tokens", "coverage"
_SECTIONS_OF_A_STUDY = "ranking", "temperature", "budget", "referee", "own", "ratings"


def _console() -> Console:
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
    console = _console()
    unlimited = console.options.update_width(_UNLIMITED)
    grid = partial(_grid, most_for_names=console.width // 2)
    for part in table.split(lambda part: console.measure(grid(part), options=unlimited).maximum <= console.width):
        console.print(grid(part), "")


def _grid(table: Table, most_for_names: int) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    grid.add_column(table.heading, max_width=most_for_names, overflow="fold")
    columns = []
    for at, metric in enumerate(table.columns):
        grid.add_column(one_line(metric.label), justify="right", overflow="fold")
        cells = [row.cells[at % len(row.cells)] for row in table.rows]  # one that spans is repeated
        has_marks = any(cell.mark for cell in cells)
        columns.append([_brief(cell, has_marks) for cell in cells])
    for row, *texts in zip(table.rows, *columns, strict=True):
        grid.add_row(one_line(row.label.name), *texts)
    return grid


def _brief(cell: Cell, has_marks: bool) -> str:
    interval = f"±{cell.margin}" if cell.margin else f"[{', '.join(cell.bounds)}]"
    text = " ".join(filter(None, (cell.word, cell.value, interval if cell.bounds else "")))
    padding = " " if has_marks else ""
    return text + ("*" if cell.mark else padding)


def show_inspection(result: Inspection) -> None:
    """Letters stand for the decoders if their names would make the tables wide."""
    headings = result["decoders"]
    if sum(len(spec) + 3 for spec in headings) > _ROOM_FOR_DECODERS:
        headings = list(lettered(result))
        for letter, spec in lettered(result).items():
            say(f"{letter}: {spec}")
    for step in result["steps"]:
        _show_titled(step_table(step, headings))
    say(f"\n← is the text's next token, and – is not kept. The model's own distribution is {result['distribution']}.")


def show_result(result: Result) -> None:
    """The answer comes last, where the eye is when the command ends."""
    from sparsetext.studies.report.builder import build_report  # it loads NumPy

    report = build_report(result)
    _show_texts(result)
    heading(f"From {report.context}")
    tables = []
    for section in _worth_printing(report):
        shown = list(section.tables)
        if result.kind == "evaluate" and section.id in _NEXT_TOKEN_SECTIONS:
            shown += section.differences
        tables += shown
        for table in shown:
            _show_titled(table)
        if not shown:
            heading(section.title)
        for line in *section.notes, *section.warnings:
            say(line)
    if report.table:
        tables.append(report.table)
        _show_titled(report.table)
    if any(table.levels for table in tables):
        say("± is half of an interval's width. * marks a significant difference, and n.s. means not significant.")
    heading(report.answer[0])
    for line in *report.answer[1:], *(f"- {warning}" for warning in report.warnings):
        say(line)


def _worth_printing(report: Report) -> list[Section]:
    """The page has all."""
    result = report.result
    if result.kind == "study" and report.table:
        return [section for section in report.sections if section.id in _SECTIONS_OF_A_STUDY]
    skipped = (*_NEXT_TOKEN_SECTIONS, "settings") if result.tuning and result.generation else ()
    return [section for section in report.sections if section.id not in skipped]


def _show_titled(table: Table) -> None:
    heading(f"{table.title}, with {table.levels}" if table.levels else table.title)
    show_table(table)


def _show_texts(result: Result) -> None:
    winner = result.verdict.leader if result.verdict else None
    if result.tuning and result.samples and winner:
        heading(f"The first texts of the winner, {winner}:")
        texts = [sample.text for sample in result.samples if sample.decoder == winner and sample.seed == 0]
        for text in texts[:_SHOWN_TEXTS]:
            say(f"  {one_line(text)}")
    for name, conversations in result.conversations.items():
        heading(f"{name}, the first conversation (--json prints them all)")
        for turn, utterance in enumerate(conversations.utterances[0]):
            say(f"  {'AB'[turn % 2]}: {one_line(utterance)}")
    if result.disagreement:
        heading(f"Generalised JS {result.disagreement.js:.4f}")
        for number, setting in enumerate(result.settings, 1):
            say(f"  {number}: {setting.model} with {setting.decoder}")
        for passage in result.disagreement.passages:
            worst = passage.worst
            heading(f"JS {passage.js:.3f}")
            say(one_line(passage.text))
            say(f"  Worst, at {worst.js:.3f}: after {worst.context!r} came {worst.token!r}")
            for number, tokens in enumerate(worst.top_tokens, 1):
                say(f"  {number}: " + ", ".join(f"{token!r} {p:.2f}" for token, p in tokens))
