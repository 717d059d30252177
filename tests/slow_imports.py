"""What the processes of forked.py find imported. None of it may start a thread."""

import gc
import importlib

gc.disable()
for _name in (
    *("datasets", "fastapi", "matplotlib.figure", "numba", "scipy.stats", "torch._dynamo", "uvicorn"),
    *("transformers.generation.continuous_batching", "transformers.models.gpt2.modeling_gpt2", "transformers.trainer"),
):
    importlib.import_module(_name)
gc.freeze()
gc.enable()
