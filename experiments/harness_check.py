"""Does a study write and score GSM8K as lm-evaluation-harness does?

Both decode 100 problems greedily with one model, after the same three worked examples. The harness runs its own `gsm8k`
task with its own model type. The rule, fixed before the run: every text and every verdict is the same, or is printed.
"""

import json
from pathlib import Path

import lm_eval
from lm_eval.tasks import TaskManager

import sparsetext
from experiments.lab import Lab
from sparsetext.studies.folder import read_samples, write_lines

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBLEMS, SHOTS = 100, 3
CAP = 256  # the harness's default


def by_the_harness(problems: Path, examples: Path) -> list[dict]:
    """One entry for each problem and each of the task's two ways to extract an answer."""
    kept = problems.with_name("harness.json")
    if not kept.exists():
        task = {
            "include": str(Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml"),
            "task": "gsm8k_part",
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {"data_files": {"train": str(examples), "test": str(problems)}},
            "num_fewshot": SHOTS,
            "fewshot_config": {"sampler": "first_n"},
        }
        problems.with_name("gsm8k_part.yaml").write_text(json.dumps(task), encoding="utf-8")
        tasks = TaskManager(include_path=str(problems.parent), include_defaults=False)
        model = {"pretrained": MODEL, "dtype": "float32"}
        result = lm_eval.simple_evaluate("hf", model, ["gsm8k_part"], batch_size=16, device="cpu", task_manager=tasks)
        kept.write_text(json.dumps(result["samples"]["gsm8k_part"], default=str), encoding="utf-8")
    return json.loads(kept.read_text(encoding="utf-8"))


def main(lab: Lab) -> None:
    lab.folder.mkdir(parents=True, exist_ok=True)
    lines = (lab.data / "tasks/gsm8k_test_part.jsonl").read_text(encoding="utf-8").splitlines()
    records = [json.loads(line) for line in lines]
    problems, examples = lab.folder.resolve() / "problems.jsonl", lab.folder.resolve() / "examples.jsonl"
    write_lines(problems, records[:PROBLEMS])
    write_lines(examples, records[-SHOTS:])

    task = {"data": problems, "template": "Question: {question}\nAnswer:", "examples": examples, "check": "number"}
    systems = {"greedy": {"model": MODEL, "decoder": "greedy"}}
    sparsetext.study(task | {"max-new-tokens": CAP, "systems": systems}, lab.folder / "study")
    ours = read_samples(lab.folder / "study")
    theirs = by_the_harness(problems, examples)

    summary = {"problems": len(ours), "correct": sum(bool(sample.correct) for sample in ours)}
    for name in "strict-match", "flexible-extract":
        entries = sorted((entry for entry in theirs if entry["filter"] == name), key=lambda entry: entry["doc_id"])
        pairs = list(zip(ours, entries, strict=True))
        summary["same_prompts"] = sum(sample.prompt == entry["arguments"][0][0] for sample, entry in pairs)
        summary["same_texts"] = sum(sample.text.rstrip() == entry["resps"][0][0].rstrip() for sample, entry in pairs)
        summary[name] = sum(int(entry["exact_match"]) for entry in entries)
        for sample, entry in pairs:
            text = entry["resps"][0][0]
            if sample.text.rstrip() != text.rstrip() or sample.correct != bool(entry["exact_match"]):
                print(f"Record {sample.id}, key {sample.right_answers[0]}. We read {sample.answer} in {sample.text!r}.")
                print(f"    The harness's {name} read {entry['filtered_resps'][0]} in {text!r}.")
    lab.keep("gsm8k", summary)
    print(summary)


if __name__ == "__main__":
    main(Lab.from_flags("harness-check", __doc__, sizes=["small"]))
