"""A command's flags, made from the fields of its settings."""

from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Annotated, Any, TypeVar

from pydantic.fields import FieldInfo
from typer import Option

from sparsetext.common.settings import Flag, Settings, flag_of, leaf_types

_Command = TypeVar("_Command", bound=Callable[..., None])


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
