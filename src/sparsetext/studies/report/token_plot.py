"""The steps of `inspect` as one column of a paper: their tables, with a bar behind each probability."""

import io
from pathlib import Path
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from sparsetext.common.errors import InputError
from sparsetext.common.folders import replace_file
from sparsetext.common.results import InspectedStep, Inspection
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.plots import FONT, TEXT_SIZE, column_axes
from sparsetext.studies.report.tables import Table
from sparsetext.studies.report.token_tables import WRITTEN, lettered, step_table
from sparsetext.studies.report.wording import shortened
from sparsetext.studies.result import SettingResult

_CREATOR = "sparsetext inspect"
# By the kind of file. With no date, the same result gives the same bytes.
_METADATA = {
    ".pdf": {"Creator": _CREATOR, "CreationDate": None},
    ".svg": {"Creator": _CREATOR, "Date": None},
    ".png": {"Software": _CREATOR},
}
# In points.
_ACROSS = 214
_FOR_TOKENS = 54
_LINE = 9.5
_MOST_LINES = 72  # a page holds them
_MOST_DECODERS = 6
_LINES_AROUND_TOKENS = 6  # of a step: its title, headings, three sums and a gap


def check_plot(path: Path, decoders: int, steps: int, top: int) -> None:
    """An earlier plot of ours may be replaced. Nothing else is."""
    if path.suffix.lower() not in _METADATA:
        raise InputError(f"End the plot's name in .pdf, .svg or .png, unlike {path.name}.")
    if path.exists() and not (path.is_file() and _CREATOR.encode() in path.read_bytes()):
        raise InputError(f"{path} exists and is no plot of `inspect`, so it is not overwritten. Choose another name.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: {path.parent} is not a folder. Create it, or choose another.")
    if decoders > _MOST_DECODERS:
        raise InputError(f"A plot has room for {_MOST_DECODERS} decoders, not {decoders}. Make two plots.")
    if steps * (top + _LINES_AROUND_TOKENS) > _MOST_LINES:
        raise InputError(f"A plot of {steps:,} steps with {top:,} tokens would not fit a page. Lower --steps or --top.")


def save_plot(result: Inspection, path: Path) -> None:
    """The decoders' names head their columns if all fit. Or else letters do, with a key above."""
    specs = result["decoders"]
    names = list(map(shortened, specs))
    room = (_ACROSS - _FOR_TOKENS) / (len(specs) + 1)
    has_room = all(FONT.can_show(name) and FONT.width(name) <= room - 3 for name in names)
    headings = names if has_room else list(lettered(result))
    key = [] if has_room else [f"{letter}: {shortened(spec)}" for letter, spec in lettered(result).items()]
    key_lines = [line for entry in key for line in FONT.wrapped(entry, _ACROSS)]
    palette = Palette()
    colours = ["0.5", *(palette.look(SettingResult.of_decoder("", spec, ""), spec).colour for spec in specs)]
    tables = [step_table(step, headings) for step in result["steps"]]
    lines = len(key_lines) + 0.5 * bool(key) + sum(len(table.rows) + 3 for table in tables) - 0.7
    with column_axes(lines * _LINE / 72) as axes:
        figure = cast(Figure, axes.figure)
        figure.set_layout_engine(None)
        axes.set(position=(0, 0, 1, 1), xlim=(-1, _ACROSS + 1), ylim=(lines - 0.6, -0.6))
        axes.set_axis_off()
        for line, text in enumerate(key_lines):
            _write(axes, 0, line, text)
        top = len(key_lines) + 0.5 * bool(key)
        for step, table in zip(result["steps"], tables, strict=True):
            _draw_table(axes, top, table, room)
            _draw_bars(axes, top + 2, step, colours, room)
            top += len(table.rows) + 3
        content = io.BytesIO()
        kind = path.suffix.lower()
        figure.savefig(content, format=kind[1:], dpi=300, metadata=_METADATA[kind])
    replace_file(path, content.getvalue())


def _draw_table(axes: Axes, top: float, table: Table, room: float) -> None:
    """The ranks are left out, as the rows are in their order."""
    step, _, before = table.title.partition(": ")
    _write(axes, 0, top, f"{step}: {_fitted(before, _ACROSS - FONT.width(f'{step}: '), keep_end=True)}")
    rows = [("", [column.label for column in table.columns])]
    rows += [(row.label.name, [cell.value for cell in row.cells]) for row in table.rows]
    for line, (name, (_, *cells)) in enumerate(rows, 1):
        mark = WRITTEN if name.endswith(WRITTEN) else ""
        _write(axes, 0, top + line, _fitted(name.removesuffix(mark), _FOR_TOKENS - 2 - FONT.width(mark)) + mark)
        for place, cell in enumerate(cells, 1):
            size = TEXT_SIZE * min(1, (room - 3) / max(FONT.width(cell), 1))
            _write(axes, _FOR_TOKENS + place * room - 2, top + line, cell, "right", size)
    for rule in 1.55, len(rows) - 1.5:
        axes.plot([0, _ACROSS], [top + rule] * 2, color="0.3", linewidth=0.4)


def _draw_bars(axes: Axes, top: float, step: InspectedStep, colours: list[str], room: float) -> None:
    """A kept token's cell is tinted, however short its bar. A step's longest bar fills its cell."""
    rows = [[token["model"], *token["probabilities"]] for token in step["tokens"]]
    highest = max(map(max, rows))
    for line, row in enumerate(rows):
        for place, (p, colour) in enumerate(zip(row, colours, strict=True)):
            corner = _FOR_TOKENS + place * room + 1, top + line - 0.4
            for share, alpha in ((1, 0.1), (p / highest, 0.4)) if p else ():
                axes.add_patch(Rectangle(corner, share * (room - 2), 0.86, color=colour, alpha=alpha, linewidth=0))


def _write(axes: Axes, x: float, line: float, text: str, align: str = "left", size: float = TEXT_SIZE) -> None:
    axes.text(x, line + 0.28, text, size=size, ha=align)


def _fitted(text: str, room: float, keep_end: bool = False) -> str:
    """A letter that the typeface lacks becomes its code."""
    letters = [each if FONT.can_show(each) else each.encode("unicode_escape").decode() for each in text]
    if FONT.width("".join(letters)) <= room:
        return "".join(letters)
    while FONT.width("".join(letters) + "…") > room:
        letters.pop(0 if keep_end else -1)
    return "…" + "".join(letters) if keep_end else "".join(letters) + "…"
