"""Arguments that several commands share, and the flags that are made from a command's settings."""

from collections.abc import Callable, Collection, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic.fields import FieldInfo
from typer import Argument, Option

from sparsetext.common.settings import DEVICE_HELP, READING, Flag, Settings, flag_of, leaf_types
from sparsetext.data.corpus import Location
from sparsetext.decoding.specs import files_in, parse_spec
from sparsetext.decoding.steps import BUILT_IN

_EXAMPLES = ", ".join(family.example for family in BUILT_IN.values())
_SPEC = (
    f"name[:value][@temperature]: {_EXAMPLES}, or your own as FILE.py:NAME. Chain them with +, as in "
    "top-k:20+top-p:0.95@0.7. Default: the model's own."
)
DATA_HELP = "A file, a folder, or a hub data set as owner/name[:config]. Repeat it for several."
_Command = TypeVar("_Command", bound=Callable[..., None])


def _checked(specs: str | Sequence[str] | None) -> str | Sequence[str] | None:
    for spec in [specs] if isinstance(specs, str) else specs or ():
        if not files_in(spec):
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


def with_flags(
    settings: type[Settings], last: Collection[str] = (), over_a_file: bool = False
) -> Callable[[_Command], _Command]:
    """The command's `**flags` become those of the settings. Help lists the `last` ones last."""

    def decorate(command: _Command) -> _Command:
        *parameters, _ = signature(command).parameters.values()
        for name, field in sorted(settings.model_fields.items(), key=lambda item: item[0] in last):
            if flag := flag_of(field):
                parameters.append(_parameter(name, field, flag, over_a_file))
        command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _parameter(name: str, field: FieldInfo, flag: Flag, over_a_file: bool) -> Parameter:
    kind: Any = flag.kind or leaf_types(field.annotation)[0]
    if isinstance(kind, str):  # one of several choices, which the settings check
        kind = str
    help = str(field.description)
    if not over_a_file:
        typed = "--" + (flag.name or name).replace("_", "-")
        option = Option(typed, help=help, rich_help_panel=flag.group, metavar=flag.metavar)
        return Parameter(name, Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[kind, option])
    # It defaults to None, so that a flag which was not typed cannot override the file.
    if field.default is not None and kind is not bool:
        help += f" Default: {field.default}."
    option = Option(help=help, rich_help_panel=flag.group, show_default=False)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
