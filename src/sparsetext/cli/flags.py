"""A command's flags, made from the fields of a dataclass of settings."""

from collections.abc import Callable, Collection
from dataclasses import Field, fields
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Option


def with_flags(settings: Any, last: Collection[str] = (), over_a_file: bool = False) -> Callable[[Any], Any]:
    """The command's `**flags` become those of the settings. Help lists the `last` ones last."""

    def decorate(command: Any) -> Any:
        *own, _ = signature(command).parameters.values()
        offered = sorted((each for each in fields(settings) if each.metadata), key=lambda each: each.name in last)
        parameters = [*own, *map(_overriding_flag if over_a_file else _flag, offered)]
        command.__signature__ = signature(command).replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _flag(setting: Field[Any]) -> Parameter:
    about = setting.metadata
    name = "--" + about.get("name", setting.name).replace("_", "-")
    option = Option(name, help=about["help"], rich_help_panel=about["group"], metavar=about.get("metavar"))
    kind: Any = about.get("kind", setting.type)
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=setting.default, annotation=Annotated[kind, option])


def _overriding_flag(setting: Field[Any]) -> Parameter:
    """It defaults to None, so that a flag which was not typed cannot override the file."""
    about = setting.metadata
    kind: Any = about.get("kind", setting.type)
    note = "" if setting.default is None or kind is bool else f" Default: {setting.default}."
    option = Option(help=about["help"] + note, rich_help_panel=about["group"], show_default=False)
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
