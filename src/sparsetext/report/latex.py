"""Tables for a plain `article`. With no package LaTeX neither shrinks nor splits a table, so they are cut to fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from sparsetext.report.labels import LETTERS
from sparsetext.report.latex_text import FONT, SIZE, escaped, paragraph
from sparsetext.report.tables import Cell, Row, Table
from sparsetext.report.wording import capitalised, one_line

# All in points.
_WIDTH, _HEIGHT, _AROUND = 345, 550, 40  # an article's text, and the rules and gaps around a table
_LINE, _CAPTION_LINE, _ROW_GAP, _PADDING = 11, 12, 2, 8
_LEAST_FOR_NAMES, _MOST_FOR_HEADS = 85, 56
_SMALLER, _LARGER, _BOLDER = 0.92, 1.08, 1.16  # the widths of an interval, a caption and bold type, against \small

# Released tables were a bare tabular, which papers put into a table of their own.
_FILE = r"""\begingroup
%% Inside a table of your own, only the tabular is set.
\ifcsname @captype\endcsname\renewenvironment{table}[1][]{}{}\def\caption#1{}\def\label#1{}\def\clearpage{}\fi
%s
\endgroup
"""
_FLOAT = r"""\ifnum\deadcycles>40 \clearpage\fi %% LaTeX can hold only so many tables in a row
\begin{table}[htbp]\centering
\caption{%(caption)s}\label{tab:%(label)s}
\medskip\small\frenchspacing\setlength{\tabcolsep}{4pt}
\begin{tabular}{@{}l%(columns)s@{}}
\hline\noalign{\smallskip}
%(head)s
\noalign{\smallskip}\hline\noalign{\smallskip}
%(body)s
\hline
\end{tabular}
\end{table}"""


def as_latex(table: Table, context: str) -> str:
    """One float, or several where the table is too wide or too long for a page."""
    floats = [fields for part in _parts(table) for fields in part.floats(context)]
    labels = [table.name + (f"-{number}" if number > 1 else "") for number in range(1, len(floats) + 1)]
    return _FILE % "\n".join(_FLOAT % {**fields, "label": label} for fields, label in zip(floats, labels, strict=True))


def _parts(table: Table) -> list["_Part"]:
    """Intervals stand beside their values if all then fits. Or else under them, in as few parts as will do."""
    count, longest = len(table.columns), max((FONT.width(row.label.name) for row in table.rows), default=0)
    if (whole := _Part(table, range(count), is_inline=True)).room >= max(longest, _MOST_FOR_HEADS) or not count:
        return [whole]
    for number in range(1, count + 1):
        parts = [_Part(table, range(count * at // number, count * (at + 1) // number)) for at in range(number)]
        if all(part.room >= min(_LEAST_FOR_NAMES, max(longest, _MOST_FOR_HEADS)) for part in parts):
            break
    return parts


@dataclass
class _Part:
    """Some columns of a table, with all its rows."""

    table: Table
    columns: range
    is_inline: bool = False

    @cached_property
    def widths(self) -> list[float]:
        def width(cell: Cell) -> float:
            value = FONT.width(_signed(cell.value) + "*" * bool(cell.mark)) * (_BOLDER if cell.is_bold else 1)
            interval = FONT.width(_bracketed(cell)) * _SMALLER
            return value + FONT.width(" ") + interval if self.is_inline else max(value, interval)

        rows = [self._cells(row) for row in self.table.rows]
        heads = (min(FONT.width(FONT.legible(self.table.columns[at].label)), _MOST_FOR_HEADS) for at in self.columns)
        return [max([head, *(width(cells[at % len(cells)]) for cells in rows)]) for at, head in enumerate(heads)]

    @property
    def room(self) -> float:
        """For the names."""
        return _WIDTH - sum(width + _PADDING for width in self.widths)

    def floats(self, context: str) -> Iterator[dict[str, str]]:
        rows, labels = self.table.rows, [row.label for row in self.table.rows]
        in_full = [f"{label.key}: {label.name}" for label in labels]
        names = FONT.short_names(labels, 1.8 * self.room) if self.columns else in_full  # about two lines
        caption, head = self._caption(context, names), self._head()
        blocks = [self._block(row, name) for row, name in zip(rows, names, strict=True)]
        heights = [len(block) * _LINE + _ROW_GAP for block in blocks]
        most = _HEIGHT - _AROUND - (FONT.width(caption) * _LARGER / _WIDTH + 2) * _CAPTION_LINE - len(head) * _LINE
        even = sum(heights) / math.ceil(sum(heights) / most or 1) + max(heights, default=0) / 2
        pages, used = [list[str]()], 0
        for label, block, height in zip(labels, blocks, heights, strict=True):
            if used and used + height > min(most, even):
                pages.append([])
                used = 0
            comment = "" if FONT.can_show(label.name) else f"% {label.key}: {one_line(label.name)}\n"
            pages[-1].append(f"{comment}{_lines(block)}[{_ROW_GAP}pt]")
            used += height
        for number, page in enumerate(pages, 1):
            yield {
                "caption": paragraph(caption + (f" Part {number} of {len(pages)}." if pages[1:] else "")),
                "columns": "r" * len(self.columns),
                "head": _lines(head),
                "body": "\n".join(page),
            }

    def _cells(self, row: Row) -> list[Cell]:
        if row.cells and row.cells[0].span > 1:
            return [row.cells[0]._replace(span=len(self.columns))]
        return [row.cells[at] for at in self.columns]

    def _caption(self, context: str, names: list[str]) -> str:
        table, columns = self.table, (self.table.columns[at] for at in self.columns)
        sentences = [f"{table.title}: {context}.", table.note]
        sentences += [f"{capitalised(column.label)}: {column.reading}" for column in columns if column.reading]
        if self.columns and names != [row.label.name for row in table.rows]:
            sentences.append(LETTERS)
        elif not all(map(FONT.can_show, names)):
            sentences.append("Dots stand for letters that this font lacks.")
        return " ".join(sentences)

    def _head(self) -> list[list[str]]:
        labels = [self.table.heading, *(self.table.columns[at].label for at in self.columns)]
        lines = (FONT.wrapped(label, room)[::-1] for label, room in zip(labels, (self.room, *self.widths), strict=True))
        return [list(map(escaped, line)) for line in zip_longest(*lines, fillvalue="")][::-1]

    def _block(self, row: Row, name: str) -> list[list[str]]:
        """A row's lines."""
        left, cells = list(map(escaped, FONT.wrapped(name, self.room))), self._cells(row)
        if not cells:
            left += [rf"\quad {escaped(line)}" for line in FONT.wrapped(row.label.about, self.room - SIZE)]
        values = list(map(_value, cells))
        intervals = [rf"{{\footnotesize {escaped(_bracketed(cell))}}}" if cell.bounds else "" for cell in cells]
        if self.is_inline or not any(intervals):
            right = [[f"{value} {interval}".strip() for value, interval in zip(values, intervals, strict=True)]]
        else:
            right = [values, intervals]
        if cells and cells[0].span > 1:
            right = [[rf"\multicolumn{{{cells[0].span}}}{{c}}{{{text}}}"] for (text,) in right]
        return [[first or "", *(rest or ())] for first, rest in zip_longest(left, right)]


def _value(cell: Cell) -> str:
    text = escaped(_signed(cell.value)) + "$^*$" * bool(cell.mark)
    return rf"\textbf{{{text}}}" if cell.is_bold else text


def _bracketed(cell: Cell) -> str:
    return f"[{', '.join(map(_signed, cell.bounds))}]" if cell.bounds else ""


def _signed(number: str) -> str:
    return number.replace("-", "−")


def _lines(lines: list[list[str]]) -> str:
    """The braces keep a name that opens with [ or * from being read as part of the line break before it."""
    return "\n".join(" & ".join([f"{{{first}}}", *rest]) + r" \\" for first, *rest in lines)
