"""What `benchmarks.grid` times, each in a process of its own. A file gives the jobs, and gets their figures."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

Job = dict[str, Any]  # a study's `plan` and its folder `out`, which for a peer holds the prompts of our own run
Figures = dict[str, float]


def study(jobs: list[Job]) -> Iterator[Figures]:
    """Of whichever release is on the path. The first job warms up."""
    import sparsetext

    for job in jobs:
        start = time.perf_counter()
        sparsetext.study(job["plan"], job["out"])
        yield {"seconds": time.perf_counter() - start}


def counted_study(jobs: list[Job]) -> Iterator[Figures]:
    from sparsetext.generation.batches import Prefiller
    from sparsetext.generation.sampler import Sampler
    from sparsetext.generation.stepper import Stepper

    counts = Counter[str]()

    def counting(owner: type, name: str, key: str, amount: Callable[..., int]) -> None:
        method = getattr(owner, name)

        def counted(self: object, *arguments: Any) -> object:
            start = time.perf_counter()
            result = method(self, *arguments)
            counts.update({key: amount(*arguments), f"{key}_seconds": time.perf_counter() - start})
            return result

        patch.object(owner, name, counted).start()

    counting(Prefiller, "start", "rows", lambda batch: len(batch.prefixes))
    counting(Stepper, "step", "rows", len)
    counting(Sampler, "draw", "tokens", lambda logits, live: len(live))
    for figures in study(jobs):
        yield figures | counts
        counts.clear()


def _settings(job: Job) -> Iterator[dict[str, float]]:
    """In the keywords that `transformers` and vLLM share."""
    (system,) = job["plan"]["systems"].values()
    for spec in system["decoder"]:
        name, value = spec.replace("eta", "eta_cutoff").replace("-", "_").split(":")
        for temperature in system["temperature"]:
            yield {"top_k": 0, name: json.loads(value), "temperature": float(temperature)}


def _model(job: Job) -> str:
    return next(iter(job["plan"]["systems"].values()))["model"]


def _prompts(job: Job) -> list[Any]:
    return [json.loads(line)["prompt"] for line in Path(job["out"], "prompts.jsonl").read_bytes().splitlines()]


def harness(jobs: list[Job]) -> Iterator[Figures]:
    """One run for each setting, on a model that is loaded once."""
    import datasets
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    for job in jobs:
        records = datasets.Dataset.from_dict({"prompt": _prompts(job)})
        start = time.perf_counter()
        model = HFLM(_model(job), dtype="float32", device="cpu", batch_size=64)
        for setting in _settings(job):
            limits = {"until": [job["plan"]["stop"]], "max_gen_toks": job["plan"]["max-new-tokens"]}
            task = {
                "task": "grid",
                "custom_dataset": lambda records=records, **_: {"test": records},
                "test_split": "test",
                "doc_to_text": "prompt",
                "doc_to_target": "",
                "generation_kwargs": {"do_sample": True, **setting, **limits},
                "metric_list": [{"metric": "exact_match"}],
            }
            lm_eval.simple_evaluate(model, tasks=[task], task_manager=TaskManager(include_defaults=False))
        yield {"seconds": time.perf_counter() - start}


def vllm_script(jobs: list[Job]) -> Iterator[Figures]:
    """All settings in one call. The first figure is the engine's start."""
    from vllm import LLM, SamplingParams

    start = time.perf_counter()
    llm = LLM(_model(jobs[0]), dtype="float32", generation_config="vllm", max_model_len=1024, **jobs[0]["options"])
    yield {"seconds": time.perf_counter() - start}
    for job in jobs:
        limits = {"max_tokens": job["plan"]["max-new-tokens"], "stop": job["plan"].get("stop")}
        pairs = [(prompt, SamplingParams(**each, **limits)) for prompt in _prompts(job) for each in _settings(job)]
        prompts, settings = map(list, zip(*pairs, strict=True))
        start = time.perf_counter()
        (llm.generate if isinstance(prompts[0], str) else llm.chat)(prompts, settings, use_tqdm=False)
        yield {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    contender, file = sys.argv[1], Path(sys.argv[2])
    file.write_text(json.dumps(list(globals()[contender](json.loads(file.read_text())))))
