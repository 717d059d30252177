"""What is installed, for bug reports."""

import platform
from importlib.metadata import PackageNotFoundError, version

from sparsetext.cli.output import say

_PACKAGES = "sparsetext torch transformers accelerate datasets numba triton peft trl lm-eval mauve-text uvicorn vllm"


def env() -> None:
    """Print versions, the device and the back end in use."""
    import torch

    from sparsetext.common.ranks import pick_device
    from sparsetext.ops.backends import backend_name

    device = pick_device(None)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    lines = {
        "python": f"{platform.python_version()} on {platform.platform()}",
        **{package: _version(package) for package in _PACKAGES.split()},
        "device": f"{device} ({name})",
        "threads": torch.get_num_threads(),
        "back end": backend_name(device),
    }
    for key, value in lines.items():
        say(f"{key:14}{value}")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
