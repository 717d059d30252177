import itertools
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import sparsetext
from sparsetext.ops.entmax import Entmax
from sparsetext.ops.floormax import Floormax
from sparsetext.ops.loss import objective_loss
from sparsetext.ops.sweep import Head
from sparsetext.training import dp_gan
from sparsetext.training.trainer import SparseTrainer
from tests import tiny, truth

END, LENGTH = 0, 3
SETTINGS = {"dp_gan": True, "block_size": 32, "batch_size": 2, "lr": 1e-3}


@pytest.mark.parametrize(
    ("native", "exact"),
    [
        (Entmax(1.0), lambda z: z.softmax(-1)),
        (Entmax(1.5, 1.3), lambda z: truth.entmax(z / 1.3, 1.5)),
        (Floormax(0.12), lambda z: truth.floormax(z, 0.12)),
    ],
    ids=["softmax", "entmax", "floormax"],
)
def test_the_expected_policy_gradient_is_the_exact_one(native, exact):
    """The policy is a table of logits by prefix. Those after k tokens must follow the gradient of E[G_(k+1)]."""
    whole = itertools.product(range(4), repeat=LENGTH)
    texts = sorted({text[: text.index(END) + 1] if END in text else text for text in whole})
    prefixes = sorted({text[:n] for text in texts for n in range(len(text))})
    table = 1.2 * torch.randn(len(prefixes), 4, dtype=torch.float64)
    with torch.no_grad():
        surprise = dp_gan.Discriminator(4)(list(map(list, texts))).double()
    rewards = list(surprise.split(list(map(len, texts))))
    rows = [[prefixes.index(text[:n]) for n in range(len(text))] for text in texts]

    def chances(logits):
        p = exact(logits)
        return torch.stack([p[own, list(text)].prod() for own, text in zip(rows, texts, strict=True)])

    def expected_return(logits, k):
        plain = [sum(0.95**i * float(own.mean() * own[i]) for i in range(k, len(own))) for own in rewards]
        return float(chances(logits) @ torch.tensor(plain, dtype=torch.float64))

    slopes = torch.zeros_like(table)
    for row, token in itertools.product(range(len(prefixes)), range(4)):
        step = torch.zeros_like(table)
        step[row, token] = 1e-5
        above, below = (expected_return(table + sign * step, len(prefixes[row])) for sign in (1, -1))
        slopes[row, token] = (above - below) / 2e-5

    # Each text, with every other as its baseline.
    weights, returns, logits = chances(table), dp_gan.returns(rewards), table.clone().requires_grad_()
    for text, own, weight, mine in zip(texts, rows, weights, returns, strict=True):
        advantage = weights @ torch.stack([dp_gan.advantages(torch.stack([mine, other]))[0] for other in returns])

        def policy(solved, advantage=advantage):
            return dp_gan.policy_loss(solved.solved.prob(solved.target)[:, 0], advantage[solved.positions]), {}

        (weight * objective_loss(Head(logits[own]), torch.tensor(text), native, policy, len(text))[0]).backward()
    assert bool((weights == 0).any()) == native.is_sparse
    assert slopes.abs().max() > 0.05
    torch.testing.assert_close(-logits.grad, slopes, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("loss", [{"alpha": 1}, {"alpha": 1.3}, {"distribution": "floormax:1e-3"}], ids=str)
@pytest.mark.slow
def test_the_log_shows_generated_text_earning_less_and_the_folder_is_ordinary(base, corpus, tmp_path, loss):
    summary = sparsetext.train(base, corpus, tmp_path, max_steps=20, **SETTINGS, **loss)
    first, second = (entry for entry in summary["history"] if "real_reward" in entry)
    assert second["real_reward"] > max(first["real_reward"], second["generated_reward"] + 1)
    assert not list(tmp_path.rglob("discriminator*"))
    assert (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict().keys()
        == tiny.model().state_dict().keys()
    )


def test_a_step_of_its_own_moves_the_model_towards_what_is_rewarded(base, corpus, tmp_path, monkeypatch):
    def low_tokens_pay(self, generated, true):
        rewards = [[1.0 + 5 * (torch.tensor(text) < 160) for text in batch] for batch in generated]
        return rewards, [torch.zeros(1) for _ in true]

    def low_share(folder):
        samples = sparsetext.generate(folder, "The cat", decoder="softmax", samples=64, max_new_tokens=20, seed=0)
        return np.mean([token < 160 for sample in samples for token in sample["token_ids"]])

    monkeypatch.setattr(dp_gan.DpGan, "judge_and_learn", low_tokens_pay)
    monkeypatch.setattr(dp_gan.DpGan, "own_steps", range(100))
    sparsetext.train(base, corpus, tmp_path, alpha=1, max_steps=14, **SETTINGS | {"lr": 2e-2, "batch_size": 8})
    assert low_share(tmp_path) > low_share(base) + 0.15


@pytest.mark.parametrize("more", [{}, {"lora_rank": 2, "grad_accum": 2, "chat": True}], ids=["whole", "lora"])
@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_weights_and_discriminator(base, corpus, tmp_path, monkeypatch, more):
    settings = SETTINGS | {"max_steps": 7, "save_steps": 3, **more}
    if settings.pop("chat", False):
        corpus, settings["block_size"] = tiny.write_lines(tmp_path / "chats.jsonl", tiny.conversations()), 128
    save, kept = SparseTrainer._save_checkpoint, []

    def noted(self, *arguments):
        save(self, *arguments)
        step = self.state.global_step
        kept.append(load_file(self.folder / f"checkpoint-{step}/discriminator.safetensors"))
        kept[-1] = {name: value.clone() for name, value in kept[-1].items()}
        if step == 3:
            shutil.copytree(self.folder, tmp_path / "resumed")

    monkeypatch.setattr(SparseTrainer, "_save_checkpoint", noted)
    sparsetext.train(base, corpus, tmp_path / "whole", **settings)
    whole = kept[-1]
    with pytest.raises(sparsetext.InputError, match="dp gan"):
        sparsetext.train(base, corpus, tmp_path / "resumed", resume=True, **settings | {"dp_gan": False})
    sparsetext.train(base, corpus, tmp_path / "resumed", resume=True, **settings)
    torch.testing.assert_close(tiny.weights(tmp_path / "resumed"), tiny.weights(tmp_path / "whole"), atol=0, rtol=0)
    torch.testing.assert_close(kept[-1], whole, atol=0, rtol=0)
    assert not torch.equal(kept[0]["head.bias"], whole["head.bias"])


def test_dropout_is_off_for_samples_and_on_for_real_text(corpus, tmp_path):
    model, seen = tiny.model(), []
    model.transformer.drop.register_forward_pre_hook(
        lambda m, _: seen.append(m.training) if torch.is_grad_enabled() else None
    )
    sparsetext.train((model, tiny.tokenizer()), corpus, tmp_path, alpha=1, max_steps=4, **SETTINGS)
    assert seen == [False, True, False, True]


@pytest.mark.parametrize("clash", [{"unlikelihood": "both"}, {"fsdp": True}])
def test_what_it_cannot_run_with_is_refused(base, corpus, tmp_path, clash):
    with pytest.raises(sparsetext.InputError, match="dp-gan"):
        sparsetext.train(base, corpus, tmp_path, **SETTINGS, **clash)
