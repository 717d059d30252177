"""Single values of a record, checked."""

import json
import re
from collections.abc import Mapping
from typing import TypeVar

from pydantic import JsonValue

from sparsetext.common.cells import parse_cell
from sparsetext.common.errors import InputError
from sparsetext.data.reading import normal_key

_Structure = TypeVar("_Structure", list, dict)
_DEEPEST = 64
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "false")


def keyed(raw: object, where: str) -> dict[str, JsonValue]:
    if not isinstance(raw, Mapping):
        raise InputError(f'{where}: expected an object such as {{"text": "..."}}, not {type(raw).__name__}.')
    fields = {normal_key(key): value for key, value in raw.items()}
    if len(fields) < len(raw):
        raise InputError(f"{where}: two keys differ only in letter case or spaces. Rename one.")
    return fields


def filled(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Tables give every row every column, so an empty value is no value."""
    return {
        key: value
        for key, value in fields.items()
        if (value if isinstance(value, str | list | dict) else value is not None)
    }


def text(value: object, where: str, key: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise InputError(f"{where}: {key!r} must be text, not {type(value).__name__}. Put it in quotes.")
    if re.search("[\ud800-\udfff]", value):
        raise InputError(f"{where}: {key!r} holds half of a Unicode surrogate pair. Repair or remove it.")
    return re.sub("\r\n?", "\n", value)


def yes_or_no(value: object, where: str, key: str) -> bool:
    if normal_key(value) not in (*_YES, *_NO):
        raise InputError(f"{where}: {key!r} can only be 0 or 1, as a reply is trained on wholly or not at all.")
    return normal_key(value) in _YES


def structure(value: object, kind: type[_Structure], where: str, key: str) -> _Structure:
    """A list or an object. A table's cell holds it as JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: {key!r} is not valid JSON ({getattr(error, 'msg', 'too deep')}).") from error
    if not isinstance(value, kind):
        raise InputError(f"{where}: {key!r} must be {'a list' if kind is list else 'an object'}, as in JSON.")
    return value


def cell_list(cell: JsonValue) -> JsonValue:
    """The list that a table's cell spells. Any other value stays as it is."""
    parsed = parse_cell(cell)
    return parsed if isinstance(parsed, list) else cell


def texts(value: object, where: str, key: str) -> list[str]:
    """Those of a list of texts that are not blank, or else one empty text. Any other value gives none."""
    if not isinstance(value, list) or not value or not all(isinstance(each, str | None) for each in value):
        return []
    listed = (text(each, where, key) for each in value)
    return [each for each in listed if each.strip()] or [""]


def plain(value: JsonValue, where: str, key: str, depth: int = 0) -> JsonValue:
    """Nested values that go to a chat template as they are."""
    if depth > _DEEPEST:
        raise InputError(f"{where}: {key!r} is nested more than {_DEEPEST} deep.")
    if isinstance(value, Mapping):
        return {name: plain(item, where, key, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item, where, key, depth + 1) for item in value]
    return text(value, where, key) if isinstance(value, str) else value


def without_nulls(value: JsonValue) -> JsonValue:
    """Arrow gives each nested object the keys of all the others."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
