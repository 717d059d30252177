"""The settings of `train` and `calibrate`. It imports nothing heavy, so bad flags fail at once."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_finite_value, check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.settings import DEVICE_HELP, READING, setting
from sparsetext.data.reading import SEPARATOR_HELP
from sparsetext.data.settings import BlockSettings
from sparsetext.data.settings_file import check_known, converted
from sparsetext.decoding.specs import Spec, parse_native_spec
from sparsetext.metrics.catalogue import ranking_metric

_SCHEDULES = "linear", "cosine", "constant"


@dataclass(kw_only=True)
class CalibrateSettings(BlockSettings):
    out: str | Path = field(kw_only=False)
    alpha: float | None = setting(None, "Make it an entmax model. Default: a sparse model's own, or 1.2.")

    def __post_init__(self) -> None:
        if self.alpha is not None:
            check_model_alpha(self.alpha)


@dataclass
class TrainSettings:
    """Settings marked `free` do not change the weights, or count only through the data, so a resumed run may differ."""

    distribution: str | None = setting(
        None, "entmax[:ALPHA] or floormax[:FLOOR]. Default: the model's own, or entmax.", "Loss"
    )
    alpha: float | None = setting(None, "Of entmax; 1 is cross-entropy. Default: the model's own, or 1.2.", "Loss")
    calibrate: bool | None = setting(
        None, "Fit the temperature first, unless the model has one for this loss. Default: for entmax only.", "Loss"
    )
    learn_temperature: bool = setting(False, "Keep adjusting the temperature while training.", "Loss")
    unlikelihood: str | None = setting(
        None, "Also penalise repeats: token, sequence or both.", "Loss", choices=("token", "sequence", "both")
    )
    unlikelihood_weight: float = setting(1.0, "The weight of that penalty.", "Loss")
    dp_gan: bool = setting(False, "On every second step, reward samples that a discriminator finds new.", "Loss")

    block_size: int | None = setting(None, "Tokens per row. Default: 512, or the context if shorter.", "Budget")
    batch_size: int = setting(4, "Rows per device and batch.", "Budget", free=True)
    grad_accum: int = setting(1, "Batches per step.", "Budget", free=True)
    epochs: float | None = setting(None, "Passes over the data. Default: 1.", "Budget")
    max_steps: int | None = setting(None, "Steps to take, in place of --epochs.", "Budget")
    lr: float | None = setting(None, "Peak rate. Default: 6.25e-5, or 3e-4 with LoRA or from scratch.", "Budget")
    warmup_steps: int = setting(0, "Steps over which the rate rises to its peak.", "Budget")
    lr_schedule: str = setting("linear", "Then linear, cosine or constant.", "Budget", choices=_SCHEDULES)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", "Budget")
    seed: int = setting(0, "Fixes the order of the data, dropout and new weights.", "Budget")

    lora_rank: int | None = setting(None, "Train a LoRA adapter of this rank.", "Model")
    lora_alpha: float | None = setting(None, "Its updates count alpha / rank times. Default: twice the rank.", "Model")
    lora_dropout: float = setting(0.0, "The dropout on its inputs.", "Model")
    lora_target_modules: str | None = setting(None, "Such as q_proj,v_proj. Default: all-linear.", "Model")
    from_scratch: bool = setting(False, "Take only MODEL's config and tokenizer, with new weights.", "Model")
    dropout: bool = setting(True, "Use the model's dropout. Without it a CPU trains faster.", "Model")
    precision: str = setting("fp32", "fp32, or mixed bf16 or fp16.", "Model", choices=("fp32", "bf16", "fp16"))
    gradient_checkpointing: bool = setting(False, "Recompute activations to save memory.", "Model", free=True)
    fsdp: bool = setting(False, "Shard the model over the GPUs that a launcher started.", "Model")
    device: str | None = setting(None, DEVICE_HELP, "Model", free=True)

    eval_data: Any = setting(None, "Scored at every save.", "Progress", free=True, kind=list[str])  # noqa: RUF009
    eval_tokens: int = setting(16_384, "About how many tokens of it to score.", "Progress")
    best_metric: str = setting("epsilon_perplexity", "The metric that picks the best checkpoint.", "Progress")
    save_steps: int = setting(200, "Steps between checkpoints.", "Progress", free=True)
    logging_steps: int = setting(10, "Steps between entries of the log.", "Progress", free=True)
    report_to: str | None = setting(None, "Loggers such as tensorboard, comma-separated.", "Progress", free=True)
    resume: bool = setting(False, "Go on from the last checkpoint in --out, if any.", "Progress", free=True)

    encoding: str = setting("utf-8", "The encoding of text files.", READING, free=True)
    text_column: str | None = setting(None, "The column or key that holds the text.", READING, free=True)
    split: str | None = setting(None, "The split of --data, if it has several.", READING, free=True)
    separator: str | None = setting(None, SEPARATOR_HELP, READING, free=True)

    def __post_init__(self) -> None:
        for item in fields(self):
            setattr(self, item.name, converted(item, getattr(self, item.name)))
        self.spec()
        check_seed(self.seed)
        positive = "unlikelihood_weight", "batch_size", "grad_accum", "epochs", "max_steps", "lr", "lora_rank"
        for name in *positive, "lora_alpha", "eval_tokens", "save_steps", "logging_steps":
            check_positive(**{name: getattr(self, name)})
        self.best_metric = ranking_metric(self.best_metric)
        shapes_an_adapter = self.lora_alpha or self.lora_dropout or self.lora_target_modules
        for clash, message in (
            (self.warmup_steps < 0, "Warm-up steps must be at least 0."),
            (not 0 <= self.weight_decay < math.inf, "Weight decay must be finite and at least 0."),
            (not 0 <= self.lora_dropout < 1, "--lora-dropout must be at least 0 and below 1."),
            (shapes_an_adapter and not self.lora_rank, "LoRA's settings are for a new adapter. Add --lora-rank."),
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
        spec = parse_native_spec("entmax" if self.distribution is None else self.distribution)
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
