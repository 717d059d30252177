"""Scorers with their weights λ: the guide of a search, and its folder."""

import hashlib
import json
import math
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor
from torch.nn.functional import logsigmoid
from transformers import PreTrainedTokenizerBase

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError
from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.data.text import decode
from sparsetext.models.entailment import Entailment
from sparsetext.models.folders import DISCRIMINATORS, staged
from sparsetext.models.loading import LanguageModel
from sparsetext.models.scorers import Scorers, State

FORMAT = 1
_WEIGHTS = "scorers.safetensors"


class _SearchState(NamedTuple):
    states: list[State]  # of each small scorer
    sequences: list[tuple[list[int], list[int]]]  # each prompt, and its continuation so far


class Discriminators:
    """They run on the CPU, where so small a step costs less than a launch."""

    def __init__(self, scorers: Scorers, tokenizer: PreTrainedTokenizerBase, entailment: Entailment | None) -> None:
        self.scorers, self.tokenizer, self.entailment = scorers, tokenizer, entailment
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
