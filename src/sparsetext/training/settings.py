"""The settings of a training run: one dataclass behind Python, flags and YAML. It imports nothing heavy."""

import difflib
import math
import reprlib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_args

from sparsetext.common.checks import check_finite_value, check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.data.files import open_text
from sparsetext.data.reading import SEPARATOR_HELP
from sparsetext.decoding.specs import Spec, parse_native_spec
from sparsetext.metrics.catalogue import ranking_metric


def _setting(default: Any, group: str, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"group": group, "help": help, **more})


@dataclass
class TrainSettings:
    """Settings marked `free` do not change the weights, or count only through the data, so a resumed run may differ."""

    distribution: str = _setting("entmax", "Loss", "entmax or floormax, with :ALPHA or :FLOOR (2e-5) if you like.")
    alpha: float | None = _setting(None, "Loss", "Of entmax; 1 is cross-entropy. Default: the model's own, or 1.2.")
    calibrate: bool | None = _setting(
        None, "Loss", "Fit the temperature first, unless the model has one for this loss. Default: for entmax only."
    )
    learn_temperature: bool = _setting(False, "Loss", "Keep adjusting the temperature while training.")
    unlikelihood: str | None = _setting(
        None, "Loss", "Also penalise repeats: token, sequence or both.", choices=("token", "sequence", "both")
    )
    unlikelihood_weight: float = _setting(1.0, "Loss", "The weight of that penalty.")

    block_size: int | None = _setting(None, "Budget", "Tokens per row. Default: 512, or the context if shorter.")
    batch_size: int = _setting(4, "Budget", "Rows per device and batch.", free=True)
    grad_accum: int = _setting(1, "Budget", "Batches per step.", free=True)
    epochs: float | None = _setting(None, "Budget", "Passes over the data. Default: 1.")
    max_steps: int | None = _setting(None, "Budget", "Steps to take, in place of --epochs.")
    lr: float | None = _setting(None, "Budget", "Peak rate. Default: 6.25e-5, or 3e-4 with LoRA or from scratch.")
    warmup_steps: int = _setting(0, "Budget", "Steps over which the rate rises before its linear decay.")
    weight_decay: float = _setting(0.01, "Budget", "AdamW's weight decay.")
    seed: int = _setting(0, "Budget", "Fixes the order of the data, dropout and new weights.")

    lora_rank: int | None = _setting(None, "Model", "Train a LoRA adapter of this rank on all linear layers.")
    from_scratch: bool = _setting(False, "Model", "Take only MODEL's config and tokenizer, with new weights.")
    dropout: bool = _setting(True, "Model", "Use the model's dropout. Without it a CPU trains faster.")
    precision: str = _setting("fp32", "Model", "fp32, or mixed bf16 or fp16.", choices=("fp32", "bf16", "fp16"))
    gradient_checkpointing: bool = _setting(False, "Model", "Recompute activations to save memory.", free=True)
    fsdp: bool = _setting(False, "Model", "Shard the model over the GPUs that a launcher started.")
    device: str | None = _setting(None, "Model", "Such as cpu or cuda. Default: a GPU if there is one.", free=True)

    eval_data: Any = _setting(None, "Progress", "Scored at every save; the best one wins.", free=True)  # noqa: RUF009
    eval_tokens: int = _setting(16_384, "Progress", "About how many tokens of it to score.")
    best_metric: str = _setting("epsilon_perplexity", "Progress", "The metric that picks the best checkpoint.")
    save_steps: int = _setting(200, "Progress", "Steps between checkpoints.", free=True)
    report_to: str | None = _setting(None, "Progress", "Loggers such as tensorboard, comma-separated.", free=True)
    resume: bool = _setting(False, "Progress", "Go on from the last checkpoint in --out, if any.", free=True)

    encoding: str = _setting("utf-8", "Reading data", "The encoding of text files.", free=True)
    text_column: str | None = _setting(None, "Reading data", "The column or key that holds the text.", free=True)
    split: str | None = _setting(None, "Reading data", "The split of --data, if it has several.", free=True)
    separator: str | None = _setting(None, "Reading data", SEPARATOR_HELP, free=True)

    def __post_init__(self) -> None:
        for setting in fields(self):
            setattr(self, setting.name, _converted(setting, getattr(self, setting.name)))
        self.spec()
        check_seed(self.seed)
        positive = "unlikelihood_weight", "batch_size", "grad_accum", "epochs", "max_steps", "lr", "lora_rank"
        check_positive(**{name: getattr(self, name) for name in (*positive, "eval_tokens", "save_steps")})
        if not (self.warmup_steps >= 0 and 0 <= self.weight_decay < math.inf):
            raise InputError("Warm-up steps and weight decay must be finite and at least 0.")
        self.best_metric = ranking_metric(self.best_metric)
        for clash, message in (
            (self.epochs and self.max_steps, "Give --epochs or --max-steps, not both."),
            (self.from_scratch and self.lora_rank, "LoRA adapts trained weights. Drop --from-scratch or --lora-rank."),
            (self.fsdp and self.penalises("sequence"), "Sequence unlikelihood cannot run with --fsdp. Drop one."),
        ):
            if clash:
                raise InputError(message)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "TrainSettings":
        known = [setting.name for setting in fields(cls)]
        for name in keywords.keys() - known:
            near = difflib.get_close_matches(name, known, 1)
            fix = f"Did you mean {near[0]!r}?" if near else "`sparsetext train --help` lists them."
            raise InputError(f"There is no training setting {name!r}. {fix}")
        return cls(**keywords)

    def spec(self) -> Spec:
        """What --distribution and --alpha say together."""
        spec = parse_native_spec(self.distribution)
        if spec.temperature is not None:
            raise InputError("--distribution takes no temperature: calibration or the checkpoint gives it. Drop the @.")
        if self.alpha is None:
            check_finite_value(spec.value or 0)
            return spec
        if spec.family.name != "entmax" or spec.value not in (None, self.alpha):
            raise InputError(f"--alpha {self.alpha:g} contradicts --distribution {self.distribution}. Drop one.")
        return spec._replace(value=check_model_alpha(self.alpha))

    @property
    def loggers(self) -> list[str]:
        return [name for name in (self.report_to or "").lower().replace(",", " ").split() if name != "none"]

    def penalises(self, level: str) -> bool:
        return self.unlikelihood in (level, "both")

    def binding(self) -> dict[str, Any]:
        """What a resumed run must share with the run it continues."""
        return {item.name: getattr(self, item.name) for item in fields(self) if not item.metadata.get("free")}


def _converted(setting: Any, value: Any) -> Any:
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
    try:
        if kind in (int, float) and not isinstance(value, bool) and (kind is float or float(value).is_integer()):
            return kind(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    wording = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
    raise InputError(f"{setting.name} must be {wording}, not {reprlib.repr(value)}.")


def read_config(path: Path) -> dict[str, Any]:
    """A YAML file of settings, which may also name `model`, `data` and `out`."""
    import yaml

    with open_text(path, "utf-8") as file:
        text = file.read()
    try:
        entries, node = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. It must hold one setting per line.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if node is None or not isinstance(entries, dict):
        raise InputError(f"{path} must hold one setting per line, such as `alpha: 1.2`.")
    settings = {str(key).strip().lower().lstrip("-").replace("-", "_"): value for key, value in entries.items()}
    if len(settings) < len(node.value):
        raise InputError(f"{path} gives a setting twice. Remove one.")
    return {name: value for name, value in settings.items() if value is not None}
