import json
import subprocess
import sys

import pytest
import torch

import sparsetext
from tests import tiny, truth

DOCUMENT = {"question": "The cat sees", "choices": ["the moon.", "zq"], "answer": 0, "long": tiny.text(40)}
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_target": "long"},
    "write": {"output_type": "generate_until", "doc_to_target": "long", "generation_kwargs": {"until": ["a"]}},
}


@pytest.fixture(scope="module")
def responses(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    data = {"data_files": {"test": str(tiny.write_lines(folder / "data.jsonl", [DOCUMENT]))}}
    for name, task in TASKS.items():
        common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "question"}
        metric = {"choose": "acc", "roll": "byte_perplexity", "write": "exact_match"}[name]
        (folder / f"{name}.yaml").write_text(
            json.dumps({"task": name, "metric_list": [{"metric": metric}], **common, **task})
        )
    command = [sys.executable, "-m", "sparsetext.integrations.harness", "--model", "sparsetext", "--log_samples"]
    command += ["--model_args", f"pretrained={trained},decoder=entmax:1.5@1,epsilon=1e-4", "--tasks", ",".join(TASKS)]
    run = subprocess.run([*command, "--include_path", folder, "--output_path", folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return {name: json.loads(next(folder.rglob(f"samples_{name}*")).read_text())["filtered_resps"] for name in TASKS}


def distributions(trained, tokens):
    return truth.entmax(sparsetext.load(trained)[0](torch.tensor([tokens])).logits[0].detach(), 1.5)


def log_likelihood(trained, tokens, start):
    true = distributions(trained, tokens)[:-1].gather(1, torch.tensor(tokens[1:])[:, None])[start - 1 :]
    return float(((true + 1e-4) / (1 + 1e-4 * tiny.VOCABULARY)).log().sum())


def test_choices_are_scored_with_the_smoothed_distribution(responses, trained):
    context = tiny.tokenizer()(DOCUMENT["question"]).input_ids
    for (score, _), choice in zip(responses["choose"], DOCUMENT["choices"], strict=True):
        tokens = context + tiny.tokenizer()(f" {choice}").input_ids
        assert float(score) == pytest.approx(log_likelihood(trained, tokens, len(context)), abs=1e-3)


def test_a_text_longer_than_the_context_is_scored_once_through(responses, trained):
    tokens = [0, *tiny.tokenizer()(DOCUMENT["long"]).input_ids]
    assert len(tokens) > 128
    ends = [(start, min(start + 127, len(tokens))) for start in range(1, len(tokens), 127)]
    expected = sum(log_likelihood(trained, tokens[end - 128 : end], 128 - end + start) for start, end in ends)
    assert float(responses["roll"][0]) == pytest.approx(expected, rel=1e-4)


def test_generation_uses_the_decoder_and_stops_at_the_tasks_string(responses, trained):
    (sample,) = sparsetext.generate(trained, DOCUMENT["question"], decoder="entmax:1.5@1", seed=0, max_new_tokens=64)
    assert "a" in sample["text"]
    assert responses["write"] == [sample["text"].partition("a")[0]]


def test_a_floormax_model_is_scored_with_its_own_distribution(floormax_trained):
    from lm_eval.api.instance import Instance

    from sparsetext.integrations.harness import SparsetextLM

    request = Instance("loglikelihood", {}, ("The cat", " sees the"), 0)
    ((score, _),) = SparsetextLM(str(floormax_trained), epsilon=1e-4).loglikelihood([request])
    tokens, start = tiny.tokenizer()("The cat sees the").input_ids, len(tiny.tokenizer()("The cat").input_ids)
    p = truth.floormax(sparsetext.load(floormax_trained)[0](torch.tensor([tokens])).logits[0].detach(), 2e-3)
    true = p[range(start - 1, len(tokens) - 1), tokens[start:]]
    assert score == pytest.approx(float(((true + 1e-4) / (1 + 1e-4 * tiny.VOCABULARY)).log().sum()), abs=1e-4)


def test_the_harness_can_choose_the_type_of_the_weights(trained):
    from lm_eval.api.registry import get_model

    import sparsetext.integrations.harness  # noqa: F401

    made = get_model("sparsetext").create_from_arg_string(f"pretrained={trained},dtype=bfloat16")
    assert made.source.model.dtype == torch.bfloat16
