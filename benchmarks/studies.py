"""What a study costs: `python -m benchmarks.studies [study] [quality] [decoders] [scaling] [checking] [served]`."""

import json
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch
from transformers import AutoTokenizer

import sparsetext
from benchmarks.timing import in_new_process, race, resident_megabytes, row, seconds
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.studies.folder import read_samples, write_lines
from sparsetext.studies.study import run_study

MODEL, JUDGE = "distilbert/distilgpt2", "openai-community/gpt2"
DECODERS = ["floormax:0.01", "min-p:0.1", "top-p:0.9"]
CURVES = {"floormax": (0.003, 0.03, 0.1), "min-p": (0.02, 0.1, 0.3), "top-p": (0.95, 0.8, 0.5), "top-k": (50, 10, 3)}
NEW_TOKENS = 40
PLACES = 16


def _study(prompts: int, decoders: list[str] = DECODERS) -> str:
    data = Path(tempfile.mkdtemp(dir=SCRATCH.name), "text.txt")
    data.write_text(training_and_held_out()[0], encoding="utf-8")
    plan: dict[str, Any] = {"data": data, "prompts": prompts, "max-new-tokens": NEW_TOKENS, "prefix-words": 20}
    out = str(data.with_name("out"))
    sparsetext.study(
        plan | {"judge": JUDGE, "encoder": "none", "systems": {"one": {"model": MODEL, "decoder": decoders}}}, out
    )
    return out


@torch.no_grad()
def _judge_barely(texts_by_prompt: dict[str, list[str]]) -> None:
    judge, tokenizer = sparsetext.load(JUDGE)
    tokenizer.pad_token = tokenizer.eos_token
    for prompt, texts in texts_by_prompt.items():
        batch = tokenizer([prompt + text for text in texts], padding=True, return_tensors="pt")
        kept = batch.input_ids.shape[1] - len(tokenizer(prompt).input_ids) + 1
        judge(**batch, logits_to_keep=kept, use_cache=False).logits.log_softmax(-1)


def study() -> None:
    """The bare work is `generate`, `evaluate` and the judge's forward passes, each loading its model once."""
    samples = read_samples(Path(_study(48)))
    cases = samples[:48]

    @torch.no_grad()
    def bare() -> None:
        model = sparsetext.load(MODEL)
        for decoder in DECODERS:
            sparsetext.generate(model, [c.prompt for c in cases], decoder=decoder, max_new_tokens=NEW_TOKENS, seed=0)
        sparsetext.evaluate(model, [{"prompt": c.prompt, "completion": c.reference} for c in cases], decoders=DECODERS)
        _judge_barely({c.prompt: [c.reference, *(s.text for s in samples[n::48])] for n, c in enumerate(cases)})

    times = race({"ours": partial(_study, 48), "peer": bare}, 1)
    row(
        "`study`, 3 decoders × 48 prompts", times["ours"] / 1e3, "its bare work", times["peer"] / 1e3, "s", at_most=1.15
    )


def quality() -> None:
    """Whole studies of given texts: with the default judges, and with the judge alone."""
    tokenizer = AutoTokenizer.from_pretrained(JUDGE)
    tokens = tokenizer(training_and_held_out()[0][:200_000], verbose=False).input_ids
    stretches = (tokenizer.decode(tokens[start : start + 60]) for start in range(0, len(tokens), 60))
    texts = {next(stretches)[:100]: [next(stretches) for _ in range(4)] for _ in range(32)}
    systems = {}
    for number in range(4):
        systems[number] = {"texts": Path(SCRATCH.name, f"texts-{number}.jsonl")}
        write_lines(systems[number]["texts"], ({"id": n, "text": t[number]} for n, t in enumerate(texts.values())))
    plan = {"data": [{"id": n, "prompt": prompt} for n, prompt in enumerate(texts)], "systems": systems}
    works = {
        "ours": partial(_without_page, plan),
        "a study with the judge alone": partial(_without_page, plan | {"judge": JUDGE, "encoder": "none"}),
        "the judge's bare forward passes": partial(_judge_barely, texts),
    }
    times = race(works, 1)
    ours = times.pop("ours") / 1e3
    for peer, taken in times.items():
        row("`quality` of 128 texts of 60 tokens", ours, peer, taken / 1e3, "s", at_most=1.2)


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
            "judge": "none",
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
    """Two systems of five seeds, with solutions of about 25 words."""
    draw, words = np.random.default_rng(0), training_and_held_out()[0].split()

    def solution(answer: int) -> str:
        start = draw.integers(len(words) - 25)
        return f"{' '.join(words[start : start + 25])} #### {answer + draw.integers(2)}"

    folder.mkdir()
    write_lines(folder / "data.jsonl", ({"id": n, "prompt": f"What is {n}?", "answer": n} for n in range(prompts)))
    for name in "ab":
        write_lines(folder / f"{name}.jsonl", ({"id": n // 5, "text": solution(n // 5)} for n in range(5 * prompts)))
    systems = {name: {"texts": folder / f"{name}.jsonl"} for name in "ab"}
    return {"data": folder / "data.jsonl", "prompts": prompts, "check": "number", "systems": systems}


def _without_page(plan: dict[str, Any]) -> None:
    """The page takes the same time for any number of samples, which would flatter a ratio."""
    run_study(plan, tempfile.mkdtemp(dir=SCRATCH.name), with_page=False)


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
            times = race({"ours": partial(_without_page, plan | {"judge": "none", "systems": systems}), **works}, 1)
        finally:
            server.terminate()
    ours = times.pop("ours") / 1e3
    label = f"a served system, {len(prompts)} requests to {PLACES} places"
    row(label, ours, "the server's best", min(times.values()) / 1e3, "s", at_most=1.11)


SCRATCH = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for part in study, quality, decoders, scaling, checking, served:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
