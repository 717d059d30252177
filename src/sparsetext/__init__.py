"""Natively sparse language models: train with a sparse distribution, sample from it, measure it."""

import lazy_loader

# Each name of __init__.pyi is imported on first use, so that `import sparsetext` does not load PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
