"""The Trainer, with public names for the steps that a subclass must replace to write checkpoints of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments


class CheckpointingTrainer(Trainer):
    def save_checkpoint(self) -> None:
        raise NotImplementedError

    def load_checkpoint(self, checkpoint: Path) -> None:
        raise NotImplementedError

    def save_stock_checkpoint(self, parent: Path) -> None:
        usual = self.args.output_dir
        self.args.output_dir = str(parent)
        try:
            super()._save_checkpoint(self.model_wrapped, None)
        finally:
            self.args.output_dir = usual

    def load_stock_checkpoint(self, checkpoint: Path) -> None:
        super()._load_from_checkpoint(str(checkpoint), self.model_wrapped)

    def count_targets(self, batches: Sequence[Mapping[str, object]], device: torch.device) -> torch.Tensor | int | None:
        return self._get_num_items_in_batch(batches, device)

    def _save_checkpoint(self, model: torch.nn.Module, trial: object) -> None:
        self.save_checkpoint()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: torch.nn.Module | None = None) -> None:
        self.load_checkpoint(Path(resume_from_checkpoint))


def use_one_gpu(arguments: TrainingArguments) -> None:
    arguments._n_gpu = 1
