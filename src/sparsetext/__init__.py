"""Natively sparse language models: train with a sparse distribution, sample from it, measure it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparsetext.common.errors import InputError, TrainingStopped

if TYPE_CHECKING:
    from sparsetext.decoding.own import family
    from sparsetext.dialogue.self_play import self_play
    from sparsetext.evaluation.compare import compare
    from sparsetext.evaluation.evaluate import evaluate
    from sparsetext.evaluation.tune import tune
    from sparsetext.generation.generate import generate
    from sparsetext.integrations.enable import disable, enable, enable_entmax, load
    from sparsetext.integrations.processors import EntmaxLogitsProcessor
    from sparsetext.metrics.huse import huse
    from sparsetext.ops.entmax import entmax, entmax_loss, entmax_sample, linear_entmax_loss, sparsemax
    from sparsetext.ops.floormax import floormax, floormax_loss, floormax_sample, linear_floormax_loss
    from sparsetext.training.calibrate import calibrate
    from sparsetext.training.train import train
    from sparsetext.workflows.study import study

# Imported on first use, so that `import sparsetext` does not load PyTorch.
_HOMES = {
    "EntmaxLogitsProcessor": "integrations.processors",
    "calibrate": "training.calibrate",
    "compare": "evaluation.compare",
    "disable": "integrations.enable",
    "enable": "integrations.enable",
    "enable_entmax": "integrations.enable",
    "entmax": "ops.entmax",
    "entmax_loss": "ops.entmax",
    "entmax_sample": "ops.entmax",
    "evaluate": "evaluation.evaluate",
    "family": "decoding.own",
    "floormax": "ops.floormax",
    "floormax_loss": "ops.floormax",
    "floormax_sample": "ops.floormax",
    "generate": "generation.generate",
    "huse": "metrics.huse",
    "linear_entmax_loss": "ops.entmax",
    "linear_floormax_loss": "ops.floormax",
    "load": "integrations.enable",
    "self_play": "dialogue.self_play",
    "sparsemax": "ops.entmax",
    "study": "workflows.study",
    "train": "training.train",
    "tune": "evaluation.tune",
}

__all__ = [
    "EntmaxLogitsProcessor",
    "InputError",
    "TrainingStopped",
    "calibrate",
    "compare",
    "disable",
    "enable",
    "enable_entmax",
    "entmax",
    "entmax_loss",
    "entmax_sample",
    "evaluate",
    "family",
    "floormax",
    "floormax_loss",
    "floormax_sample",
    "generate",
    "huse",
    "linear_entmax_loss",
    "linear_floormax_loss",
    "load",
    "self_play",
    "sparsemax",
    "study",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparsetext' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"sparsetext.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
