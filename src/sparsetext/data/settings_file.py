"""Settings from a YAML file, for the fields of a dataclass. It imports nothing heavy."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import Any, get_args

from sparsetext.common.errors import InputError
from sparsetext.data.files import open_text

_TEXT = "tag:yaml.org,2002:str"
_ESCAPED = {"stop", "separator"}  # as their flags are


def read_settings(path: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            """YAML keeps the last of two equal keys without a word."""
            keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
            if len(set(keys)) < len(keys):
                raise InputError(f"{path} gives a setting twice, {max(keys, key=keys.count)!r}. Remove one.")
            self.flatten_mapping(node)
            for key, _ in node.value:
                key.tag = _TEXT if isinstance(key, yaml.ScalarNode) else key.tag  # `no` and `1.10` are names
            return super().construct_mapping(node, deep)

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            """To YAML, 0500 is 320 and 1.10 is 1.1. What would not be written back as it was typed stays text."""
            value = super().construct_object(node, deep)
            is_changed = isinstance(value, date) or (type(value) in (int, float) and str(value) != node.value)
            return node.value if is_changed else value

    with open_text(path, "utf-8") as file:
        text = file.read()
    try:
        entries = yaml.load(text, Loader)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. It must hold one setting per line.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold one setting per line, such as `data: text.txt`.")
    settings = normal_settings(entries, str(path))
    for name in settings.keys() & _ESCAPED:
        given = settings[name]
        settings[name] = list(map(_as_flag, given)) if isinstance(given, list) else _as_flag(given)
    return settings


def unescaped(text: str | None) -> str | None:
    """A line break is hard to type in a shell."""
    return text and re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), text)


def _as_flag(value: Any) -> Any:
    return unescaped(str(value)) if type(value) in (str, int, float) else value


def normal_settings(entries: Mapping[Any, Any], where: str) -> dict[str, Any]:
    settings = {str(key).strip().lower().lstrip("-").replace("-", "_"): value for key, value in entries.items()}
    if len(settings) < len(entries):
        raise InputError(f"{where} gives a setting twice. Remove one.")
    return {name: value for name, value in settings.items() if value is not None}


def check_known(names: Iterable[str], owner: Any, kind: str, fix: str | None = None) -> None:
    known = [setting.name for setting in fields(owner) if setting.init]
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {near[0]!r}?" if near else fix or f"There are: {', '.join(known).replace('_', '-')}."
            raise InputError(f"There is no {kind} {name!r}. {fix}")


def converted(setting: Any, value: Any) -> Any:
    """YAML reads 1e-4 as text, and anything else as whatever it looks like."""
    kind, *optional = get_args(setting.type) or (setting.type,)
    if kind is Any or (value is None and optional):
        return value
    if choices := setting.metadata.get("choices"):
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        raise InputError(f"{setting.name} must be one of {', '.join(choices)}, not {reprlib.repr(value)}.")
    if kind is str and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    if kind in (str, bool) and isinstance(value, kind):
        return value
    if kind is str and type(value) in (int, float):
        return str(value)
    try:
        if kind in (int, float) and not isinstance(value, bool) and (kind is float or float(value).is_integer()):
            return kind(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    wording = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
    raise InputError(f"{setting.name} must be {wording}, not {reprlib.repr(value)}.")
