"""Tables for a paper that loads no package. LaTeX fits each to its page, and here a large one is cut into parts."""

import math
import re
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from sparsetext.studies.report.labels import LETTERS, Label
from sparsetext.studies.report.tables import Cell, Row, Table, fewest_parts
from sparsetext.studies.report.wording import capitalised, one_line

# A part fits a plain `article`. Widths are in characters and heights in lines, of small type.
_PAGE_WIDTH = 75
_PAGE_HEIGHT = 38  # less the heading, the rules and the gaps between rows
_CAPTION_WIDTH = 65
_NAME_WIDTH = 24  # longer names may wrap
_HEAD_WIDTH = 12
_INTERVAL_SIZE = 0.8  # against a value, with its smaller type and its punctuation

_MACROS = files("sparsetext.studies.report").joinpath("templates/table.tex").read_text(encoding="utf-8")
_PART = r"""{\caption{%(caption)s}\label{tab:%(label)s}}{%%
\begin{tabular}{@{}l%(columns)s@{}}
\hline\noalign{\smallskip}
%(head)s \\
\noalign{\smallskip}\hline\noalign{\smallskip}
%(body)s
\hline
\end{tabular}}%%
"""

# Half of the macros that pylatexenc knows need a package, so only these letters are kept.
_IN_PLAIN_LATEX = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -~¡-žΑ-ΡΣ-Ωα-ω–—‘’“”…€←-↕∈−√∞≈≠≤≥]")  # noqa: RUF001
# It leaves the first two as they are, which prints other signs, and takes the others from a bitmap font.
_SIGNS = {ord("|"): "$|$", ord("`"): r"\`{}", ord("×"): r"$\times$", ord("µ"): r"$\mu$"}
_ENCODER = UnicodeToLatexEncoder(conversion_rules=[UnicodeToLatexConversionRule(RULE_DICT, _SIGNS), "defaults"])
_spelled = cache(_ENCODER.unicode_to_latex)
_WORD = re.compile("[^ /_-]+[ /_-]?|.")


def as_latex(table: Table, context: str) -> str:
    """Intervals stand beside their values if the whole table has room for that, and else below them.

    A table that a plain `article` needs in parts is also offered whole, for a paper with a wider page.
    """
    longest_name = max((len(row.label.name) for row in table.rows), default=0)
    is_inline = _room_for_names(table, is_inline=True) >= longest_name
    narrow = table.split(lambda part: _room_for_names(part, is_inline) >= min(longest_name, _NAME_WIDTH))
    parts = [page for part in narrow for page in _pages(part, context, is_inline)]
    labels = [table.name, *(f"{table.name}-{number}" for number in range(2, len(parts) + 1))]
    source = "".join(r"\settable" + _PART % {**part, "label": label} for part, label in zip(parts, labels, strict=True))
    if parts[1:] and len(table.rows) <= _PAGE_HEIGHT:
        whole = _PART % {**_part(table, _caption(table, context), is_inline=True), "label": table.name}
        source = f"\\wholeorparts{whole}{{%\n{source}}}%\n"
    return f"{_MACROS}{source}\\endgroup\n"


def _room_for_names(table: Table, is_inline: bool) -> float:
    room = float(_PAGE_WIDTH)
    for at, column in enumerate(table.columns):
        cells = [row.cells[at % len(row.cells)] for row in table.rows]  # one that spans counts in each column
        value = max((len(_value(cell)) for cell in cells), default=0)
        interval = max((len(_interval(cell)) for cell in cells), default=0) * _INTERVAL_SIZE
        widest = value + 1 + interval if is_inline else max(value, interval)
        room -= max(widest, min(len(column.label), _HEAD_WIDTH)) + 2
    return room


def _pages(table: Table, context: str, is_inline: bool) -> list[dict[str, str]]:
    caption = _caption(table, context)
    room = max(_room_for_names(table, is_inline), _NAME_WIDTH)

    def height(row: Row) -> int:
        name = _name(table, row.label)
        name_lines = math.ceil((1.15 * len(name) + sum(map(str.isupper, name))) / room)  # ragged, with wide capitals
        return max(name_lines, 1 if is_inline else 2)

    def fits(rows: Sequence[Row]) -> bool:
        return sum(map(height, rows)) + len(caption) / _CAPTION_WIDTH <= _PAGE_HEIGHT

    pages = fewest_parts(table.rows, fits)
    endings = [f" Part {number} of {len(pages)}." for number in range(1, len(pages) + 1)] if pages[1:] else [""]
    tables = (table._replace(rows=list(rows)) for rows in pages)
    return [_part(page, caption + ending, is_inline) for page, ending in zip(tables, endings, strict=True)]


def _part(table: Table, caption: str, is_inline: bool) -> dict[str, str]:
    heads = [_stacked("b", *map(_escaped, textwrap.wrap(column.label, _HEAD_WIDTH))) for column in table.columns]
    if is_inline:
        heads = [rf"\multicolumn{{2}}{{r}}{{{head}}}" for head in heads]
    return {
        "caption": _escaped(caption),
        "columns": (r"r@{\enspace}l" if is_inline else "r") * len(table.columns),
        "head": " & ".join([rf"\name{{{_escaped(table.heading)}}}", *heads]),
        "body": "\n".join(_row(table, row, is_inline) for row in table.rows),
    }


def _caption(table: Table, context: str) -> str:
    meanings = defaultdict[str, list[str]](list)
    for column in table.columns:
        meanings[column.reading].append(column.label)
    sentences = [f"{table.title}. From {context}.", table.caption]
    sentences += [f"{capitalised(', '.join(heads))}: {reading}" for reading, heads in meanings.items() if reading]
    if not all(_is_legible(row.label.name) for row in table.rows):
        sentences.append("Dots stand for letters that this font lacks.")
        sentences.append(LETTERS if table.columns else "The report's page has them.")
    return " ".join(sentences)


def _name(table: Table, label: Label) -> str:
    if not table.columns:  # the table of all settings
        return f"{label.key}: {label.name} — {label.about}"
    return f"{label.key}: {label.name}" if label.key and not _is_legible(label.name) else label.name


def _row(table: Table, row: Row, is_inline: bool) -> str:
    cells = [rf"\name{{{_escaped(_name(table, row.label))}}}"]
    for at, cell in enumerate(row.cells):
        value = _escaped(_value(cell)) + (r"\rlap{$^*$}" if cell.mark else "")
        if cell.is_bold:
            value = rf"\textbf{{{value}}}"
        lines = [value, rf"{{\footnotesize {_escaped(_interval(cell))}}}"] if cell.bounds else [value, ""]
        if cell.span > 1:
            cells.append(rf"\multicolumn{{{cell.span * (2 if is_inline else 1)}}}{{c}}{{{' '.join(lines)}}}")
        elif not is_inline:
            cells.append(_stacked("t", *filter(None, lines)))
        elif any(other.bounds for each in table.rows for other in each.cells[at : at + 1]):
            cells += lines
        else:
            cells.append(rf"\multicolumn{{2}}{{r}}{{{value}}}")
    comment = "" if _is_legible(row.label.name) else f" % {one_line(row.label.name)}"
    return " & ".join(cells) + r" \\\noalign{\vskip2pt}" + comment


def _stacked(alignment: str, *lines: str) -> str:
    """The braces keep a line that opens with [ or * from being read as part of the line break before it."""
    if len(lines) < 2:
        return "".join(lines)
    body = r"\\".join(f"{{{line}}}" for line in lines)
    return rf"\begin{{tabular}}[{alignment}]{{@{{}}r@{{}}}}{body}\end{{tabular}}"


def _value(cell: Cell) -> str:
    return f"{cell.word} {cell.value}".replace("-", "−").strip()


def _interval(cell: Cell) -> str:
    return f"[{', '.join(cell.bounds)}]".replace("-", "−") if cell.bounds else ""


def _is_legible(text: str) -> bool:
    return all(map(_IN_PLAIN_LATEX.match, one_line(text)))


@cache
def _legible(letter: str) -> str:
    """One that the font lacks loses its accents, or else becomes dots."""
    choices = letter, unicodedata.normalize("NFD", letter)[0], "…"
    return next(filter(_IN_PLAIN_LATEX.match, choices))


def _escaped(text: str) -> str:
    """Users' text stays text. A line may break after a slash or an underscore, and inside a word of over 20 letters."""
    legible = re.sub("…( ?…)+", "…", "".join(map(_legible, one_line(text))))
    parts = (part for word in _WORD.findall(legible) for part in re.findall(".{1,8}" if word[20:] else ".+", word))
    return r"\allowbreak{}".join("".join(map(_spelled, part)) for part in parts).replace(r" \allowbreak{}", " ")
