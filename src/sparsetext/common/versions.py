"""The versions that a result records."""

import platform
from importlib.metadata import version

_PACKAGES = "sparsetext", "torch", "transformers", "tokenizers", "numpy", "numba", "sacrebleu"


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
