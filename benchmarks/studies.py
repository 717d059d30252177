"""What a study and the rating pages cost: `python -m benchmarks.studies [study] [scaling] [raters]`."""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import torch

import sparsetext
from benchmarks.timing import in_new_process, race, resident_megabytes, row, seconds
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.studies.folder import read_samples

MODEL, JUDGE = "distilbert/distilgpt2", "openai-community/gpt2"
DECODERS = ["floormax:0.01", "min-p:0.1", "top-p:0.9"]
NEW_TOKENS, RATERS = 40, 50


def _study(prompts: int, decoders: list[str] = DECODERS) -> str:
    data = Path(tempfile.mkdtemp(dir=SCRATCH.name), "text.txt")
    data.write_text(training_and_held_out()[0], encoding="utf-8")
    plan: dict[str, Any] = {"data": data, "prompts": prompts, "max-new-tokens": NEW_TOKENS, "prefix-words": 20}
    out = str(data.with_name("out"))
    sparsetext.study(plan | {"judge": JUDGE, "systems": {"one": {"model": MODEL, "decoder": decoders}}}, out)
    return out


def study() -> None:
    """The bare work is `generate`, `evaluate` and the judge's forward passes, each loading its model once."""
    samples = read_samples(Path(_study(48)))
    cases = samples[:48]

    @torch.no_grad()
    def bare() -> None:
        model = sparsetext.load(MODEL)
        for decoder in DECODERS:
            sparsetext.generate(model, [c["prompt"] for c in cases], decoder=decoder, max_new_tokens=NEW_TOKENS, seed=0)
        sparsetext.evaluate(
            model, [{"prompt": c["prompt"], "completion": c["reference"]} for c in cases], decoders=DECODERS
        )
        judge, tokenizer = sparsetext.load(JUDGE)
        tokenizer.pad_token = tokenizer.eos_token
        for number, case in enumerate(cases):
            texts = [case["reference"], *(sample["text"] for sample in samples[number::48])]
            batch = tokenizer([case["prompt"] + text for text in texts], padding=True, return_tensors="pt")
            kept = batch.input_ids.shape[1] - len(tokenizer(case["prompt"]).input_ids) + 1
            judge(**batch, logits_to_keep=kept, use_cache=False).logits.log_softmax(-1)

    times = race({"ours": partial(_study, 48), "peer": bare}, 1)
    row(
        "`study`, 3 decoders × 48 prompts", times["ours"] / 1e3, "its bare work", times["peer"] / 1e3, "s", at_most=1.15
    )


def _cost(prompts: int) -> tuple[float, float]:
    _study(2, decoders=DECODERS[:1])
    taken = []
    peak = resident_megabytes(lambda: taken.append(seconds(partial(_study, prompts, decoders=DECODERS[:1]))))[1]
    return taken[0], peak


def scaling() -> None:
    small, large = (in_new_process(_cost, prompts) for prompts in (16, 160))
    row("`study`, 160 prompts", large[0], "16 prompts", small[0], "s", at_most=11)
    row("its peak memory", large[1], "16 prompts", small[1], "MB", at_most=1.2)


def _visit(door: HTTPConnection, path: str, times: list[float], **form: Any) -> tuple[str, str]:
    """A page's time includes saving the answer that leads to it."""
    start, kind = time.perf_counter(), {"Content-Type": "application/x-www-form-urlencoded"}
    door.request("POST" if form else "GET", path, urlencode(form) or None, kind)
    response = door.getresponse()
    text = response.read().decode()
    if response.status == 303:
        path, text = _visit(door, response.headers["Location"], [])
    assert response.status in (200, 303), text
    times.append(time.perf_counter() - start)
    return path, text


def raters() -> None:
    """Made-up raters start together and give 20 answers each, about one a second or with no pause at all."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    data = [{"id": n, "prompt": f"Prompt {n} " * 30, "reference": f"True {n} " * 20} for n in range(100)]
    for system in range(5):
        (folder / f"{system}.csv").write_text(
            "id,text\n" + "".join(f"{n},{f'{system} {n} ' * 20}\n" for n in range(100))
        )
    sparsetext.study(
        {"data": data, "prompts": 100, "systems": {n: {"texts": folder / f"{n}.csv"} for n in range(5)}}, folder / "out"
    )
    command = [sys.executable, "-m", "sparsetext", "rate", str(folder / "out"), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        join, owner = (urlsplit(server.stdout.readline().split()[-1]) for _ in range(2))

        def rater(number: int, pause: float, times: list[float]) -> int:
            door, draw, real = HTTPConnection(join.netloc), np.random.default_rng(number), 0
            ticket = re.findall(r'name="ticket" value="(\w+)"', _visit(door, join.path, times)[1])[0]
            path, text = _visit(door, join.path, times, ticket=ticket)
            for _ in range(20):
                time.sleep(pause * draw.uniform(0.5, 1.5))
                real += "checks that you are reading" not in text
                path, text = _visit(door, path, times, answer=3)
            return real

        given = 0
        _visit(HTTPConnection(join.netloc), join.path, [])
        for pause, pace in (1, "an answer a second"), (0, "no pause"):
            with ThreadPoolExecutor(RATERS) as pool:
                given += sum(pool.map(partial(rater, pause=pause, times=(times := [])), range(RATERS)))
            kept = _visit(HTTPConnection(join.netloc), f"{owner.path}/ratings.csv", [])[1].count(",typicality,")
            label = f"`rate`, {RATERS} raters, {pace}: 95% of pages ({given - kept} answers lost)"
            row(label, 1e3 * float(np.percentile(times, 95)), "the limit", 200, at_most=1)
        server.kill()


SCRATCH = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for part in study, scaling, raters:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
