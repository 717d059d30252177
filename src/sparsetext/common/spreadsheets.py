"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_NEEDS_AN_APOSTROPHE = re.compile(r"[\t\r']|\s*[=+@-]")
_WORD_JOINER = "\u2060"  # invisible, and no formula starts with it
# A spreadsheet that splits lines at semicolons or tabs starts new cells inside ours. Some take full-width signs too.
_CELL_START = re.compile(r'((?:^|[;\t\r\n])[\s"]*)([=+@\uff1d\uff0b\uff20\uff0d-]?)')


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """For a spreadsheet. The byte-order mark tells it the encoding, and an apostrophe that a cell is no formula."""
    return _written([_guarded(cell) for cell in row] for row in (header, *rows)).encode("utf-8-sig")


def as_upload_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """For a website, which would show the apostrophes and take the byte-order mark for part of a column's name."""
    return _written(map(_without_formulas, row) for row in (header, *rows)).encode()


def unguarded(cell: str) -> str:
    """As it was before `as_csv`."""
    cell = cell.replace(_WORD_JOINER, "")
    return cell[1:] if cell.startswith("'") and _NEEDS_AN_APOSTROPHE.match(cell[1:]) else cell


def _guarded(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return _without_formulas("'" + cell if _NEEDS_AN_APOSTROPHE.match(cell) else cell)


def _without_formulas(text: str) -> str:
    return _CELL_START.sub(lambda start: start[1] + _WORD_JOINER + start[2] if start[2] else start[0], text)


def _written(rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()
