"""Making cooperative discriminators for a model: negative examples, the scorers, and their weights λ."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from sparsetext.common.checks import check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.folders import check_unused, sole_writer
from sparsetext.common.cache import STORE, FolderStore, Store, digest
from sparsetext.common.terminal import logger, progress
from sparsetext.common.training_results import DiscriminatorSummary, ScorerMetrics
from sparsetext.data.cases import Case, Picking, pick_cases
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import Example, batched
from sparsetext.decoding.adjusted import tempered
from sparsetext.decoding.decoders import check_scorable, resolve
from sparsetext.decoding.families import DecoderLike
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.evaluation.scoring import score
from sparsetext.generation.sampler import Sampler, new_generations
from sparsetext.generation.search import GUIDED_BEAMS, Search
from sparsetext.studies.statistics.perplexity import best_epsilon, surprisals
from sparsetext.studies.statistics.proportions import share_interval
from sparsetext.models.discriminators import FORMAT, Discriminators, vocabulary_hash
from sparsetext.models.entailment import Entailment
from sparsetext.models.folders import DISCRIMINATORS
from sparsetext.models.loading import LanguageModel
from sparsetext.models.scorers import Scorers
from sparsetext.training.publish import short_name
from sparsetext.training.scorer_fitting import Pair, fit_scorers, negatives

_PREFIX_WORDS, _NEW_TOKENS = 30, 40
_LEAST_PAIRS, _ENOUGH_HELD_OUT = 5, 50
_PIECE = 32
# A search writes likelier text than sampling does, and that is what the scorers will have to judge.
_CAREFUL_TEMPERATURE = 0.7
_SEARCHES_IN_A_STEP, _MOST_STEPS, _RATE = 4, 10, 0.5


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
        if (out / DISCRIMINATORS).exists() or not (out / STORE).is_dir():
            check_unused(out)
        job = _Job(source, decoder, pick_cases(corpus, Picking(most_pairs, _NEW_TOKENS, _PREFIX_WORDS)), seed)
        store = FolderStore(out)
        pairs = job.pairs(store)
        held, mixing = max(len(pairs) // 6, 2), min(max(len(pairs) // 10, 1), _SEARCHES_IN_A_STEP * _MOST_STEPS)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            scorers = Scorers(len(weight := source.model.get_input_embeddings().weight))
        taught = pairs[: -held - mixing]
        scorers.take_embeddings(weight, (token for pair in taught for token in pair.prompt + pair.true))
        fit_scorers(scorers, taught, torch.Generator().manual_seed(seed))
        made = Discriminators(scorers, source.tokenizer, inference)
        job.learn_weights(made, pairs[-held - mixing : -held], store)
        if held < _ENOUGH_HELD_OUT:
            logger.warning("Only %d pairs were held out, so the accuracies say little. More text would help.", held)
        summary: DiscriminatorSummary = {
            "format": FORMAT,
            "model": short_name(source.name),
            "tokenizer": vocabulary_hash(source.tokenizer),
            "decoder": job.decoder.spec,
            "entailment": entailment,
            "pairs": len(pairs),
            "held_out_pairs": held,
            "scorers": {name: _figures(made, name, pairs[-held:]) for name in made.names},
        }
        made.save(out, summary)
        shutil.rmtree(out / STORE)
    return summary


class _Job:
    def __init__(self, source: LanguageModel, decoder: DecoderLike | None, cases: Sequence[Case], seed: int) -> None:
        self.source, self.decoder, self.seed, reader = source, source.decoder(decoder), seed, CaseReader(source)
        check_scorable(self.decoder.family)
        # Those of one record stay together, so that the held-out ones are of other records.
        records = {name: at for at, name in enumerate(dict.fromkeys(map(_record, cases)))}
        examples = map(reader.reference, sorted(cases, key=lambda case: records[_record(case)]))
        self.truths = [
            (e.tokens[: e.spans[0][0]], e.tokens[e.spans[0][0] :][:_NEW_TOKENS]) for e in examples if e.scored_count()
        ]
        if len(self.truths) < _LEAST_PAIRS:
            raise InputError(
                f"Discriminators need {_LEAST_PAIRS} prompts with a true text, or about 300 words of plain text, and "
                f"got {len(self.truths)}. Give more --data, or more --pairs."
            )
        self.ends = reader.encoder.end_tokens(any(case.is_chat for case in cases))
        self.identity = digest(source.revision(), self.decoder.spec, seed, self.truths)

    def pairs(self, store: Store) -> list[Pair]:
        """Half of the model's continuations are greedy, and half are sampled."""
        decoders, pairs = (resolve("greedy", None), tempered(self.decoder, _CAREFUL_TEMPERATURE)), list[Pair]()
        with progress("Making negative examples", len(self.truths)) as advance:
            for number, piece in enumerate(batched(self.truths, 2 * _PIECE)):
                if (written := store.get(key := digest("negatives", self.identity, number))) is None:
                    drafts = new_generations([prompt for prompt, _ in piece], [self.seed, number])
                    for first, decoder in enumerate(decoders[: len(drafts)]):
                        sampler = Sampler(decoder, _NEW_TOKENS, self.ends, self.source.context, _PIECE)
                        sampler.run(self.source.model, drafts[first::2])
                    store.put(key, written := [draft.tokens for draft in drafts])
                pairs += [Pair(prompt, true, own) for (prompt, true), own in zip(piece, written, strict=True)]
                advance(len(piece))
        return pairs

    def learn_weights(self, made: Discriminators, pairs: Sequence[Pair], store: Store) -> None:
        """Gradient steps on the squared gap between the scores of the true continuation and of the search's own."""
        model, vocabulary = self.source.model, self.source.vocabulary
        examples = [Example(p.prompt + p.true, [[len(p.prompt), len(p.prompt + p.true)]], True) for p in pairs]
        true = [block.true[0] for block in score(model, examples, [self.decoder]).blocks]
        epsilon = best_epsilon(np.concatenate(true), vocabulary)
        sampler = Sampler(self.decoder, _NEW_TOKENS, self.ends, self.source.context, _SEARCHES_IN_A_STEP * GUIDED_BEAMS)
        search = Search(guide=made).over(sampler)
        with progress("Learning the weights", len(pairs)) as advance:
            for step, places in enumerate(batched(range(len(pairs)), _SEARCHES_IN_A_STEP)):
                prompts = [pairs[at].prompt for at in places]
                key = digest("search", self.identity, step, made.weights.tolist())
                if (found := store.get(key)) is None:
                    search.run(model, drafts := new_generations(prompts, [self.seed, step, 1]))
                    store.put(key, found := [[draft.tokens, draft.log_probs] for draft in drafts])
                truths, searched, gaps = [], [], []
                for at, (tokens, log_probs) in zip(places, found, strict=True):
                    length = min(len(tokens), len(pairs[at].true))  # or the gap would mostly be one of lengths
                    truths.append(pairs[at].true[:length])
                    searched.append(tokens[:length])
                    gaps.append(-surprisals(true[at][:length], epsilon, vocabulary).sum() - sum(log_probs[:length]))
                slopes = made.terms(prompts, truths) - made.terms(prompts, searched)
                gradient = (torch.tensor(gaps) + slopes @ made.weights) @ slopes
                # Dividing by the curvature makes one rate fit any model's scale of scores.
                made.weights = (made.weights - _RATE * gradient / (slopes.square().sum() + len(places))).clamp(min=0)
                advance(len(places))


def _record(case: Case) -> str:
    return str(case.id).rpartition("/")[0] or str(case.id)


def _figures(made: Discriminators, name: str, pairs: Sequence[Pair]) -> ScorerMetrics:
    column, wins = made.names.index(name), list[float]()
    for batch in batched(zip(pairs, negatives(name, pairs), strict=True), _PIECE):
        prompts = [pair.prompt for pair, _ in batch]
        true = made.terms(prompts, [pair.true[: len(other)] for pair, other in batch])
        negative = made.terms(prompts, [other[: len(pair.true)] for pair, other in batch])
        wins += ((true - negative)[:, column].sign() / 2 + 0.5).tolist()
    return {"accuracy": float(np.mean(wins)), "interval": share_interval(wins), "weight": float(made.weights[column])}
