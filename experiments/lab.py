"""What the recipes share: their flags, and commands whose work is done only once."""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from sparsetext import cli

RESULTS = Path(__file__).parent / "results"
_STORY_END = "<|endoftext|>"

Result = dict[str, Any]


@dataclass
class Lab:
    recipe: str
    size: str
    data: Path
    jobs: int
    precision: str

    @classmethod
    def from_flags(cls, recipe: str, description: str | None, sizes: Sequence[str] = ("small", "paper")) -> "Lab":
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--size", choices=sizes, default="small", help="for 2 cores, or for a GPU")
        parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the small size's corpora")
        parser.add_argument("--jobs", type=int, default=1, help="runs side by side, which share the cores")
        parser.add_argument("--precision", default="bf16", help="fp32 is faster where the hardware lacks bf16")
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
        path = self.data / f"wikitext-2-raw/wiki.{name}.raw"
        return f"--data {shlex.quote(str(path))}"

    def from_folder(self, name: str) -> str:
        """A corpus, as a study's file names it."""
        return os.path.relpath(self.data / name, self.folder)

    def stories(self, held_out: int) -> tuple[Path, Path]:
        """The training text, and the last stories as records."""
        stories = (self.data / "tinystories/tinystories_part.txt").read_text(encoding="utf-8").split(_STORY_END)
        train, test = self.folder / "train.txt", self.folder / "held-out.json"
        self.folder.mkdir(parents=True, exist_ok=True)
        train.write_text(_STORY_END.join(stories[:-held_out]), encoding="utf-8")
        test.write_text(json.dumps([{"text": s.strip()} for s in stories[-held_out:] if s.strip()]), encoding="utf-8")
        return train, test

    def study(self, name: str, plan: Result) -> Result:
        """On the first prompts of the data, from which the committed results were made."""
        file = self.folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump({**plan, "order": "file"}, sort_keys=False), encoding="utf-8")
        return self.measure(name, f"study {file} --out {self.folder / name}")

    def train(self, name: str, flags: str) -> Path:
        # Dropout is slow on a CPU, and has little to prevent within one epoch.
        budget = "--batch-size 2 --no-dropout" if self.small else ""
        out = self.folder / name
        self.record(f"{name}.train", f"train {budget} {flags} --precision {self.precision} --out {out} --resume", out)
        return out

    def measure(self, name: str, command: str) -> Result:
        return self.record(name, f"{command} --json")

    def record(self, name: str, command: str, model: Path | None = None) -> Result:
        """Run the command unless it has run, and keep its result."""
        raw = self.folder / f"{name}.json"
        if not raw.exists():
            printed = json.dumps(_trained(command, model)) if model else _run(command)
            raw.parent.mkdir(parents=True, exist_ok=True)
            raw.with_suffix(".part").write_text(printed, encoding="utf-8")
            raw.with_suffix(".part").replace(raw)
        stored = json.loads(raw.read_text(encoding="utf-8"))
        self.keep(name, result := {"command": f"sparsetext {' '.join(command.split())}", **stored})
        return result

    def kept(self, name: str) -> Result:
        return json.loads((self.folder / f"{name}.json").read_text(encoding="utf-8"))

    def keep(self, name: str, result: Any) -> None:
        kept = RESULTS / self.size / self.recipe / f"{name}.json"
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(result, separators=(",", ":")) + "\n", encoding="utf-8")

    def each(self, work: Callable[["Lab", Any], Any], items: Iterable[Any]) -> list[Any]:
        if self.jobs == 1:
            return [work(self, item) for item in items]
        os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // self.jobs))
        with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
            return list(pool.map(partial(work, self), items))


def read_records(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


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


def _trained(command: str, model: Path) -> Result:
    """The model's summary, and the processor time of the whole command unless that was resumed."""
    is_resumed, start = model.exists(), time.process_time()
    _run(command)
    summary = json.loads((model / "sparsetext-summary.json").read_text(encoding="utf-8"))
    return {**summary, "cpu_seconds": None if is_resumed else round(time.process_time() - start, 1)}
