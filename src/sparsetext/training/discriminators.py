"""Making cooperative discriminators for a model: negative examples, the scorers, and their weights λ."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sparsetext.common.cache import CACHE, Cache, digest
from sparsetext.common.checks import check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.folders import check_unused, sole_writer
from sparsetext.common.terminal import logger, progress
from sparsetext.common.training_results import DiscriminatorSummary, ScorerMetrics
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import Example, batched
from sparsetext.decoding.adjusted import tempered
from sparsetext.decoding.decoders import check_scorable, resolve
from sparsetext.decoding.families import DecoderLike
from sparsetext.generation.sample import new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import GUIDED_BEAMS, Search
from sparsetext.models.discriminators import FILTERS, FORMAT, Discriminators, Relevance, Scorers, vocabulary_hash
from sparsetext.models.entailment import Entailment
from sparsetext.models.folders import DISCRIMINATORS
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.picking import pick_prompts
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.prompts.records import PromptSource
from sparsetext.studies.scorers.tokens import score_blocks
from sparsetext.studies.statistics.perplexity import best_epsilon, surprisals
from sparsetext.studies.statistics.proportions import share_interval
from sparsetext.training.publish import short_name

_PREFIX_WORDS, _NEW_TOKENS = 30, 40
_LEAST_PAIRS = 5
_ENOUGH_HELD_OUT = 50
_SHARD = 32
# A search writes likelier text than sampling does, and that is what the scorers will have to judge.
_CAREFUL_TEMPERATURE = 0.7
_SEARCHES_IN_A_STEP, _MOST_STEPS = 4, 10
_WEIGHTS_RATE = 0.5
_BATCH, _EPOCHS = 16, 12
_SCORER_RATES = {"repetition": 1e-2, "relevance": 3e-4, "style": 3e-3}
_CENTRING = 0.01  # ranking leaves the level of a score free, and ln σ is flat where that is high


class Pair(NamedTuple):
    prompt: list[int]
    reference: list[int]
    generated: list[int]


def negatives(name: str, pairs: Sequence[Pair]) -> list[list[int]]:
    """Neighbours may be of one text, so relevance takes the continuation that is farthest away."""
    if name == "relevance":
        return [pairs[at - len(pairs) // 2].reference for at in range(len(pairs))]
    return [pair.generated for pair in pairs]


def fit_scorers(scorers: Scorers, pairs: Sequence[Pair], generator: torch.Generator) -> None:
    holders = Counter(token for pair in pairs for token in {*pair.prompt, *pair.reference}).most_common(FILTERS)
    rarity = torch.tensor([math.log(len(pairs) / count) for _, count in holders])
    relevance = scorers.by_name["relevance"]
    assert isinstance(relevance, Relevance)
    relevance.detect(scorers.embed([[token for token, _ in holders]])[0], rarity / 4)
    optimiser = torch.optim.AdamW(
        [{"params": scorers.each[name].parameters(), "lr": rate} for name, rate in _SCORER_RATES.items()]
    )
    with progress("Training the scorers", _EPOCHS) as advance:
        for _ in range(_EPOCHS):
            order = torch.randperm(len(pairs), generator=generator)
            for places in order.tensor_split(max(len(pairs) // _BATCH, 1)):
                batch = [pairs[place] for place in places.tolist()]
                optimiser.zero_grad()
                torch.stack([_loss(scorers, name, batch) for name in scorers.each]).sum().backward()
                optimiser.step()
            advance()


def _loss(scorers: Scorers, name: str, batch: Sequence[Pair]) -> Tensor:
    """On the prefixes of every length that both have, since a search asks about unfinished text."""
    scorer = scorers.by_name[name]
    sides = [pair.reference for pair in batch], negatives(name, batch)
    lengths = [min(len(reference), len(negative)) for reference, negative in zip(*sides, strict=True)]
    state = scorer.start(scorers.embed([pair.prompt for pair in batch]))
    positive, negative = (scorer(scorers.embed(side), state)[0][:, : max(lengths)] for side in sides)
    losses = _CENTRING * (positive + negative) ** 2 - logsigmoid(positive - negative)
    return losses[torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]].mean()


def train_discriminators(
    source: LanguageModel,
    corpus: Corpus,
    out: Path,
    decoder: DecoderLike | None,
    most_pairs: int,
    entailment: str | None,
    seed: int,
) -> DiscriminatorSummary:
    """Run into an unfinished folder, it goes on from the generated texts that it finds there."""
    check_positive(pairs=most_pairs)
    check_seed(seed)
    entailment = str(Path(entailment).resolve()) if entailment and Path(entailment).exists() else entailment
    inference = Entailment(entailment, source.device) if entailment else None
    with sole_writer(out):
        if (out / DISCRIMINATORS).exists() or not (out / CACHE).is_dir():
            check_unused(out)
        prompts, _ = pick_prompts(PromptSource(corpus, _NEW_TOKENS, _PREFIX_WORDS), most_pairs, is_random=False)
        trainer = _Trainer(source, decoder, [prompt for prompt in prompts if prompt.reference], seed)
        cache = Cache(out)
        pairs = trainer.pairs(cache)
        held = max(len(pairs) // 6, 2)
        mixing = min(max(len(pairs) // 10, 1), _SEARCHES_IN_A_STEP * _MOST_STEPS)  # pairs that teach the weights
        weight = source.model.get_input_embeddings().weight
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            scorers = Scorers(len(weight))
        taught = pairs[: -held - mixing]
        scorers.take_embeddings(weight, (token for pair in taught for token in pair.prompt + pair.reference))
        fit_scorers(scorers, taught, torch.Generator().manual_seed(seed))
        guide = Discriminators(scorers, source.tokenizer, inference)
        trainer.learn_weights(guide, pairs[-held - mixing : -held], cache)
        if held < _ENOUGH_HELD_OUT:
            logger.warning("Only %d pairs were held out, so the accuracies say little. More text would help.", held)
        summary: DiscriminatorSummary = {
            "format": FORMAT,
            "model": short_name(source.name),
            "tokenizer": vocabulary_hash(source.tokenizer),
            "decoder": trainer.decoder.spec,
            "entailment": entailment,
            "pairs": len(pairs),
            "held_out_pairs": held,
            "scorers": {name: _scorer_metrics(guide, name, pairs[-held:]) for name in guide.names},
        }
        guide.save(out, summary)
        shutil.rmtree(out / CACHE)
    return summary


class _Trainer:
    def __init__(
        self, source: LanguageModel, decoder: DecoderLike | None, prompts: Sequence[Prompt], seed: int
    ) -> None:
        self.source = source
        self.seed = seed
        self.decoder = source.decoder(decoder)  # the one that the guided search will use
        reader = PromptReader(source)
        check_scorable(self.decoder.family)
        # Those of one record stay together, so that the held-out ones are of other records.
        records = {name: at for at, name in enumerate(dict.fromkeys(map(_record, prompts)))}
        examples = map(reader.reference, sorted(prompts, key=lambda prompt: records[_record(prompt)]))
        self.references = [
            (e.tokens[: e.spans[0][0]], e.tokens[e.spans[0][0] :][:_NEW_TOKENS]) for e in examples if e.scored_count()
        ]
        if len(self.references) < _LEAST_PAIRS:
            raise InputError(
                f"Discriminators need {_LEAST_PAIRS} prompts with a reference, or about 300 words of plain text, and "
                f"got {len(self.references)}. Give more --data, or more --pairs."
            )
        self.ends = reader.encoder.end_tokens(any(prompt.is_chat for prompt in prompts))
        self.identity = digest(source.revision(), self.decoder.spec, seed, self.references)

    def pairs(self, cache: Cache) -> list[Pair]:
        """Half of the model's continuations are greedy, and half are sampled."""
        decoders = resolve("greedy", None), tempered(self.decoder, _CAREFUL_TEMPERATURE)
        pairs = []
        with progress("Making negative examples", len(self.references)) as advance:
            for number, shard in enumerate(batched(self.references, 2 * _SHARD)):
                key = digest("negatives", self.identity, number)
                written = cache.values.get(key)
                if written is None:
                    samples = new_generations([prompt for prompt, _ in shard], [self.seed, number])
                    for first, decoder in enumerate(decoders[: len(samples)]):
                        sampler = Sampler(decoder, _NEW_TOKENS, self.ends, self.source.context, _SHARD)
                        sampler.run(self.source.model, samples[first::2])
                    written = [sample.tokens for sample in samples]
                    cache.put({key: written})
                pairs += [Pair(*given, generated) for given, generated in zip(shard, written, strict=True)]
                advance(len(shard))
        return pairs

    def learn_weights(self, guide: Discriminators, pairs: Sequence[Pair], cache: Cache) -> None:
        """Gradient steps on the squared gap between the scores of the reference and of the search's result."""
        vocabulary = self.source.vocabulary
        examples = [
            Example(p.prompt + p.reference, [[len(p.prompt), len(p.prompt + p.reference)]], True) for p in pairs
        ]
        true = [block.true for block in score_blocks(self.source.model, examples, [self.decoder])[0]]
        epsilon = best_epsilon(np.concatenate(true), vocabulary)
        sampler = Sampler(self.decoder, _NEW_TOKENS, self.ends, self.source.context, _SEARCHES_IN_A_STEP * GUIDED_BEAMS)
        search = Search(guide=guide).over(sampler)
        with progress("Learning the weights", len(pairs)) as advance:
            for step, places in enumerate(batched(range(len(pairs)), _SEARCHES_IN_A_STEP)):
                prompts = [pairs[at].prompt for at in places]
                key = digest("search", self.identity, step, guide.weights.tolist())
                results = cache.values.get(key)
                if results is None:
                    samples = new_generations(prompts, [self.seed, step, 1])
                    search.run(self.source.model, samples)
                    results = [[sample.tokens, sample.log_probs] for sample in samples]
                    cache.put({key: results})
                references, searched, gaps = [], [], []
                for at, (tokens, log_probs) in zip(places, results, strict=True):
                    length = min(len(tokens), len(pairs[at].reference))  # or the gap would mostly be one of lengths
                    references.append(pairs[at].reference[:length])
                    searched.append(tokens[:length])
                    gaps.append(-surprisals(true[at][:length], epsilon, vocabulary).sum() - sum(log_probs[:length]))
                slopes = guide.terms(prompts, references) - guide.terms(prompts, searched)
                gradient = (torch.tensor(gaps) + slopes @ guide.weights) @ slopes
                # Dividing by the curvature makes one rate fit any model's scale of scores.
                guide.weights = (
                    guide.weights - _WEIGHTS_RATE * gradient / (slopes.square().sum() + len(places))
                ).clamp(min=0)
                advance(len(places))


def _record(prompt: Prompt) -> str:
    return str(prompt.id).rpartition("/")[0] or str(prompt.id)


def _scorer_metrics(guide: Discriminators, name: str, pairs: Sequence[Pair]) -> ScorerMetrics:
    column = guide.names.index(name)
    wins: list[float] = []
    for batch in batched(zip(pairs, negatives(name, pairs), strict=True), _SHARD):
        prompts = [pair.prompt for pair, _ in batch]
        true = guide.terms(prompts, [pair.reference[: len(other)] for pair, other in batch])
        negative = guide.terms(prompts, [other[: len(pair.reference)] for pair, other in batch])
        wins += ((true - negative)[:, column].sign() / 2 + 0.5).tolist()
    return {"accuracy": float(np.mean(wins)), "interval": share_interval(wins), "weight": float(guide.weights[column])}
