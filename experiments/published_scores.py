"""Do our checks give the published accuracy of published answers? Each runs with no option but its name."""

from collections.abc import Iterator
from operator import itemgetter
from statistics import mean

from experiments.lab import Lab, Result, read_records
from sparsetext.answers import make_check
from sparsetext.generation.batches import grouped

_GSM8K_SYSTEMS = "6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"


def compared(part: str, check_name: str, records: list[Result], published: float) -> Result:
    check = make_check(check_name)

    def is_right(record: Result) -> bool:
        keys = check.read_key([record["answer"]], record)
        return check.grade(record["output"], keys, record, finished=True).correct

    ours = 100 * mean(map(is_right, records))
    return {"part": part, "check": check_name, "texts": len(records), "ours": ours, "published": published}


def gsm8k(records: list[Result]) -> Iterator[Result]:
    for system in _GSM8K_SYSTEMS:
        outputs = [{"output": each[system]["solution"], "answer": each["ground_truth"]} for each in records]
        published = 100 * mean(each[system]["is_correct"] for each in records)
        for check in "number", "math":
            yield compared(system, check, outputs, published)


def checks_that_suit(key: str) -> list[str]:
    if key.isdecimal():
        return ["exact", "contains", "number", "math"]
    if not any(map(str.isalnum, key)):
        return ["exact"]
    return ["exact", "contains", "choice"] if key.startswith("(") else ["exact", "contains"]


def bbh(records: list[Result]) -> Iterator[Result]:
    for task, outputs in grouped(records, itemgetter("task")).items():
        for check in checks_that_suit(outputs[0]["answer"]):
            yield compared(task, check, outputs, outputs[0]["published"])


def mmlu_pro(records: list[Result]) -> Iterator[Result]:
    for model, outputs in grouped(records, itemgetter("model")).items():
        yield compared(model, "choice", outputs, 100 * mean(each["published"] == each["answer"] for each in outputs))


BENCHMARKS = {"gsm8k_solutions_part": gsm8k, "bbh_outputs": bbh, "mmlu_pro_outputs": mmlu_pro}

if __name__ == "__main__":
    lab = Lab.from_flags("published-scores", __doc__, sizes=["small"])
    for name, benchmark in BENCHMARKS.items():
        records = read_records(lab.data / f"tasks/{name}.jsonl")
        lab.keep(benchmark.__name__, list(benchmark(records)))
