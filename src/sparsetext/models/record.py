"""The record by which a checkpoint knows its distribution."""

import json
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_model_alpha, check_positive
from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Native

FORMAT = 1
# `transformers` takes any folder with a config.json for a whole model, so an adapter keeps its record here.
ADAPTER_RECORD = "sparsetext.json"


def read_native(config: Any) -> Native | None:
    record = getattr(config, "sparsetext", None)
    if record is None:
        return None
    try:
        if record["format"] > FORMAT:
            raise InputError(f"it has format {record['format']}, from a newer sparsetext. Upgrade sparsetext.")
        check_positive(temperature=float(record["temperature"]))
        return Native(check_model_alpha(record["alpha"]), float(record["temperature"]))
    except InputError as error:
        raise InputError(f"Cannot use the model's sparsetext record: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The model's sparsetext record, {record!r}, needs numbers for format, alpha and temperature. "
            "Correct it, or remove it and run `sparsetext calibrate`."
        ) from error


def enabled_native(config: Any) -> Native:
    """Of a model that has been through `enable_entmax`."""
    native = read_native(config)
    assert native is not None
    return native


def write_native(config: Any, native: Native) -> None:
    config.sparsetext = {"format": FORMAT, **native._asdict()}


def save_adapter_record(config: Any, folder: Path) -> None:
    if read_native(config):
        (folder / ADAPTER_RECORD).write_text(json.dumps({"sparsetext": config.sparsetext}, indent=2), encoding="utf-8")
