"""The settings of a training run: one dataclass behind Python, flags and YAML. It imports nothing heavy."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from sparsetext.common.checks import check_finite_value, check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.data.reading import SEPARATOR_HELP
from sparsetext.data.settings_file import check_known, converted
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
    dp_gan: bool = _setting(False, "Loss", "On every second step, reward samples that a discriminator finds new.")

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
            setattr(self, setting.name, converted(setting, getattr(self, setting.name)))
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
            (self.fsdp and self.dp_gan, "--dp-gan cannot run with --fsdp. Drop one."),
            (self.dp_gan and self.penalises("sequence"), "--dp-gan and sequence unlikelihood need the same steps."),
        ):
            if clash:
                raise InputError(message)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "TrainSettings":
        check_known(keywords, cls, "training setting", "`sparsetext train --help` lists them.")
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
