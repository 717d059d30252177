"""A job's settings are one dataclass, which gives its Python arguments and its flags."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import field
from typing import Any, ParamSpec, Protocol, TypeVar, overload

READING = "Reading data"
DEVICE_HELP = "Such as cpu or cuda. Default: a GPU if there is one."
BATCH_SIZE_HELP = "Rows at a time. It changes speed and memory only."

_Keywords = ParamSpec("_Keywords")
_Settings = TypeVar("_Settings")
_Result = TypeVar("_Result", covariant=True)


def setting(default: Any, help: str, group: str | None = None, **flag: Any) -> Any:
    """A field that is also a flag. That may have a `metavar`, and a `name` or a `kind` other than the field's."""
    return field(default=default, metadata={"help": help, "group": group, **flag})


class Job(Protocol[_Keywords, _Result]):
    @overload
    def __call__(self, model: Any, data: Any, *_: _Keywords.args, **settings: _Keywords.kwargs) -> _Result: ...
    @overload
    def __call__(self, model: Any, prompts: Any, *_: _Keywords.args, **settings: _Keywords.kwargs) -> _Result: ...


def takes(
    kind: Callable[_Keywords, _Settings],
) -> Callable[[Callable[[Any, Any, _Settings], _Result]], Job[_Keywords, _Result]]:
    """Callers give the fields of `kind` after the model and its input, and the job gets them as its last argument."""

    def decorate(job: Callable[[Any, Any, _Settings], _Result]) -> Any:
        own = inspect.signature(job)
        *first, _ = own.parameters.values()
        offered = own.replace(parameters=[*first, *inspect.signature(kind).parameters.values()])

        @functools.wraps(job)
        def run(*arguments: Any, **keywords: Any) -> _Result:
            given = offered.bind(*arguments, **keywords)
            model, data, *rest = given.args
            return job(model, data, kind(*rest, **given.kwargs))

        run.__signature__ = offered  # type: ignore[attr-defined]
        return run

    return decorate
