"""A saved folder as a GGUF, in llama.cpp's own server."""

import re
import shlex
import shutil

import openai
import pytest
import torch
import transformers

import sparsetext
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from tests import tiny, truth
from tests.tasks.servers import llama_server, write_gguf

pytestmark = pytest.mark.llama_cpp
PROMPT = tiny.tokenizer().encode("The cat sees")


@pytest.fixture(scope="module")
def folder(base, corpus, tmp_path_factory):
    """An entmax model whose fallback has a temperature far enough from 1 for the order of the two steps to matter."""
    home = tmp_path_factory.mktemp("gguf")
    sparsetext.train(base, corpus, home / "dense", alpha=1, block_size=32, max_steps=20, lr=1e-2)
    sparsetext.calibrate(home / "dense", corpus, home / "entmax", alpha=1.5, block_size=32)
    return home / "entmax"


def sampled(url):
    """The distribution of the next token, after all of the server's samplers."""
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
        extra = {"n_probs": tiny.VOCABULARY, "post_sampling_probs": True}
        answer = client.completions.create(model="any", prompt=PROMPT, max_tokens=1, seed=0, extra_body=extra)
    p = torch.zeros(tiny.VOCABULARY, dtype=torch.float64)
    for entry in answer.choices[0].logprobs.content[0]["top_probs"]:
        p[entry["id"]] = entry["prob"]
    return p


def flags_in(card, runtime):
    (row,) = re.findall(rf"^\| {runtime}.*", card, re.MULTILINE)
    if runtime == "llama.cpp":
        return shlex.split(row.split("`")[1])
    settings = (each.replace("temperature", "temp").replace("_", "-") for each in re.findall(r"`(\w+ \S+)`", row))
    return [word for each in settings for word in f"--{each}".split()]


@pytest.mark.parametrize("settings", ["in the file", "llama.cpp", "Ollama"])
def test_the_card_s_settings_give_the_fallback(folder, tmp_path, settings):
    """Ollama hands its settings to this server, and names no order. Only the llama.cpp row is for a bare GGUF."""
    model, card = sparsetext.load(folder)[0], (folder / "README.md").read_text(encoding="utf-8")
    flags = [] if settings == "in the file" else flags_in(card, settings)
    gguf = write_gguf(model, tmp_path / "model.gguf", None if settings == "llama.cpp" else folder)
    with llama_server(gguf, *flags) as url:
        found = sampled(url)

    defaults, logits = model.generation_config, model(torch.tensor([PROMPT])).logits[0, -1].detach().double()
    p = (logits / defaults.temperature).softmax(-1)
    kept, kept_by_cutting_first = (each >= defaults.min_p * each.max() for each in (p, logits.softmax(-1)))
    assert kept.sum() != kept_by_cutting_first.sum()
    assert (found > 0).equal(kept)
    truth.assert_near(found, p * kept / p[kept].sum(), 2e-3)


def test_a_tuned_decoder_reaches_the_gguf(folder, tmp_path):
    tuned = shutil.copytree(folder, tmp_path / "tuned")
    save_decoder(LanguageModel(tuned), "top-p:0.9@1.5")
    model = sparsetext.load(tuned)[0]
    with llama_server(write_gguf(model, tmp_path / "model.gguf", tuned)) as url:
        found = sampled(url)
    logits = model(torch.tensor([PROMPT])).logits[:, -1].detach().double()
    truth.assert_near(found, transformers.TopPLogitsWarper(0.9)(None, logits / 1.5)[0].softmax(-1), 2e-3)
