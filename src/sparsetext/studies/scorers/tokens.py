"""One pass over the model that scores any number of decoders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsetext.common import ranks
from sparsetext.common.internals.pytorch import is_sharded
from sparsetext.common.terminal import progress
from sparsetext.data.examples import Example
from sparsetext.decoding.decoders import Decoder
from sparsetext.metrics.tokens import WINDOWS, Block, score_positions
from sparsetext.models.reading import Chunks, logits_of, read_batch

# Gets a block's number and example, and the true token's probability and the support, both [decoders, tokens].
OnBlock = Callable[[int, Example, np.ndarray, np.ndarray], None]


@dataclass
class BlockScores:
    """All that is kept of a block. The best ε needs the true token's probability; the rest is summed."""

    true: np.ndarray  # [decoders, tokens]
    sums: dict[str, np.ndarray]  # each [decoders]
    human_repeats: np.ndarray  # [windows]


@dataclass
class Scores:
    decoders: Sequence[Decoder]
    blocks: list[BlockScores]
    support_counts: np.ndarray  # [decoders, vocabulary + 1]: how often each size occurred

    @staticmethod
    def select(passes: Sequence["Scores"], decoders: Sequence[Decoder]) -> "Scores":
        """Some decoders, out of passes over the same examples."""
        homes = {decoder: (scores, index) for scores in passes for index, decoder in enumerate(scores.decoders)}
        picks = [homes[decoder] for decoder in decoders]
        blocks = [
            BlockScores(
                np.stack([scores.blocks[number].true[index] for scores, index in picks]),
                {key: np.array([s.blocks[number].sums[key][index] for s, index in picks]) for key in block.sums},
                block.human_repeats,
            )
            for number, block in enumerate(passes[0].blocks)
        ]
        return Scores(decoders, blocks, np.stack([scores.support_counts[index] for scores, index in picks]))


def score(
    model: Any,
    examples: Sequence[Example],
    decoders: Sequence[Decoder],
    batch_size: int = 1,
    on_block: OnBlock | None = None,
) -> Scores:
    """Under a launcher each rank reads its share of the examples, and all get the whole result."""
    mine = range(ranks.rank(), len(examples), ranks.count())
    longest_share = -(-len(examples) // ranks.count())
    blocks, counter = {}, _SupportCounter()
    with progress("Scoring", len(mine)) as advance:
        for start in range(0, longest_share, batch_size):
            batch = {index: examples[index] for index in mine[start : start + batch_size]}
            if not batch:
                if is_sharded(model):  # the other ranks need this one's shards
                    read_batch(model, [examples[0]])
                continue
            for (index, example), chunks in zip(batch.items(), read_batch(model, list(batch.values())), strict=True):
                blocks[index], support = _score_block(example, chunks, decoders, counter)
                if on_block:
                    on_block(index, example, blocks[index].true, support)
                advance()
    shares = ranks.gather((blocks, counter.counts))
    blocks = {index: block for share, _ in shares for index, block in share.items()}
    counts = sum(counts for _, counts in shares if counts is not None)
    return Scores(decoders, [blocks[index] for index in range(len(examples))], np.asarray(counts))


class _SupportCounter:
    counts: np.ndarray | None = None

    def add(self, sizes: np.ndarray, vocabulary: int) -> None:
        """`sizes` is [decoders, rows]."""
        if self.counts is None:
            self.counts = np.zeros((len(sizes), vocabulary + 1), np.int64)
        np.add.at(self.counts, (np.arange(len(sizes))[:, None], sizes.astype(np.intp)), 1)


def _score_block(
    example: Example, chunks: Chunks, decoders: Sequence[Decoder], counter: _SupportCounter
) -> tuple[BlockScores, np.ndarray]:
    true = np.empty((len(decoders), example.scored_count()), np.float32)
    result = BlockScores(true, {}, np.zeros(len(WINDOWS)))
    support, block, done = np.empty(true.shape, np.int32), None, 0
    for positions, values in chunks:
        block = block or Block(example.tokens, values.device)
        logits, truth = logits_of(example, positions, values), block.truth(positions)
        result.human_repeats += truth.repeated.sum(0).cpu().numpy()
        distributions = (decoder(logits) for decoder in decoders)
        true[:, done : done + len(positions)], figures = score_positions(distributions, truth, logits.best)
        result.sums = {key: result.sums.get(key, 0) + values.sum(1) for key, values in figures.items()}
        counter.add(figures["support_mean"], values.shape[1])
        support[:, done : done + len(positions)] = figures["support_mean"]
        done += len(positions)
    return result, support
