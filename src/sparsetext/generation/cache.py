"""What we do to a model's cache of keys and values."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

# For a cache of some length, the rows and tokens to make room for. The rows never rise with the length.
Capacity = Callable[[int], tuple[int, int]]


class RowOrder(NamedTuple):
    """New rows, each of which goes on from an old one."""

    parents: Tensor
    moved: Tensor  # the rows that are not their own parents

    @classmethod
    def of(cls, parents: Sequence[int], device: torch.device) -> "RowOrder":
        moved = [row for row, parent in enumerate(parents) if row != parent]
        on_host = (torch.tensor(rows, dtype=torch.int64, device="cpu") for rows in (parents, moved))
        return cls(*(rows.to(device, non_blocking=True) for rows in on_host))


class _Buffer:
    """[rows, heads, tokens, width], with room for more rows and tokens."""

    def __init__(self, states: Tensor, capacity: Capacity) -> None:
        self.states = states
        self._capacity = capacity
        self._whole: Tensor | None = None  # until the first change, `states` may belong to another cache too

    def append(self, new: Tensor) -> None:
        rows, _, length, _ = self.states.shape
        end = length + new.shape[2]
        if self._whole is None or end > self._whole.shape[2]:
            self._whole = self._allocated(end)
            self._whole[:rows, :, :length] = self.states
        self._whole[:rows, :, length:end] = new
        self.states = self._whole[:rows, :, :end]

    def reorder(self, order: RowOrder) -> None:
        parents, moved = (rows.to(self.states.device) for rows in order)
        rows, length = len(parents), self.states.shape[2]
        if self._whole is None:
            self._whole = self._allocated(length + 1)
            self._whole[:rows, :, :length] = self.states.index_select(0, parents)
        elif len(moved):
            self._whole[:, :, :length].index_copy_(0, moved, self.states.index_select(0, parents[moved]))
        self.states = self._whole[:rows, :, :length]

    def _allocated(self, length: int) -> Tensor:
        rows, tokens = self._capacity(length)
        _, heads, _, width = self.states.shape
        return self.states.new_empty(rows, heads, tokens, width)


class _InPlaceLayer(DynamicLayer):
    """The stock layer copies all that it holds for each new token, and again whenever a row ends or forks."""

    def __init__(self, stock: DynamicLayer, capacity: Capacity) -> None:
        self.__dict__.update(vars(stock))
        self._keys = _Buffer(stock.keys, capacity)
        self._values = _Buffer(stock.values, capacity)

    def update(self, key_states: Tensor, value_states: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        self._keys.append(key_states)
        self._values.append(value_states)
        return self._shown()

    def reorder(self, order: RowOrder) -> None:
        self._keys.reorder(order)
        self._values.reorder(order)
        self._shown()

    def _shown(self) -> tuple[Tensor, Tensor]:
        self.keys = self._keys.states
        self.values = self._values.states
        return self.keys, self.values


def change_in_place(cache: Cache, capacity: Capacity) -> None:
    """From now on, where its layers are of the plain kind. It cannot be forked afterwards."""
    if type(cache) is DynamicCache:
        cache.layers = [_InPlaceLayer(layer, capacity) if _is_plain(layer) else layer for layer in cache.layers]


def _is_plain(layer: DynamicLayer) -> bool:
    return type(layer) is DynamicLayer and layer.get_seq_length() > 0 and layer.keys.ndim == 4


def reorder(cache: Cache, order: RowOrder) -> None:
    if type(cache) is not DynamicCache:
        cache.reorder_cache(order.parents)
        return
    for layer in cache.layers:
        if isinstance(layer, _InPlaceLayer):
            layer.reorder(order)
        else:
            layer.reorder_cache(order.parents)


def forked(cache: Cache) -> Cache:
    """No tensor is copied, as the stock layers only add."""
    if type(cache) is not DynamicCache:  # a model's own may change anything in place
        return copy.deepcopy(cache)
    other = copy.copy(cache)
    other.layers = list(map(copy.copy, cache.layers))
    return other


def padded_on_the_left(parts: Sequence[DynamicCache], lengths: Sequence[int]) -> DynamicCache:
    """The rows of all parts in one cache, each cut to its length. It uses the parts up."""
    longest = max(lengths)

    def joined(states: Sequence[Tensor]) -> Tensor:
        _, heads, _, width = states[0].shape
        result = states[0].new_zeros(len(lengths), heads, longest, width)
        for target, row, length in zip(result, chain(*states), lengths, strict=True):
            target[:, longest - length :] = row[:, :length]
        return result

    for layers in zip(*(part.layers for part in parts), strict=True):
        keys = joined([layer.keys for layer in layers])
        values = joined([layer.values for layer in layers])
        for layer in layers:
            layer.keys, layer.values = keys, values
    return parts[0]
