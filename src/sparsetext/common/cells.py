"""Lists and objects that a table's cell holds as text."""

import ast
import json
import re
from contextlib import suppress

from pydantic import JsonValue

# NumPy prints a list with no commas, and Python would read its texts as one.
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*+(?:'|\Z)|"(?:[^"\\]|\\.)*+(?:"|\Z))(\s+(?=['"]))?""", re.S)


def parse_cell(cell: JsonValue) -> JsonValue:
    """The list or object that a cell spells, as JSON or as a data frame saves it. Any other value stays as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in json.loads, _python_literal:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = parse(cell.strip())
            if isinstance(parsed, list | dict):
                return parsed
    return cell


def _python_literal(text: str) -> object:
    return ast.literal_eval(_QUOTED.sub(lambda quoted: quoted[1] + ("," if quoted[2] else ""), text))
