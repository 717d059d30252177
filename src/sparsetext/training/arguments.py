"""Our settings, as the Trainer's."""

import math
from pathlib import Path

import torch
from transformers import TrainingArguments

from sparsetext.common import ranks
from sparsetext.common.internals.trainer import use_one_gpu
from sparsetext.common.terminal import logger
from sparsetext.data.prepared import Prepared
from sparsetext.models.loading import LanguageModel
from sparsetext.training.settings import TrainSettings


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
