"""Does a study write and score GSM8K as lm-evaluation-harness does?

Both decode 100 problems greedily with one model: after three worked examples as plain text, and alone in a chat. The
harness runs its own `gsm8k` task with its own model type. A text, an answer or a verdict that differs is printed.
"""

import json
import re
from collections import Counter
from pathlib import Path

import lm_eval
from lm_eval.tasks import TaskManager

import sparsetext
from experiments.lab import Lab, Result, read_records
from sparsetext.studies.folder import read_samples, write_lines

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBLEMS, SHOTS = 100, 3
CAP = 256  # the harness's default


def by_the_harness(problems: Path, examples: Path, kept: Path, chat: bool) -> list[Result]:
    if not kept.exists():
        task = {
            "include": str(Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml"),
            "task": "gsm8k_part",
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {"data_files": {"train": str(examples), "test": str(problems)}},
            "num_fewshot": 0 if chat else SHOTS,
            "fewshot_config": {"sampler": "first_n"},
        }
        problems.with_name("gsm8k_part.yaml").write_text(json.dumps(task), encoding="utf-8")
        result = lm_eval.simple_evaluate(
            "hf",
            {"pretrained": MODEL, "dtype": "float32"},
            ["gsm8k_part"],
            batch_size=16,
            device="cpu",
            apply_chat_template=chat,
            task_manager=TaskManager(include_path=str(problems.parent), include_defaults=False),
        )
        kept.write_text(json.dumps(result["samples"]["gsm8k_part"], default=str), encoding="utf-8")
    # The task's other way to extract an answer takes only a number after ####.
    entries = [each for each in json.loads(kept.read_text(encoding="utf-8")) if each["filter"] == "flexible-extract"]
    return sorted(entries, key=lambda entry: entry["doc_id"])


def as_number(answer: str | None) -> float | None:
    number = re.search(r"-?\d*\.?\d+", re.sub("[$,]", "", answer or ""))
    return float(number[0]) if number else None


def compare(lab: Lab, name: str, problems: Path, examples: Path) -> None:
    chat = name == "chat"
    task = {"data": problems, "template": "Question: {question}\nAnswer:", "check": "number", "max-new-tokens": CAP}
    task |= {"chat": True} if chat else {"examples": examples}
    sparsetext.study(task | {"systems": {"greedy": {"model": MODEL, "decoder": "greedy"}}}, lab.folder / name)
    theirs = by_the_harness(problems, examples, lab.folder / f"{name}.harness.json", chat)

    counts = Counter[str]()
    for sample, entry in zip(read_samples(lab.folder / name), theirs, strict=True):
        text, answer = entry["resps"][0][0], entry["filtered_resps"][0]
        same = {
            "texts": sample.text.strip() == text.strip(),
            "answers": as_number(sample.answer) == as_number(answer),
            "verdicts": sample.correct == bool(entry["exact_match"]),
        }
        counts.update({f"same_{what}": int(is_same) for what, is_same in same.items()})
        counts.update(problems=1, correct=int(bool(sample.correct)), correct_in_harness=int(entry["exact_match"]))
        if not all(same.values()):
            print(f"{name} {sample.id}, key {sample.right_answers[0]}, ended {sample.ended}: {same}")
            print(f"  We read {sample.answer} in {sample.text[-200:]!r}\n  It read {answer} in {text[-200:]!r}")
    lab.keep(name, counts)
    print(name, dict(counts))


def main(lab: Lab) -> None:
    lab.folder.mkdir(parents=True, exist_ok=True)
    records = read_records(lab.data / "tasks/gsm8k_test_part.jsonl")
    problems = lab.folder.resolve() / "problems.jsonl"
    examples = lab.folder.resolve() / "examples.jsonl"
    write_lines(problems, records[:PROBLEMS])
    write_lines(examples, records[-SHOTS:])
    for name in "few-shot", "chat":
        compare(lab, name, problems, examples)


if __name__ == "__main__":
    main(Lab.from_flags("harness-check", __doc__, sizes=["small"]))
