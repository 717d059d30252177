"""What carries over from a CPU to a GPU: how often the host waits, and how often the logits are touched."""

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sparsetext
from sparsetext.training.trainer import SparseTrainer
from tests import tiny

CLASSES, WIDTH = 50_000, 8
WAITS = "_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal", "bincount", "repeat_interleave"
BY_INDEX = "take", "gather", "scatter_", "scatter_add_"  # they touch only what their index names
CHAIN = "repetition:1.1+no-repeat:3+dry:0.8+top-k:20+top-p:0.95+xtc:0.1+dynamic-temperature:0.5+adaptive-p:0.5"
FUSED = {
    "entmax": (sparsetext.linear_entmax_loss, sparsetext.entmax_loss, sparsetext.entmax_sample, 1.2, 1.3),
    "floormax": (sparsetext.linear_floormax_loss, sparsetext.floormax_loss, sparsetext.floormax_sample, 2e-5, 3.3),
}


class Cost(TorchDispatchMode):
    """Counts what would make the host wait if the tensors were on a GPU. It also sees inside our own operators."""

    def __init__(self, size=1):
        super().__init__()
        self.size, self.whole_passes, self.rest, self.waits = size, 0, 0.0, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.namespace == "sparsetext":
            with self:
                return function.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *arguments, **options or {})
        result, name = function(*arguments, **options or {}), function.overloadpacket.__name__
        tensors = [each for each in tree_leaves((arguments, result)) if isinstance(each, torch.Tensor)]
        by_mask = name in ("index", "index_put_") and any(t is not None and t.dtype == torch.bool for t in arguments[1])
        self.waits += name in WAITS or "unique" in name or by_mask
        if tensors and not function.is_view and "empty" not in name:
            share = (tensors[1].numel() if name in BY_INDEX else max(t.numel() for t in tensors)) / self.size
            self.whole_passes += share > 0.9
            self.rest += share if share <= 0.9 else 0
        return result


@pytest.fixture(params=["portable", "triton"])
def counted(request, monkeypatch):
    """Makes a `Cost` that also counts the copies to the host, which on a CPU are no operators."""
    if request.param == "triton":
        if torch.cuda.is_available():
            pytest.skip("the interpreter counts for it")
        request.getfixturevalue("triton_backend")
    monkeypatch.setenv("SPARSETEXT_BACKEND", request.param)

    @contextlib.contextmanager
    def counting(size=1):
        def noted(method):
            def call(tensor, *arguments, **options):
                cost.waits += 1
                return method(tensor, *arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch, Cost(size) as cost:
            for name in ("tolist", "cpu") if request.param == "portable" else ("tolist",):  # the interpreter copies
                patch.setattr(torch.Tensor, name, noted(getattr(torch.Tensor, name)))
            yield cost

    return counting


def head(rows, spread, classes=CLASSES):
    hidden, weight = torch.randn(rows, WIDTH), torch.randn(classes, WIDTH)
    hidden *= spread * torch.linspace(0.8, 1.2, rows)[:, None] / hidden.norm(dim=1, keepdim=True)
    return (
        hidden.requires_grad_(),
        weight.requires_grad_(),
        torch.randint(classes, (rows,)).index_fill_(0, torch.tensor([1]), -100),
    )


@pytest.mark.parametrize("name", FUSED)
def test_a_loss_and_a_draw_wait_once(counted, name, monkeypatch):
    fused, plain, sample, value, spread = FUSED[name]
    monkeypatch.setattr("sparsetext.ops.sweep.chunk_rows", lambda width: 4)
    hidden, weight, target = head(8, spread)
    for work in (
        lambda: fused(hidden, weight, target, value).backward(),
        lambda: plain(hidden @ weight.T, target, value).backward(),
        lambda: sample(hidden @ weight.T, value),
    ):
        with counted() as cost:
            work()
        assert cost.waits == 1


@pytest.mark.parametrize("counted", ["portable"], indirect=True)
class TestInPlainPyTorch:
    @pytest.mark.parametrize("name", FUSED)
    def test_the_fused_loss_touches_the_logits_seldom(self, counted, name):
        (fused, _, _, value, spread), rows = FUSED[name], 128
        hidden, weight, target = head(rows, spread)
        support = (getattr(sparsetext, name)(hidden @ weight.T, value) > 0).sum() / rows
        with counted(rows * CLASSES) as cost:
            fused(hidden, weight, target, value).backward()
        assert 1000 < support < 3000  # as wide as after training
        assert 3 <= cost.whole_passes <= 6  # one of them is the forward product
        assert cost.rest <= 16

    @pytest.mark.parametrize(
        "decoder", ["floormax:1e-3", "entmax:1.2@1", "top-p:0.9", "top-k:5", "min-p:0.1", "greedy", CHAIN]
    )
    def test_a_decode_step_waits_once(self, counted, decoder):
        pair, waits = (tiny.model("llama", eos_token_id=None), tiny.tokenizer()), []
        for length in (2, 6):
            with counted() as cost:
                samples = sparsetext.generate(pair, "The", decoder=decoder, samples=3, max_new_tokens=length, seed=1)
            assert {len(sample["token_ids"]) for sample in samples} == {length}
            waits.append(cost.waits)
        assert waits[1] - waits[0] == 4

    def test_figures_add_no_wait_between_logging_steps(self, counted, corpus, tmp_path, monkeypatch):
        waits, step = [], SparseTrainer.training_step

        def noted(trainer, *arguments):
            waits.append(cost.waits)
            return step(trainer, *arguments)

        monkeypatch.setattr(SparseTrainer, "training_step", noted)
        model = tiny.model("llama", attn_implementation="eager")  # the default waits to look at the padding
        settings = {"distribution": "floormax:1e-3", "unlikelihood": "token", "block_size": 32, "max_steps": 6}
        with counted() as cost:
            summary = sparsetext.train((model, tiny.tokenizer()), corpus, tmp_path, **settings)
        assert torch.tensor(waits[1:]).diff().tolist() == [1] * 4  # that of the loss
        assert summary["history"][0]["token_unlikelihood"] > 0
