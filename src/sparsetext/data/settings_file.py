"""Settings from a YAML file, read as they were typed. It imports nothing heavy."""

import re
from collections.abc import Hashable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.data.files import open_text

_HANDED_ON = "fields", "engine_options"  # to a server or an engine, which wants YAML's own numbers and booleans


def read_settings(path: Path) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
            """YAML keeps the last of two equal keys without a word."""
            keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
            if len(set(keys)) < len(keys):
                raise InputError(f"{path} gives a setting twice, {max(keys, key=keys.count)!r}. Remove one.")
            self.flatten_mapping(node)
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    key.tag = self.DEFAULT_SCALAR_TAG  # `no` and `1.10` are names
            mapping = super().construct_mapping(node, deep)
            for key, value in node.value:
                if str(key.value).lower().replace("-", "_") in _HANDED_ON:
                    mapping[key.value] = yaml.SafeLoader("").construct_document(value)
            return mapping

        def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
            """To YAML, 0500 is 320 and `yes` is True. What would not be written back as it was typed stays text."""
            value = super().construct_object(node, deep)
            is_changed = isinstance(value, date) or (isinstance(value, int | float) and str(value) != node.value)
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
    return unescaped(normal_settings(entries, str(path)))


def unescaped(settings: dict[str, Any]) -> dict[str, Any]:
    """A line break is hard to type in a shell, so `\\n` stands for one in a stop string or a separator."""
    return settings | {name: _unescaped(settings[name]) for name in settings.keys() & {"stop", "separator"}}


def _unescaped(value: object) -> object:
    if isinstance(value, list):
        return list(map(_unescaped, value))
    if type(value) not in (str, int, float):
        return value
    return re.sub(r"\\([nt\\])", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), str(value))


def normal_settings(entries: Mapping[str, object], where: str) -> dict[str, Any]:
    settings = {str(key).strip().lower().lstrip("-").replace("-", "_"): value for key, value in entries.items()}
    if len(settings) < len(entries):
        raise InputError(f"{where} gives a setting twice. Remove one.")
    return {name: value for name, value in settings.items() if value is not None}
