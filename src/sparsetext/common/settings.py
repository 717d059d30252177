"""A job's settings are one dataclass, which gives its Python arguments and its flags."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import field
from typing import Any, ParamSpec, Protocol, TypeVar

_Keywords = ParamSpec("_Keywords")
_Settings = TypeVar("_Settings")
_Result = TypeVar("_Result", covariant=True)


def setting(default: Any, help: str, group: str | None = None, **flag: Any) -> Any:
    """A field that is also a flag. That may have a `metavar`, and a `name` or a `kind` other than the field's."""
    return field(default=default, metadata={"help": help, "group": group, **flag})


class Job(Protocol[_Keywords, _Result]):
    def __call__(self, model: Any, data: Any, *_: _Keywords.args, **settings: _Keywords.kwargs) -> _Result: ...


def takes(
    kind: Callable[_Keywords, _Settings],
) -> Callable[[Callable[[Any, Any, _Settings], _Result]], Job[_Keywords, _Result]]:
    """Callers give the fields of `kind` as keywords, and the job gets them as its last argument."""

    def decorate(job: Callable[[Any, Any, _Settings], _Result]) -> Any:
        own = inspect.signature(job)
        *first, _ = own.parameters.values()
        offered = own.replace(parameters=[*first, *inspect.signature(kind).parameters.values()])

        @functools.wraps(job)
        def run(*arguments: Any, **keywords: Any) -> _Result:
            given = offered.bind(*arguments, **keywords)
            model, data = given.args
            return job(model, data, kind(**given.kwargs))  # type: ignore[call-arg]

        run.__signature__ = offered  # type: ignore[attr-defined]
        return run

    return decorate
