"""Results on standard output. Text from data or a model is never read as markup or control codes."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, cast

from sparsetext.common.results import Comparison, Scored, SelfPlay, Tuning
from sparsetext.common.terminal import is_first_rank, printable
from sparsetext.report import tables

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


def show_table(table: tables.Table) -> None:
    """Columns that do not fit the terminal go into a further table, rather than being cut."""
    from rich import box
    from rich.table import Table

    console = _console()
    names = [table.heading, *(printable(row.name) for row in table.rows)]
    groups, room = list[list[list[str]]](), 0
    for index, metric in enumerate(table.metrics):
        column = [metric.label, *(row.cells[index].brief for row in table.rows)]
        width = max(map(len, column)) + _GAP
        if width > room:
            groups.append([])
            room = console.width - max(map(len, names))
        groups[-1].append(column)
        room -= width
    for group in groups:
        drawn = Table(names[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in group:
            drawn.add_column(column[0], justify="right", no_wrap=True)
        for cells in list(zip(names, *group, strict=True))[1:]:
            drawn.add_row(*cells)
        console.print(drawn, "")


def show_scores(result: Scored) -> None:
    heading(tables.title(result))
    show_table(tables.scores(result))
    say(tables.about_intervals(result))
    if len(result["decoders"]) > 1:
        heading(f"Paired differences from {result['baseline']}; * where the interval excludes zero")
        show_table(tables.differences(result))
    if "text" in result:
        tuned = cast(Tuning, result)
        heading(f"What they write after {tuned['text']['prompts']:,} prompts")
        show_table(tables.tuned_text(tuned))
        say(f"The first texts of the winner, {tuned['baseline']}:")
        for text in tuned["text"]["samples"][tuned["baseline"]]:
            say(f"  {' '.join(text.split())}")
    if generated := result.get("generated"):
        heading(f"Generated text: {generated['count']:,} {generated['kind']}")
        show_table(tables.generated(generated))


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
    for result in results:
        heading(f"{result['decoder']}, the first conversation")
        for turn, utterance in enumerate(result["conversations"][0]):
            say(f"  {'AB'[turn % 2]}: {' '.join(utterance.split())}")
    heading(f"{len(results[0]['conversations']):,} conversations for each decoder; --json prints them all")
    show_table(tables.self_play(results))
