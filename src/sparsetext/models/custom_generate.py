"""The code in a saved folder that samples its distribution where sparsetext is not installed."""

import inspect
import json
import re
from pathlib import Path
from typing import Any

from sparsetext.models import stock_generate
from sparsetext.models.sparse_settings import SAMPLING_CODE
from sparsetext.ops.backends import sparse_rows, waits
from sparsetext.ops.backends.portable import SOLVERS, candidates
from sparsetext.ops.distribution import Distribution

_ENTRY = """
import json

{parameter}, TEMPERATURE = {value!r}, {temperature!r}
DEFAULTS = json.loads({defaults!r})


def generate(*args, model, **kwargs):
    def stock(**options):
        return type(model).generate(model, **options)

    def processor_for(temperature):
        return SparseStep(lambda scores: probabilities(scores, {parameter}, 1 / (TEMPERATURE * temperature)))

    return generate_exactly(model, stock, processor_for, DEFAULTS, *args, **kwargs)
"""


def write_custom_generate(folder: Path, native: Distribution, generation_config: Any) -> None:
    defaults = json.dumps(stock_generate.sampling_settings(generation_config), skipkeys=True)
    entry = _ENTRY.format(
        parameter=native.parameter.upper(), value=native.value, temperature=native.temperature, defaults=defaults
    )
    modules = sparse_rows, waits, candidates, SOLVERS[native.name], stock_generate
    parts = *(re.sub(r"(?m)^from sparsetext.*\n", "", inspect.getsource(module)) for module in modules), entry
    path = folder / SAMPLING_CODE
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(parts), encoding="utf-8")
