"""Tables for other programs. Users' text stays text in a spreadsheet and in LaTeX."""

import re
from collections.abc import Iterable

from sparsetext.common.spreadsheets import as_csv, unguarded  # noqa: F401
from sparsetext.common.terminal import printable
from sparsetext.report.tables import Cell, Table

_LATEX = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "ε": r"$\varepsilon$", "–": "--"},
    "α": r"$\alpha$",
}
_NOT_IN_EVERY_FONT = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package. Under each value stands its interval."""

    def line(first: str, cells: Iterable[str]) -> str:
        return " & ".join([f"{{{first}}}", *cells]) + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'r' * len(table.metrics)}}}", r"\hline"]
    lines += [line(_escaped(table.heading), (_escaped(metric.label) for metric in table.metrics)), r"\hline"]
    for name, cells in table.rows:
        lines.append(line(_escaped(name), map(_value, cells)))
        if any(cell.bounds for cell in cells):
            lines.append(line("", (rf"{{\tiny {_number(cell.bounds)}}}" for cell in cells)))
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _value(cell: Cell) -> str:
    return _number(cell.value) + ("$^*$" if cell.verdict else "")


def _number(text: str) -> str:
    return text.replace("-", "$-$").replace("–", "--")


def _escaped(text: str) -> str:
    """A letter that plain LaTeX lacks would stop it, and is given by its code."""

    def spelled(letter: str) -> str:
        return _LATEX.get(letter) or (f"[U+{ord(letter):04X}]" if _NOT_IN_EVERY_FONT.match(letter) else letter)

    return "".join(map(spelled, printable(" ".join(text.split()))))
