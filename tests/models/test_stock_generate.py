import json
import shutil

import pytest
import torch
import transformers

import sparsetext
from sparsetext.data.corpus import Corpus
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from tests import forked, tiny, truth

PROMPT = torch.tensor([[5, 6, 7]])
SCORES = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}


def first_distribution(model, **options):
    return model.generate(PROMPT, **SCORES, **options).scores[0].softmax(-1)


def last_logits(model):
    return model(PROMPT).logits[:, -1].detach()


@pytest.fixture
def model():
    made = tiny.model()
    made.generation_config.update(do_sample=True, top_k=5, top_p=0.5, temperature=0.3, repetition_penalty=1.5)
    return sparsetext.enable_entmax(made, 1.2, 1.5)


def test_generate_ignores_the_hidden_top_k_and_the_checkpoints_settings(model):
    expected = truth.entmax(last_logits(model) / 1.5, 1.2)
    assert 50 < (expected > 0).sum() < tiny.VOCABULARY
    truth.assert_near(first_distribution(model), expected, 1e-6)
    truth.assert_near(first_distribution(model, generation_config=transformers.GenerationConfig()), expected, 1e-6)


def test_penalties_come_first_then_temperature_then_entmax(model):
    penalised = transformers.RepetitionPenaltyLogitsProcessor(3.0)(PROMPT, last_logits(model))
    actual = first_distribution(model, repetition_penalty=3.0, temperature=2.0)
    truth.assert_near(actual, truth.entmax(penalised / 3.0, 1.2), 1e-6)


def test_the_processor_serves_a_stock_model_and_is_never_applied_twice(model):
    options = {"do_sample": True, "top_k": 0, "logits_processor": [sparsetext.EntmaxLogitsProcessor(1.3, 2.0)]}
    for either in (tiny.model(), model):
        truth.assert_near(first_distribution(either, **options), truth.entmax(last_logits(model) / 2, 1.3), 1e-6)


def test_sampled_beams_and_paged_caches_are_refused(model):
    with pytest.raises(ValueError, match="num_beams=1"):
        model.generate(PROMPT, num_beams=2)
    with pytest.raises(ValueError, match="paged"):
        model.generate(PROMPT, cache_implementation="paged")


def test_the_pipeline_samples_exactly_with_streaming_and_stop_strings(native_model, monkeypatch):
    trained, spec = native_model
    model, tokenizer = sparsetext.load(trained)
    drawn_from, multinomial = [], torch.multinomial
    monkeypatch.setattr(torch, "multinomial", lambda p, *a, **k: drawn_from.append(p) or multinomial(p, *a, **k))
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True)
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    options = {"stop_strings": ["e"], "tokenizer": tokenizer, "streamer": streamer, "return_full_text": False}
    text = pipeline("The cat", max_new_tokens=100, **options)[0]["generated_text"]
    assert "e" in text
    assert len(drawn_from) < 50
    assert "".join(streamer).strip() == text.strip()
    logits = model(**tokenizer("The cat", return_tensors="pt")).logits[:, -1].detach()
    truth.assert_near(drawn_from[0], truth.probabilities_of(spec)(logits), 1e-6)


WITHOUT_SPARSETEXT = """
import json, sys
sys.modules["sparsetext"] = None
assert not [name for name in sys.modules if name.startswith("sparsetext.")]
import torch, transformers
transformers.dynamic_module_utils.HF_MODULES_CACHE = sys.argv[2]
found = []
for trust in (True, False):
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], trust_remote_code=trust)
    scores = {"output_scores": True, "return_dict_in_generate": True}
    output = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=1, **scores)
    found.append(output.scores[0].softmax(-1).tolist())
print(json.dumps(found))
"""


def test_a_folder_samples_exactly_without_sparsetext_and_falls_back_to_softmax(native_model, corpus, tmp_path):
    trained, spec = native_model
    if spec.startswith("floormax"):  # the floor for writing keeps too few tokens to show a hidden top-k
        trained, spec = shutil.copytree(trained, tmp_path / "model"), "floormax:2e-3"
        save_decoder(LanguageModel(trained), spec, LanguageModel(trained).prepare(Corpus(corpus), 32))
    run = forked.run("-c", WITHOUT_SPARSETEXT, trained, tmp_path)
    assert run.returncode == 0, run.stderr
    exact, fallback = json.loads(run.stdout)
    model, _ = sparsetext.load(trained)
    logits = last_logits(model)
    expected = truth.probabilities_of(spec)(logits)
    assert (expected > 0).sum() > 50
    truth.assert_near(exact, expected, 1e-6)

    saved = json.loads((trained / "generation_config.json").read_text())["sparsetext"]
    fit = {**saved["defaults"], "total_variation": saved["total_variation"]}
    if spec.startswith("entmax"):
        assert json.loads((trained / "sparsetext-summary.json").read_text())["stand_in"].items() <= fit.items()
    kept = transformers.MinPLogitsWarper(fit["min_p"])(PROMPT, logits.double() / fit["temperature"])
    truth.assert_near(fallback, kept.softmax(-1), 1e-6)
    assert f"{fit['total_variation']:.3f}" in (trained / "README.md").read_text(encoding="utf-8")


def test_the_fallback_is_as_close_as_a_grid_search_gets_and_its_distance_is_true():
    from sparsetext.decoding.decoders import resolve
    from sparsetext.models.softmax_fallback import fit_softmax_fallback

    logits = torch.randn(64, 500) * 3
    fit = fit_softmax_fallback(logits, resolve("entmax:1.3@2", None))

    def distance(rows, temperature, min_p):
        p = transformers.MinPLogitsWarper(min_p)(None, rows.double() / temperature).softmax(-1)
        return float((p - truth.entmax(rows / 2, 1.3)).abs().sum(-1).mean() / 2)

    assert fit["total_variation"] == pytest.approx(distance(logits[1::2], fit["temperature"], fit["min_p"]), abs=1e-5)
    grid = [distance(logits[::2], t, m) for t in (0.8, 1, 1.2, 1.4, 1.7) for m in (0.003, 0.01, 0.03, 0.1)]
    assert distance(logits[::2], fit["temperature"], fit["min_p"]) <= min(grid) + 1e-3
