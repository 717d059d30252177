"""Timing and memory on the CPU, always beside a peer in the same run."""

import multiprocessing
import random
import re
import statistics
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Work = Callable[[], object]
_Name = TypeVar("_Name", bound=Hashable)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(works: dict[_Name, Work], rounds: int) -> dict[_Name, float]:
    """Median milliseconds, after a round that warms up. They take turns, so that a slow spell hits all alike.

    The order changes, as a work pays for the one before it: in cold caches, and in memory that the host took back.
    """
    draw = random.Random(0)
    orders = [list(works), *(draw.sample(list(works), len(works)) for _ in range(rounds))]
    times = [{name: seconds(works[name]) for name in order} for order in orders][1:]
    return {name: 1e3 * statistics.median(turn[name] for turn in times) for name in works}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_megabytes(work: Work) -> tuple[float, float]:
    """Before the work, and at its peak. Linux only."""

    def read(key: str) -> float:
        return int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return before, read("VmHWM")


def row(work: str, ours: float, peer_name: str, peer: float, unit: str = "ms", at_most: float | None = None) -> None:
    """The ratio is always our cost divided by the peer's, and the target is the most that it may be."""
    verdict = "" if at_most is None else f"≤ {at_most:.3g}×: {'met' if ours <= at_most * peer else '**missed**'}"
    ours_text, peer_text = (
        f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f} {unit}" for value in (ours, peer)
    )
    ratio = f"{ours / peer:.{2 if ours > 0.1 * peer else 3}f}×"
    print(f"| {work} | {ours_text} | {peer_name} | {peer_text} | {ratio} | {verdict} |", flush=True)
