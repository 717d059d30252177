"""How the rating pages and their metrics hold up: `python -m benchmarks.rating raters | coverage | form FILE...`."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
from scipy.special import ndtr, ndtri

import sparsetext
from benchmarks.timing import row
from sparsetext.rating.blindness import classify
from sparsetext.rating.items import Items
from sparsetext.rating.judgements import Judgements, huse_with_intervals, mean_with_interval
from sparsetext.studies.folder import read_result

RATERS = 50
BASE_MODEL, CHAT_MODEL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
DESIGNS = (2, 10, 1), (5, 30, 2), (10, 100, 3), (40, 100, 5)  # raters, prompts, ratings of a text
SPREAD = 0.5  # of raters' tastes and of prompts, where one answer's noise is 1
SHARES, STEPS = (0.02, 0.1, 0.5, 0.9), np.arange(-2, 3)  # the last are the borders between the six ratings


def _visit(server: HTTPConnection, path: str, times: list[float], **form: object) -> tuple[str, str]:
    """A page's time includes saving the answer that leads to it."""
    start, kind = time.perf_counter(), {"Content-Type": "application/x-www-form-urlencoded"}
    server.request("POST" if form else "GET", path, urlencode(form) or None, kind)
    response = server.getresponse()
    text = response.read().decode()
    if response.status == 303:
        path, text = _visit(server, response.headers["Location"], [])
    assert response.status in (200, 303), text
    times.append(time.perf_counter() - start)
    return path, text


def raters(folder: Path) -> None:
    """Made-up raters start together and give 20 answers each, about one a second or with no pause at all."""
    data = [{"id": n, "prompt": f"Prompt {n} " * 30, "reference": f"True {n} " * 20} for n in range(100)]
    for system in range(5):
        texts = "".join(f"{n},{f'{system} {n} ' * 20}\n" for n in range(100))
        (folder / f"{system}.csv").write_text("id,text\n" + texts)
    systems = {n: {"texts": folder / f"{n}.csv"} for n in range(5)}
    sparsetext.study({"data": data, "prompts": 100, "judge": "none", "systems": systems}, folder / "out")
    command = [sys.executable, "-m", "sparsetext", "rate", str(folder / "out"), "--port", "0"]
    environment = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout
        join, owner = (urlsplit(process.stdout.readline().split()[-1]) for _ in range(2))

        def rater(number: int, pause: float, times: list[float]) -> int:
            server, draw, real = HTTPConnection(join.netloc), np.random.default_rng(number), 0
            link = f"{join.path}?workerId=w{number}-{pause}"
            ticket = re.findall(r'name="ticket" value="(\w+)"', _visit(server, link, times)[1])[0]
            path, text = _visit(server, link, times, ticket=ticket)
            for _ in range(20):
                time.sleep(pause * draw.uniform(0.5, 1.5))
                real += "checks that you are reading" not in text
                path, text = _visit(server, path, times, answer=3)
            return real

        try:
            given = 0
            _visit(HTTPConnection(join.netloc), join.path, [])
            print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
            for pause, pace in (1, "an answer a second"), (0, "no pause"):
                times: list[float] = []
                with ThreadPoolExecutor(RATERS) as pool:
                    given += sum(pool.map(partial(rater, pause=pause, times=times), range(RATERS)))
                kept = _visit(HTTPConnection(join.netloc), f"{owner.path}/ratings.csv", [])[1].count(",typicality,")
                label = f"`rate`, {RATERS} raters, {pace}: 95% of pages ({given - kept} of {given} answers lost)"
                row(label, 1e3 * float(np.percentile(times, 95)), "the limit", 200, at_most=1)
        finally:
            process.kill()


def _opinions(draw: np.random.Generator, raters: int, prompts: int, each: int) -> Judgements:
    """On one text for each prompt, around 0. Every rater gets as many."""
    owners = np.concatenate([(start + np.arange(each)) % raters for start in draw.permutation(prompts)])
    about = np.repeat(np.arange(prompts), each)
    values = draw.normal(0, SPREAD, raters)[owners] + draw.normal(0, SPREAD, prompts)[about]
    return Judgements(owners, about, values + draw.normal(size=len(about)), np.ones(len(about), bool))


def _mean_coverage(design: tuple[int, int, int], centre: float, borders: np.ndarray, runs: int = 1000) -> str:
    """An answer is the number of borders that an opinion passes, so the true mean is known."""
    draw, truth, covered = np.random.default_rng(0), ndtr((centre - borders) / np.sqrt(1 + 2 * SPREAD**2)).sum(), 0
    for _ in range(runs):
        made = _opinions(draw, *design)
        answers = made._replace(values=np.digitize(made.values + centre, borders))
        low, high = mean_with_interval(answers, 0, len(borders))[1]
        covered += low <= truth <= high
    return f"{covered / runs:.1%}"


def _huse_coverage(design: tuple[int, int, int], apart: float, runs: int = 100) -> str:
    """The truth is the metric's mean over the runs. Raters differ in how much they dislike generated text."""
    if design not in DESIGNS[1:3]:  # the first has too few prompts, and the last takes long
        return "–"
    draw, trials = np.random.default_rng(0), []
    for _ in range(runs):
        sides = [_opinions(draw, *design) for _ in range(2)]
        sides[0].on_generated[:] = False
        made = Judgements(*map(np.concatenate, zip(*sides, strict=True)))
        answers = made._replace(values=1.0 + np.digitize(made.values - apart * made.on_generated, STEPS))
        trials.append(huse_with_intervals(answers, dict(enumerate(draw.normal([0, apart], size=(design[1], 2))))))
    truths = {key: np.mean([values[key] for values, _ in trials]) for key in trials[0][0]}
    return ", ".join(
        f"{np.mean([bounds[key][0] <= truth <= bounds[key][1] for _, bounds in trials]):.0%}"
        for key, truth in truths.items()
    )


def coverage(_: Path) -> None:
    """How often a 95% interval holds the truth, over made-up raters and prompts."""
    scale, cases = np.sqrt(1 + 2 * SPREAD**2), dict[str, Callable[[tuple[int, int, int]], str]]()
    for share in SHARES:
        cases[f"a win rate of {share}"] = partial(_mean_coverage, centre=scale * ndtri(share), borders=np.zeros(1))
    for name, centre in ("in the middle", 0), ("near 6", 3):
        cases[f"a mean rating {name}"] = partial(_mean_coverage, centre=centre, borders=STEPS)
    for name, apart in ("alike", 0), ("far apart", 2):
        cases[f"HUSE, -Q and -D of texts {name}"] = partial(_huse_coverage, apart=apart)
    print("| raters, prompts, ratings of a text |", *(f"{', '.join(map(str, design))} |" for design in DESIGNS))
    print("|---|" + "--:|" * len(DESIGNS))
    for name, case in cases.items():
        print(f"| {name} |", *(f"{case(design)} |" for design in DESIGNS), flush=True)


def form(folder: Path, *files: str) -> None:
    """How often form alone picks the reference: as the texts were written, and as raters see them."""
    print("| data | decoder | prompts | as written | as shown | p | strongest cue | warned |\n" + "|---" * 8 + "|")
    for file in map(Path, files):
        model = CHAT_MODEL if "messages" in file.name else BASE_MODEL
        systems = {"model": {"model": model, "decoder": ["min-p:0.1", "top-p:0.95"]}}
        plan = {"data": file, "prompts": 100, "max-new-tokens": 40, "judge": "none", "systems": systems}
        result = sparsetext.study(plan, folder / file.name)
        stored = read_result(folder / file.name)
        items = Items(stored)
        by_decoder = itertools.groupby(stored.samples, lambda sample: sample.decoder)
        for setting, (_, texts) in zip(result["rows"], by_decoder, strict=True):
            written = classify([((sample.reference or "").strip(), sample.text.strip()) for sample in texts])
            shown, is_warned = items.blindness.guesses[setting["name"]], setting["name"] in items.blindness.exposed
            cells = f"{len(items.prompts)} | {written.accuracy:.0%} | {shown.accuracy:.0%} | {shown.p_value:.3f}"
            print(f"| {file.name} | {setting['decoder']} | {cells} | {shown.cue} | {is_warned} |", flush=True)


if __name__ == "__main__":
    parts: dict[str, Callable[..., None]] = {"raters": raters, "coverage": coverage, "form": form}
    with tempfile.TemporaryDirectory() as scratch:
        parts[sys.argv[1]](Path(scratch), *sys.argv[2:])
