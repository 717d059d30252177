"""What a grid of samplers costs: `python -m benchmarks.grid [svamp] [chat] [reasoning] [alone] [harness] [vllm]`.

It needs the corpora, the project's git history and, for its last part, the environment of `make test-vllm`.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import sacrebleu
import yaml

from benchmarks.contenders import Figures, Job
from benchmarks.timing import row
from sparsetext.answers import make_check
from sparsetext.studies.folder import read_samples
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.statistics.estimates import ALPHA, ratio
from sparsetext.studies.statistics.verdict import difference

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared/data"
RELEASE = "228687f"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IN_VLLM = ["top-k:40", "top-p:0.9", "min-p:0.05"]
IN_THE_HARNESS = [*IN_VLLM, "eta:0.002"]
DECODERS = [*IN_THE_HARNESS, "floormax:0.01", "entmax:1.2", "top-n-sigma:1", "p-less"]
TEMPERATURES = [0.7, 1, 1.3]
# With its default block of 128 tokens, vLLM on a CPU would cache nothing of these prompts.
VLLM_OPTIONS = {"enable_prefix_caching": True, "block_size": 32, "enforce_eager": True}
VLLM_ON_A_CPU = {
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "OMP_NUM_THREADS": str(os.cpu_count()),
}

_EXAMPLE = yaml.safe_load((ROOT / "examples/svamp.yaml").read_text(encoding="utf-8"))
SVAMP = {key: _EXAMPLE[key] for key in ("template", "examples", "answer", "check", "stop", "max-new-tokens")}
SVAMP |= {"data": str(DATA / "tasks/svamp.jsonl"), "prompts": 64}
CHAT = {"data": str(DATA / "chat/sgd_valid.messages.jsonl"), "prompts": 24, "max-new-tokens": 60}
REASONING = {"data": str(DATA / "tasks/gsm8k_test_part.jsonl"), "prompts": 8, "max-new-tokens": 200}
REASONING |= {"template": "{question} Think step by step.", "chat": True, "check": "number"}


def _job(keys: Job, decoders: list[str] = DECODERS, temperatures: list[float] = TEMPERATURES, **system: object) -> Job:
    systems = {"grid": {"model": MODEL, "decoder": decoders, "temperature": temperatures, **system}}
    return {"plan": keys | {"systems": systems}, "out": tempfile.mkdtemp(dir=SCRATCH.name)}


def _run(contender: str, jobs: list[Job], python: Path | str = sys.executable, **variables: str) -> list[Figures]:
    file = Path(SCRATCH.name, "jobs.json")
    file.write_text(json.dumps(jobs), encoding="utf-8")
    command = [python, "-m", "benchmarks.contenders", contender, file]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr[-4000:])
    return json.loads(file.read_text(encoding="utf-8"))


def _warming_up() -> Job:
    """Kernels compile and fonts load."""
    return _job(SVAMP | {"prompts": 2, "max-new-tokens": 2}, temperatures=[1])


def _as_released(job: Job) -> Job:
    """That release took the first prompts and had no judge."""
    return job | {"plan": job["plan"] | {"order": "file", "judge": "none"}}


def _ours(*jobs: Job) -> list[Figures]:
    return _run("counted_study", [_as_released(job) for job in (_warming_up(), *jobs)])[1:]


@cache
def _released_source() -> str:
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", SCRATCH.name], input=archive, check=True)
    return str(Path(SCRATCH.name, "src"))


def _released(*jobs: Job) -> list[Figures]:
    """In batches of 64, which is faster than its default."""
    in_batches = [job | {"plan": job["plan"] | {"batch-size": 64}} for job in (_warming_up(), *jobs)]
    return _run("study", in_batches, PYTHONPATH=_released_source())[1:]


def _beside_the_release(name: str, keys: Job, time: float | None = None, rows: float | None = None) -> list[Job]:
    jobs = [_job(keys), _job(keys)]
    (ours,), (peer,) = _ours(jobs[0]), _released(jobs[1])
    work = f"{name}, {keys['prompts']} prompts, {len(DECODERS) * len(TEMPERATURES)} settings"
    row(work, ours["seconds"], RELEASE, peer["seconds"], "s", at_most=time)
    row("its rows read", ours["rows"], "its tokens written", ours["tokens"], "", at_most=rows)
    row("its model's passes for writing", ours["rows_seconds"], "the whole study", ours["seconds"], "s")
    row("its decoders", ours["tokens_seconds"], "the whole study", ours["seconds"], "s")
    return jobs


def _interval_widths(key: str, jobs: list[Job]) -> None:
    """Of the paired intervals of all pairs of settings. Our draws and the release's are independent of each other."""
    keys = {sample.id: sample.right_answers for sample in read_samples(Path(jobs[0]["out"]))}

    def scores(job: Job) -> list[np.ndarray]:
        by_setting = defaultdict(list)
        for sample in read_samples(Path(job["out"])):
            if key == "correct":
                score = (
                    make_check("number").grade(sample.text, keys[sample.id], {}, finished=bool(sample.ended)).correct
                )
            else:
                score = sacrebleu.sentence_chrf(sample.text, [sample.reference]).score
            by_setting[sample.decoder].append(float(score))
        return list(map(np.array, by_setting.values()))

    def width(ones: list[np.ndarray], others: list[np.ndarray]) -> float:
        pairs = combinations(range(len(ones)), 2)
        tests = [difference(all_metrics()[key].info, ratio(ones[a]), ratio(others[b]), ALPHA) for a, b in pairs]
        return float(np.mean([np.diff(test.interval) for test in tests]))

    ours, released = map(scores, jobs)
    for peer, its_width in (("independent draws", width(ours, released)), (RELEASE, width(released, released))):
        row(f"the width of its paired intervals of `{key}`", width(ours, ours), peer, its_width, "")


def svamp() -> None:
    _interval_widths("correct", _beside_the_release("SVAMP", SVAMP, time=0.35, rows=0.25))


def chat() -> None:
    _interval_widths("chrf", _beside_the_release("chat replies of 60 tokens", CHAT, time=0.6))


def reasoning() -> None:
    _beside_the_release("GSM8K, step by step in 200 tokens", REASONING)


def alone() -> None:
    works = {"SVAMP": SVAMP | {"prompts": 128}, "chat replies": CHAT}
    ours, peer = (run(*(_job(keys, ["min-p:0.05"], [1]) for keys in works.values())) for run in (_ours, _released))
    for name, our_run, its_run in zip(works, ours, peer, strict=True):
        row(f"one setting, {name}", our_run["seconds"], RELEASE, its_run["seconds"], "s", at_most=1.05)


def harness() -> None:
    job = _job(SVAMP | {"prompts": 32}, IN_THE_HARNESS)
    (ours,), (peer,) = _ours(job), _run("harness", [job])
    work = f"SVAMP, 32 prompts, {len(IN_THE_HARNESS) * len(TEMPERATURES)} settings"
    row(work, ours["seconds"], "lm-evaluation-harness", peer["seconds"], "s", at_most=1)


def vllm() -> None:
    python = ROOT / ".venv-vllm-cpu/bin/python"
    jobs = {"SVAMP": _job(SVAMP, IN_VLLM), "chat replies": _job(CHAT, IN_VLLM)}
    ours = _ours(*jobs.values())
    start, *peer = _run(
        "vllm_script", [job | {"options": VLLM_OPTIONS} for job in jobs.values()], python, **VLLM_ON_A_CPU
    )
    settings = f"{len(IN_VLLM) * len(TEMPERATURES)} settings"
    for name, our_run, its_run in zip(jobs, ours, peer, strict=True):
        row(f"{name}, {settings}", our_run["seconds"], "a vLLM script, once started", its_run["seconds"], "s", 1)
    on_vllm = _as_released(_job(SVAMP, IN_VLLM, engine="vllm", engine_options=VLLM_OPTIONS))
    (engine,) = _run("study", [on_vllm], python, **VLLM_ON_A_CPU)
    whole = start["seconds"] + peer[0]["seconds"]
    row(f"SVAMP, {settings}, with `engine: vllm`", engine["seconds"], "that script, with its start", whole, "s")


SCRATCH = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for part in svamp, chat, reasoning, alone, harness, vllm:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
