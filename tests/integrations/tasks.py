"""One tiny task of each kind, for lm-evaluation-harness."""

import json

from tests import tiny

TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_target": "long"},
    "write": {"output_type": "generate_until", "doc_to_target": "long", "generation_kwargs": {"until": ["a"]}},
}
_METRICS = {"choose": "acc", "roll": "byte_perplexity", "write": "exact_match"}


def write_tasks(folder, document):
    data = {"data_files": {"test": str(tiny.write_lines(folder / "data.jsonl", [document]))}}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "question"}
    for name, task in TASKS.items():
        settings = {"task": name, "metric_list": [{"metric": _METRICS[name]}], **common, **task}
        (folder / f"{name}.yaml").write_text(json.dumps(settings))


def harness_tasks(folder, document, names=TASKS):
    """As keywords of `simple_evaluate`. Indexing the harness's own tasks would take seconds."""
    from lm_eval.tasks import TaskManager

    write_tasks(folder, document)
    return {"tasks": list(names), "task_manager": TaskManager(include_path=str(folder), include_defaults=False)}
