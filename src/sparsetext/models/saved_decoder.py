"""The decoder that `tune --save` chose for a folder. It has a file of its own, so further training leaves it behind."""

import json
import os
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.common.folders import replace_file
from sparsetext.common.terminal import logger
from sparsetext.decoding.specs import parse_spec

FILE = "sparsetext-decoder.json"
_FORMAT = 1


def check_can_save(folder: Path | None, name: str) -> None:
    if folder is None or not os.access(folder, os.W_OK):
        raise InputError(f"--save writes into the model's folder, and {name} is not a writable folder.")


def save_decoder(folder: Path, spec: str) -> None:
    replace_file(folder / FILE, json.dumps({"format": _FORMAT, "decoder": spec}, indent=2))
    logger.info("generate, chat and serve now use %s for %s. Delete its %s to undo that.", spec, folder, FILE)


def read_saved_decoder(stored: Any, name: str) -> str:
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT or not isinstance(stored.get("decoder"), str):
        raise InputError(f"The {FILE} of {name} is damaged, or from a newer sparsetext. Upgrade, or delete it.")
    parse_spec(spec := stored["decoder"])  # only a built-in one: a checkpoint never loads code
    return str(spec)
