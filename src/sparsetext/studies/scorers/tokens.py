"""Next-token scoring: one pass over the model serves any number of decoders."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from sparsetext.common import ranks
from sparsetext.common.cache import Save, digest
from sparsetext.common.internals.pytorch import is_sharded
from sparsetext.common.terminal import logger, progress
from sparsetext.data.examples import Example
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.history import ThrowsDice
from sparsetext.decoding.logits import Logits
from sparsetext.models.reading import Chunks, decoder_along, read_batch
from sparsetext.studies.context import LocalModel, Study
from sparsetext.studies.result import TokenDetails
from sparsetext.studies.samples import Setting, TokenScores
from sparsetext.studies.scorers.per_token import OnBlock, per_token_file
from sparsetext.studies.scorers.positions import REP, SUMS, WINDOWS, WREP, Block, score_positions
from sparsetext.studies.statistics.perplexity import best_epsilon, surprisals


class BlockScores(NamedTuple):
    """All that is kept of one decoder on one block. The best ε and the median support need each token's own."""

    true: np.ndarray  # the true token's probability
    support: np.ndarray
    sums: np.ndarray  # in the order of SUMS
    vocabulary: int


def score_next_tokens(study: Study, model: LocalModel, settings: Sequence[Setting]) -> None:
    """On the running text, or else on the references. A search has no such scores."""
    text = study.config.running_text
    for setting in settings:
        if setting.decoder and setting.decoder.family.follows_own_draws:
            setting.why_unscored = "follows its own draws"
    decoders = {s: s.decoder for s in settings if s.decoder and not (s.why_unscored or s.is_search or s.tokens)}
    if not decoders or not (text or study.reference.samples):
        return
    examples = study.blocks if text else [model.reference(prompt) for prompt in study.prompts]
    for prompt, example in zip(() if text else study.prompts, examples, strict=False):
        if not example.scored_count():
            logger.warning("%s has no token to score in %r, so it gets no next-token metrics.", model.name, prompt.id)
            return

    def compute(missing: list[tuple[Setting, int]], save: Save[tuple[Setting, int]]) -> None:
        """Blocks that lack the same decoders share a pass."""
        lacking = defaultdict(list)
        for setting, block in missing:
            lacking[block].append(setting)
        passes = defaultdict(list)
        for block, its_settings in lacking.items():
            passes[tuple(its_settings)].append(block)
        for group, blocks in passes.items():
            chosen = examples if len(blocks) == len(examples) else [examples[block] for block in blocks]
            specs = [str(setting.info.decoder) for setting in group if setting.competes]
            with per_token_file(text.per_token if text else None, specs, model.source.tokenizer) as on_block:
                size = text.batch_size if text else 1
                scores = score_blocks(model.source.model, chosen, [decoders[s] for s in group], size, on_block)
            for setting, by_block in zip(group, scores, strict=True):
                save({(setting, block): each for block, each in zip(blocks, by_block, strict=True)})

    contents = [block if text else digest(examples[block]) for block in range(len(examples))]
    keys = {
        (s, block): digest("tokens", s.identity, content) for s in decoders for block, content in enumerate(contents)
    }
    try:
        stored = study.cache.compute_missing(None, keys, compute)
    except ThrowsDice as error:  # only running it shows that
        if text:
            raise
        for setting, decoder in decoders.items():
            if decoder.spec == error.name:
                setting.why_unscored = "throws dice"
        score_next_tokens(study, model, settings)
        return
    spelled = model.source.tokenizer.convert_ids_to_tokens
    tokenization = digest(model.source.vocabulary, [digest(spelled(e.tokens[e.spans[0][0] :])) for e in examples])
    for setting in decoders:
        blocks = [BlockScores(*stored[setting, block]) for block in range(len(examples))]
        scores = sum_up(blocks, text.epsilon if text else None, with_block_sums=bool(text and text.per_block))
        setting.tokens = scores._replace(tokenization=tokenization)
    if text and not study.reference.tokens:
        study.reference.tokens = _reference_repetition(examples)


def score_blocks(
    model: nn.Module,
    examples: Sequence[Example],
    decoders: Sequence[Decoder],
    batch_size: int = 1,
    on_block: OnBlock | None = None,
) -> list[list[BlockScores]]:
    """[decoders][blocks]. Under a launcher each rank reads its share of the examples, and all get the whole result."""
    mine = range(ranks.rank(), len(examples), ranks.count())
    longest_share = -(-len(examples) // ranks.count())
    blocks = {}
    with progress("Scoring", len(mine)) as advance:
        for start in range(0, longest_share, batch_size):
            batch = {index: examples[index] for index in mine[start : start + batch_size]}
            if not batch:
                if is_sharded(model):  # the other ranks need this one's shards
                    read_batch(model, [examples[0]])
                continue
            for (index, example), chunks in zip(batch.items(), read_batch(model, list(batch.values())), strict=True):
                blocks[index] = _score_block(example, chunks, decoders)
                if on_block:
                    on_block(index, example, blocks[index].true, blocks[index].support)
                advance()
    blocks = {index: block for share in ranks.gather(blocks) for index, block in share.items()}
    ordered = [blocks[index] for index in range(len(examples))]
    return [
        [BlockScores(b.true[n], b.support[n], b.sums[n], b.vocabulary) for b in ordered] for n in range(len(decoders))
    ]


def _score_block(example: Example, chunks: Chunks, decoders: Sequence[Decoder]) -> BlockScores:
    """Its arrays have a first axis for the decoders."""
    true = np.empty((len(decoders), example.scored_count()), np.float32)
    support = np.empty(true.shape, np.int32)
    sums = np.zeros((len(decoders), len(SUMS)))
    readers = [decoder_along(decoder, example) for decoder in decoders]
    block = None
    done = 0
    for positions, values in chunks:
        block = block or Block(example.tokens, values.device)
        logits = Logits(values)
        here = slice(done, done + len(positions))
        distributions = (read(logits) for read in readers)
        true[:, here], columns = score_positions(distributions, block.truth(positions), logits.best)
        support[:, here] = columns["support_mean"]
        sums += np.stack([columns[key].sum(1) for key in SUMS], 1)
        done += len(positions)
    return BlockScores(true, support, sums, values.shape[1])


def sum_up(blocks: Sequence[BlockScores], epsilon: float | None = None, with_block_sums: bool = False) -> TokenScores:
    vocabulary = blocks[0].vocabulary
    tokens = np.array([len(block.true) for block in blocks])
    true = np.concatenate([block.true for block in blocks])
    support = np.concatenate([block.support for block in blocks])
    epsilon = best_epsilon(true, vocabulary) if epsilon is None else epsilon
    sums = dict(zip(SUMS, np.array([block.sums for block in blocks]).T, strict=True))
    sums["epsilon_perplexity"] = np.add.reduceat(surprisals(true, epsilon, vocabulary), tokens.cumsum() - tokens)
    rep, wrep = (np.array([sums.pop(key) for key in keys]) for keys in (REP, WREP))
    sums |= {"rep": rep.mean(0), "wrep": wrep.mean(0)}
    log_perplexity = surprisals(true, 0, vocabulary).mean()
    details = TokenDetails(
        epsilon=epsilon,
        perplexity=math.exp(log_perplexity) if math.isfinite(log_perplexity) else None,
        support_median=float(np.median(support)),
        rep_by_window=_by_window(rep, tokens),
        wrep_by_window=_by_window(wrep, tokens),
        support_histogram=np.bincount(np.log2(support).astype(int), minlength=vocabulary.bit_length()).tolist(),
    )
    if with_block_sums:
        rounded = {key: [float(f"{x:.7g}") if math.isfinite(x) else None for x in sums[key]] for key in sums}
        details.block_sums = {"tokens": tokens.tolist(), **rounded}
    return TokenScores(tokens, sums, details, vocabulary)


def _by_window(sums: np.ndarray, tokens: np.ndarray) -> dict[str, float]:
    return dict(zip(map(str, WINDOWS), (sums.sum(1) / tokens.sum()).tolist(), strict=True))


def _reference_repetition(examples: Sequence[Example]) -> TokenScores:
    """How often the text itself repeats a recent token."""
    repeats, tokens = [], []
    for example in examples:
        last_seen: dict[int, int] = {}
        distances = []
        for position, token in enumerate(example.tokens):
            distances.append(position - last_seen.get(token, -math.inf))
            last_seen[token] = position
        scored = np.array(distances)[example.scored_positions()]
        repeats.append([(scored <= window).sum() for window in WINDOWS])
        tokens.append(len(scored))
    sums = np.array(repeats).T
    details = TokenDetails(rep_by_window=_by_window(sums, np.array(tokens)))
    return TokenScores(np.array(tokens), {"rep": sums.mean(0)}, details)
