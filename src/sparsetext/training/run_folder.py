"""The folder of a training run, which remembers what the run is so that only the same run can resume it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from pydantic import JsonValue
from safetensors import SafetensorError
from torch.distributed.checkpoint import CheckpointException

from sparsetext.common import ranks
from sparsetext.common.errors import InputError, TrainingStopped, first_line
from sparsetext.common.folders import STAGING, check_unused, sole_writer
from sparsetext.models.folders import checkpoints, staged
from sparsetext.training.settings import TrainSettings

Identity = dict[str, JsonValue]  # what a resumed run must share with the run that it continues
_IDENTITY = "sparsetext-run.json"
_FORMAT = 1
# A run that began before a setting existed had its default.
_UNNAMED = TrainSettings(distribution="entmax").binding()


@contextmanager
def output_folder(out: str | Path, resume: bool | None = None) -> Iterator[Path]:
    """An unused folder that no other job can write to. `resume` is None for a job that is not a run."""
    folder = Path(out).expanduser()
    with ranks.on_the_first(sole_writer(folder)):
        is_run = resume is not None and (folder / _IDENTITY).is_file()
        if not (resume and is_run):
            fix = "add --resume to go on with it" if is_run else "empty it"
            check_unused(folder, f"Choose another --out, or {fix}.")
        ranks.gather(None)  # no rank may write before all have looked
        yield folder


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """A failure to write, on any rank, stops all ranks with one clear message."""
    cause = None
    try:
        yield
    # A full disk is a RuntimeError from torch.save, and a CheckpointException from a sharded model.
    except (OSError, RuntimeError, SafetensorError, CheckpointException) as error:
        cause = first_line(error)
    if cause := next(filter(None, ranks.gather(cause)), None):
        advice = f"Check that its disk has room. {how_to_resume(folder)}"
        raise TrainingStopped(f"Cannot write to {folder} ({cause}). {advice}")


def how_to_resume(folder: Path) -> str:
    saved = checkpoints(folder)
    return f"{saved[max(saved)]} is intact, and --resume goes on from it." if saved else "No checkpoint was saved."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / _IDENTITY
        self._stored: Identity | None = None
        # A chat template may print the date, and a resumed run must read the same tokens.
        self.started: date = ranks.gather(date.today())[0]
        if not file.is_file():
            return
        try:
            content = json.loads(file.read_text(encoding="utf-8"))
            self._stored = _UNNAMED | content["run"]
            is_newer = content["format"] > _FORMAT
            written = date.fromtimestamp(file.stat().st_mtime)
            self.started = date.fromisoformat(content["started"]) if "started" in content else written
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{file} is damaged, so this run cannot resume. Choose another --out.") from error
        if is_newer:
            raise InputError(f"The run in {path} was started by a newer sparsetext. Upgrade sparsetext to resume it.")

    @property
    def distribution(self) -> str | None:
        """The spec that the run began with, if it has begun."""
        if self._stored is None:
            return None
        return f"{self._stored['distribution']}:{self._stored.get('floor', self._stored['alpha'])}"

    def check(self, identity: Identity) -> None:
        stored = dict(self._stored or identity)
        if len({Path(str(run["model"])).expanduser().resolve() for run in (stored, identity)}) == 1:
            stored["model"] = identity["model"]
        changes = [
            f"other {name.replace('_', ' ')}"
            if name.endswith("data")
            else f"{name.replace('_', ' ')} {stored[name]}, not {value}"
            for name, value in identity.items()
            if stored.get(name, value) != value
        ]
        if changes:
            raise InputError(
                f"Cannot resume: the run in {self.path} had {'; '.join(changes)}. Repeat its settings, or change --out."
            )

    def claim(self, identity: Identity) -> None:
        with saving(self.path):
            if ranks.rank() == 0:
                shutil.rmtree(self.path / STAGING, ignore_errors=True)  # left by a kill in the middle of a save
                if self._stored is None:
                    content = {"format": _FORMAT, "started": self.started.isoformat(), "run": identity}
                    with staged(self.path) as staging:
                        (staging / _IDENTITY).write_text(json.dumps(content, indent=2), encoding="utf-8")
