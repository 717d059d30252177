"""The `transformers` Trainer, with our settings, a list of objectives, and checkpoints that are whole or absent."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PrinterCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from sparsetext.common import ranks
from sparsetext.common.errors import TrainingStopped
from sparsetext.common.folders import STAGING
from sparsetext.common.internals.trainer import CheckpointingTrainer, use_one_gpu
from sparsetext.common.terminal import logger
from sparsetext.common.training_results import ModelMetrics
from sparsetext.data.examples import Example
from sparsetext.data.prepared import Prepared
from sparsetext.models.adapters import import_peft
from sparsetext.models.folders import ADAPTER_SETTINGS, CONFIG, ModelFiles, checkpoints, discard, flush, quietly
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch
from sparsetext.models.sparse_settings import enabled_native, set_distribution
from sparsetext.ops.backends import backend_for
from sparsetext.ops.sweep import Metrics
from sparsetext.studies.metrics.registry import next_token_metrics
from sparsetext.training.calibrate import mean_losses
from sparsetext.training.dp_gan import DpGan
from sparsetext.training.objectives import (
    Batch,
    LearnedTemperature,
    NativeLoss,
    Objective,
    loss_of,
    pooled,
    training_batch,
)
from sparsetext.training.publish import metrics_in_words, native_metrics
from sparsetext.training.run_folder import how_to_resume, saving
from sparsetext.training.settings import TrainSettings
from sparsetext.training.unlikelihood import SequenceUnlikelihood, TokenUnlikelihood

_SHOWN = {"loss": ".3f", "support": ",.0f", "coverage": ".1%", "real_reward": ".2f", "generated_reward": ".2f"}


class SparseTrainer(CheckpointingTrainer):
    def __init__(
        self, source: LanguageModel, settings: TrainSettings, held_out: list[Example] | None, **options: object
    ) -> None:
        super().__init__(data_collator=training_batch, eval_dataset=held_out, **options)
        self.remove_callback(PrinterCallback)
        self.add_callback(_AfterStep(self._after_step))
        self.source = source
        self.settings = settings
        self.folder = Path(self.args.output_dir)
        self.on_step: Callable[[int, str], None] = lambda steps, note: None
        self.asked_to_stop = self.stopped = False
        self._core = core_model(self.model)
        self.objectives = self._active = self._objectives()
        self._unread: list[tuple[int, Metrics]] = []  # each batch's step and metrics, still on the device
        self._since_log: Metrics = {}
        self._latest: dict[str, float] = {}

    def _objectives(self) -> list[Objective]:
        settings = self.settings
        objectives: list[Objective] = [NativeLoss()]
        if settings.learn_temperature:
            objectives.append(LearnedTemperature(self._core, self.accelerator))
        if settings.penalises("token"):
            objectives.append(TokenUnlikelihood(settings.unlikelihood_weight))
        if settings.penalises("sequence"):
            objectives.append(SequenceUnlikelihood(settings.unlikelihood_weight, self._core, self.source))
        if settings.dp_gan:
            has_replies = self.train_dataset.has_replies
            objectives.append(
                DpGan(self._core, self.source, settings.seed, has_replies, lambda: self.state.global_step)
            )
        return objectives

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | int | None]:
        batches, items = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._active = [objective for objective in self.objectives if not objective.own_steps]
        owner = next((each for each in self.objectives if self.state.global_step in each.own_steps), None)
        if owner:
            self._active = [owner]
            self._check_weights()
            with self.accelerator.autocast():
                batches = owner.batches(batches)
            items = self.count_targets(batches, device)
        return batches, items

    def compute_loss(self, model: nn.Module, inputs: Batch, *args: object, **kwargs: object) -> Tensor:
        for objective in self._active:
            objective.before_forward()
        causal_loss = loss_of(self._active, inputs)
        tokens = {key: inputs[key] for key in ("input_ids", "attention_mask", "labels")}
        loss = super().compute_loss(model, {**tokens, "use_cache": False, "causal_loss": causal_loss}, *args, **kwargs)
        share = torch.stack([loss.detach().float(), loss.new_zeros((), dtype=torch.float32)]) / ranks.count()
        self._unread.append((self.state.global_step + 1, {"loss": share, **causal_loss.metrics}))
        return loss

    def _after_step(self, control: TrainerControl) -> None:
        if any(ranks.gather(self.asked_to_stop)):
            self.stopped = control.should_save = control.should_training_stop = True
        control.should_log |= control.should_training_stop
        if control.should_log or control.should_save or backend_for(self._unread[0][1]["loss"]).ON_HOST:
            self._read_metrics()
        for objective in self._active:
            objective.after_step()
        shown = "".join(
            f"  {name} {self._latest[name]:{style}}" for name, style in _SHOWN.items() if name in self._latest
        )
        self.on_step(1, f"step {self.state.global_step}/{self.state.max_steps}{shown}")
        if control.should_save:
            self._check_weights()
            self._check_logits()

    def _read_metrics(self) -> None:
        """The only place that waits for them."""
        on_host = [(step, {name: pair.cpu().double() for name, pair in read.items()}) for step, read in self._unread]
        batches = [batch for rank in ranks.gather(on_host) for batch in rank]
        self._unread = []
        for step in sorted({step for step, _ in batches}):
            metrics = pooled([metrics for number, metrics in batches if number == step])
            self._latest |= _means(metrics)  # objectives take turns
            if not metrics.pop("loss").isfinite().all():
                raise self._diverged("loss is", step)
            self._since_log = pooled([self._since_log, metrics])

    def _check_weights(self) -> None:
        weights = (p.to_local() if hasattr(p, "to_local") else p for p in self.model.parameters() if p.requires_grad)
        if not all(ranks.gather(all(bool(weight.isfinite().all()) for weight in weights))):
            raise self._diverged("weights are")

    def _check_logits(self) -> None:
        """Finite weights can still overflow, and a checkpoint of those would replace the last good one."""
        chunks = read_batch(self.model, [self.train_dataset[0]])[0]
        if not all(ranks.gather(all(bool(logits.amax(-1).isfinite().all()) for _, logits in chunks))):
            raise self._diverged("logits are")

    def _diverged(self, what: str, step: int | None = None) -> TrainingStopped:
        saved = checkpoints(self.folder)
        kept = f"The last good checkpoint is {saved[max(saved)]}." if saved else "No checkpoint was saved."
        return TrainingStopped(
            f"The {what} not finite at step {step or self.state.global_step}. {kept} Train again with a lower --lr "
            "or a wider --precision."
        )

    def log(self, logs: dict[str, float], *args: object, **kwargs: object) -> None:
        if "loss" in logs and self._since_log:
            logs.update(_means(self._since_log))
            logs["temperature"] = enabled_native(self._core.config).temperature
            self._since_log = {}
        super().log(logs, *args, **kwargs)

    def evaluate(self, *args: object, **kwargs: object) -> dict[str, float]:
        metrics: Mapping[str, Any] = native_metrics(self.model, self.eval_dataset)
        shown = ", ".join(f"{label} {value}" for label, value in metrics_in_words(metrics).items())
        logger.info("Step %d, held out: %s.", self.state.global_step, shown)
        (loss,) = mean_losses(self.model, self.eval_dataset, [enabled_native(self._core.config)], "Scoring")
        logs = {"eval_loss": float(loss)} | {f"eval_{key}": value for key, value in metrics.items()}
        self.log(dict(logs))
        self.callback_handler.on_evaluate(self.args, self.state, self.control, logs)
        return logs

    def best_evaluation(self) -> tuple[int, ModelMetrics] | None:
        """The step, and its metrics. Among equals, the latest."""
        key = f"eval_{self.settings.best_metric}"
        better = -1 if key == "eval_loss" else next_token_metrics()[self.settings.best_metric].better
        entries = [entry for entry in self.state.log_history if key in entry]
        if not entries:
            return None
        best = max(entries, key=lambda entry: (better * entry[key], entry["step"]))
        metrics = {name: best[f"eval_{name}"] for name in ModelMetrics.__annotations__}
        return best["step"], cast(ModelMetrics, metrics)

    def save_checkpoint(self) -> None:
        """Write out of sight, give the checkpoint its name, and only then remove older ones."""
        staging = self.folder / STAGING
        name = f"checkpoint-{self.state.global_step}"
        first = ranks.rank() == 0
        try:
            with saving(self.folder), quietly():
                self.save_stock_checkpoint(staging)
            with saving(self.folder):
                if first:
                    self.source.tokenizer.save_pretrained(staging / name)
                    (staging / name / "training_args.bin").unlink(missing_ok=True)  # a pickle that nothing needs
                    for objective in self.objectives:
                        objective.save(staging / name)
                    flush(staging)
                    (staging / name).rename(self.folder / name)
        finally:
            if first:
                shutil.rmtree(staging, ignore_errors=True)
        if first:
            best = self.best_evaluation()
            for step, checkpoint in checkpoints(self.folder).items():
                if step not in (self.state.global_step, best and best[0]):
                    discard(checkpoint)
        ranks.gather(None)

    def load_checkpoint(self, checkpoint: Path) -> None:
        if self.is_fsdp_enabled:
            self.load_stock_checkpoint(checkpoint)
            set_distribution(self._core, enabled_native(LanguageModel(checkpoint).config))
        else:
            restore(self.model, checkpoint)
        for objective in self.objectives:
            objective.load(checkpoint)

    def interruption(self) -> KeyboardInterrupt:
        return KeyboardInterrupt(f"Stopped at step {self.state.global_step}. {how_to_resume(self.folder)}")


def restore(model: nn.Module, checkpoint: Path) -> None:
    """Give an enabled model the weights and temperature of one of its checkpoints."""
    core = core_model(model)
    files = ModelFiles(str(checkpoint))
    if files.is_adapter:
        import_peft().set_peft_model_state_dict(model, files.weights())
    else:
        # Saved weights may have other names and shapes than the modules, and only `from_pretrained` converts them.
        with quietly():
            core.load_state_dict(core._stock.from_pretrained(checkpoint, dtype="auto").state_dict())
    core.config.sparsetext = files.read_json(ADAPTER_SETTINGS if files.is_adapter else CONFIG)["sparsetext"]
    set_distribution(core, enabled_native(core.config))


def _means(metrics: Metrics) -> dict[str, float]:
    return {name: float(pair[0] / pair[1].clamp(min=1)) for name, pair in metrics.items()}


class _AfterStep(TrainerCallback):
    def __init__(self, after_step: Callable[[TrainerControl], None]) -> None:
        self.after_step = after_step

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        self.after_step(control)


class _Arguments(TrainingArguments):
    """Alone, the Trainer always takes the first device of a kind."""

    _chosen_device: torch.device | None = None

    @property
    def device(self) -> torch.device:
        usual = super().device
        if self._chosen_device is None:
            return usual
        self.distributed_state.device = self._chosen_device  # where the Trainer's accelerator puts the model
        return self._chosen_device


def rows_per_step(settings: TrainSettings) -> int:
    return settings.batch_size * settings.grad_accum * ranks.count()


def trainer_arguments(
    settings: TrainSettings, source: LanguageModel, folder: Path, examples: Prepared
) -> TrainingArguments:
    steps_per_epoch = math.ceil(len(examples) / rows_per_step(settings))
    arguments = _Arguments(
        output_dir=str(folder),
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.grad_accum,
        max_steps=settings.max_steps or math.ceil((settings.epochs or 1) * steps_per_epoch),
        learning_rate=settings.lr,
        lr_scheduler_type=settings.lr_schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=settings.warmup_steps,
        weight_decay=settings.weight_decay,
        seed=settings.seed,
        bf16=settings.precision == "bf16",
        fp16=settings.precision == "fp16",
        fsdp=settings.fsdp or None,
        use_cpu=source.device.type == "cpu",
        dataloader_pin_memory=source.device.type == "cuda",
        # Experts that no token chose get no gradient, and neither does the part of a model that reads images.
        ddp_find_unused_parameters=source.config.get_text_config() is not source.config
        or any("expert" in name for name, _ in source.model.named_modules()),
        use_cache=getattr(source.config, "use_cache", True),  # the Trainer writes it into the config that is saved
        save_steps=settings.save_steps,
        eval_strategy="no" if settings.eval_data is None else "steps",
        eval_steps=settings.save_steps,
        logging_steps=settings.logging_steps,
        logging_nan_inf_filter=False,  # it waits for every loss, and we stop at one that is not finite
        report_to=settings.loggers,
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    if arguments.n_gpu > 1:
        logger.warning("Using one GPU. For all of them: torchrun --nproc-per-node N -m sparsetext train ...")
        use_one_gpu(arguments)  # DataParallel would copy the model without its loss
    if ranks.count() == 1 and source.device.index:
        arguments._chosen_device = source.device
        torch.accelerator.set_device_index(source.device.index)
    return arguments
