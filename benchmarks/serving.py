"""`sparsetext serve` beside `transformers serve`: `python -m benchmarks.serving [PART...]`. Run nothing beside it."""

import argparse
import asyncio
import itertools
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import openai
import psutil

from benchmarks.timing import row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32
OURS = "floormax:2e-5", "entmax:1.2@2.4"
TOPICS = "rivers", "a lighthouse", "the first trains", "how bread is made", "an old library in winter"
# Most steps lie inside a string, where a mask costs the most.
_TEXTS = {"type": "array", "items": {"type": "string", "minLength": 40}, "minItems": 3}
_ESSAY = {"type": "object", "properties": {"title": {"type": "string"}, "paragraphs": _TEXTS}}
SCHEMA = {"name": "essay", "schema": _ESSAY | {"required": ["title", "paragraphs"], "additionalProperties": False}}
_numbers = itertools.count()


@contextmanager
def started(program: str, *flags: str) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    where = "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"
    command = [str(Path(sys.executable).with_name(program)), "serve", MODEL, *where, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            url = f"http://127.0.0.1:{port}/v1"
            openai.OpenAI(base_url=url, api_key="none", max_retries=30).models.list()
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


async def _ask(client: openai.AsyncOpenAI, length: int, fields: dict[str, Any]) -> tuple[float, int]:
    """Seconds to the first text, and the tokens written. No two prompts are the same."""
    number = next(_numbers)
    start = time.perf_counter()
    first = None
    written = 0
    turns: Any = [{"role": "user", "content": f"Write long essay number {number}, on {TOPICS[number % len(TOPICS)]}."}]
    options: Any = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": length, **fields}
    async for chunk in await client.chat.completions.create(model=MODEL, messages=turns, **options):
        if first is None and chunk.choices and (chunk.choices[0].delta.content or chunk.choices[0].finish_reason):
            first = time.perf_counter() - start
        written = chunk.usage.completion_tokens if chunk.usage else written
    assert first is not None
    return first, written


def burst(url: str, clients: int, length: int, **fields: Any) -> tuple[float, float]:
    """Milliseconds for each token written, and the median to a first one, when all clients ask at once."""

    async def together() -> tuple[float, float]:
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            start = time.perf_counter()
            firsts, counts = zip(
                *await asyncio.gather(*(_ask(client, length, fields) for _ in range(clients))), strict=True
            )
            return 1e3 * (time.perf_counter() - start) / sum(counts), 1e3 * statistics.median(firsts)

    return asyncio.run(together())


def settled_burst(url: str, clients: int, fields: dict[str, Any]) -> tuple[float, float]:
    """After a short request, as a server that has been idle is slow at first, and the last one may still be busy."""
    burst(url, 1, 2, **fields)
    time.sleep(0.1)
    return burst(url, clients, NEW_TOKENS, **fields)


def speed() -> None:
    """The peer is, for each metric, the better of stock's two modes. All take turns."""
    top_p = {"temperature": 1.0, "top_p": 0.9}
    for dtype in OPTIONS.dtypes:
        with ExitStack() as stack:
            ours = stack.enter_context(started("sparsetext", "--dtype", dtype))[0]
            modes = {"plain": (), "batching": ("--continuous-batching", "--cb-num-blocks", "64")}
            stock = {m: stack.enter_context(started("transformers", "--dtype", dtype, *f))[0] for m, f in modes.items()}
            for clients, rounds in (1, 7), (16, 3):
                runs = {spec: (ours, {"extra_body": {"decoder": spec}}) for spec in OURS}
                json = {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}
                runs["schema"] = ours, runs[OURS[0]][1] | json
                # Without batching, 16 clients wait in line, which is no rival.
                runs |= {mode: (url, top_p) for mode, url in stock.items() if clients == 1 or mode == "batching"}
                turns = [
                    {name: settled_burst(url, clients, fields) for name, (url, fields) in runs.items()}
                    for _ in range(rounds)
                ]
                least_speed = 0.95 if clients == 1 else 1.15
                metrics = ("a token", {"at_most": 1 / least_speed}), ("the first token", {"at_most": 1.1})
                for index, (metric, target) in enumerate(metrics):
                    times = {name: statistics.median(turn[name][index] for turn in turns) for name in runs}
                    best = min(times.keys() & modes, key=times.__getitem__)
                    for spec in OURS:
                        work = f"`serve`, {dtype}, {clients} at once, {spec.partition(':')[0]}: {metric}"
                        row(work, times[spec], f"stock, {best}", times[best], **target)
                    if metric == "a token":
                        work = f"`serve`, {dtype}, {clients} at once, floormax with a schema: {metric}"
                        row(work, times["schema"], "no schema", times[OURS[0]], at_most=1 / 0.8)


def memory() -> None:
    with started("sparsetext", "--decoder", OURS[0]) as (url, process):
        sizes = []
        for number in range(2000 // 16):
            burst(url, 16, 2, logprobs=bool(number % 2), temperature=1 + number / 1000)
            sizes.append(process.memory_info().rss / 1e6)
    early, late = statistics.median(sizes[12:25]), statistics.median(sizes[-13:])
    row("`serve`, memory over requests 1,800 to 2,000", late, "requests 200 to 400", early, "MB", at_most=1.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="speed, memory, or both")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    OPTIONS = parser.parse_args()
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for name in OPTIONS.parts or ("speed", "memory"):
        {"speed": speed, "memory": memory}[name]()
