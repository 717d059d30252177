"""DP-GAN (Xu and others, 2018): a small language model learns what the generator overuses, and pays less for it."""

import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from sparsetext.common import ranks
from sparsetext.decoding.decoders import resolve
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sample import Generation, new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.models.kinds import input_device
from sparsetext.models.loading import LanguageModel
from sparsetext.models.sparse_settings import enabled_native
from sparsetext.ops.loss import IGNORED
from sparsetext.ops.sweep import Metrics, ScoredRows
from sparsetext.training.objectives import Batch, Objective, dropout_rates, training_batch

REWARD_CAP = 12.0
DISCOUNT = 0.95
SAMPLES = 4  # of each prompt, which are each other's baseline
_PREFIX = _CONTINUATION = 32
_WIDTH = 64
_RATE = 1e-2
_FILE = "discriminator.safetensors"


class Discriminator(nn.Module):
    """It reads a continuation alone, from its first token."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.reader = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.head = nn.Linear(_WIDTH, vocabulary)

    def forward(self, texts: list[list[int]]) -> Tensor:
        """The surprise at every token, text after text."""
        rows = [torch.tensor(text, device=self.head.weight.device) for text in texts]
        tokens = nn.utils.rnn.pad_sequence(rows, True, IGNORED)
        before = nn.functional.pad(nn.functional.embedding(tokens.clamp(min=0), self.head.weight), (0, 0, 1, -1))
        read = self.reader(before * _WIDTH**0.5)[0][tokens >= 0]
        return nn.functional.cross_entropy(self.head(read), torch.cat(rows), reduction="none")


class DpGan(Objective):
    own_steps = range(0, sys.maxsize, 2)

    def __init__(
        self, model: PreTrainedModel, source: LanguageModel, seed: int, has_replies: bool, step: Callable[[], int]
    ) -> None:
        self.model = model
        self.source = source
        self.seed = seed
        self.step = step
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.discriminator = Discriminator(source.vocabulary).to(input_device(model))
        self.optimiser = torch.optim.Adam(self.discriminator.parameters(), _RATE, eps=1e-6)
        self.ends = PromptEncoder(source).end_tokens(has_replies)

    def batches(self, real: list[Batch]) -> list[Batch]:
        pairs = [list(_prompts_and_references(batch)) for batch in real]
        samples = [self.sample([prompt for prompt, _ in batch]) for batch in pairs]
        generated = [[sample.tokens for sample in batch] for batch in samples]
        references = [[reference for _, reference in batch] for batch in pairs]
        with torch.autocast(input_device(self.model).type, enabled=False):
            rewards, reference_rewards = self.judge_and_learn(generated, references)
        return list(map(_policy_batch, samples, rewards, reference_rewards))

    def sample(self, prompts: list[list[int]]) -> list[Generation]:
        """A sample's random numbers follow from the step and its prompt, whichever rank or run draws it."""
        samples = []
        for prompt in prompts:
            seed = [self.seed, self.step(), zlib.crc32(np.array(prompt).tobytes())]
            samples += new_generations([prompt] * SAMPLES, seed)
        decoder = resolve(None, enabled_native(self.model.config))
        Sampler(decoder, _CONTINUATION, self.ends, self.source.context, len(samples)).run(self.model, samples)
        return samples

    def judge_and_learn(
        self, generated: list[list[list[int]]], references: list[list[list[int]]]
    ) -> tuple[list[list[Tensor]], list[Tensor]]:
        """By batch, each sample's rewards and those of all reference tokens, before the discriminator learns."""
        counts = [sum(len(text) for batch in side for text in batch) for side in (generated, references)]
        sample_tokens, reference_tokens = np.sum(ranks.gather(counts), 0).tolist()
        rewards, reference_rewards = [], []
        for samples, real in zip(generated, references, strict=True):
            surprise = self.discriminator(samples)
            real_reward = self.discriminator(real).clamp(max=REWARD_CAP)
            (surprise.sum() / sample_tokens - real_reward.sum() / reference_tokens).backward()
            rewards.append(list(surprise.detach().clamp(max=REWARD_CAP).cpu().split(list(map(len, samples)))))
            reference_rewards.append(real_reward.detach())
        if ranks.count() > 1:
            for weight in self.discriminator.parameters():
                torch.distributed.all_reduce(weight.grad)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return rewards, reference_rewards

    def before_forward(self) -> None:
        # The samples were drawn without dropout. The Trainer switches it on again for each batch.
        for module in self.model.modules():
            if dropout_rates(module):
                module.training = False

    def loss(self, rows: ScoredRows, batch: Batch) -> tuple[Tensor, Metrics]:
        total = policy_loss(rows.solved.prob(rows.target)[:, 0], batch["advantages"].take(rows.positions + 1))
        share = len(rows.positions) / batch["scored"]
        return total, {name: batch[name] * share for name in ("generated_reward", "real_reward")}

    def save(self, checkpoint: Path) -> None:
        moments = self.optimiser.state_dict()["state"]
        tensors = {f"adam.{at}.{name}": value for at, state in moments.items() for name, value in state.items()}
        tensors |= self.discriminator.state_dict()
        save_file({name: value.cpu().clone() for name, value in tensors.items()}, checkpoint / _FILE)

    def load(self, checkpoint: Path) -> None:
        tensors = load_file(checkpoint / _FILE)
        state = self.optimiser.state_dict()
        for key in [key for key in tensors if key.startswith("adam.")]:
            _, at, name = key.split(".")
            state["state"].setdefault(int(at), {})[name] = tensors.pop(key)
        self.discriminator.load_state_dict(tensors)
        self.optimiser.load_state_dict(state)


def returns(rewards: list[Tensor]) -> Tensor:
    """G_k = Σ_{i ≥ k} γ^(i−1) R r_i, with R a text's mean reward, as [texts, tokens]. It is 0 after a text's end."""
    padded = nn.utils.rnn.pad_sequence([reward * reward.mean() for reward in rewards], batch_first=True)
    return (padded * DISCOUNT ** torch.arange(padded.shape[1], dtype=padded.dtype)).flip(1).cumsum(1).flip(1)


def advantages(group: Tensor) -> Tensor:
    """Each return less the mean of the others of its prompt, which do not depend on its tokens."""
    return group - (group.sum(0) - group) / (len(group) - 1)


def policy_loss(drawn: Tensor, weights: Tensor) -> Tensor:
    """REINFORCE. The gradient of p / p₀ is that of ln p, and rounding may put a drawn token outside the support."""
    return -(weights * drawn / drawn.detach().where(drawn > 1e-30, torch.inf)).sum()


def _policy_batch(samples: list[Generation], rewards: list[Tensor], reference_rewards: Tensor) -> Batch:
    batch = training_batch([sample.example for sample in samples])
    for name, values in {"generated_reward": torch.cat(rewards), "real_reward": reference_rewards}.items():
        batch[name] = torch.stack([values.sum(), values.new_full((), len(values))])
    weights = batch["advantages"] = torch.zeros(batch["labels"].shape)
    for first in range(0, len(samples), SAMPLES):
        group = advantages(returns(rewards[first : first + SAMPLES]))
        group = group / (group.square().mean().sqrt() + 1e-2)  # to the size of the ordinary loss, whose Adam it shares
        for row, advantage in enumerate(group, first):
            weights[row, batch["labels"][row] != IGNORED] = advantage[: len(samples[row].tokens)]
    return batch


def _prompts_and_references(batch: Batch) -> Iterator[tuple[list[int], list[int]]]:
    """A row's last reply, or stretches of running text whose samples have about as many tokens as the row."""
    for tokens, labels in zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True):
        start = end = max(at for at, label in enumerate(labels) if label != IGNORED) + 1
        while start > 1 and labels[start - 1] != IGNORED:
            start -= 1
        if start > 1:
            yield tokens[:start], tokens[start:end][:_CONTINUATION]
            continue
        prefix = min(_PREFIX, end // 2)
        for first in range(0, end - prefix, SAMPLES * (_PREFIX + _CONTINUATION)):
            yield tokens[first : first + prefix], tokens[first + prefix : end][:_CONTINUATION]
