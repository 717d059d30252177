import json
import math

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

import sparsetext
from tests import forked, tiny, truth
from tests.integrations.tasks import TASKS, harness_tasks, write_tasks

DOCUMENT = {"question": "The cat sees", "choices": ["the moon.", "zq"], "answer": 0, "long": tiny.text(40)}
# Indexing the harness's own tasks takes longer than all the rest. test_docs.py runs the command as it is.
WITH_NO_OTHER_TASKS = """
import functools, runpy
from lm_eval.tasks import TaskManager
TaskManager.__init__ = functools.partialmethod(TaskManager.__init__, include_defaults=False)
runpy.run_module("sparsetext.integrations.harness", run_name="__main__")
"""


@pytest.fixture(scope="module")
def responses(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    write_tasks(folder, DOCUMENT)
    command = ["-c", WITH_NO_OTHER_TASKS, "--model", "sparsetext", "--log_samples"]
    command += ["--model_args", f"pretrained={trained},decoder=entmax:1.5@1,epsilon=1e-4", "--tasks", ",".join(TASKS)]
    run = forked.run(*command, "--include_path", folder, "--output_path", folder)
    assert run.returncode == 0, run.stderr
    return {name: json.loads(next(folder.rglob(f"samples_{name}*")).read_text())["filtered_resps"] for name in TASKS}


def distributions(trained, tokens):
    return truth.entmax(sparsetext.load(trained)[0](torch.tensor([tokens])).logits[0].detach(), 1.5)


def log_likelihood(trained, tokens, start):
    true = distributions(trained, tokens)[:-1].gather(1, torch.tensor(tokens[1:])[:, None])[start - 1 :]
    return float(((true + 1e-4) / (1 + 1e-4 * tiny.VOCABULARY)).log().sum())


@pytest.mark.slow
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


def run_harness(folder, model, task, gen_kwargs=None, **model_args):
    import lm_eval

    import sparsetext.integrations.harness  # noqa: F401

    arguments, tasks = {"pretrained": str(model), **model_args}, harness_tasks(folder, DOCUMENT, [task])
    results = lm_eval.simple_evaluate("sparsetext", arguments, gen_kwargs=gen_kwargs, bootstrap_iters=0, **tasks)
    return results["samples"][task][0]["filtered_resps"][0], results["config"]


@pytest.mark.parametrize(
    ("named", "gen_kwargs", "meant"),
    [
        ("top-k:9", "temperature=3", "top-k:9@3"),
        ("softmax", "top_k=2,do_sample=True", "top-k:2"),
        (None, "do_sample=False", "greedy"),
        ("top-k:9", "temperature=0", "top-k:9"),
    ],
)
def test_generation_settings_apply_and_the_results_name_the_decoder(trained, tmp_path, named, gen_kwargs, meant):
    text, config = run_harness(tmp_path, trained, "write", f"{gen_kwargs},max_tokens=4,until=never", decoder=named)
    (sample,) = sparsetext.generate(trained, DOCUMENT["question"], decoder=meant, seed=0, max_new_tokens=4)
    assert text == sample["text"]
    assert config["generated_with"] == ["softmax" if named == "softmax" else meant]


def test_a_chain_writes_and_scores_with_every_step(trained, tmp_path):
    chain = "dry:3:allowed-length=1+top-k:9+adaptive-p:0.2"
    text, _ = run_harness(tmp_path, trained, "write", "repetition_penalty=2,max_tokens=30,until=never", decoder=chain)
    meant = f"repetition:2+{chain}"
    (sample,) = sparsetext.generate(trained, DOCUMENT["question"], decoder=meant, seed=0, max_new_tokens=30)
    assert text == sample["text"]

    from lm_eval.api.instance import Instance

    from sparsetext.integrations.harness import SparsetextLM

    request = Instance("loglikelihood", {}, ("The cat The", " cat The cat"), 0)
    ((score, _),) = SparsetextLM(str(trained), "repetition:3+frequency:1", epsilon=0).loglikelihood([request])
    tokens, start = tiny.tokenizer()("".join(request.args)).input_ids, len(tiny.tokenizer()(request.args[0]).input_ids)
    logits, expected = sparsetext.load(trained)[0](torch.tensor([tokens])).logits[0].detach().double(), 0
    for place in range(start, len(tokens)):
        z = RepetitionPenaltyLogitsProcessor(3.0)(torch.tensor([tokens[:place]]), logits[None, place - 1].clone())[0]
        z -= torch.tensor(tokens[start:place], dtype=torch.int64).bincount(minlength=len(z))
        expected += float(z.log_softmax(-1)[tokens[place]])
    assert score == pytest.approx(expected, abs=1e-4)
    with pytest.raises(sparsetext.InputError, match="mirostat cannot score"):
        SparsetextLM(str(trained), "top-k:9+mirostat:3").loglikelihood([request])


def test_with_no_decoder_named_it_samples_with_the_folders_and_scores_with_the_models(floormax_trained, tmp_path):
    text, config = run_harness(tmp_path, floormax_trained, "write", "temperature=1,max_tokens=9,until=never")
    assert text == sparsetext.generate(floormax_trained, DOCUMENT["question"], seed=0, max_new_tokens=9)[0]["text"]
    assert (config["decoder"], config["generated_with"]) == ("floormax:0.002", ["floormax:0.003"])


def test_a_setting_that_cannot_be_applied_is_refused(trained, tmp_path):
    with pytest.raises(sparsetext.InputError, match="typical_p"):
        run_harness(tmp_path, trained, "write", "typical_p=0.5")


def test_every_window_has_the_start_token_and_a_decoder_may_come_from_a_file(tmp_path):
    tiny.model("llama").save_pretrained(tmp_path / "model")
    tiny.tokenizer(start_token=True).save_pretrained(tmp_path / "model")
    (tmp_path / "mine.py").write_text("def warm(logits):\n    return (logits / 2).softmax(-1)\n")
    score, _ = run_harness(tmp_path, tmp_path / "model", "roll", decoder=f"{tmp_path / 'mine.py'}:warm", epsilon=0)
    result = sparsetext.evaluate(tmp_path / "model", [DOCUMENT["long"]], decoders="softmax@2", epsilon=0)
    assert result["tokens"] > 128
    assert score == pytest.approx(-result["tokens"] * math.log(result["decoders"][0]["epsilon_perplexity"]), rel=1e-5)
