"""What the recipes share: their flags, and commands whose work is done only once."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sparsetext import cli

RESULTS = Path(__file__).parent / "results"
SUPPORT = 1400  # about what calibrated entmax 1.2 keeps on WikiText-2
_QUOTES_THE_CORPUS = {"prompts", "texts", "samples", "personas", "conversations"}

Result = dict[str, Any]


@dataclass
class Lab:
    recipe: str
    size: str
    data: Path
    jobs: int
    precision: str

    @classmethod
    def from_flags(cls, recipe: str, description: str | None) -> "Lab":
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--size", choices=["small", "paper"], default="small", help="for 2 cores, or for a GPU")
        parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the small size's corpora")
        parser.add_argument("--jobs", type=int, default=1, help="runs side by side, which share the cores")
        parser.add_argument("--precision", default="fp32", help="bf16 is faster where the hardware has it")
        return cls(recipe, **vars(parser.parse_args()))

    @property
    def small(self) -> bool:
        return self.size == "small"

    @property
    def folder(self) -> Path:
        return Path("runs") / self.size / self.recipe

    def wikitext(self, split: str) -> str:
        if not self.small:
            return f"--data Salesforce/wikitext:wikitext-2-raw-v1 --split {split}"
        name = {"train": "train.prefix", "validation": "valid", "test": "test"}[split]
        return self.file(f"wikitext-2-raw/wiki.{name}.raw")

    def file(self, name: str) -> str:
        return f"--data {shlex.quote(str(self.data / name))}"

    def train(self, name: str, flags: str) -> Path:
        # Dropout is slow on a CPU, and has little to prevent within one epoch.
        budget = "--batch-size 2 --no-dropout" if self.small else ""
        out = self.folder / name
        self.record(f"{name}.train", f"train {budget} {flags} --precision {self.precision} --out {out} --resume", out)
        return out

    def calibrate(self, model: Path, flags: str) -> Path:
        out = model.with_name(f"{model.name}-calibrated")
        self.record(f"{out.name}.train", f"calibrate {model} {flags} --out {out}", out)
        return out

    def measure(self, name: str, command: str) -> Any:
        return self.record(name, f"{command} --json")

    def record(self, name: str, command: str, model: Path | None = None) -> Any:
        """Run the command unless it has run, and keep its result, with no corpus text, under `results`."""
        raw = self.folder / f"{name}.jsonl"
        if not raw.exists():
            printed = "" if model and (model / "config.json").exists() else _run(command)
            if model:
                printed = json.dumps(json.loads((model / "sparsetext-summary.json").read_text(encoding="utf-8")))
            raw.parent.mkdir(parents=True, exist_ok=True)
            raw.with_suffix(".part").write_text(printed, encoding="utf-8")
            raw.with_suffix(".part").replace(raw)
        results = [
            {"command": f"sparsetext {' '.join(command.split())}", **json.loads(line, object_hook=_without_text)}
            for line in raw.read_text(encoding="utf-8").splitlines()
        ]
        kept = RESULTS / self.size / self.recipe / f"{name}.json"
        kept.parent.mkdir(parents=True, exist_ok=True)
        result = results if command.startswith("self-play") else results[0]
        kept.write_text(json.dumps(result, separators=(",", ":")) + "\n", encoding="utf-8")
        return result

    def each(self, work: Callable[["Lab", Any], Any], items: Iterable[Any]) -> list[Any]:
        if self.jobs == 1:
            return [work(self, item) for item in items]
        os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // self.jobs))
        with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
            return list(pool.map(partial(work, self), items))


def decoder_flags(specs: Iterable[str]) -> str:
    return " ".join(f"--decoder {spec}" for spec in specs)


def winners(tuned: Result) -> list[str]:
    return [row["decoder"] for row in tuned["decoders"]]


def _run(command: str) -> str:
    print(f"$ sparsetext {command}", file=sys.stderr, flush=True)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            cli.main(shlex.split(command))
        except SystemExit as end:
            if end.code:
                raise
    return printed.getvalue()


def _without_text(entry: Result) -> Result:
    return {key: value for key, value in entry.items() if key not in _QUOTES_THE_CORPUS}
