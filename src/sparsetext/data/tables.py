"""CSV and TSV files, as people save and type them."""

import csv
import re
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.data.reading import Findings, ReadOptions, normal_key

_LINES_ABOVE_HEADER = 50
_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"  # a lone column has none, so its commas and semicolons are text
_COLUMN_NAME = re.compile(r"[^\W\d][\w -]{0,30}")
_SUMMARY = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|average|avg|mean|count)(?: rows| records| items)?"
    r"(?:(?::?\t|: ?| \()(?:[-$€£]{0,2}\d[\d.,]*+(?: ?%| rows| records| items)?\)?|=\w+\([^\t]*))+",
    re.IGNORECASE,
)
_LONGEST_CELL = 2**31 - 1
_limit_raised = threading.RLock()
_Row = tuple[list[str], list[str], int]  # its cells, the lines that hold it, and the number of the first


class _Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool = True
    quoting: int = csv.QUOTE_MINIMAL
    strict: bool = False


class TableRow(dict[str, str]):
    """Its cells are all text, whatever they stand for."""


def read_table(file: IO[str], name: str, options: ReadOptions, findings: Findings) -> Iterator[tuple[TableRow, str]]:
    top = list(islice(file, _LINES_ABOVE_HEADER))
    if not "".join(top).strip():
        return
    above, dialect = _find_header(top, name, options)
    if titles := sum(bool(line.strip(f" \n{_SEPARATORS}")) for line in top[:above]):
        findings.dropped["lines above a table's header skipped"] += titles
    header = [normal_key(cell) for cell in next(_parsed([top[above]], dialect))]
    wanted = options.layout_of(header)
    if repeated := [key for key in wanted if header.count(key) > 1]:
        raise InputError(f"{name}, line {above + 1}: two columns are called {repeated[0]!r}. Rename one.")
    # Tab-separated files come in two kinds: quoted as CSV is, and with no quoting at all.
    tabbed = dialect.delimiter == "\t" or (len(header) == 1 and ".tsv" in name.lower())
    if tabbed:
        if not _quotes_are_syntax(chain(top[above + 1 :], file), dialect):
            dialect = dialect._replace(quoting=csv.QUOTE_NONE)
        file.seek(0)
    lines = islice(file, above + 1, None) if tabbed else chain(top[above + 1 :], file)
    named = max(index for index, key in enumerate(header) if key) + 1
    for row, typed, line in _without_summary(_rows(lines, dialect, name, above + 2), findings):
        where = f"{name}, line {line}"
        if len(typed) > 1 and _are_rows(typed, dialect.delimiter, len(header), tabbed):
            raise InputError(
                f"{where}: a quote opens here and closes on line {line + len(typed) - 1}, but each line between also "
                "reads as a row of its own. Double the quotes that are text, or save the table as JSON Lines."
            )
        if len(row) <= max(map(header.index, wanted)):
            raise InputError(f"{where}: only {len(row)} of the header's {named} cells. Complete or remove this line.")
        if "".join(row[named:]).strip():
            raise InputError(
                f"{where}: {len(row)} cells under a header of {named}. Put text that holds "
                f"{dialect.delimiter!r} or a line break in double quotes."
            )
        yield TableRow((key, cell) for key, cell in zip(header, row, strict=False) if key), where


def _without_summary(rows: Iterable[_Row], findings: Findings) -> Iterator[_Row]:
    """Rows such as `Total,5` are held back, and left out if no other row follows them."""
    held = []
    for row in rows:
        held.append(row)
        if not _SUMMARY.fullmatch("\t".join(cell.strip() for cell in row[0] if cell.strip())):
            yield from held
            held.clear()
    findings.dropped.update("summary rows under a table skipped" for _ in held)


def _rows(lines: Iterable[str], dialect: _Dialect, name: str, line: int) -> Iterator[_Row]:
    typed: list[str] = []

    def noted() -> Iterator[str]:
        for text in lines:
            typed.append(text)
            yield text

    try:
        for row in _parsed(noted(), dialect._replace(strict=True)):
            if "".join(row).strip():
                yield row, typed, line
            line += len(typed)
            typed = []
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: broken quoting ({error}). Double any quote inside a cell.") from error


def _parsed(lines: Iterable[str], dialect: _Dialect) -> Iterator[list[str]]:
    """The limit on a cell's length belongs to the whole process, so it is raised only while a row is read."""
    reader = csv.reader(lines, **dialect._asdict())
    while True:
        with _limit_raised:
            usual = csv.field_size_limit(_LONGEST_CELL)
            try:
                row = next(reader, None)
            finally:
                csv.field_size_limit(usual)
        if row is None:
            return
        yield row


def _quotes_are_syntax(lines: Iterable[str], dialect: _Dialect) -> bool:
    try:
        return all(True for _ in _parsed(lines, dialect._replace(strict=True)))
    except csv.Error:
        return False


def _are_rows(lines: list[str], separator: str, width: int, tabbed: bool) -> bool:
    """Text has commas of its own, so there it takes a number at the start of each line."""
    rows = [line.split(separator) for line in lines if line.strip()]
    return all(len(row) == width and (row[0] if tabbed else row[0].isdecimal()) for row in rows)


def _find_header(lines: list[str], name: str, options: ReadOptions) -> tuple[int, _Dialect]:
    """How many lines stand above the header, and the dialect in which it names the columns we need."""
    for above, line in enumerate(lines):
        for separator in [mark for mark in _SEPARATORS if mark in line] or _NO_SEPARATOR:
            *earlier, cells = (_cells(other, separator) for other in lines[: above + 1])
            if not options.layout_of(map(normal_key, cells)):
                continue
            # Under a line of as many names, this is a row whose cell happens to hold the word.
            if names := next((row for row in earlier if len(row) == len(cells) and _are_names(row)), None):
                raise options.no_layout_error(f"{name}, header", names)
            return above, _Dialect(separator, skipinitialspace=f"{separator} " in line)
    first = next(line for line in lines if line.strip())
    raise options.no_layout_error(f"{name}, header", re.split(f"[{_SEPARATORS}]", first.strip()))


def _cells(line: str, separator: str) -> list[str]:
    return next(_parsed([line], _Dialect(separator)), [])


def _are_names(cells: list[str]) -> bool:
    names = [cell.strip() for cell in cells[not cells[0] :]]  # an index column has no name
    return len(names) > 1 and all(_COLUMN_NAME.fullmatch(name) and not re.search(r" \d", name) for name in names)
