"""Writing a model's weights, and reading them back into a model that is in use."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.utils import logging

from sparsetext.models.adapters import import_peft
from sparsetext.models.kinds import core_model
from sparsetext.models.sparse_settings import ADAPTER_SETTINGS


def save_model(model: Any, tokenizer: Any, folder: Path) -> None:
    with quietly():
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def restore(model: Any, checkpoint: Path) -> None:
    """Give an enabled model the weights and temperature of one of its checkpoints."""
    core, saved = core_model(model), checkpoint / ADAPTER_SETTINGS
    if saved.exists():
        peft = import_peft()
        peft.set_peft_model_state_dict(model, peft.load_peft_weights(str(checkpoint), device="cpu"))
    else:
        # Saved weights may have other names and shapes than the modules, and only `from_pretrained` converts them.
        with quietly():
            core.load_state_dict(core._stock.from_pretrained(checkpoint, dtype="auto").state_dict())
        saved = checkpoint / "config.json"
    core.config.sparsetext = json.loads(saved.read_text(encoding="utf-8"))["sparsetext"]


@contextmanager
def quietly() -> Iterator[None]:
    """Without the bars that `transformers` draws for reading and writing weights. Downloads keep theirs."""
    previous = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)
