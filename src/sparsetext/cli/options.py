"""Arguments that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparsetext.common.settings import DEVICE_HELP, READING
from sparsetext.data.corpus import Location
from sparsetext.decoding.families import FAMILIES
from sparsetext.decoding.from_file import FROM_FILE
from sparsetext.decoding.specs import parse_spec

_EXAMPLES = ", ".join(family.example for family in FAMILIES.values())
_SPEC = f"name[:value][@temperature]: {_EXAMPLES}, or your own as FILE.py:NAME. Default: the model's own."
DATA_HELP = "A file, a folder, or a hub data set as owner/name[:config]. Repeat it for several."


def _checked(specs: str | Sequence[str] | None) -> str | Sequence[str] | None:
    for spec in [specs] if isinstance(specs, str) else specs or ():
        if not FROM_FILE.fullmatch(spec):
            parse_spec(spec)
    return specs


def escaped(help: str) -> str:
    return help.replace("[", r"\[")  # rich would read it as markup


def locations(data: Sequence[str | Path]) -> list[Location]:
    return [Location(item) for item in data]


Model = Annotated[str, Argument(help="A hub name or a model folder.", show_default=False)]
Data = Annotated[list[str], Option(help=escaped(DATA_HELP), metavar="FILE")]
Out = Annotated[Path, Option(help="A new or empty folder for the model.", metavar="DIR")]
OneDecoder = Annotated[str | None, Option("--decoder", help=escaped(_SPEC), metavar="SPEC", callback=_checked)]
Decoders = Annotated[
    list[str] | None, Option("--decoder", help=escaped(f"{_SPEC} Repeatable."), metavar="SPEC", callback=_checked)
]
Baseline = Annotated[
    str | None, Option(help="Pair differences with this. Default: the first.", metavar="SPEC", callback=_checked)
]
MaxNewTokens = Annotated[int, Option(help="The most tokens to generate for one text.")]
Seed = Annotated[int | None, Option(help="Makes the samples repeat.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option(help="Also write a self-contained page.", metavar="FILE.html")]
Device = Annotated[str | None, Option(help=DEVICE_HELP)]
Encoding = Annotated[str, Option(help="The encoding of text files.", rich_help_panel=READING)]
TextColumn = Annotated[str | None, Option(help="The column or key that holds the text.", rich_help_panel=READING)]
Split = Annotated[str | None, Option(help="The split to read, if there are several.", rich_help_panel=READING)]
