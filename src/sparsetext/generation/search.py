"""A beam search over a decoder's distribution, plain or guided by other scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import History
from sparsetext.decoding.logits import Logits
from sparsetext.generation.batches import Batch, Prefiller, grouped, plan_batches
from sparsetext.generation.sample import Callback, G, Generation
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.stepper import Stepper
from sparsetext.models.discriminators import Discriminators
from sparsetext.models.loading import LanguageModel
from sparsetext.ops.backends import backend_for

GUIDED_BEAMS = 10
_GUIDED_TEMPERATURE = 1.8
# A guide keeps a state for each candidate, so without a limit their number would be the square of the beams.
_GUIDED_CANDIDATES_PER_BEAM = 16

State = TypeVar("State")


class Guide(Protocol[State]):
    """It adds to the score of each candidate, and never more than 0. A state has a row for each sequence."""

    def start(self, prompts: list[list[int]]) -> State: ...

    def select(self, state: State, rows: list[int]) -> State: ...

    def extend(self, state: State, tokens: list[int]) -> tuple[list[float], State]: ...


class _Beam(NamedTuple):
    generation: Generation
    tokens: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    support: tuple[int, ...] = ()
    score: float = 0.0
    parent: int = 0  # its row in the step before


@dataclass(eq=False)
class BeamSearch(Sampler):
    """At temperature 0 the best candidates and survivors are taken. Above it they are drawn, without replacement."""

    beams: int = 10
    guide: Guide | None = None
    temperature: float = 0.0
    finishes: Callable[[Any, list[int]], bool] = field(default=lambda generation, tokens: False)

    def run(self, model: PreTrainedModel, generations: list[G], on_finish: Callback = lambda _: None) -> None:
        stepper = Stepper(model)
        prefiller = Prefiller(stepper)
        size = max(self.batch_size // self.beams, 1)

        def room_of(alike: list[Generation]) -> int:
            return self.check_room(alike[0].prompt)

        with stepper.running():
            for alike in grouped(generations, lambda generation: room_of([generation])).values():
                for batch in plan_batches(alike, stepper, size, room_of):
                    self._search(batch, *prefiller.start(batch), on_finish)

    def _search(self, batch: Batch, stepper: Stepper, logits: Tensor, on_finish: Callback) -> None:
        live = batch.generations
        rows = batch.rows()
        beams = [_Beam(generation) for generation in live]
        best = {beam.generation: beam._replace(score=-math.inf) for beam in beams}
        guide = self.guide
        state = guide and guide.start([generation.prompt for generation in live])
        stepper.reorder(rows)
        logits = logits[rows]
        histories = [History(generation.prompt) for generation in live]
        while beams:
            candidates = self._candidates(self.decoder(Logits(logits), histories).dense, beams)
            if guide:
                state = guide.select(state, [each.parent for each in candidates])
                added, state = guide.extend(state, [each.tokens[-1] for each in candidates])
                candidates = [each._replace(score=each.score + a) for each, a in zip(candidates, added, strict=True)]
            continued = []
            for generation in dict.fromkeys(beam.generation for beam in beams):
                unfinished = []
                for place in self._survivors(generation, candidates):
                    tokens = list(candidates[place].tokens)
                    if len(tokens) == batch.room or tokens[-1] in self.end_tokens or self.finishes(generation, tokens):
                        best[generation] = max(best[generation], candidates[place], key=lambda beam: beam.score)
                    else:
                        unfinished.append(place)
                # No score rises above the log-probability, which only falls.
                if any(sum(candidates[place].log_probs) > best[generation].score for place in unfinished):
                    continued += unfinished
                else:
                    self._finish(best[generation], on_finish)
            beams = [candidates[place] for place in continued]
            histories = [histories[beam.parent].branch(beam.tokens[-1]) for beam in beams]
            if beams:
                logits = _next_logits(stepper, beams)
                state = guide and guide.select(state, continued)

    def _candidates(self, p: Tensor, beams: list[_Beam]) -> list[_Beam]:
        """A token outside the support is never one, so a beam may have fewer than `beams`."""
        keys = p
        if self.temperature:
            waits = np.stack([beam.generation.random.standard_exponential(p.shape[1], np.float32) for beam in beams])
            keys = p / torch.from_numpy(waits).to(p.device).clamp_(min=1e-30)
        width = min(self.beams, _GUIDED_CANDIDATES_PER_BEAM) if self.guide else self.beams
        best = keys.topk(min(width, p.shape[1])).indices
        tokens = best.cpu().numpy()
        shares = p.gather(1, best).cpu().double().numpy()
        supports = backend_for(p).summaries(p).support.tolist()
        places = np.argwhere(shares > 0)
        if not (self.guide or self.temperature):  # the scores are known, so only the survivors need to be made
            scores = np.log(shares[shares > 0]) + np.array([beam.score for beam in beams])[places[:, 0]]
            owners = np.array([id(beam.generation) for beam in beams])[places[:, 0]]
            groups = (np.flatnonzero(owners == owner) for owner in np.unique(owners))
            kept = [group[np.argsort(-scores[group], kind="stable")[: self.beams]] for group in groups]
            places = places[np.sort(np.concatenate(kept))]
        return [
            _grown(beams[row], row, int(tokens[row, rank]), math.log(shares[row, rank]), int(supports[row]))
            for row, rank in places.tolist()
        ]

    def _survivors(self, generation: Generation, candidates: list[_Beam]) -> list[int]:
        places = np.array([place for place, each in enumerate(candidates) if each.generation is generation])
        keys = np.array([candidates[place].score for place in places])
        if self.temperature:
            keys = keys / self.temperature + generation.random.gumbel(size=len(keys))
        return places[np.argsort(-keys, kind="stable")[: self.beams]].tolist()

    def _finish(self, best: _Beam, on_finish: Callback) -> None:
        generation = best.generation
        generation.tokens = list(best.tokens)
        generation.log_probs = list(best.log_probs)
        generation.support = list(best.support)
        generation.ended = generation.tokens[-1] in self.end_tokens
        self.on_token(generation)
        on_finish(generation)


def _grown(beam: _Beam, row: int, token: int, log_prob: float, support: int) -> _Beam:
    log_probs = (*beam.log_probs, log_prob)
    return _Beam(beam.generation, (*beam.tokens, token), log_probs, (*beam.support, support), sum(log_probs), row)


def _next_logits(stepper: Stepper, beams: list[_Beam]) -> Tensor:
    if not stepper.reads_batches:  # its state cannot fork
        return torch.cat([stepper.prefill([[*beam.generation.prompt, *beam.tokens]], 1) for beam in beams])
    stepper.reorder([beam.parent for beam in beams])
    return stepper.step(torch.tensor([beam.tokens[-1] for beam in beams]))


class Search:
    """A user's settings for a search. With neither, it is plain sampling."""

    def __init__(self, beams: int | None = None, guide: Discriminators | None = None) -> None:
        check_positive(beams=beams)
        self.beams = beams or (guide and GUIDED_BEAMS)
        self.guide = guide

    @classmethod
    def load(cls, source: LanguageModel, beams: int | None, discriminators: str | Path | None) -> Self:
        return cls(beams, None if discriminators is None else Discriminators.load(Path(discriminators), source))

    def check(self, decoder: Decoder) -> None:
        if self.beams and decoder.family.follows_own_draws:
            raise InputError(f"{decoder.family.name} follows its own draws, so no search can use it. Choose another.")

    def over(self, sampler: Sampler, finishes: Callable[[G, list[int]], bool] = lambda *_: False) -> Sampler:
        """`finishes` tells whether a generation would be finished with these tokens."""
        if not self.beams:
            return sampler
        self.check(sampler.decoder)
        temperature = _GUIDED_TEMPERATURE if self.guide else 0
        return BeamSearch(
            **vars(sampler), beams=self.beams, guide=self.guide, temperature=temperature, finishes=finishes
        )
