"""Notices and progress, which go to standard error, and text made safe for a terminal."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

logger = logging.getLogger("sparsetext")

# Control codes and direction overrides, which would let a text repaint or reorder the screen.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 15


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def progress(label: str, total: float | None, done: int = 0, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount, note)`. It draws a bar on a terminal, and logs a line now and then elsewhere."""
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    live = shown and sys.stderr.isatty() and is_first_rank()
    display = bars.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not live, redirect_stdout=sys.stdout.isatty()
    )
    task = display.add_task(label, total=total, completed=done, note="")
    start = last_line = time.monotonic()

    def advance(amount: float = 1, note: str = "") -> None:
        nonlocal last_line
        display.update(task, advance=amount, note=note)
        if shown and not live and total and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            completed = display.tasks[0].completed
            seconds_left = (last_line - start) * (total - completed) / max(completed - done, 1e-9)
            left = timedelta(seconds=round(max(seconds_left, 0)))
            logger.info("%s: %.0f%%, about %s left  %s", label, display.tasks[0].percentage, left, note)

    with display if live else nullcontext():
        yield advance
    if note := display.tasks[0].fields["note"]:
        logger.info("%s ended: %s", label, note)
