"""Users' own metrics and checks. Each is a function of a text and its prompt's record, or FILE.py:NAME."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from pydantic import JsonValue

from sparsetext.answers import UNNAMED, Grade, without_reasoning
from sparsetext.common.errors import InputError
from sparsetext.common.user_code import UserCode, users_mistakes
from sparsetext.studies.config import CustomFunction
from sparsetext.studies.metrics.cost import COST
from sparsetext.studies.metrics.registry import Metric, all_metrics
from sparsetext.studies.metrics.sample_set import SampleSet, mean_over_prompts
from sparsetext.studies.result import MetricInfo, SettingResult, TokenDetails
from sparsetext.studies.statistics.estimates import Estimate

Record = Mapping[str, JsonValue]
_ROW_KEYS = {*SettingResult.model_fields, *TokenDetails.model_fields, *COST, "intervals", "differences", "text"}


def is_custom(given: object) -> bool:
    return callable(given) or (isinstance(given, str) and ".py" in given.lower())


def custom_metrics(functions: Sequence[CustomFunction], home: Path) -> dict[str, Metric]:
    """A metric's key is its function's name, unless a result's row has that key already."""
    metrics: dict[str, Metric] = {}
    for given in functions:
        key, function = _load(given, home, "metric")
        if key in all_metrics() or key in _ROW_KEYS or key.startswith("pass_at"):
            key = f"own_{key}"
        if key in metrics:  # as two lambdas have one name
            key += f"_{len(metrics) + 1}"
        metrics[key] = _mean_of(function, key)
    return metrics


def _mean_of(function: Callable[[str, Record], object], name: str) -> Metric:
    def number(text: str, record: Record) -> float:
        advice = "It must take a text and its prompt's record, and return a number."
        with users_mistakes(f"The metric {name!r} failed on the prompt {record['id']!r}", advice):
            value = float(function(text, record))  # type: ignore[arg-type]
        if not math.isfinite(value):
            raise InputError(f"The metric {name!r} is {value} on the prompt {record['id']!r}. Return a finite number.")
        return value

    known: dict[tuple[int, str], float] = {}  # by the prompt's place and the text, which settings often share

    def compute(samples: SampleSet) -> Estimate | None:
        texts = [[(place, sample.text) for sample in seeds] for place, seeds in enumerate(samples.samples)]
        for place, text in chain(*texts):
            if (place, text) not in known:
                known[place, text] = number(text, samples.prompts[place].record)
        return mean_over_prompts([[known[each] for each in seeds] for seeds in texts])

    reading = "The mean of your own function over the texts. Higher is better."
    return Metric(MetricInfo(label=name, format=".4g", reading=reading, better=1, least=None), compute)


class CustomCheck:
    def __init__(self, given: CustomFunction, home: Path) -> None:
        name, self._function = _load(given, home, "check")
        self.name = given if isinstance(given, str) else name

    def read_key(self, value: JsonValue, record: Record) -> tuple[str, ...]:
        return tuple(str(key).strip() for key in (value if isinstance(value, list) else [value]))

    def grade(self, text: str, keys: Sequence[str], record: Record, *, finished: bool) -> Grade:
        advice = (
            "It must return true or false, a pair of the answer and that verdict, or None if the text holds no answer."
        )
        with users_mistakes(f"The check {self.name!r} failed on the prompt {record['id']!r}", advice):
            return _as_grade(self._function(without_reasoning(text), record))


def _as_grade(returned: object) -> Grade:
    answer, correct = returned if isinstance(returned, tuple) else (UNNAMED, returned)
    if returned is None or (answer is None and not correct):
        return Grade(None, False)
    if answer is None or correct not in (True, False):
        raise ValueError(f"it returned {returned!r:.80}")
    return Grade(str(answer), bool(correct))


def _load(given: CustomFunction, home: Path, kind: str) -> tuple[str, Callable[[str, Record], object]]:
    if callable(given):
        function = given
        name = getattr(given, "__name__", type(given).__name__).strip("<>")
    else:
        match = re.fullmatch(r"(?i)(?P<path>.+\.py):(?P<member>\w+)", given.strip()) if isinstance(given, str) else None
        if not match:
            raise InputError(f"Write a {kind} of your own as FILE.py:NAME, with no space, and not as {given!r}.")
        name = match["member"]
        with users_mistakes(f"Cannot load the {kind} {given}"):
            function = getattr(UserCode((home / Path(match["path"]).expanduser()).resolve()).run(), name)
    try:
        inspect.signature(function).bind("text", "record")
    except (TypeError, ValueError):
        raise InputError(f"The {kind} {name!r} must be a function of a text and its prompt's record.") from None
    return name, function
