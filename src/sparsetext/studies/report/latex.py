"""Tables for a plain `article`. With no package LaTeX neither shrinks nor splits a table, so they are cut to fit."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from sparsetext.studies.report.labels import LETTERS, Font, Label
from sparsetext.studies.report.tables import Cell, Row, Table
from sparsetext.studies.report.wording import capitalised, one_line

# All in points.
_WIDTH, _HEIGHT, _AROUND = 345, 550, 40  # an article's text, and the rules and gaps around a table
_LINE, _CAPTION_LINE, _ROW_GAP, _PADDING = 11, 12, 2, 8
_LEAST_FOR_NAMES, _MOST_FOR_HEADS, _STAR = 85, 56, 6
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


_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_NAMES = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
_GREEK_NAMES += "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvc", strict=True))
_SIGNS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: f"\\{sign}{{}}" for sign in "^~`"},
    **{sign: f"${sign}$" for sign in "|<>"},
    **{"\\": r"\textbackslash{}", '"': "''", "–": "--", "—": "---", "…": r"\ldots{}"},
    **{"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "≈": r"$\approx$", "ς": r"$\varsigma$", "µ": r"$\mu$"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
    **dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True)),  # noqa: RUF001 (these have no macro)
}
# Of Computer Modern, rounded up. A letter that is not here has at most the width of an m.
_EMS = {".,:;!'il[]|": 0.28, " jf-": 0.34, "()rts": 0.4, "0123456789acegoz*/": 0.5, "bdhknpquvxy": 0.56, "MW—Æ": 1.03}
_EMS["…"] = 1.34
_SIZE = 9.3  # \small is 9 points, and drawn 3% wider than 10 points would be in proportion


def _spelled(letter: str) -> str | None:
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return _SIGNS.get(base) if unicodedata.name(base, "").startswith("GREEK") else None


def _letter_width(letter: str) -> float | None:
    base = unicodedata.normalize("NFD", letter)[0].replace("\u039c", "M")
    ems = next((ems for letters, ems in _EMS.items() if base in letters), 0.84)
    return None if _spelled(letter) is None else _SIZE * (ems if base == letter else max(ems, 0.75))


_FONT = Font(_letter_width)


def _escaped(text: str) -> str:
    """Users' text stays text. It must be legible in the font."""
    return "".join("-{}" if pair == ("-", "-") else _spelled(pair[0]) or "" for pair in zip_longest(text, text[1:]))


def _paragraph(text: str) -> str:
    """A long path or name may break after a slash or an underscore, and anywhere if it has neither."""
    words = (re.findall("[^/_]{1,20}[/_]?|.", word) for word in _FONT.legible(text).split())
    return " ".join(r"\allowbreak{}".join(map(_escaped, parts)) for parts in words)


def as_latex(table: Table, context: str) -> str:
    """One float, or as few as will do. Intervals stand beside their values, unless it takes fewer to set them below."""
    layouts = filter(None, (_parts(table, is_inline) for is_inline in (True, False)))
    floats = min(([fields for part in parts for fields in part.floats(context)] for parts in layouts), key=len)
    labels = [table.name + (f"-{number}" if number > 1 else "") for number in range(1, len(floats) + 1)]
    return _FILE % "\n".join(_FLOAT % {**fields, "label": label} for fields, label in zip(floats, labels, strict=True))


def _parts(table: Table, is_inline: bool) -> list["_Part"] | None:
    """As few as leave room for the names, which must fit on one line where the values do."""
    count, longest = len(table.columns), max((_FONT.width(row.label.name) for row in table.rows), default=0)
    needed = max(longest if is_inline else min(longest, _LEAST_FOR_NAMES), _MOST_FOR_HEADS)
    for number in range(1, max(count, 1) + 1):
        columns = (range(count * at // number, count * (at + 1) // number) for at in range(number))
        parts = [_Part(table, each, is_inline) for each in columns]
        if all(part.room >= needed for part in parts):
            return parts
    return None if is_inline else parts


def _paged(heights: list[int], room: float) -> list[list[int]]:
    pages: list[list[int]] = [[]]
    for row, height in enumerate(heights):
        if pages[-1] and sum(heights[at] for at in pages[-1]) + height > room:
            pages.append([])
        pages[-1].append(row)
    return pages


@dataclass
class _Part:
    """Some columns of a table, with all its rows."""

    table: Table
    columns: range
    is_inline: bool = False

    @cached_property
    def widths(self) -> list[float]:
        def width(at: int, cells: list[Cell]) -> float:
            value = max(_FONT.width(_worded(cell)) * (_BOLDER if cell.is_bold else 1) for cell in [Cell(), *cells])
            interval = self._interval_widths[at]
            head = min(_FONT.width(_FONT.legible(self.table.columns[self.columns[at]].label)), _MOST_FOR_HEADS)
            return max(head, value + interval) if self.is_inline else max(head, value, interval)

        return [width(at, cells) for at, cells in enumerate(self._by_column)]

    @cached_property
    def _by_column(self) -> list[list[Cell]]:
        """A cell that spans counts in each."""
        rows = [self._cells(row) for row in self.table.rows]
        return [[cells[at % len(cells)] for cells in rows] for at in range(len(self.columns))]

    @cached_property
    def _interval_widths(self) -> list[float]:
        """Beside a value, with the gap that holds its star."""
        widths = (max(_FONT.width(_bracketed(cell)) for cell in [Cell(), *cells]) for cells in self._by_column)
        return [width and width * _SMALLER + _STAR * self.is_inline for width in widths]

    @property
    def room(self) -> float:
        """For the names."""
        return _WIDTH - sum(width + _PADDING for width in self.widths)

    def floats(self, context: str) -> Iterator[dict[str, str]]:
        rows = [row for row in self.table.rows if not self.columns or any(map(_worded, self._cells(row)))]
        labels = [row.label for row in rows]
        in_full = [f"{label.key}: {label.name}" for label in labels]
        names = _FONT.short_names(labels, 1.8 * self.room) if self.columns else in_full  # about two lines
        caption, head = self._caption(context, labels, names), self._head()
        blocks = [self._block(row, name) for row, name in zip(rows, names, strict=True)]
        heights = [len(block) * _LINE + _ROW_GAP for block in blocks]
        most = _HEIGHT - _AROUND - (_FONT.width(caption) * _LARGER / _WIDTH + 2) * _CAPTION_LINE - len(head) * _LINE
        comments = ["" if _FONT.can_show(each.name) else f"% {each.key}: {one_line(each.name)}\n" for each in labels]
        pages = _paged(heights, most)
        for number, page in enumerate(pages, 1):
            yield {
                "caption": _paragraph(caption + (f" Part {number} of {len(pages)}." if pages[1:] else "")),
                "columns": "r" * len(self.columns),
                "head": _lines(head),
                "body": "\n".join(f"{comments[at]}{_lines(blocks[at])}[{_ROW_GAP}pt]" for at in page),
            }

    def _cells(self, row: Row) -> list[Cell]:
        if row.cells and row.cells[0].span > 1:
            return [row.cells[0]._replace(span=len(self.columns))]
        return [row.cells[at] for at in self.columns]

    def _caption(self, context: str, labels: list[Label], names: list[str]) -> str:
        meanings = defaultdict[str, list[str]](list)
        for at in self.columns:
            meanings[self.table.columns[at].reading].append(self.table.columns[at].label)
        sentences = [f"{self.table.title}. From {context}.", self.table.caption]
        sentences += [f"{capitalised(', '.join(heads))}: {reading}" for reading, heads in meanings.items() if reading]
        if self.columns and any(label.key and name != label.name for label, name in zip(labels, names, strict=True)):
            sentences.append(LETTERS)
        elif not all(map(_FONT.can_show, names)):
            sentences.append("Dots stand for letters that this font lacks. The report's page has them.")
        return " ".join(sentences)

    def _head(self) -> list[list[str]]:
        labels = [self.table.heading, *(self.table.columns[at].label for at in self.columns)]
        lines = (
            _FONT.wrapped(label, room)[::-1] for label, room in zip(labels, (self.room, *self.widths), strict=True)
        )
        return [list(map(_escaped, line)) for line in zip_longest(*lines, fillvalue="")][::-1]

    def _block(self, row: Row, name: str) -> list[list[str]]:
        """A row's lines."""
        left, cells = list(map(_escaped, _FONT.wrapped(name, self.room))), self._cells(row)
        if not cells:
            left += [rf"\quad {_escaped(line)}" for line in _FONT.wrapped(row.label.about, self.room - _SIZE)]
        values = list(map(_value, cells))
        intervals = [rf"{{\footnotesize {_escaped(_bracketed(cell))}}}" if cell.bounds else "" for cell in cells]
        if self.is_inline:
            widths = zip(self._interval_widths, intervals, strict=False)
            boxes = (rf"\makebox[{width:.0f}pt][r]{{{text}}}" if width else "" for width, text in widths)
            right = [[value + box for value, box in zip(values, boxes, strict=True)]]
        else:
            right = [values, intervals] if any(intervals) else [values]
        if cells and cells[0].span > 1:
            right = [[rf"\multicolumn{{{cells[0].span}}}{{c}}{{{text}}}"] for (text,) in right]
        return [[first or "", *(rest or ())] for first, rest in zip_longest(left, right)]


def _value(cell: Cell) -> str:
    text = _escaped(_worded(cell)) + (r"\rlap{$^*$}" if cell.mark else "")
    return rf"\textbf{{{text}}}" if cell.is_bold else text


def _worded(cell: Cell) -> str:
    return f"{cell.word} {cell.value}".replace("-", "−").strip()


def _bracketed(cell: Cell) -> str:
    return f"[{', '.join(cell.bounds)}]".replace("-", "−") if cell.bounds else ""


def _lines(lines: list[list[str]]) -> str:
    """The braces keep a name that opens with [ or * from being read as part of the line break before it."""
    return "\n".join(" & ".join([f"{{{first}}}", *rest]) + r" \\" for first, *rest in lines)
