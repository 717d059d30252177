"""Chains and the field's steps: against float64 definitions, `transformers` and a real llama.cpp."""

import hashlib
import json
import math
import random

import httpx
import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax

import sparsetext
from sparsetext import InputError
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.history import History
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.specs import files_in, parse_spec
from sparsetext.ops.entmax import Entmax
from sparsetext.studies.result import SettingResult
from tests import tiny, truth
from tests.steps import DEFINITIONS, defined, near_the_aim
from tests.tasks.servers import llama_server, write_gguf

TOKENIZER = tiny.tokenizer()
PAIR = tiny.model(initializer_range=0.5), TOKENIZER
TEXT = [tiny.text(12, seed=7)]
CARD = "repetition:1.3+top-k:20+top-p:0.95@0.7"


def made_up(rows=12):
    """Logits, and histories that repeat the likely tokens, among which are a full stop, a colon and a line break."""
    draw = random.Random(0)
    common = [TOKENIZER.encode(text)[0] for text in "abc.:\n"]
    logits = torch.randn(rows, tiny.VOCABULARY, dtype=torch.float64) * torch.linspace(0.5, 4, rows)[:, None]
    logits[:, common] += logits.amax(-1, keepdim=True) - 1
    logits[3, 100::2] = -torch.inf
    histories = []
    for row in range(rows):
        phrase = draw.choices(common, [4, 4, 4, 1, 1, 1], k=2 + row)
        tokens = [*phrase, *draw.choices(common, k=3), *phrase * (row % 3), *phrase[:-1]]
        histories.append(History(tokens[: row + 1], tokens[row + 1 :]))
    return logits, histories


STEPS = [
    *("temperature:0.7", "repetition:1.3", "repetition:0.8", "presence:1.5", "presence:-1", "frequency:0.4"),
    *("no-repeat:1", "no-repeat:2", "no-repeat:4", "xtc:0.05:probability=1", "adaptive-p:0.4"),
    *("dry:0.8", "dry:0.3:base=1.2:allowed-length=1:last-n=9:breakers=b.", "dry:1:base=1:breakers="),
    *("dynamic-temperature:0.5", "dynamic-temperature:1.5:exponent=2:temperature=0.8"),
]
CHAINS = [
    *STEPS,
    *(f"min-p:0.01+{step}+top-p:0.9@1.3" for step in STEPS),
    CARD,
    "top-k:20+top-p:0.95+temperature:0.7",
    "top-k:40+top-n-sigma:2+typical:0.9+eta:0.01+floormax:0.01+presence:1",
    "frequency:0.3+floormax:0.003+repetition:1.2@0.8",
    "top-k:2+no-repeat:1",
    "presence:2+greedy+no-repeat:1+dynamic-temperature:1",
]


@pytest.mark.parametrize("backend", ["numba", "portable"])  # one narrows the rows after a cut, and one does not
@pytest.mark.parametrize("spec", CHAINS)
def test_each_chain_gives_what_its_steps_definitions_give(spec, backend, monkeypatch):
    monkeypatch.setenv("SPARSETEXT_BACKEND", backend)
    logits, histories = made_up()
    expected = np.array([defined(spec, z, h.prompt, h.written) for z, h in zip(logits, histories, strict=True)])
    assert abs(expected - softmax(logits.numpy(), -1)).max() > 0.01
    decoder = resolve(spec, None, tokenizer=TOKENIZER)
    truth.assert_near(decoder(Logits(logits), made_up()[1]).dense, expected, 1e-9)
    uniform = np.linspace(0.01, 0.99, len(logits))
    rows, draws = decoder.draw(logits.float(), histories, uniform.tolist())
    truth.assert_near(rows.dense, expected, 1e-5)
    assert draws.tokens.tolist() == (expected.cumsum(-1) < uniform[:, None]).sum(-1).tolist()
    assert draws.support.tolist() == (rows.dense > 0).sum(-1).tolist()
    truth.assert_near(draws.probabilities, expected[range(len(logits)), draws.tokens], 1e-5)


@pytest.mark.parametrize("spec", [CARD, "min-p:0.1+dry:1+xtc:0.1+adaptive-p:0.5"])
def test_broken_logits_are_named_in_a_chain_too(spec):
    logits, histories = made_up()
    logits[2, 5] = torch.nan
    for history in histories:
        history.seed = 0
    with pytest.raises(InputError, match="NaN or infinity"):
        resolve(spec, None, tokenizer=TOKENIZER).draw(logits, histories, [0.5] * len(logits))


def test_dry_bans_a_long_loop_and_does_not_overflow():
    decoder = resolve("dry:0.8:breakers=", None)
    assert decoder(Logits(torch.zeros(1, 3)), [History([1], [0, 1] * 20_000)]).dense.tolist() == [[0, 0.5, 0.5]]


def test_xtc_acts_as_often_as_it_is_told_and_is_averaged_where_it_has_no_dice():
    logits = torch.tensor([[0.5, 0.3, 0.15, 0.05]]).log().expand(2000, -1)
    decoder = resolve("xtc:0.2:probability=0.3+top-k:2", None)
    acted, spared = np.array([0, 2 / 3, 1 / 3, 0]), np.array([5 / 8, 3 / 8, 0, 0])
    thrown = decoder(Logits(logits), [History([0], seed=seed) for seed in range(2000)]).dense
    has_acted = thrown[:, 0] == 0
    truth.assert_near(thrown, np.where(has_acted[:, None], acted, spared), 1e-6)
    assert has_acted.float().mean() == pytest.approx(0.3, abs=0.03)
    truth.assert_near(decoder(Logits(logits[:1])).dense[0], 0.3 * acted + 0.7 * spared, 1e-6)


def logits_along(tokens):
    return PAIR[0](torch.tensor([tokens])).logits[0].detach().double().numpy()


def adaptive_p_along(logits, tokens, target=0.4, decay=0.7):
    """The distribution of min-p:0.02 and then adaptive-p, before each token."""
    mean = target
    for z, token in zip(logits, tokens, strict=False):
        cut = DEFINITIONS["min-p"](z, [], [], 0.02)
        yield softmax(near_the_aim(cut, 2 * target - mean))
        mean = decay * mean + (1 - decay) * softmax(cut)[token]


def test_adaptive_p_follows_its_definition_in_each_row_of_a_batch():
    options = {"decoder": "min-p:0.02+adaptive-p:0.4:decay=0.7", "max_new_tokens": 30, "samples": 2, "stop": "the"}
    for sample in sparsetext.generate(PAIR, ["The", "A dog paints"], seed=0, **options):
        prompt, written = TOKENIZER.encode(sample["prompt"]), sample["token_ids"]
        rows = adaptive_p_along(logits_along(prompt + written)[len(prompt) - 1 :], written)
        expected = [math.log(p[token]) for p, token in zip(rows, written, strict=True)]
        assert sample["log_probs"] == pytest.approx(expected, abs=2e-3)


def test_scoring_shows_steps_the_scored_text_across_chunks(monkeypatch):
    monkeypatch.setattr("sparsetext.models.reading._CPU_ELEMENTS", 7 * tiny.VOCABULARY)
    tokens = TOKENIZER.encode(TEXT[0])
    logits = logits_along(tokens)[:-1]

    def along(spec):
        return np.array([defined(spec, z, tokens[:1], tokens[1 : at + 1]) for at, z in enumerate(logits)])

    expected = {
        "frequency:0.5+dry:0.8+top-k:50": along("frequency:0.5+dry:0.8+top-k:50"),
        "xtc:0.05+top-p:0.9": (along("xtc:0.05+top-p:0.9") + along("top-p:0.9")) / 2,
        "min-p:0.02+adaptive-p:0.4:decay=0.7": np.array(list(adaptive_p_along(logits, tokens[1:]))),
    }
    for row in sparsetext.evaluate(PAIR, TEXT, decoders=list(expected))["decoders"]:
        p = expected[row["decoder"]]
        score = (p[range(len(p)), tokens[1:]] + (1 - (p**2).sum(-1)) / 2).mean()
        assert (row["sparsemax_score"], row["support_mean"]) == pytest.approx((score, (p > 0).sum(-1).mean()), abs=1e-4)
    with pytest.raises(InputError, match=r"xtc:0\.1\+adaptive-p:0\.4 throws dice"):
        sparsetext.evaluate(PAIR, TEXT, decoders="xtc:0.1+adaptive-p:0.4")


def stock_log_probs(model, prompts, written, **settings):
    """Of these tokens, under the settings of `transformers`. Its own loop is made to write them."""
    tokenizer = tiny.tokenizer()
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    forced = iter(torch.tensor(written).T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "multinomial", lambda *_, **__: next(forced)[:, None])
        more = {"max_new_tokens": len(written[0]), "output_scores": True, "return_dict_in_generate": True}
        scores = model.generate(**inputs, do_sample=True, eos_token_id=None, pad_token_id=0, **more, **settings).scores
    return torch.stack(scores, 1).log_softmax(-1).gather(2, torch.tensor(written)[..., None])[..., 0]


def test_a_model_cards_chain_is_what_transformers_samples():
    (sample,) = sparsetext.generate(PAIR, "The cat", decoder=f"no-repeat:2+{CARD}", seed=1, max_new_tokens=40)
    settings = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "top_k": 20, "top_p": 0.95, "temperature": 0.7}
    expected = stock_log_probs(PAIR[0], ["The cat"], [sample["token_ids"]], **settings)
    truth.assert_near(sample["log_probs"], expected[0], 1e-3)


def test_a_search_gives_each_beam_its_own_history():
    (sample,) = sparsetext.generate(PAIR, "The", decoder="no-repeat:1+top-k:5", beams=3, max_new_tokens=25)
    assert len(set(sample["token_ids"])) == len(sample["token_ids"]) > 10
    (sample,) = sparsetext.generate(
        PAIR, "The", decoder="min-p:0.02+adaptive-p:0.4:decay=0.7", beams=3, max_new_tokens=9
    )
    prompt, written = TOKENIZER.encode("The"), sample["token_ids"]
    rows = adaptive_p_along(logits_along(prompt + written)[len(prompt) - 1 :], written)
    assert sample["log_probs"] == pytest.approx([math.log(p[t]) for p, t in zip(rows, written, strict=True)], abs=2e-3)


LLAMA_CPP = {
    "repetition:1.4": {"samplers": ["penalties"], "repeat_penalty": 1.4, "repeat_last_n": -1},
    "dry:0.8": {"samplers": ["dry"], "dry_multiplier": 0.8},
    "dry:0.5:base=1.2:allowed-length=1:last-n=14:breakers=.": {
        **{"samplers": ["dry"], "dry_multiplier": 0.5, "dry_base": 1.2, "dry_allowed_length": 1},
        **{"dry_penalty_last_n": 14, "dry_sequence_breakers": ["."]},
    },
    "top-k:9+xtc:0.1:probability=1": {"samplers": ["top_k", "xtc"], "xtc_threshold": 0.1, "xtc_probability": 1},
    "dynamic-temperature:0.5": {"samplers": ["temperature"], "dynatemp_range": 0.5},
    "top-k:9+dynamic-temperature:0.9:exponent=2:temperature=0.8": {
        **{"samplers": ["top_k", "temperature"], "temperature": 0.8, "dynatemp_range": 0.9, "dynatemp_exponent": 2}
    },
    "top-k:9+top-p:0.9+temperature:0.6": {"samplers": ["top_k", "top_p", "temperature"], "temperature": 0.6},
    "top-k:9+adaptive-p:0.3": {"samplers": ["top_k", "adaptive_p"], "adaptive_target": 0.3},
    "top-k:9+adaptive-p:0.2:decay=0.5": {
        **{"samplers": ["top_k", "adaptive_p"], "adaptive_target": 0.2, "adaptive_decay": 0.5}
    },
}


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    with llama_server(write_gguf(tiny.model(), tmp_path_factory.mktemp("llama") / "tiny.gguf")) as url:
        yield url.removesuffix("/v1")


def llama_cpp_steps(url, prompt, count, **fields):
    """Each token that the server draws, with its probabilities after the samplers."""
    body = {"prompt": prompt, "n_predict": count, "n_probs": tiny.VOCABULARY, "post_sampling_probs": True, "seed": 1}
    body |= {"temperature": 1, "top_k": 9, "top_p": 0.9, "cache_prompt": False, **fields}
    steps = httpx.post(f"{url}/completion", json=body, timeout=300, trust_env=False).json()["completion_probabilities"]
    for step in steps:
        p = np.zeros(tiny.VOCABULARY)
        p[[each["id"] for each in step["top_probs"]]] = [each["prob"] for each in step["top_probs"]]
        yield step["id"], p


@pytest.mark.llama_cpp
@pytest.mark.parametrize("spec", LLAMA_CPP)
def test_each_step_gives_the_probabilities_of_llama_cpp(llama_cpp, spec):
    """Our steps get the server's own plain probabilities, so that only the samplers are compared."""
    decoder, model = resolve(spec, None, tokenizer=TOKENIZER), tiny.model()
    texts = "A dog sees the moon. A cat sees the boat. A dog sees the", "a: the cat\nsees a: the cat\nsees a: the cat"
    changes = []
    for text in (*texts, "the old boat: a cat sees the old boat: a cat sees"):
        history = History(TOKENIZER.encode(text), [])
        for token, expected in llama_cpp_steps(llama_cpp, history.prompt, 6, **LLAMA_CPP[spec]):
            ((_, plain),) = llama_cpp_steps(llama_cpp, history.tokens, 1, samplers=["temperature"])
            logits = torch.tensor(plain).log()[None]
            logits += model(torch.tensor([history.tokens])).logits[0, -1].detach().logsumexp(0)  # their signs matter
            actual = decoder(Logits(logits), [history]).dense[0].numpy()
            assert actual == pytest.approx(expected, rel=0.02, abs=1e-9)
            changes.append(abs(expected / plain - 1).max())
            history.written.append(token)
    assert len(changes) > 10
    assert max(changes) > 0.3


@pytest.mark.llama_cpp
def test_presence_and_frequency_are_those_of_llama_cpp_but_for_the_prompt(llama_cpp):
    """It counts the prompt too, which the OpenAI API does not."""
    tokens = TOKENIZER.encode("the cat sees the cat and the moon")
    ((_, plain),) = llama_cpp_steps(llama_cpp, tokens, 1, samplers=["temperature"])
    fields = {"samplers": ["penalties"], "presence_penalty": 0.7, "frequency_penalty": 0.3}
    ((_, expected),) = llama_cpp_steps(llama_cpp, tokens, 1, **fields)
    actual = resolve("presence:0.7+frequency:0.3", None)(Logits(torch.tensor(plain).log()[None]), [History([], tokens)])
    assert actual.dense[0].numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("typed", "resolved", "family", "rule", "temperature"),
    [
        (" Top_K:2e+1 + min-p:+.10@1e+1", "top-k:20+min-p:0.1@10", "top-k+min-p", "top-k:20+min-p:0.1", 10),
        ("p-less+temperature:0.70", "p-less+temperature:0.7", "p-less+temperature", "p-less+temperature", 0.7),
        ("presence:-1+greedy", "presence:-1+greedy", "presence+greedy", "presence:-1+greedy", 1),
        ("dry:1:Last_N=9:base=1.75@2", "dry:1:last-n=9@2", "dry", "dry:1:last-n=9", 2),
        ("dry:1:breakers=%2B%0a+p-less", "dry:1:breakers=%2B%0A+p-less", "dry+p-less", None, 1),
        (
            "repetition:1.1+entmax",
            "repetition:1.1+entmax:1.2@2.4",
            "repetition+entmax",
            "repetition:1.1+entmax:1.2",
            2.4,
        ),
        ("entmax+top-k:5@1", "entmax:1.2+top-k:5@1", "entmax+top-k", "entmax:1.2+top-k:5", 1),
        ("temperature:2+entmax", "temperature:2+entmax:1.2", "temperature+entmax", "temperature+entmax:1.2", 2),
    ],
)
def test_a_chain_has_one_spelling_which_reads_back(typed, resolved, family, rule, temperature):
    native = Entmax(1.2, 2.4)
    decoder = resolve(typed, native)
    assert decoder.spec == resolve(resolved, native).spec == resolved
    named = SettingResult.of_decoder("a", resolved, "model")
    assert (named.family, named.rule, named.temperature) == (family, rule or resolved, temperature)
    assert decoder.family.name == family


def test_a_path_may_hold_what_joins_a_chain():
    assert files_in(r"top-k:1e+3+c++/me@home/a.py:f:1e+3+C:\b.py:g+min-p:0.1@2") == [
        r"c++/me@home/a.py:f",
        r"C:\b.py:g",
    ]
    assert SettingResult.of_decoder("a", "top-k:5+c++/me@2/a.py:f:3@2", "m").family == "top-k+c++/me@2/a.py:f"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("top-k:5+", "Unknown decoder"),
        ("top-k:5+nucleus:0.9", "Unknown decoder 'nucleus:0.9'"),
        ("top-k:5+mine.py:f", "Unknown decoder"),
        ("top-k:5+top-p", "top-p needs a share"),
        ("top-k:5@0.7+top-p:0.9", "@ goes at the end"),
        ("top-k:5,top-p:0.9", "whole number"),
        ("repetition:0", "from 1e-6"),
        ("dry:1:bass=2", "It has base, allowed-length, last-n, breakers"),
        ("dry:1:2", "each as :name=value"),
        ("dry:1:base=0.5", "base needs"),
        ("dry:1:base=2:base=3", "twice"),
        ("top-k:5:base=2", "has none"),
        ("xtc:0.1+xtc:0.2", "once"),
        ("+".join(["p-less"] * 33), "at most 32"),
    ],
)
def test_a_bad_chain_is_refused_with_its_cause(spec, message):
    with pytest.raises(InputError, match=message):
        parse_spec(spec)


def test_a_model_is_not_trained_for_a_chain():
    with pytest.raises(InputError, match="cannot be trained"):
        sparsetext.enable(tiny.model(), "floormax:0.01+top-k:5")


def test_tune_varies_the_step_that_has_no_value():
    families = ["repetition:1.2+top-p", "top-k+min-p:0.001@1.5", "dry:0.8+p-less"]
    rows = {row["family"]: row for row in sparsetext.tune(PAIR, TEXT, families=families, match_support=12)["decoders"]}
    assert rows.keys() == set(families)
    assert [row["support_mean"] for row in rows.values()] == pytest.approx([12] * 3, rel=0.011)
    again = sparsetext.evaluate(PAIR, TEXT, decoders=[row["decoder"] for row in rows.values()])["decoders"]
    assert [row["js"] for row in again] == pytest.approx([row["js"] for row in rows.values()])
    swept = sparsetext.tune(PAIR, TEXT, families=["repetition+top-k:9", "dry"])["sweep"]
    assert {"repetition:1.05+top-k:9", "dry:0.8"} < {row["decoder"] for row in swept}
    with pytest.raises(InputError, match="varies one step"):
        sparsetext.tune(PAIR, TEXT, families=["top-k+top-p"])


def test_a_chain_that_cannot_reach_a_support_is_set_apart_or_refused():
    families = ["no-repeat+top-k:50", "xtc+top-k:50", "presence+top-k:50", "repetition:1.1+top-k"]
    result = sparsetext.tune(PAIR, TEXT, families=families, match_support=1)
    assert (result["decoders"][0]["decoder"], len(result["unmatched"])) == ("repetition:1.1+top-k:1", 3)
    assert all(parse_spec(row["decoder"]) for row in result["sweep"])
    with pytest.raises(InputError, match=r"top-p:0\.9\+temperature cannot be brought to a support"):
        sparsetext.tune(PAIR, TEXT, families=["top-p:0.9+temperature", "min-p"], match_support=5)


def within(logits):
    return logits.softmax(-1) * (logits >= logits.amax(-1, keepdim=True) - 2)


RELEASED_SAMPLES = {  # by release 228687f
    "softmax@0.9": "29b869f6",
    "greedy": "af8fc5c9",
    "entmax:1.2@2.4": "059d5dc1",
    "floormax:0.003": "a2a88be3",
    "top-k:20": "c321ed4d",
    "top-p:0.9@1.3": "a9261be7",
    "min-p:0.05": "d14284e1",
    "typical:0.9": "d0737c48",
    "epsilon:3e-4": "a744622f",
    "eta:3e-4": "a744622f",
    "top-n-sigma:1": "b44e0a14",
    "p-less": "63ff39ba",
    "top-h:0.4": "263eaf9a",
    "mirostat:3@1.5": "8c248369",
    within: "9c7296c5",
    transformers.RepetitionPenaltyLogitsProcessor(1.5): "de6fbbdb",
}


def test_seeded_samples_are_those_of_the_last_release():
    def fingerprint(decoder):
        samples = sparsetext.generate(
            PAIR, ["The", "A dog paints"], decoder=decoder, samples=2, seed=3, max_new_tokens=12
        )
        return hashlib.sha256(json.dumps([sample["token_ids"] for sample in samples]).encode()).hexdigest()[:8]

    assert {decoder: fingerprint(decoder) for decoder in RELEASED_SAMPLES} == RELEASED_SAMPLES
