"""Scorers with their weights λ: the guide of a search, and its folder."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor
from torch.nn.functional import logsigmoid

from sparsetext.common.errors import InputError
from sparsetext.common.cache import digest
from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.data.text import decode
from sparsetext.models.entailment import Entailment
from sparsetext.models.folders import DISCRIMINATORS, staged
from sparsetext.models.loading import LanguageModel
from sparsetext.models.scorers import Scorers, State

FORMAT = 1
_WEIGHTS = "scorers.safetensors"


class _Read(NamedTuple):
    states: list[State]  # of each small scorer
    sequences: list[tuple[list[int], list[int]]]  # each prompt, and its continuation so far


class Discriminators:
    """They run on the CPU, where so small a step costs less than a launch."""

    def __init__(self, scorers: Scorers, tokenizer: Any, entailment: Entailment | None) -> None:
        self.scorers, self.tokenizer, self.entailment = scorers, tokenizer, entailment
        self.names = [*scorers.each, *(["entailment"] if entailment else [])]
        self.weights = torch.zeros(len(self.names), dtype=torch.float64)
        self.revision = ""

    @torch.no_grad()
    def start(self, prompts: list[list[int]]) -> _Read:
        embedded, scorers = self.scorers.embed(prompts), list[Any](self.scorers.each.values())
        return _Read([scorer.start(embedded) for scorer in scorers], [(prompt, []) for prompt in prompts])

    def select(self, state: _Read, rows: list[int]) -> _Read:
        index = torch.tensor(rows)
        states = [tuple(part.index_select(0, index) for part in own) for own in state.states]
        return _Read(states, [state.sequences[row] for row in rows])

    def extend(self, state: _Read, tokens: list[int]) -> tuple[list[float], _Read]:
        terms, state = self._terms(state, [[token] for token in tokens])
        return (terms @ self.weights).tolist(), state

    def terms(self, prompts: list[list[int]], continuations: list[list[int]]) -> Tensor:
        """What each λ multiplies, [rows, scorers]."""
        return self._terms(self.start(prompts), continuations)[0]

    @torch.no_grad()
    def _terms(self, state: _Read, new: list[list[int]]) -> tuple[Tensor, _Read]:
        embedded, last = self.scorers.embed(new), torch.tensor([[len(row) - 1] for row in new])
        read = [scorer(embedded, own) for scorer, own in zip(self.scorers.each.values(), state.states, strict=True)]
        terms = [logsigmoid(scores.gather(1, last)[:, 0].double()) for scores, _ in read]
        sequences = [(prompt, before + more) for (prompt, before), more in zip(state.sequences, new, strict=True)]
        if self.entailment:
            texts = [(decode(self.tokenizer, p), decode(self.tokenizer, own, after=p)) for p, own in sequences]
            terms.append(torch.tensor(self.entailment.scores(texts), dtype=torch.float64))
        return torch.stack(terms, 1), _Read([own for _, own in read], sequences)

    def save(self, folder: Path, summary: DiscriminatorSummary) -> None:
        with staged(folder) as staging:
            save_file({name: value.clone() for name, value in self.scorers.state_dict().items()}, staging / _WEIGHTS)
            (staging / DISCRIMINATORS).write_text(json.dumps(summary, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, source: LanguageModel) -> "Discriminators":
        try:
            record = json.loads((folder.expanduser() / DISCRIMINATORS).read_text(encoding="utf-8-sig"))
            if record["format"] != FORMAT:
                raise InputError(f"The discriminators in {folder} are from a newer sparsetext. Upgrade sparsetext.")
            if record["tokenizer"] != vocabulary_hash(source.tokenizer):
                raise InputError(
                    f"The discriminators in {folder} are for the tokenizer of {record['model']}, and {source.name} has "
                    "another. Train new ones for it."
                )
            tensors = load(stored := (folder.expanduser() / _WEIGHTS).read_bytes())
            (scorers := Scorers(len(tensors["embeddings"]))).load_state_dict(tensors)
            entailment = record["entailment"] and Entailment(record["entailment"], source.device)
            made = cls(scorers, source.tokenizer, entailment)
            weights = [float(record["scorers"][name]["weight"]) for name in made.names]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            fix = "Give the --out folder of a finished `sparsetext discriminators`."
            raise InputError(f"{folder} holds no discriminators, or damaged ones. {fix}") from error
        if not all(0 <= weight < math.inf for weight in weights):
            raise InputError(f"Each weight in {folder / DISCRIMINATORS} must be a number of at least 0.")
        made.weights = torch.tensor(weights, dtype=torch.float64)
        made.revision = digest(record, hashlib.sha256(stored).hexdigest())
        return made


def vocabulary_hash(tokenizer: Any) -> str:
    return digest(sorted(tokenizer.get_vocab().items()))
