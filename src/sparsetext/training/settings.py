"""The settings of `train` and `calibrate`. It imports nothing heavy, so bad flags fail at once."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, NonNegativeFloat, NonNegativeInt

from sparsetext.common.checks import LIMITS, check_finite_value, check_model_alpha
from sparsetext.common.errors import InputError
from sparsetext.common.settings import DEVICE_HELP, READING, AsGiven, Count, Positive, Seed, Settings, setting
from sparsetext.data.corpus import DataLike
from sparsetext.data.reading import SEPARATOR_HELP, BlockSettings
from sparsetext.decoding.specs import Spec, parse_native_spec

# These do not change the weights, or count only through the data, so a resumed run may differ in them.
_FREE = {
    *("batch_size", "grad_accum", "gradient_checkpointing", "device", "resume"),
    *("eval_data", "save_steps", "logging_steps", "report_to", "encoding", "text_column", "split", "separator"),
}
_Names = Annotated[str, BeforeValidator(lambda given: ",".join(map(str, given)) if isinstance(given, list) else given)]


class CalibrateSettings(BlockSettings):
    positional = ("out",)
    out: Path
    alpha: Annotated[float, AfterValidator(check_model_alpha)] | None = setting(
        None, "Make it an entmax model. Default: a sparse model's own, or 1.2."
    )


class TrainSettings(Settings):
    distribution: str | None = setting(
        None, "entmax[:ALPHA] or floormax[:FLOOR]. Default: the model's own, or entmax.", "Loss"
    )
    alpha: float | None = setting(None, "Of entmax; 1 is cross-entropy. Default: the model's own, or 1.2.", "Loss")
    calibrate: bool | None = setting(
        None, "Fit the temperature first, unless the model has one for this loss. Default: for entmax only.", "Loss"
    )
    learn_temperature: bool = setting(False, "Keep adjusting the temperature while training.", "Loss")
    unlikelihood: Literal["token", "sequence", "both"] | None = setting(
        None, "Also penalise repeats: token, sequence or both.", "Loss"
    )
    unlikelihood_weight: Positive = setting(1.0, "The weight of that penalty.", "Loss")
    dp_gan: bool = setting(False, "On every second step, reward samples that a discriminator finds new.", "Loss")

    block_size: int | None = setting(None, "Tokens per row. Default: 512, or the context if shorter.", "Budget")
    batch_size: Count = setting(4, "Rows per device and batch.", "Budget")
    grad_accum: Count = setting(1, "Batches per step.", "Budget")
    epochs: Positive | None = setting(None, "Passes over the data. Default: 1.", "Budget")
    max_steps: Count | None = setting(None, "Steps to take, in place of --epochs.", "Budget")
    lr: Positive | None = setting(None, "Peak rate. Default: 6.25e-5, or 3e-4 with LoRA or from scratch.", "Budget")
    warmup_steps: NonNegativeInt = setting(0, "Steps over which the rate rises to its peak.", "Budget")
    lr_schedule: Literal["linear", "cosine", "constant"] = setting(
        "linear", "Then linear, cosine or constant.", "Budget"
    )
    weight_decay: NonNegativeFloat = setting(0.01, "AdamW's weight decay.", "Budget")
    seed: Seed = setting(0, "Fixes the order of the data, dropout and new weights.", "Budget")

    lora_rank: Annotated[Count, Field(le=LIMITS["lora_rank"])] | None = setting(
        None, "Train a LoRA adapter of this rank.", "Model"
    )
    lora_alpha: Positive | None = setting(
        None, "Its updates count alpha / rank times. Default: twice the rank.", "Model"
    )
    lora_dropout: Annotated[float, Field(ge=0, lt=1)] = setting(0.0, "The dropout on its inputs.", "Model")
    lora_target_modules: _Names | None = setting(None, "Such as q_proj,v_proj. Default: all-linear.", "Model")
    from_scratch: bool = setting(False, "Take only MODEL's config and tokenizer, with new weights.", "Model")
    dropout: bool = setting(True, "Use the model's dropout. Without it a CPU trains faster.", "Model")
    precision: Literal["fp32", "bf16", "fp16"] = setting("fp32", "fp32, or mixed bf16 or fp16.", "Model")
    gradient_checkpointing: bool = setting(False, "Recompute activations to save memory.", "Model")
    fsdp: bool = setting(False, "Shard the model over the GPUs that a launcher started.", "Model")
    device: str | None = setting(None, DEVICE_HELP, "Model")

    eval_data: AsGiven[DataLike | None] = setting(None, "Scored at every save.", "Progress", kind=list[str])
    eval_tokens: Count = setting(16_384, "About how many tokens of it to score.", "Progress")
    best_metric: str = setting("epsilon_perplexity", "The metric that picks the best checkpoint, or loss.", "Progress")
    save_steps: Count = setting(200, "Steps between checkpoints.", "Progress")
    logging_steps: Count = setting(10, "Steps between entries of the log.", "Progress")
    report_to: _Names | None = setting(None, "Loggers such as tensorboard, comma-separated.", "Progress")
    resume: bool = setting(False, "Go on from the last checkpoint in --out, if any.", "Progress")

    encoding: str = setting("utf-8", "The encoding of text files.", READING)
    text_column: str | None = setting(None, "The column or key that holds the text.", READING)
    split: str | None = setting(None, "The split of --data, if it has several.", READING)
    separator: str | None = setting(None, SEPARATOR_HELP, READING)

    def model_post_init(self, context: object) -> None:
        from sparsetext.studies.metrics.registry import ranking_key  # it loads NumPy

        self.spec()
        self.best_metric = "loss" if self.best_metric.lower() == "loss" else ranking_key(self.best_metric)
        shapes_an_adapter = self.lora_alpha or self.lora_dropout or self.lora_target_modules
        for clash, message in (
            (shapes_an_adapter and not self.lora_rank, "LoRA's settings are for a new adapter. Add --lora-rank."),
            (self.epochs and self.max_steps, "Give --epochs or --max-steps, not both."),
            (self.from_scratch and self.lora_rank, "LoRA adapts trained weights. Drop --from-scratch or --lora-rank."),
            (self.fsdp and self.penalises("sequence"), "Sequence unlikelihood cannot run with --fsdp. Drop one."),
            (self.fsdp and self.dp_gan, "--dp-gan cannot run with --fsdp. Drop one."),
            (self.dp_gan and self.penalises("sequence"), "--dp-gan and sequence unlikelihood need the same steps."),
        ):
            if clash:
                raise InputError(message)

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

    def binding(self) -> dict[str, JsonValue]:
        """What a resumed run must share with the run it continues."""
        return self.model_dump(exclude=_FREE)
