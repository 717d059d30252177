"""A command's settings are one validated class, which gives its keywords, its flags and the keys of its YAML."""

import difflib
import functools
import inspect
import os
import re
import reprlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, ParamSpec, Protocol, TypeVar, cast, get_args, overload

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, core_schema

from sparsetext.common.errors import InputError

READING = "Reading data"
DEVICE_HELP = "Such as cpu or cuda. Default: a GPU if there is one."
BATCH_SIZE_HELP = "Rows at a time. It changes speed and memory only."
_BOUNDS = {
    "greater_than": "above",
    "greater_than_equal": "at least",
    "less_than": "below",
    "less_than_equal": "at most",
}

_Keywords = ParamSpec("_Keywords")
_Value = TypeVar("_Value")
_Settings = TypeVar("_Settings", bound="Settings")
_Result = TypeVar("_Result", covariant=True)

# For a model, a sampler or data in memory, which the code that uses it checks.
AsGiven = Annotated[_Value, GetPydanticSchema(lambda _type, _handler: core_schema.any_schema())]
Count = Annotated[int, Field(gt=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Flag(NamedTuple):
    """How a setting shows on the command line, where that differs from its field."""

    group: str | None = None
    name: str | None = None
    kind: object = None
    metavar: str | None = None


def setting(default: object, help: str, group: str | None = None, **flag: Any) -> Any:
    """A field that is also a flag."""
    field: FieldInfo = Field(description=help, default=default)  # type: ignore[assignment]
    field.metadata.append(Flag(group, **flag))
    return field


def flag_of(field: FieldInfo) -> Flag | None:
    return next((item for item in field.metadata if isinstance(item, Flag)), None)


class Settings(BaseModel):
    """A bad value is an InputError. A field with `exclude` is the program's own, and no key of a file."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
    positional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, **values: object) -> None:
        self.check_keys(values.keys() - type(self).model_fields.keys())
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_explained(error.errors()[0])) from None

    @classmethod
    def check_keys(cls, names: Iterable[str]) -> None:
        known = [name for name, field in cls.model_fields.items() if not field.exclude]
        for name in sorted(set(names) - set(known)):
            near = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(known).replace('_', '-')}."
            raise InputError(f"There is no setting {name!r}. {fix}")

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        """A path may stand for a text, and a choice may have any letter case. `True` is no number."""
        kinds = leaf_types(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and bool not in kinds and {int, float} & set(kinds):
            return str(value)
        if isinstance(value, os.PathLike) and str in kinds and Path not in kinds:
            return os.fspath(value)
        if isinstance(value, str) and value.strip().lower() in kinds:
            return value.strip().lower()
        return value


def leaf_types(annotation: object) -> list[object]:
    """The types and literal values that an annotation is made of."""
    if hasattr(annotation, "__metadata__"):
        return leaf_types(get_args(annotation)[0])
    return [leaf for part in get_args(annotation) for leaf in leaf_types(part)] or [annotation]


def _explained(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    name = str(problem["loc"][0]).replace("_", "-")
    if problem["type"] == "missing":
        return f"The setting `{name}` is missing."
    wanted = re.sub(r"^\w+ should", "must", re.split(", unable|, got", problem["msg"])[0])
    wanted = wanted.replace("valid integer", "whole number").replace("valid ", "")
    if problem["type"] in _BOUNDS:
        (bound,) = problem["ctx"].values()
        wanted = f"must be {_BOUNDS[problem['type']]} {bound:,}"
    return f"{name} {wanted}, not {reprlib.repr(problem['input'])}."


class Command(Protocol[_Keywords, _Result]):
    @overload
    def __call__(self, model: object, data: object, *_: _Keywords.args, **settings: _Keywords.kwargs) -> _Result: ...
    @overload
    def __call__(self, model: object, prompts: object, *_: _Keywords.args, **settings: _Keywords.kwargs) -> _Result: ...


def takes(
    kind: Callable[_Keywords, _Settings],
) -> Callable[[Callable[[Any, Any, _Settings], _Result]], Command[_Keywords, _Result]]:
    """Callers give the fields of `kind` after the model and its input, and the function gets them as one object."""
    declared = cast(type[Settings], kind)
    parameters = []
    for name, field in declared.model_fields.items():
        place = (
            inspect.Parameter.POSITIONAL_OR_KEYWORD if name in declared.positional else inspect.Parameter.KEYWORD_ONLY
        )
        default = inspect.Parameter.empty if field.is_required() else field.default
        parameters.append(inspect.Parameter(name, place, default=default, annotation=field.annotation))
    parameters.sort(key=lambda parameter: parameter.kind)

    def decorate(function: Callable[[Any, Any, _Settings], _Result]) -> Any:
        signature = inspect.signature(function)
        model, data, _ = signature.parameters.values()
        signature = signature.replace(parameters=[model, data, *parameters])

        @functools.wraps(function)
        def run(*arguments: object, **keywords: object) -> _Result:
            given = signature.bind(*arguments, **keywords).arguments
            return function(given.pop(model.name), given.pop(data.name), cast(_Settings, declared(**given)))

        run.__signature__ = signature  # type: ignore[attr-defined]
        return run

    return decorate
