"""The folder of a training run, which remembers what the run is so that only the same run can resume it."""

import json
import shutil
from pathlib import Path
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.models.folders import STAGING, check_unused, staged
from sparsetext.training.publish import saving

_IDENTITY = "sparsetext-run.json"
_FORMAT = 1


def check_folder(out: str | Path, resume: bool) -> Path:
    folder = Path(out).expanduser()
    is_run = (folder / _IDENTITY).is_file()
    if not (resume and is_run):
        check_unused(folder, f"Choose another --out, or {'add --resume to go on with it' if is_run else 'empty it'}.")
    ranks.gather(None)  # no rank may write before all have looked
    return folder


def check_identity(folder: Path, identity: dict[str, Any]) -> None:
    if not (folder / _IDENTITY).is_file():
        return
    try:
        content = json.loads((folder / _IDENTITY).read_text(encoding="utf-8"))
        stored, is_newer = {"distribution": "entmax", **content["run"]}, content["format"] > _FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / _IDENTITY} is damaged, so this run cannot resume. Choose another --out."
        ) from error
    if is_newer:
        raise InputError(f"The run in {folder} was started by a newer sparsetext. Upgrade sparsetext to resume it.")
    changes = [
        f"other {name.replace('_', ' ')}"
        if name.endswith("data")
        else f"{name.replace('_', ' ')} {stored[name]}, not {value}"
        for name, value in identity.items()
        if stored.get(name, value) != value
    ]
    if changes:
        raise InputError(
            f"Cannot resume: the run in {folder} had {'; '.join(changes)}. Repeat its settings, or change --out."
        )


def claim(folder: Path, identity: dict[str, Any]) -> None:
    with saving(folder):
        if ranks.rank() == 0:
            shutil.rmtree(folder / STAGING, ignore_errors=True)  # left by a kill in the middle of a save
            if not (folder / _IDENTITY).is_file():
                with staged(folder) as staging:
                    text = json.dumps({"format": _FORMAT, "run": identity}, indent=2)
                    (staging / _IDENTITY).write_text(text, encoding="utf-8")
