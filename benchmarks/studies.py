"""What a study and the rating pages cost: `python -m benchmarks.studies [study] [decoders] [scaling] [raters]`."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import torch
from transformers import AutoTokenizer

import sparsetext
from benchmarks.timing import in_new_process, race, resident_megabytes, row, seconds
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.studies.folder import read_samples, write_lines
from sparsetext.studies.plan import read_plan
from sparsetext.studies.run import run_study

MODEL, JUDGE = "distilbert/distilgpt2", "openai-community/gpt2"
DECODERS = ["floormax:0.01", "min-p:0.1", "top-p:0.9"]
CURVES = {"floormax": (0.003, 0.03, 0.1), "min-p": (0.02, 0.1, 0.3), "top-p": (0.95, 0.8, 0.5), "top-k": (50, 10, 3)}
NEW_TOKENS, RATERS = 40, 50
PLACES = 16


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


def decoders() -> None:
    """Prompts of 300 tokens and 6 new ones, where reading the prompts is most of the work."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(training_and_held_out()[0][:100_000], verbose=False).input_ids
    stretches = [tokens[start : start + 306] for start in range(0, 32 * 306, 306)]
    data = [
        {"prompt": tokenizer.decode(each[:300]), "reference": tokenizer.decode(each[300:]) + "."} for each in stretches
    ]
    twelve = [f"{family}:{value}" for family, values in CURVES.items() for value in values]

    def run(specs: list[str]) -> None:
        plan = {
            "data": data,
            "prompts": 32,
            "max-new-tokens": 6,
            "systems": {"one": {"model": MODEL, "decoder": specs}},
        }
        sparsetext.study(plan, tempfile.mkdtemp(dir=SCRATCH.name))

    _study(2, twelve[::3])
    one, all_twelve = (seconds(partial(run, specs)) for specs in (["min-p:0.1"], twelve))
    row("`study`, 12 decoders, 32 prompts of 300 tokens", all_twelve, "one decoder", one, "s", at_most=3)


def _cost(prompts: int) -> tuple[float, float]:
    _study(2, decoders=DECODERS[:1])
    taken = []
    peak = resident_megabytes(lambda: taken.append(seconds(partial(_study, prompts, decoders=DECODERS[:1]))))[1]
    return taken[0], peak


def scaling() -> None:
    small, large = (in_new_process(_cost, prompts) for prompts in (16, 160))
    row("`study`, 160 prompts", large[0], "16 prompts", small[0], "s", at_most=11)
    row("its peak memory", large[1], "16 prompts", small[1], "MB", at_most=1.2)


def _task_of_given_texts(folder: Path, prompts: int) -> dict[str, Any]:
    """Two systems of five seeds, with solutions of about 50 words."""
    draw, words = np.random.default_rng(0), training_and_held_out()[0].split()

    def solution(answer: int) -> str:
        start = draw.integers(len(words) - 50)
        return f"{' '.join(words[start : start + 50])} #### {answer + draw.integers(2)}"

    folder.mkdir()
    write_lines(folder / "data.jsonl", ({"id": n, "prompt": f"What is {n}?", "answer": n} for n in range(prompts)))
    for name in "ab":
        write_lines(folder / f"{name}.jsonl", ({"id": n // 5, "text": solution(n // 5)} for n in range(5 * prompts)))
    systems = {name: {"texts": folder / f"{name}.jsonl"} for name in "ab"}
    return {"data": folder / "data.jsonl", "prompts": prompts, "check": "number", "systems": systems}


def _without_page(plan: dict[str, Any]) -> None:
    """The page takes the same time for any number of samples, which would flatter a ratio."""
    run_study(read_plan(plan), Path(tempfile.mkdtemp(dir=SCRATCH.name)))


def checking() -> None:
    plans = [_task_of_given_texts(Path(SCRATCH.name, str(prompts)), prompts) for prompts in (10, 1000, 10_000)]
    _, small, large = (seconds(partial(_without_page, plan)) for plan in plans)
    row("checking and summarising 100,000 stored samples", large, "10,000", small, "s", at_most=11)


def served() -> None:
    """The server's best is the faster of two bare clients, which keep 16 and 32 requests under way."""
    prompts, length = [f"Story number {number} begins with" for number in range(160)], 16
    command = [sys.executable, "-m", "sparsetext", "serve", MODEL, "--port", "0", "--batch-size", str(PLACES)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stderr if (found := re.search(r"at (http://\S+/v1)", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()

            def ask(prompt: str) -> None:
                body = {"model": MODEL, "prompt": prompt, "decoder": "greedy", "max_tokens": length}
                with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
                    connection.request(
                        "POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"}
                    )
                    assert connection.getresponse().status == 200

            def bare(clients: int) -> None:
                with ThreadPoolExecutor(clients) as pool:
                    list(pool.map(ask, prompts))

            systems = {"served": {"url": url, "model": MODEL, "decoder": "greedy"}}
            plan = {"data": [{"prompt": p} for p in prompts], "prompts": len(prompts), "max-new-tokens": length}
            works = {clients: partial(bare, clients) for clients in (PLACES, 2 * PLACES)}
            times = race({"ours": partial(_without_page, plan | {"systems": systems}), **works}, 1)
        finally:
            server.terminate()
    ours = times.pop("ours") / 1e3
    label = f"a served system, {len(prompts)} requests to {PLACES} places"
    row(label, ours, "the server's best", min(times.values()) / 1e3, "s", at_most=1.11)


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
    for part in study, decoders, scaling, checking, served, raters:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
