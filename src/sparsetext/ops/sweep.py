"""One pass over the rows of a batch, a chunk at a time: logits, their solution, an objective, and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.ops.backends import backend_for, summarise
from sparsetext.ops.backends.interface import Products, working_dtype
from sparsetext.ops.backends.sparse_rows import Lists, SparseRows
from sparsetext.ops.backends.waits import Guessing, Waiting, first_try
from sparsetext.ops.distribution import Distribution


class Head(NamedTuple):
    """The logits are `linear(hidden, weight, bias)`. Without a weight, `hidden` holds the logits themselves."""

    hidden: Tensor  # [rows, width]
    weight: Tensor | None = None
    bias: Tensor | None = None


class ScoredRows(NamedTuple):
    """A chunk, as an objective sees it. Its loss may use `losses` and `solved.prob`, and each is differentiable."""

    solved: SparseRows
    positions: Tensor  # [rows]: which rows of the batch these are
    target: Tensor  # [rows, 1]
    losses: Tensor  # [rows]: the distribution's own
    support: Tensor  # [rows]


Metrics = dict[str, Tensor]  # they are summed over the chunks
Objective = Callable[[ScoredRows], tuple[Tensor, Metrics]]


class Swept(NamedTuple):
    total: Tensor
    losses: Tensor  # [rows], 0 where ignored
    support: Tensor  # likewise
    metrics: Metrics
    gradients: list[Tensor | None]  # of the total, in the head's three tensors


def chunk_rows(width: int) -> int:
    # Every chunk reads the whole weight, so fewer rows than `width` would spend more on that than on their logits,
    # and more rows would make the logits larger than the weight itself.
    return min(max(width, 256), 2048)


def sweep(
    head: Head,
    target: Tensor,
    native: Distribution,
    ignore_index: int,
    dtype: torch.dtype,
    wanted: Sequence[bool],
    objective: Objective | Tensor | None = None,
    scored: int | None = None,
) -> Swept:
    """The total is the `objective`'s, or the sum of the losses, weighted if it is a tensor. Products are in `dtype`.

    It waits for a device once, at its end. So it can skip ignored rows only if the caller says how many are `scored`,
    which a caller with an objective must.
    """
    backend = backend_for(head.hidden)
    classes = head.hidden.shape[1] if head.weight is None else len(head.weight)
    is_scored = target != ignore_index
    is_stray = is_scored & ((target < 0) | (target >= classes))
    if scored is None:
        scored = int(is_scored.sum()) if backend.ON_HOST else len(target)
    with torch.no_grad(), torch.autocast(target.device.type, enabled=False):
        work = _Chunks(head, target.clamp(0, classes - 1), is_scored, native, dtype, wanted, objective)
        # An empty vocabulary has only stray targets.
        count = -(-scored // chunk_rows(head.hidden.shape[1])) if classes else 0
        chunks = torch.arange(scored, device=target.device).tensor_split(count) if count else ()
        hosts = [Waiting() if backend.ON_HOST else first_try(target.device) for _ in chunks]
        results = [work.run(chunk, host) for chunk, host in zip(chunks, hosts, strict=True)]
        guesses = [host.failed for host in hosts if isinstance(host, Guessing)]
        has_stray, *failures = torch.stack([is_stray.any(), *guesses]).tolist()
        if has_stray:
            stray = int(target[is_stray][0])
            raise InputError(
                f"Target {stray} is outside the {classes} classes. Mark unscored rows with {ignore_index}."
            )
        for number in compress(range(count), failures):
            results[number] = work.run(chunks[number], Waiting())
    total = sum((part for part, _ in results), work.losses.new_zeros(()))
    names = results[0][1] if results else ()
    metrics = {name: torch.stack([of_chunk[name] for _, of_chunk in results]).sum(0) for name in names}
    return Swept(total, work.losses, work.support, metrics, work.gradients)


@dataclass
class _Chunks:
    """The scored rows come first. An ignored row that has to be run stands in for a scored one, with weight 0."""

    head: Head
    target: Tensor
    is_scored: Tensor
    native: Distribution
    dtype: torch.dtype
    wanted: Sequence[bool]
    objective: Objective | Tensor | None

    def __post_init__(self) -> None:
        self.backend = backend_for(self.head.hidden)
        self.order = self.is_scored.argsort(descending=True, stable=True)
        self.scored = self.is_scored.sum()
        self.operand = None if self.head.weight is None else _operand(self.head.weight, self.dtype)
        self.losses = torch.zeros_like(self.target, dtype=working_dtype(self.dtype))
        self.support = torch.zeros_like(self.target)
        self.gradients = [
            self.backend.zeros(part.shape, self.losses.dtype, part.device) if want and part is not None else None
            for part, want in zip(self.head, self.wanted, strict=True)
        ]
        self._buffer: Tensor | None = None

    def run(self, chunk: Tensor, host: Waiting) -> tuple[Tensor, Metrics]:
        rows = self.order[chunk]
        is_scored = chunk < self.scored
        sources = self.order[chunk % self.scored.clamp(min=1)]
        states, logits = self._logits(sources)
        target = self.target[sources, None]
        target_logit = logits.gather(1, target)
        solved = self.backend.solve(logits, self.native, host, target)
        del logits
        peak, _, support = summarise(solved)
        potential = self.native.potential(solved, peak[:, None])
        losses = (potential - (target_logit - solved.top) * self.native.scale).clamp_(min=0)
        losses = losses.where(solved.top.isfinite(), torch.nan)[:, 0].where(is_scored, 0)
        self.losses[rows] = losses
        self.support[rows] = support * is_scored
        total, metrics, in_losses, in_p = self._differentiate(ScoredRows(solved, rows, target, losses, support))
        if any(gradient is not None for gradient in self.gradients):
            gradient = self._in_logits(solved, target, in_losses * is_scored, in_p)
            self._multiply(solved, gradient, states, rows, is_scored, host)
        return total, metrics

    def _logits(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """With the states that they come from."""
        hidden, _, bias = self.head
        if self._buffer is None:  # no later chunk is larger
            classes = hidden.shape[1] if self.operand is None else len(self.operand)
            self._buffer = self.backend.zeros((len(sources), classes), self.dtype, hidden.device)
        buffer = self._buffer[: len(sources)]
        if self.operand is None:
            return buffer, torch.index_select(hidden, 0, sources, out=buffer)
        states = hidden[sources].masked_fill_(self.scored == 0, 0)
        logits = self.backend.product(states.to(self.dtype), self.operand, buffer)
        return states, logits if bias is None else logits.add_(bias)

    def _differentiate(self, rows: ScoredRows) -> tuple[Tensor, Metrics, Tensor, Tensor | None]:
        """The total and the metrics, and the total's gradient in the losses and in the probabilities."""
        if not callable(self.objective):
            weights = torch.ones_like(rows.losses) if self.objective is None else self.objective[rows.positions]
            return rows.losses @ weights, {}, weights, None
        losses = rows.losses.detach().requires_grad_()
        p = rows.solved.probabilities.detach().requires_grad_()
        with torch.enable_grad():
            total, metrics = self.objective(rows._replace(losses=losses, solved=rows.solved._replace(probabilities=p)))
        in_losses, in_p = torch.autograd.grad(total, (losses, p), allow_unused=True)
        return total.detach(), metrics, torch.zeros_like(losses) if in_losses is None else in_losses, in_p

    def _in_logits(self, solved: SparseRows, target: Tensor, in_losses: Tensor, in_p: Tensor | None) -> Tensor:
        """In the layout, and in place of the probabilities. The loss's own gradient is p - one_hot(target)."""
        layout, p, top = solved
        weights = in_losses[:, None] * self.native.scale
        if in_p is not None and isinstance(layout, Lists):
            in_p = self.native.jacobian_product(layout, p, in_p)
        elif in_p is not None:
            in_p = self.backend.jacobian_product(p, in_p, self.native)
        gradient = p.mul_(layout.spread(weights))
        entries, _ = layout.find(target, p)
        gradient.view(-1).scatter_add_(0, entries[:, 0], -weights.where(top.isfinite(), torch.nan)[:, 0])
        return gradient if in_p is None else gradient.add_(in_p, alpha=self.native.scale)

    def _multiply(
        self, solved: SparseRows, gradient: Tensor, states: Tensor, rows: Tensor, is_scored: Tensor, host: Waiting
    ) -> None:
        layout, _, top = solved
        in_hidden, in_weight, in_bias = self.gradients
        if self.head.weight is None or self.operand is None:
            gradient.masked_fill_(layout.spread(~is_scored[:, None]), 0)
            spare = states if states.dtype == gradient.dtype else None
            in_states = layout.dense(gradient, ~top.isfinite() & is_scored[:, None], spare)
        else:
            in_states = torch.zeros_like(states, dtype=gradient.dtype)
            state_sums = None if in_hidden is None else in_states
            products = Products(states.to(gradient), self.head.weight, self.operand, state_sums, in_weight)
            self.backend.multiply(layout, gradient, products, host)
            in_states.masked_fill_(~is_scored[:, None], 0)
        if in_hidden is not None:
            in_hidden.index_copy_(0, rows, in_states)
        if in_bias is not None:
            in_bias += host.voided(layout.dense(gradient, ~top.isfinite()).sum(0))


def _operand(weight: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == working_dtype(dtype):
        return weight.detach().to(dtype)
    # No distribution sees a shift common to all logits, but 16-bit rounding does: GPT-2's logits lie near -100, where
    # bfloat16 steps by 0.5. Any common row may be subtracted, so the mean of a sample is enough.
    centre = weight[:: max(1, len(weight) // 1024)].mean(0)
    operand = backend_for(weight).zeros(weight.shape, dtype, weight.device)
    step = 1024 if weight.device.type == "cpu" else len(weight)  # the CPU subtracts into a wide temporary first
    for source, out in zip(weight.split(step), operand.split(step), strict=True):
        torch.sub(source, centre, out=out)
    return operand
