"""Reading a model that may be in training, or shared between threads."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

_lock = threading.Lock()
_readers = Counter[nn.Module]()  # of each module that was found in training


@contextmanager
def inference(model: nn.Module) -> Iterator[None]:
    """No gradients and no dropout. The last reader leaves the model as the first one found it."""
    with _lock:
        held = [module for module in model.modules() if module.training or module in _readers]
        _readers.update(held)
        for module in held:
            module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _lock:
            _readers.subtract(held)
            for module in held:
                if not _readers[module]:
                    del _readers[module]
                    module.training = True
