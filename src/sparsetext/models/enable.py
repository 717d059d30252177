"""Models that the first release pickled name this module to be rebuilt."""

import pkgutil
from typing import Any


def _blank(stock: Any) -> Any:
    return pkgutil.resolve_name("sparsetext.integrations.enabled_model:_blank")(stock)
