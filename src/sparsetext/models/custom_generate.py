"""The code in a saved folder that samples its decoder where sparsetext is not installed.

It reads the model's settings as it runs, so it stays right when they change.
"""

import inspect
import re
import textwrap
from pathlib import Path
from types import ModuleType

from sparsetext.models import fingerprint, stock_generate
from sparsetext.models.folders import SAMPLING_CODE
from sparsetext.ops.backends import sparse_rows, waits
from sparsetext.ops.backends.portable import SOLVERS, candidates

_ENTRY = """
from transformers import EpsilonLogitsWarper, EtaLogitsWarper, TypicalLogitsWarper

SOLVERS = {"entmax": entmax_solver(), "floormax": floormax_solver()}
WARPERS = {"epsilon": EpsilonLogitsWarper, "eta": EtaLogitsWarper, "typical": TypicalLogitsWarper}


def decoder_of(model):
    \"\"\"Its family, value and temperature. Settings that were saved for other weights give way to softmax.\"\"\"
    native = getattr(model.config, "sparsetext", None)
    saved = getattr(model.generation_config, "sparsetext", {})
    if not native and not saved:
        return None, 0.0, 1.0
    checked = saved if saved.get("tuned") else native
    if not checked or not fits(checked.get("weights", {}), model):
        return "softmax", 0.0, 1.0
    if not saved:
        return native.get("distribution", "entmax"), native.get("floor", native.get("alpha")), native["temperature"]
    rule, _, temperature = saved["decoder"].partition("@")
    if "+" in rule:  # a chain
        return rule, 0.0, 1.0
    family, _, value = rule.partition(":")
    return family, float(value or 0), float(temperature or 1)


def generate(*args, model, **kwargs):
    def stock(*arguments, **options):
        return type(model).generate(model, *arguments, **options)

    def distribution(scores, temperature):
        scale = 1 / (saved_temperature * temperature)
        if family in SOLVERS:
            return SOLVERS[family](scores, value, scale)
        if family in WARPERS:
            return WARPERS[family](value)(None, scores * scale).softmax(-1)
        return (scores * scale).softmax(-1)

    def processor_for(temperature):
        return SparseStep(lambda scores: distribution(scores, temperature))

    family, value, saved_temperature = decoder_of(model)
    if family not in (*SOLVERS, *WARPERS, "softmax"):  # the generation config has it, or the nearest to it
        return stock(*args, **kwargs)
    defaults = getattr(model.generation_config, "sparsetext", {}).get("defaults")
    defaults = defaults or vars(model).setdefault("sampling_defaults", sampling_settings(model.generation_config))
    return generate_exactly(model, stock, processor_for, defaults, *args, **kwargs)
"""


def write_custom_generate(folder: Path) -> None:
    parts = [_source(module) for module in (sparse_rows, waits, candidates, fingerprint, stock_generate)]
    for name, module in SOLVERS.items():  # each in a scope of its own, as they share names
        parts.append(f"def {name}_solver():\n{textwrap.indent(_source(module), '    ')}    return probabilities\n")
    path = folder / SAMPLING_CODE
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join([*parts, _ENTRY]), encoding="utf-8")


def _source(module: ModuleType) -> str:
    return re.sub(r"(?m)^from sparsetext.*\n", "", inspect.getsource(module))
