"""The record by which a checkpoint knows its distribution."""

import json
from pathlib import Path
from typing import Any

from sparsetext.common.checks import check_finite_value
from sparsetext.common.errors import InputError
from sparsetext.decoding.families import NATIVE
from sparsetext.ops.distribution import Distribution

FORMAT = 2  # format 1 names no distribution, and means entmax
# `transformers` takes any folder with a config.json for a whole model, so an adapter keeps its record here.
ADAPTER_SETTINGS = "sparsetext.json"
SAMPLING_CODE = "custom_generate/generate.py"


def read_native(config: Any) -> Distribution | None:
    """The distribution that a model was calibrated or trained for."""
    record = getattr(config, "sparsetext", None)
    if record is None:
        return None
    try:
        if record["format"] > FORMAT:
            raise InputError(f"it has format {record['format']}, from a newer sparsetext. Upgrade sparsetext.")
        name = record["distribution"] if record["format"] > 1 else "entmax"
        if not (kind := name in NATIVE and NATIVE[name].distribution):
            raise InputError(f"it names the distribution {name!r}, which this version lacks. Upgrade sparsetext.")
        return kind(check_finite_value(record[kind.parameter]), float(record["temperature"]))
    except InputError as error:
        raise InputError(f"Cannot use the model's sparsetext record: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The model's sparsetext record, {record!r}, needs numbers for format, temperature, and alpha or floor; "
            "format 2 also names its distribution. Correct it, or remove it and run `sparsetext calibrate`."
        ) from error


def enabled_native(config: Any) -> Distribution:
    """Of a model that has been through `enable`."""
    native = read_native(config)
    assert native is not None
    return native


def write_native(config: Any, native: Distribution) -> None:
    named = {"distribution": native.name} if native.record_format > 1 else {}
    config.sparsetext = {"format": native.record_format, **named, **native.settings}


def save_adapter_record(config: Any, folder: Path) -> None:
    if read_native(config):
        (folder / ADAPTER_SETTINGS).write_text(
            json.dumps({"sparsetext": config.sparsetext}, indent=2), encoding="utf-8"
        )
    else:  # it has been made plain, and may be saved over its own folder
        (folder / ADAPTER_SETTINGS).unlink(missing_ok=True)
