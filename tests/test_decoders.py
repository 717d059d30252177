import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsetext import InputError
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.rows import Query
from sparsetext.decoding.specs import format_number, parse_spec
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.floormax import Floormax
from tests import truth

WARPERS = {
    "top-k": (transformers.TopKLogitsWarper, [1, 20, 50, 5000]),
    "top-p": (transformers.TopPLogitsWarper, [0.01, 0.5, 0.9, 0.999, 1.0]),
    "min-p": (transformers.MinPLogitsWarper, [0.0, 0.05, 1.0]),
    "typical": (transformers.TypicalLogitsWarper, [0.2, 0.9]),
    "epsilon": (transformers.EpsilonLogitsWarper, [3e-4, 0.9]),
    "top-h": (transformers.TopHLogitsWarper, [0.05, 0.4, 0.95]),
    "eta": (transformers.EtaLogitsWarper, [3e-4, 0.5]),
}


@pytest.mark.parametrize("backend", ["numba", "portable"])
@pytest.mark.parametrize("temperature", [1, 0.7])
@pytest.mark.parametrize(("family", "value"), [(name, v) for name, (_, values) in WARPERS.items() for v in values])
def test_each_rule_keeps_what_the_transformers_warper_keeps(family, value, temperature, backend, monkeypatch):
    monkeypatch.setenv("SPARSETEXT_BACKEND", backend)
    logits = torch.randn(24, 2007, dtype=torch.float64) * torch.linspace(0.05, 6, 24)[:, None] - 80
    logits[3, ::2] = -torch.inf
    expected = WARPERS[family][0](value)(None, logits / temperature).softmax(-1)
    actual = resolve(f"{family}:{value}@{temperature}", None)(Logits(logits)).dense
    assert torch.equal(actual > 0, expected > 0)
    truth.assert_near(actual, expected, 1e-12)


def test_temperature_goes_before_entmax():
    p = resolve("entmax:1.5@2", None)(Logits(torch.tensor([[2.0, 1, 0, -1]]))).dense
    truth.assert_near(p[0], [0.623434, 0.291145, 0.083855, 0.001566], 1e-6)


@pytest.mark.parametrize(
    ("spec", "resolved"),
    [
        (None, "entmax:1.2@2.4"),
        ("entmax", "entmax:1.2@2.4"),
        ("entmax:1.2", "entmax:1.2@2.4"),
        ("entmax:1.2@1", "entmax:1.2@1"),
        ("entmax:1.5", "entmax:1.5"),
        (" Top_P:0.90@1.0", "top-p:0.9"),
        ("eta:0.0003", "eta:3e-4"),
    ],
)
def test_specs_resolve_against_the_checkpoint(spec, resolved):
    native = Entmax(1.2, 2.4)
    assert resolve(spec, native).spec == resolved
    assert resolve(resolved, native) == resolve(spec, native)


@pytest.mark.parametrize(
    ("spec", "native", "resolved"),
    [
        (None, Floormax(1e-4), "floormax:1e-4"),
        ("floormax", Floormax(1e-4, 0.9), "floormax:1e-4@0.9"),
        ("floormax@1", Floormax(1e-4, 0.9), "floormax:1e-4@1"),
        ("floormax:0.02", Floormax(1e-4, 0.9), "floormax:0.02"),
        ("floormax:0", Floormax(1e-4), "floormax:0"),
        (None, Floormax(0), "softmax"),
        ("floormax", Entmax(1.2, 2.4), "floormax:2e-5"),
        ("floormax", None, "floormax:2e-5"),
    ],
)
def test_floormax_resolves_alike_and_needs_no_calibration(spec, native, resolved, caplog):
    assert resolve(spec, native).spec == resolved
    assert resolve(resolved, native) == resolve(spec, native)
    assert not caplog.text


def test_a_plain_model_decodes_with_softmax_and_entmax_on_it_brings_a_hint(caplog):
    assert resolve(None, None).spec == "softmax"
    assert not caplog.text
    resolve("entmax", None)
    assert "sparsetext calibrate" in caplog.text


@pytest.mark.parametrize(
    "spec",
    [
        "beam",
        "top-k",
        "top-k:1.5",
        "top-p:1.1",
        "entmax:0.5",
        "entmax:nan",
        "greedy:1",
        "softmax@0",
        "softmax@x",
        "floormax:1",
        "floormax:-1",
    ],
)
def test_bad_specs_are_refused(spec):
    with pytest.raises(InputError, match=r"such as|as in|write"):
        parse_spec(spec)


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-30, 1e6))
def test_a_printed_number_reads_back_unchanged(value):
    assert float(format_number(value)) == value


ASKED = [f"{name}:{value}" for name, (_, values) in WARPERS.items() for value in values]
ASKED += ["greedy", "softmax", "p-less", "top-n-sigma:1", "top-n-sigma:9", "entmax:1.2", "entmax:3", "floormax:1e-3"]


@pytest.mark.parametrize("backend", ["numba", "portable"])
@pytest.mark.parametrize("spec", ASKED)
def test_what_scoring_is_told_is_what_the_dense_row_says(spec, backend, monkeypatch):
    monkeypatch.setenv("SPARSETEXT_BACKEND", backend)
    plain = torch.randn(12, 1500) * torch.logspace(-1, 1.5, 12)[:, None]
    plain[3, ::2] = -torch.inf
    for logits, temperature in (plain, 1), (plain.mul(2).round() / 2, 0.7), (plain[:, 1:2], 1):
        rows = resolve(f"{spec}@{temperature}", None)(chunk := Logits(logits))
        p, everyone = rows.dense.double(), torch.arange(logits.shape[1]).expand_as(logits)
        for true in chunk.best, p.argmax(-1, keepdim=True), logits.shape[1] - 1 - logits.flip(1).argmax(-1, True):
            answer = rows.answer(Query(tokens := torch.cat([true, everyone], 1), chunk.best))
            truth.assert_near(answer.probabilities, p.gather(1, tokens), 1e-6)
            assert torch.equal(answer.probabilities > 0, p.gather(1, tokens) > 0)
            truth.assert_near(answer.squares, p.square().sum(-1), 1e-6)
            assert torch.equal(answer.support, p.count_nonzero(-1))
            assert torch.equal(answer.is_likeliest, p.argmax(-1) == true[:, 0])


@pytest.mark.parametrize("family", ["top-p", "typical"])
def test_among_ties_as_many_stay_as_in_the_warper(family):
    logits = (torch.randn(40, 300, dtype=torch.float64) * 4).round() / 2
    for share in 0.1, 0.6, 0.95:
        expected = WARPERS[family][0](share)(None, logits).softmax(-1)
        actual = resolve(f"{family}:{share}", None)(Logits(logits)).dense
        truth.assert_near(actual.sort().values, expected.sort().values, 1e-12)


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)])
def test_best_logits_that_are_zeros_of_both_signs_tie(zeros):
    p = resolve("top-k:2", None)(Logits(torch.tensor([[*zeros, -1, -2]]))).dense
    assert p.tolist() == [[0.5, 0.5, 0, 0]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("spec", ["top-p:0.3", "top-p:0.99@1.5", "top-p:0.99999999", "typical:0.2", "typical:0.95@0.7"])
def test_drawing_keeps_without_a_sort_what_scoring_keeps_with_one(spec, dtype, two_threads):
    values = (3 * torch.randn(8, 9001)).to(dtype)  # bfloat16 has many ties
    values[0, 5:] = -torch.inf
    values[1] = 1
    values[2, 7] = 200
    decoder = resolve(spec, None)
    assert torch.equal(decoder(Logits(values, for_drawing=True)).dense, decoder(Logits(values)).dense)
