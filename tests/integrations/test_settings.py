"""A default that nobody chose never changes the distribution, and what the caller chose always does."""

import copy
import socket

import openai
import pytest
import torch
import transformers
from transformers import GenerationConfig

import sparsetext
from tests import forked, tiny, truth

TOKENIZER = tiny.tokenizer()
PROMPT = TOKENIZER("The cat The", return_tensors="pt")
OWN = {"temperature": 0.3, "top_k": 5, "top_p": 0.5, "repetition_penalty": 1.5, "suppress_tokens": list(range(1, 99))}


@pytest.fixture(params=["enabled", "its own copy of the code"])
def made(request, tmp_path, monkeypatch):
    def make(**defaults):
        model = tiny.model()
        model.generation_config.update(do_sample=True, **defaults)
        sparsetext.enable_entmax(model, 1.2, 1.5)
        if request.param == "enabled":
            return model
        monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
        model.save_pretrained(tmp_path / tmp_path.name)
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path / tmp_path.name, trust_remote_code=True)

    return make


@pytest.fixture
def assert_draws(monkeypatch):
    def check(call, temperature=1.0, top_k=tiny.VOCABULARY):
        drawn_from, multinomial = [], torch.multinomial
        with monkeypatch.context() as patch:
            patch.setattr(torch, "multinomial", lambda p, *a, **k: drawn_from.append(p) or multinomial(p, *a, **k))
            call()
        p = truth.entmax(tiny.model()(**PROMPT).logits[:, -1].detach() / 1.5 / temperature, 1.2)
        p = p * (p >= p.topk(top_k).values[:, -1:])
        truth.assert_near(drawn_from[0], p / p.sum(), 1e-6)

    return check


@pytest.mark.parametrize("defaults", [{}, OWN])
def test_a_pipeline(made, assert_draws, defaults):
    write = transformers.pipeline("text-generation", model=made(**defaults), tokenizer=TOKENIZER)
    assert_draws(lambda: write("The cat The", max_new_tokens=1))
    assert_draws(lambda: write("The cat The", max_new_tokens=1, temperature=0.7), temperature=0.7)
    assert_draws(lambda: write("The cat The", generation_config=GenerationConfig(top_k=3, max_new_tokens=1)), top_k=3)


def test_keywords_a_config_and_a_change_to_the_models_own(made, assert_draws):
    model = made(**OWN)

    def generate(**options):
        return lambda: model.generate(**PROMPT, max_new_tokens=1, **options)

    assert_draws(generate())
    assert_draws(generate(temperature=0.3, top_k=5), temperature=0.3, top_k=5)  # chosen, though they are the model's
    assert_draws(generate(generation_config=GenerationConfig(do_sample=True, temperature=0.3, top_k=4)), 0.3, 4)
    adjusted = copy.deepcopy(model.generation_config)
    adjusted.top_k = 7
    assert_draws(generate(generation_config=adjusted), top_k=7)
    model.generation_config.temperature = 2.0
    assert_draws(generate(), temperature=2.0)


TRANSFORMERS_COMMAND = """
import sys, transformers.dynamic_module_utils
from importlib.metadata import entry_points
transformers.dynamic_module_utils.HF_MODULES_CACHE = sys.argv.pop(1)
entry_points(group="console_scripts")["transformers"].load()()
"""


@pytest.mark.slow
def test_the_transformers_server_samples_a_folder_exactly(tmp_path):
    model, folder = tiny.model(initializer_range=0.5), tmp_path / "served"
    model.generation_config.update(do_sample=True, **OWN)
    for part in (sparsetext.enable_entmax(model, 1.2, 1.5), TOKENIZER):
        part.save_pretrained(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["-c", TRANSFORMERS_COMMAND, tmp_path, "serve", folder, "--trust-remote-code", "--device", "cpu"]
    with (
        forked.running([*command, "--host", "127.0.0.1", "--port", port], "stdout", HF_HUB_OFFLINE="1"),
        openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=30, timeout=120) as client,
    ):
        for chosen in ({}, {"temperature": 0.5}):
            served = client.completions.create(model=str(folder), prompt="The cat The", max_tokens=30, seed=1, **chosen)
            torch.manual_seed(1)
            tokens = model.generate(**PROMPT, max_new_tokens=30, **chosen)[0, PROMPT.input_ids.shape[1] :]
            assert served.choices[0].text == TOKENIZER.decode(tokens, skip_special_tokens=True)


def test_a_greedy_search_keeps_the_models_penalty(made):
    """A saved folder has none, so there it is set after loading."""
    options = {**PROMPT, "do_sample": False, "max_new_tokens": 20}
    expected = tiny.model().generate(**options, repetition_penalty=5.0)
    assert not torch.equal(expected, tiny.model().generate(**options))
    model = made(repetition_penalty=5.0)
    if model.name_or_path:
        assert model.generation_config.repetition_penalty == 1
        model.generation_config.repetition_penalty = 5.0
    assert torch.equal(model.generate(**options), expected)
