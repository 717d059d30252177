"""Cooperative discriminators (Holtzman and others, 2018): small scorers, their weights λ, and their folder.

A scorer takes [rows, tokens, width] and a state, and gives a score after every token and the next state. So the same
code reads all prefixes of a text in training, and one more token in a search. Every part of a state has its rows first.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize
from transformers import PreTrainedTokenizerBase

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError
from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.data.text import decode
from sparsetext.models.entailment import Entailment
from sparsetext.models.folders import DISCRIMINATORS, staged
from sparsetext.models.loading import LanguageModel

FORMAT = 1
_WEIGHTS = "scorers.safetensors"
WIDTH = 128
FILTERS = 1024
_MEMORY = 32
State = tuple[Tensor, ...]


class Repetition(nn.Module):
    """It sees only how like an earlier token each one is, so it learns how much repetition is natural."""

    def __init__(self) -> None:
        super().__init__()
        self.reader = nn.GRU(1, _MEMORY, batch_first=True)
        self.out = nn.Linear(_MEMORY, 1)

    def start(self, prompts: Tensor) -> State:
        return prompts[:, :0], prompts.new_zeros(len(prompts), _MEMORY)

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        seen = torch.cat([state[0], new], 1)
        likeness = (new @ seen.mT).tril(state[0].shape[1] - 1).amax(-1, keepdim=True)
        read, memory = self.reader(4 * likeness - 2, state[1][None].contiguous())
        return self.out(read)[..., 0], (seen, memory[0])


class Relevance(nn.Module):
    """The product of max-pooled convolutions, two tokens wide, of the prompt and of the continuation."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Linear(2 * WIDTH, FILTERS)
        self.out = nn.Linear(FILTERS, 1)

    @torch.no_grad()
    def detect(self, embedded: Tensor, weights: Tensor) -> None:
        """Begin as a weighted count of these tokens that occur on both sides. Random filters need far more text."""
        self.convolution.weight.zero_()[: len(embedded), WIDTH:] = 4 * embedded
        self.convolution.bias.fill_(-3)
        self.out.weight.zero_()[0, : len(weights)] = weights

    def start(self, prompts: Tensor) -> State:
        """Padding is zeros."""
        nothing = prompts.new_zeros(len(prompts), 1, WIDTH)
        pooled = (self._features(nothing, prompts) * prompts.any(-1, keepdim=True)).amax(1, keepdim=True)
        return pooled, torch.zeros_like(pooled), nothing

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        prompt, before, last = state
        pooled = _running_max(before, self._features(last, new))
        return self.out(prompt * pooled)[..., 0], (prompt, pooled[:, -1:], new[:, -1:])

    def _features(self, last: Tensor, new: Tensor) -> Tensor:
        return self.convolution(torch.cat([torch.cat([last, new[:, :-1]], 1), new], -1)).relu()


class Style(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(WIDTH, 1)

    def start(self, prompts: Tensor) -> State:
        return (prompts.new_full((len(prompts), 1, WIDTH), -1),)

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        pooled = _running_max(state[0], new)
        return self.out(pooled * WIDTH**0.5 - 2)[..., 0], (pooled[:, -1:],)


def _running_max(before: Tensor, new: Tensor) -> Tensor:
    return torch.maximum(before, new if new.shape[1] == 1 else new.cummax(1).values)


class Scorers(nn.Module):
    """They keep embeddings of their own, so they serve any model with the same tokenizer."""

    embeddings: Tensor

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(vocabulary, WIDTH, dtype=torch.float16))
        self.by_name: dict[str, Repetition | Relevance | Style] = {
            "repetition": Repetition(),
            "relevance": Relevance(),
            "style": Style(),
        }
        self.each = nn.ModuleDict(self.by_name)

    @torch.no_grad()
    def take_embeddings(self, weight: Tensor, tokens: Iterable[int]) -> None:
        """Whitened over these tokens, at unit length. As they come, all common words point much the same way."""
        weight = weight.float().cpu()
        used = torch.tensor(sorted(set(tokens)))
        centred = weight - weight[used].mean(0)
        spreads, directions = (part[..., -WIDTH:] for part in torch.linalg.eigh(centred[used].T @ centred[used]))
        main = centred @ directions / (spreads + spreads.mean() / 10 + 1e-12).sqrt()
        self.embeddings[:, : main.shape[1]] = normalize(main, dim=1)

    def embed(self, rows: list[list[int]]) -> Tensor:
        """Padded with zeros. Models round their vocabularies up differently, so a token may be past ours."""
        longest = max(map(len, rows))
        tokens = torch.tensor([[*row, *[-1] * (longest - len(row))] for row in rows])
        return self.embeddings[tokens.clamp(0, len(self.embeddings) - 1)].float() * (tokens >= 0)[..., None]


class _SearchState(NamedTuple):
    states: list[State]  # of each small scorer
    sequences: list[tuple[list[int], list[int]]]  # each prompt, and its continuation so far


class Discriminators:
    """They run on the CPU, where so small a step costs less than a launch."""

    def __init__(self, scorers: Scorers, tokenizer: PreTrainedTokenizerBase, entailment: Entailment | None) -> None:
        self.scorers = scorers
        self.tokenizer = tokenizer
        self.entailment = entailment
        self.names = [*scorers.each, *(["entailment"] if entailment else [])]
        self.weights = torch.zeros(len(self.names), dtype=torch.float64)
        self.revision = ""

    @torch.no_grad()
    def start(self, prompts: list[list[int]]) -> _SearchState:
        embedded = self.scorers.embed(prompts)
        states = [scorer.start(embedded) for scorer in self.scorers.by_name.values()]
        return _SearchState(states, [(prompt, []) for prompt in prompts])

    def select(self, state: _SearchState, rows: list[int]) -> _SearchState:
        index = torch.tensor(rows)
        states = [tuple(part.index_select(0, index) for part in parts) for parts in state.states]
        return _SearchState(states, [state.sequences[row] for row in rows])

    def extend(self, state: _SearchState, tokens: list[int]) -> tuple[list[float], _SearchState]:
        terms, state = self._terms(state, [[token] for token in tokens])
        return (terms @ self.weights).tolist(), state

    def terms(self, prompts: list[list[int]], continuations: list[list[int]]) -> Tensor:
        """What each λ multiplies, [rows, scorers]."""
        return self._terms(self.start(prompts), continuations)[0]

    @torch.no_grad()
    def _terms(self, state: _SearchState, new: list[list[int]]) -> tuple[Tensor, _SearchState]:
        embedded = self.scorers.embed(new)
        last = torch.tensor([[len(row) - 1] for row in new])
        read = [scorer(embedded, old) for scorer, old in zip(self.scorers.each.values(), state.states, strict=True)]
        terms = [logsigmoid(scores.gather(1, last)[:, 0].double()) for scores, _ in read]
        sequences = [(prompt, before + more) for (prompt, before), more in zip(state.sequences, new, strict=True)]
        if self.entailment:
            texts = [(decode(self.tokenizer, p), decode(self.tokenizer, text, after=p)) for p, text in sequences]
            terms.append(torch.tensor(self.entailment.scores(texts), dtype=torch.float64))
        return torch.stack(terms, 1), _SearchState([after for _, after in read], sequences)

    def save(self, folder: Path, summary: DiscriminatorSummary) -> None:
        with staged(folder) as staging:
            save_file({name: value.clone() for name, value in self.scorers.state_dict().items()}, staging / _WEIGHTS)
            (staging / DISCRIMINATORS).write_text(json.dumps(summary, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, source: LanguageModel) -> "Discriminators":
        try:
            summary = json.loads((folder.expanduser() / DISCRIMINATORS).read_text(encoding="utf-8-sig"))
            if summary["format"] != FORMAT:
                raise InputError(f"The discriminators in {folder} are from a newer sparsetext. Upgrade sparsetext.")
            if summary["tokenizer"] != vocabulary_hash(source.tokenizer):
                raise InputError(
                    f"The discriminators in {folder} are for the tokenizer of {summary['model']}, and {source.name} "
                    "has another. Train new ones for it."
                )
            stored = (folder.expanduser() / _WEIGHTS).read_bytes()
            tensors = load(stored)
            scorers = Scorers(len(tensors["embeddings"]))
            scorers.load_state_dict(tensors)
            entailment = summary["entailment"] and Entailment(summary["entailment"], source.device)
            guide = cls(scorers, source.tokenizer, entailment)
            weights = [float(summary["scorers"][name]["weight"]) for name in guide.names]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            fix = "Give the --out folder of a finished `sparsetext discriminators`."
            raise InputError(f"{folder} holds no discriminators, or damaged ones. {fix}") from error
        if not all(0 <= weight < math.inf for weight in weights):
            raise InputError(f"Each weight in {folder / DISCRIMINATORS} must be a number of at least 0.")
        guide.weights = torch.tensor(weights, dtype=torch.float64)
        guide.revision = digest(summary, hashlib.sha256(stored).hexdigest())
        return guide


def vocabulary_hash(tokenizer: PreTrainedTokenizerBase) -> str:
    return digest(sorted(tokenizer.get_vocab().items()))
