"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

_NEEDS_A_GUARD = re.compile(r"[\t\r']|\s*[=+@-]")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """The byte-order mark tells a spreadsheet the encoding, and an apostrophe that a cell is no formula."""

    def cell(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and _NEEDS_A_GUARD.match(value) else value

    out = io.StringIO()
    csv.writer(out).writerows(map(cell, row) for row in (header, *rows))
    return out.getvalue().encode("utf-8-sig")


def unguarded(cell: str) -> str:
    """As it was before `as_csv`."""
    return cell[1:] if cell.startswith("'") and _NEEDS_A_GUARD.match(cell[1:]) else cell
