"""The newer samplers against their definitions, and a user's own as their equal."""

import functools
import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from pyarrow import parquet
from scipy.special import softmax

import sparsetext
from sparsetext import InputError
from tests import forked, tiny, truth

TEXT = [tiny.text(12, seed=7)]
PAIR = tiny.model(initializer_range=0.5), tiny.tokenizer()
METRICS = "sparsemax_score", "js", "support_mean", "coverage"


def top_n_sigma(z, n):
    return z >= z.max() - n * z[np.isfinite(z)].std(ddof=1)


def p_less(z):
    return softmax(z) >= min(softmax(z) @ softmax(z), softmax(z).max())


def top_h(z, share):
    best = np.argsort(-z)[:100]
    terms, kept = -softmax(z[best]) * np.log(softmax(z[best])), np.zeros(len(z), bool)
    kept[best[: max(1, np.searchsorted(terms.cumsum(), share * terms.sum(), "right"))]] = True
    return kept


def metrics(decoder):
    (row,) = sparsetext.evaluate(PAIR, TEXT, decoders=decoder)["decoders"]
    return [row[key] for key in METRICS]


@pytest.mark.parametrize("temperature", [1, 1.6])
@pytest.mark.parametrize(
    ("spec", "keeps"),
    [
        ("top-n-sigma:1", lambda z: top_n_sigma(z, 1)),
        ("top-n-sigma:0", lambda z: top_n_sigma(z, 0)),
        ("p-less", p_less),
        ("top-h:0.4", lambda z: top_h(z, 0.4)),
    ],
)
def test_each_keeps_what_its_definition_keeps(spec, keeps, temperature):
    from sparsetext.decoding.decoders import resolve
    from sparsetext.decoding.logits import Logits

    logits = torch.randn(24, 2007) * torch.linspace(0.05, 6, 24)[:, None] - 80
    logits[3, ::2] = -torch.inf
    expected = np.array([softmax(np.where(keeps(z), z, -np.inf)) for z in logits.double().numpy() / temperature])
    actual = resolve(f"{spec}@{temperature}", None)(Logits(logits)).dense
    assert np.array_equal(actual > 0, expected > 0)
    truth.assert_near(actual, expected, 1e-6)


def test_mirostat_follows_its_definition_in_each_row_of_a_batch():
    model, tokenizer = PAIR
    options = {"decoder": "mirostat:3@1.5", "max_new_tokens": 60, "samples": 2, "seed": 0, "stop": "the"}
    samples = sparsetext.generate(PAIR, ["The", "A dog paints"], **options)
    assert len({len(sample["token_ids"]) for sample in samples}) > 1
    for sample in samples:
        prompt, limit = tokenizer(sample["prompt"]).input_ids, 6.0
        logits = model(torch.tensor([prompt + sample["token_ids"]])).logits[0, len(prompt) - 1 : -1].detach()
        for z, token, support, log_p in zip(
            logits, sample["token_ids"], sample["support"], sample["log_probs"], strict=True
        ):
            p = softmax(z.double().numpy() / 1.5)
            kept = (-np.log2(p) <= limit) | (p == p.max())
            surprise = -math.log2(p[token] / p[kept].sum())
            assert (support, log_p) == (kept.sum(), pytest.approx(-surprise * math.log(2), abs=1e-3))
            limit -= 0.1 * (surprise - 3)


def test_mirostat_on_reference_text_is_refused_with_the_reason():
    for job in (
        lambda: sparsetext.evaluate(PAIR, TEXT, decoders="mirostat:3"),
        lambda: sparsetext.tune(PAIR, TEXT, families=["mirostat"]),
        lambda: sparsetext.compare([PAIR, PAIR], TEXT, decoders="mirostat:3"),
    ):
        with pytest.raises(InputError, match="surprise of its own draws"):
            job()


def keep_best(logits, k):
    return logits.softmax(-1) * (logits >= logits.topk(k).values[:, -1:])


@dataclass
class KeepBest:
    k: int
    note: str = "the same in all"

    def __call__(self, logits):
        return keep_best(logits, self.k)


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (KeepBest, ["KeepBest(k=2)", "KeepBest(k=5)", "KeepBest(k=9)"]),
        (lambda k: functools.partial(keep_best, k=k), ["keep_best(k=2)", "keep_best(k=5)", "keep_best(k=9)"]),
        (lambda k: lambda logits: keep_best(logits, k), ["<lambda>", "<lambda>#2", "<lambda>#3"]),
        (transformers.TopKLogitsWarper, [f"TopKLogitsWarper(top_k={k})" for k in (2, 5, 9)]),
    ],
)
def test_any_callable_is_a_decoder_and_several_of_a_kind_get_distinct_names(make, names):
    decoders = [make(k) for k in (2, 5, 9)]
    result = sparsetext.evaluate(PAIR, TEXT, decoders=decoders, baseline=decoders[1])
    assert ([row["decoder"] for row in result["decoders"]], result["baseline"]) == (names, names[1])
    assert [result["decoders"][1][key] for key in METRICS] == pytest.approx(metrics("top-k:5"))
    ours, built_in = (sparsetext.generate(PAIR, "The", decoder=d, seed=0)[0] for d in (decoders[1], "top-k:5"))
    assert ours["token_ids"] == built_in["token_ids"]


def test_a_processor_gets_each_rows_own_context():
    (model, tokenizer), penalty = PAIR, transformers.RepetitionPenaltyLogitsProcessor(3.0)
    tokens = torch.tensor([tokenizer(TEXT[0]).input_ids])
    logits = model(tokens).logits[0].detach().double()
    p = torch.cat([penalty(tokens[:, :at], logits[at - 1 : at]).softmax(-1) for at in range(1, tokens.shape[1])])
    expected = (p.gather(1, tokens[0, 1:, None])[:, 0] + (1 - p.square().sum(-1)) / 2).mean()
    assert metrics(penalty)[0] == pytest.approx(float(expected), abs=1e-5)

    chain = transformers.LogitsProcessorList([penalty, transformers.TopKLogitsWarper(1)])
    for sample in sparsetext.generate(PAIR, ["The", "A dog paints"], decoder=chain, max_new_tokens=9):
        prompt = tokenizer(sample["prompt"], return_tensors="pt")
        stock = model.generate(**prompt, repetition_penalty=3.0, max_new_tokens=9)[0, prompt.input_ids.shape[1] :]
        assert sample["token_ids"] == stock.tolist()


@pytest.mark.parametrize(
    ("weights", "fault"),
    [
        (lambda z: z.softmax(-1)[:, :5], "shape"),
        (lambda z: z.argmax(-1).tolist(), "a list"),
        (lambda z: z, "negative"),
        (lambda z: z.softmax(-1) * math.nan, "NaN"),
        (lambda z: z.softmax(-1) * math.inf, "infinite"),
        (lambda z: z * 0, "only zeros"),
    ],
)
def test_bad_weights_name_the_sampler_and_the_fault(weights, fault):
    def mine(logits):
        return weights(logits)

    with pytest.raises(InputError, match=f"'mine' returned .*{fault}"):
        sparsetext.generate(PAIR, "The", decoder=mine)


def within(logits, gap):
    return logits.softmax(-1) * (logits >= logits.amax(-1, keepdim=True) - gap)


def test_tune_sweeps_and_matches_own_families():
    families = [
        sparsetext.family(within, [8.0, 1.0, 3.0]),
        sparsetext.family(keep_best, [2, 100]),
        sparsetext.family(transformers.MinPLogitsWarper, [0.3, 0.01, 1e-4]),
        "min-p",
    ]
    rows = {row["family"]: row for row in sparsetext.tune(PAIR, TEXT, families=families, match_support=30)["decoders"]}
    assert [row["support_mean"] for row in rows.values()] == pytest.approx([30] * 4, rel=0.011)
    assert rows["keep_best"]["decoder"] == "keep_best:30"
    gap = float(rows["within"]["decoder"].partition(":")[2])
    assert metrics(families[0](gap)) == pytest.approx(metrics(f"min-p:{math.exp(-gap)}"))


def test_tune_sweeps_a_plain_function_by_temperature():
    result = sparsetext.tune(PAIR, TEXT, families=[functools.partial(within, gap=3)], match_support=30)
    assert result["decoders"][0]["decoder"].startswith("within@")
    assert result["decoders"][0]["support_mean"] == pytest.approx(30, rel=0.011)


WITH_NEW_SAMPLERS = """
import json, sys
from sparsetext.decoding.families import Values, sampler

@sampler("by-bound", Values(lambda ratio: 0 < ratio <= 1, "a ratio", "0.9"), sweep=(0.95, 0.9, 0.8))
def by_bound(softmax, ratio):
    return softmax.at_least(ratio / softmax.total)

@sampler("by-mask")
def by_mask(softmax, _):
    return softmax.reweighted(softmax.dense >= 0.9 / softmax.total)

from sparsetext.cli import app
for command in json.loads(sys.argv[1]):
    app(command, standalone_mode=False)
    print("=====")
"""


def test_a_new_built_in_sampler_is_one_function(base, corpus):
    """Both are min-p:0.9 by another name."""
    data = "--data", str(corpus), "--max-tokens", "90", "--json"
    specs = "min-p:0.9", "by-bound:0.9", "by-mask"
    commands = [
        ["generate", "--help"],
        ["tune", str(base), *data],
        ["evaluate", str(base), *data, *(f"--decoder={spec}" for spec in specs)],
        *(["generate", str(base), "--prompt=The", "--seed=1", "--max-new-tokens=8", f"--decoder={s}"] for s in specs),
    ]
    run = forked.run("-c", WITH_NEW_SAMPLERS, json.dumps(commands), COLUMNS="400")
    assert run.returncode == 0, run.stderr
    usage, tuned, evaluated, *texts, _ = run.stdout.split("=====")
    assert "by-bound:0.9, by-mask" in usage
    assert {"by-bound", "by-mask"} <= {row["family"] for row in json.loads(tuned)["decoders"]}
    min_p, *others = ([row[key] for key in METRICS] for row in json.loads(evaluated)["decoders"])
    assert others == [pytest.approx(min_p)] * 2
    assert texts == texts[:1] * 3


OWN = """
import pathlib, sparsetext, transformers
pathlib.Path("loaded").touch()
best = sparsetext.family(transformers.TopKLogitsWarper, [2, 10, 50])
def first(logits):
    return (logits == logits.amax(-1, keepdim=True)).float()
"""


def test_the_command_line_loads_a_sampler_only_when_it_is_named(cli, base, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    with pytest.raises(InputError, match="Unknown decoder"):
        sparsetext.generate(base, "The", decoder="mine.py:first")
    monkeypatch.setattr("builtins.input", lambda _: "/decoder mine.py:first")
    assert cli("chat", base).status == 2
    assert not (tmp_path / "loaded").exists()

    data = "--data", corpus, "--max-tokens", 90, "--json"
    (tuned,) = json.loads(cli("tune", base, *data, "--family", "mine.py:best", "--match-support", 7).out)["decoders"]
    assert tuned["decoder"] == "mine.py:best:7"
    flags = "--decoder", "mine.py:best:7", "--decoder", "top-k:7", "--baseline", "mine.py:first@2", "--report", "a.html"
    result = json.loads(cli("evaluate", base, *data, *flags, "--max-new-tokens", 3).out)
    assert [row["support_mean"] for row in result["decoders"]] == [7, 7, 1]
    assert [row["support_mean"] for row in result["sweep"] if row["family"] == "mine.py:best"] == [2, 10, 50]
    for spec, message in [("mine.py:none", "no sampler"), ("other.py:first", "not exist"), ("mine.py:best", "whole")]:
        refused = cli("generate", base, "--prompt", "A", "--decoder", spec)
        assert (refused.status, message in refused.err) == (2, True)


def test_each_tokens_metrics_go_to_parquet(cli, base, corpus, tmp_path):
    path, specs = tmp_path / "tokens.parquet", ["floormax:0.003", "greedy"]
    flags = "--data", corpus, "--max-tokens", 100, "--block-size", 60, "--decoder", specs[0], "--decoder", specs[1]
    for _ in "a new file", "which may be replaced":
        result = json.loads(cli("evaluate", base, *flags, "--per-token", path, "--json").out)
    table = parquet.read_table(path).to_pylist()
    assert len(table) == 2 * result["tokens"]
    model, tokenizer = sparsetext.load(base)
    block = tokenizer(tiny.text()).input_ids[60:100]
    p = truth.floormax(model(torch.tensor([block])).logits[0, :-1].detach(), 0.003)
    rows = [row for row in table if (row["decoder"], row["block"]) == (specs[0], 1)]
    assert [(row["position"], row["token_id"]) for row in rows] == list(enumerate(block))[1:]
    assert "".join(row["token"] for row in rows) == tokenizer.decode(block[1:])
    truth.assert_near([row["probability"] for row in rows], p[range(39), block[1:]], 1e-6)
    assert [row["support"] for row in rows] == (p > 0).sum(-1).tolist()

    path.write_text("mine")
    assert cli("evaluate", base, *flags, "--per-token", path).status == 2
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "mine")]
