"""The decode loop. Samples that have drawn the same tokens share a row of the model, whatever their decoders."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel

from sparsetext.generation.batches import Batch, Prefiller, grouped, plan_batches
from sparsetext.generation.memory import Budget
from sparsetext.generation.sample import Callback, G, Generation
from sparsetext.generation.stepper import Stepper

# A batch starts with room for each sample to write so many tokens on a row of its own. Most end or share by then.
_TOKENS_PLANNED = 128
_SPARE_TOKENS = 64  # by which a cache grows at a time


class Drawing(Hashable, Protocol):
    """What the loop asks of a sampler."""

    context: int | None

    def check_room(self, prompt: list[int]) -> int: ...

    def draw(self, logits: Tensor, live: list[Generation]) -> Tensor: ...

    def is_finished(self, generation: Generation) -> bool: ...


class Tree:
    def __init__(
        self,
        model: PreTrainedModel,
        samplers: Mapping[G, Drawing],
        on_finish: Callback,
        batch_size: int,
        budget: Budget | None = None,
    ) -> None:
        self._stepper = Stepper(model)
        self._samplers: dict[Generation, Drawing] = dict(samplers.items())
        self._on_finish = on_finish
        self._batch_size = batch_size
        self._budget = budget
        self._unfinished = set(self._samplers)

    def grow(self, after_batch: Callable[[], object] = lambda: None) -> None:
        """Fill in the generations. Those that a batch had to put off are finished before the next one starts."""
        prefiller = Prefiller(self._stepper)
        with self._stepper.running():
            for batch in self._plan(list(self._samplers)):
                self._decode(batch, prefiller)
                while waiting := self._unfinished_of(batch.generations):
                    for later in self._plan(waiting):
                        self._decode(later, Prefiller(self._stepper))
                after_batch()

    def _unfinished_of(self, generations: Iterable[Generation]) -> list[Generation]:
        return [generation for generation in generations if generation in self._unfinished]

    def _plan(self, generations: list[Generation]) -> Iterator[Batch]:
        ahead = min(max(map(self._tokens_left, generations), default=0), _TOKENS_PLANNED)

        def most_samples(length: int) -> int:
            return self._most_rows(length + ahead)

        return plan_batches(generations, self._stepper, self._batch_size, self._room, most_samples)

    def _tokens_left(self, generation: Generation) -> int:
        return self._samplers[generation].check_room(generation.prompt) - len(generation.tokens)

    def _room(self, generations: list[Generation]) -> int:
        """Padding can fill the context while shorter rows still have room. They are then read anew with less of it."""
        wanted = max(map(self._tokens_left, generations))
        context = self._samplers[generations[0]].context
        longest = max(len(generation.prompt) + len(generation.tokens) for generation in generations)
        return min(wanted, context - longest) if context else wanted

    def _most_rows(self, length: int) -> int:
        if not self._stepper.reads_batches:
            return 1
        return self._budget.rows(length) if self._budget else len(self._samplers)

    def _decode(self, batch: Batch, prefiller: Prefiller) -> None:
        """Branches that do not fit are put off: their samples stay unfinished, to be read anew."""
        assert batch.room > 0
        length = max(map(len, batch.prefixes))
        try:
            stepper, logits = prefiller.start(batch)
        except torch.OutOfMemoryError as error:
            self._halve_budget(length, error)
            return

        def capacity(needed: int) -> tuple[int, int]:
            tokens = max(min(needed + _SPARE_TOKENS, length + batch.room), needed)
            return min(self._most_rows(tokens), len(batch.generations)), tokens

        stepper.change_in_place(capacity)
        row_of = dict(zip(batch.generations, batch.rows(), strict=True))
        for written in range(1, batch.room + 1):
            self._draw(logits, row_of)
            branches = defaultdict(list)
            for generation in self._unfinished_of(row_of):
                branches[row_of[generation], generation.tokens[-1]].append(generation)
            if not branches or written == batch.room:
                return
            most_rows, _ = capacity(length + written)
            kept = _placed(sorted(branches)[:most_rows])
            row_of = {generation: row for row, branch in enumerate(kept) for generation in branches[branch]}
            try:
                stepper.reorder([parent for parent, _ in kept])
                logits = stepper.step(torch.tensor([token for _, token in kept], device="cpu"))
            except torch.OutOfMemoryError as error:
                self._halve_budget(length, error)
                return

    def _halve_budget(self, length: int, error: Exception) -> None:
        if not self._budget or self._budget.rows(length) == 1:
            raise error
        self._budget.total /= 2

    def _draw(self, logits: Tensor, row_of: Mapping[Generation, int]) -> None:
        for sampler, generations in grouped(row_of, self._samplers.__getitem__).items():
            rows = torch.tensor([row_of[generation] for generation in generations], device="cpu")
            sampler.draw(logits.index_select(0, rows.to(logits.device, non_blocking=True)), generations)
            for generation in filter(sampler.is_finished, generations):
                self._unfinished.remove(generation)
                generation.history.states.clear()
                self._on_finish(generation)


def _placed(branches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each is its parent's row and a token. A parent's first branch takes over that row, so its cache need not move."""
    heirs = {parent: (parent, token) for parent, token in reversed(branches)}
    in_place = {heirs[row] for row in range(len(branches)) if row in heirs}
    others = (branch for branch in branches if branch not in in_place)
    return [heirs[row] if row in heirs else next(others) for row in range(len(branches))]
