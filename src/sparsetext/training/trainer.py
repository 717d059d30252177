"""The `transformers` Trainer, with sparse figures, unlikelihood, and checkpoints that are whole or absent."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, Trainer, TrainerCallback

from sparsetext.common import ranks
from sparsetext.common.errors import TrainingStopped
from sparsetext.common.terminal import logger
from sparsetext.data.examples import Example, collate
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.models.causal_loss import Extras
from sparsetext.models.enable import core_model
from sparsetext.models.folders import STAGING, checkpoints, discard, flush
from sparsetext.models.loading import LanguageModel, quietly, restore
from sparsetext.models.record import enabled_native, save_adapter_record, write_native
from sparsetext.training.publish import native_metrics, saving, way_back
from sparsetext.training.settings import TrainSettings
from sparsetext.training.unlikelihood import greedy_batch, sequence_penalty, token_penalty

# Plain gradient descent on the log of the temperature. It has no state, so the checkpoint's record resumes it exactly.
_TEMPERATURE_RATE = 0.02


class EntmaxTrainer(Trainer):
    def __init__(
        self, source: LanguageModel, settings: TrainSettings, held_out: list[Example] | None, **options: Any
    ) -> None:
        super().__init__(data_collator=collate, eval_dataset=held_out, **options)
        self.remove_callback(PrinterCallback)
        self.add_callback(_AfterStep(self._after_step))
        self.source, self.settings, self.folder = source, settings, Path(self.args.output_dir)
        self.on_step: Callable[[int, str], None] = lambda steps, note: None
        self.asked_to_stop = self.stopped = False
        self._core = core_model(self.model)
        self._saving = False
        self._scale = torch.ones((), device=self.args.device, requires_grad=True)
        self._step = torch.zeros(5, device=self.args.device)  # loss, support, covered, tokens, temperature's slope
        self._since_log = [0.0, 0.0, 0.0]

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> Any:
        batches, items = super().get_batch_samples(epoch_iterator, num_batches, device)
        if self.settings.penalises("sequence") and self.state.global_step % 2:
            self._check_weights()
            with self.accelerator.autocast():
                batches = [greedy_batch(self._core, b, self.source.stop_tokens, self.source.context) for b in batches]
            items = self._get_num_items_in_batch(batches, device)
        return batches, items

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Tensor:
        extras, weight = Extras(), self.settings.unlikelihood_weight
        if (repeated := inputs.pop("repeated", None)) is not None:
            extras = Extras(sequence_penalty(inputs["input_ids"], repeated, weight), penalty_only=True)
        elif self.settings.penalises("token"):
            extras.penalty = token_penalty(inputs["input_ids"], weight)
        if self.settings.learn_temperature and repeated is None:
            extras.scale = self._scale
        loss = super().compute_loss(model, {**inputs, "use_cache": False, "loss_extras": extras}, *args, **kwargs)
        self._step[0] += loss.detach()
        if repeated is None:
            support, covered = self._core.last_entmax_rows
            self._step[1:4] += torch.stack([support.sum(), covered.sum(), support.count_nonzero()])
        return loss

    def _after_step(self, control: Any) -> None:
        if self._scale.grad is not None:
            scaler = self.accelerator.scaler
            self._step[4], self._scale.grad = self._scale.grad / (scaler.get_scale() if scaler else 1), None
        shared = torch.cat([self._step, self._step.new_tensor([self.asked_to_stop])])
        loss, support, covered, tokens, slope, stop = self.accelerator.reduce(shared, "mean").tolist()
        self._step.zero_()
        if not math.isfinite(loss):
            raise self._diverged("loss is")
        if slope and math.isfinite(slope):
            native = enabled_native(self._core.config)
            factor = math.exp(_TEMPERATURE_RATE * max(-1, min(slope, 1)))
            write_native(self._core.config, native._replace(temperature=round(native.temperature * factor, 4)))
        self._since_log = [sum(pair) for pair in zip(self._since_log, (support, covered, tokens), strict=True)]
        figures = f"  support {support / tokens:,.0f}  coverage {covered / tokens:.1%}" if tokens else ""
        self.on_step(1, f"step {self.state.global_step}/{self.state.max_steps}  loss {loss:.3f}{figures}")
        if stop:
            self.stopped = control.should_save = control.should_training_stop = True
        control.should_log |= control.should_training_stop
        if control.should_save:
            self._check_weights()

    def _check_weights(self) -> None:
        weights = (getattr(p, "_local_tensor", p) for p in self.model.parameters() if p.requires_grad)
        if not all(ranks.gather(all(bool(weight.isfinite().all()) for weight in weights))):
            raise self._diverged("weights are")

    def _diverged(self, what: str) -> TrainingStopped:
        saved = checkpoints(self.folder)
        kept = f"The last good checkpoint is {saved[max(saved)]}." if saved else "No checkpoint was saved."
        return TrainingStopped(
            f"The {what} not finite at step {self.state.global_step}. {kept} Train again with a lower --lr or a "
            "wider --precision."
        )

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        support, covered, tokens = self._since_log
        if "loss" in logs and tokens:
            temperature = enabled_native(self._core.config).temperature
            logs.update(support=support / tokens, coverage=covered / tokens, temperature=temperature)
            self._since_log = [0.0, 0.0, 0.0]
        super().log(logs, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = native_metrics(self.model, self.eval_dataset)
        shown = ", ".join(f"{metric.label} {metric.show(metrics[key])}" for key, metric in REAL_TEXT.items())
        logger.info("Step %d, held out: %s.", self.state.global_step, shown)
        logs = {f"eval_{key}": value for key, value in metrics.items()}
        self.log(dict(logs))
        self.callback_handler.on_evaluate(self.args, self.state, self.control, logs)
        return logs

    def best_evaluation(self) -> tuple[int, dict[str, Any]] | None:
        """The step, and its metrics. Among equals, the latest."""
        key, better = f"eval_{self.settings.best_metric}", REAL_TEXT[self.settings.best_metric].better
        entries = [entry for entry in self.state.log_history if key in entry]
        if not entries:
            return None
        best = max(entries, key=lambda entry: (better * entry[key], entry["step"]))
        return best["step"], {name: best[f"eval_{name}"] for name in ("tokens", *REAL_TEXT)}

    def _get_output_dir(self, trial: Any) -> str:
        return str(self.folder / STAGING if self._saving else self.folder)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Write out of sight, give the checkpoint its name, and only then remove older ones."""
        staging, name = self.folder / STAGING, f"checkpoint-{self.state.global_step}"
        first = ranks.rank() == 0
        self._saving = True
        try:
            with saving(self.folder), quietly():
                super()._save_checkpoint(model, trial)
            with saving(self.folder):
                if first:
                    self.source.tokenizer.save_pretrained(staging / name)
                    if self._core is not self.model:
                        save_adapter_record(self._core.config, staging / name)
                    (staging / name / "training_args.bin").unlink(missing_ok=True)  # a pickle that nothing needs
                    flush(staging)
                    (staging / name).rename(self.folder / name)
        finally:
            self._saving = False
            if first:
                shutil.rmtree(staging, ignore_errors=True)
        best = self.best_evaluation()
        for step, checkpoint in checkpoints(self.folder).items() if first else ():
            if step not in (self.state.global_step, best and best[0]):
                discard(checkpoint)
        ranks.gather(None)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
            write_native(self._core.config, enabled_native(LanguageModel(Path(resume_from_checkpoint)).config))
        else:
            restore(self.model, Path(resume_from_checkpoint))

    def interruption(self) -> KeyboardInterrupt:
        return KeyboardInterrupt(f"Stopped at step {self.state.global_step}. {way_back(self.folder)}")


class _AfterStep(TrainerCallback):
    def __init__(self, after_step: Callable[[Any], None]) -> None:
        self.after_step = after_step

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.after_step(control)
