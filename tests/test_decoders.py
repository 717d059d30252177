import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsetext import InputError
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.logits import Logits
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
