"""A local model as the writer of some rows."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from sparsetext.common import ranks
from sparsetext.common.cache import digest, my_share
from sparsetext.common.terminal import logger, progress
from sparsetext.data.cases import Case
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.evaluation.rows import Job, Row, content_hash
from sparsetext.evaluation.scoring import score
from sparsetext.evaluation.summary import summarise
from sparsetext.generation.text_sampler import TextGeneration, TextSampler, write_together
from sparsetext.metrics.texts import Text
from sparsetext.models.loading import LanguageModel


class ModelWriter:
    alternatives = 0

    def __init__(self, source: LanguageModel, revision: str = "") -> None:
        self.source, self.revision, self.reader = source, revision, CaseReader(source)

    def write(self, job: Job, rows: Sequence[Row]) -> None:
        settings = job.seeds.stop, job.max_new_tokens, job.stops
        parts = [[job.cases[at] for at in part] for part in job.parts]
        keys = {
            (number, row): digest("texts", self._identity(row), settings, data)
            for number, data in enumerate(map(content_hash, parts))
            for row in rows
        }
        mine = my_share(job.store.missing(keys))
        total = sum(len(parts[number]) * len(job.seeds_drawn(row)) for number, row in mine)
        with progress(f"Writing with {self.source.name}", total) as advance:
            for number, pieces in groupby(mine, key=lambda piece: piece[0]):
                self.write_part(job, {row: keys[number, row] for _, row in pieces}, parts[number], advance)
        job.store.share()
        for (_, row), key in keys.items():
            row.texts += [[Text(text, ended, True, *rest) for text, ended, *rest in own] for own in job.store.get(key)]

    def write_part(
        self, job: Job, keys: Mapping[Row, str], cases: Sequence[Case], advance: Callable[[], object]
    ) -> None:
        """Store each row's [prompts][seeds] under its key. Until then, each finished batch is kept for a resume."""
        prompts, runs = list(map(self.prompt, cases)), []
        places, kept = dict[TextGeneration, tuple[str, int, int]](), dict[tuple[str, int, int], list[Any]]()
        for row, key in keys.items():
            assert row.decoder
            settings = job.max_new_tokens, job.stops, row.search, job.batch_size, self.alternatives
            sampler = TextSampler(self.source, row.decoder, *settings)
            own = {
                self.draft(sampler, case, prompts[at], seed): (key, at, seed)
                for at, case in enumerate(cases)
                for seed in job.seeds_drawn(row)
            }
            runs.append((sampler, list(own)))
            places |= own
        batch_keys = dict[TextGeneration, str]()  # by the first of each batch

        def is_done(batch: list[TextGeneration]) -> bool:
            batch_keys[batch[0]] = digest("batch", [places[draft] for draft in batch])
            for draft, sample in zip(batch, job.store.get(batch_keys[batch[0]]) or (), strict=False):
                kept[places[draft]] = sample
                advance()
            return places[batch[0]] in kept

        def on_batch(batch: list[TextGeneration]) -> None:
            samples = {places[draft]: self.kept(cases[places[draft][1]], draft) for draft in batch}
            job.store.put(batch_keys[batch[0]], list(samples.values()))
            kept.update(samples)

        write_together(runs, lambda _: advance(), is_done, on_batch)
        for row, key in keys.items():
            drawn = ([kept[key, at, seed] for seed in job.seeds_drawn(row)] for at in range(len(cases)))
            job.store.put(key, list(map(job.all_seeds, drawn)))
        for key in batch_keys.values():
            job.store.drop(key)

    def prompt(self, case: Case) -> list[int]:
        return self.reader.prompt(case)

    def draft(self, sampler: TextSampler, case: Case, prompt: list[int], seed: int) -> TextGeneration:
        """A sample's random numbers follow from its id and seed alone, the same for all rows."""
        random = np.random.default_rng([seed, int.from_bytes(hashlib.sha256(str(case.id).encode()).digest()[:8])])
        return sampler.start(prompt, random, case.is_chat)

    def kept(self, case: Case, draft: TextGeneration) -> list[Any]:
        """The text, whether it ended, its log-probabilities and, if there are any, its notes."""
        text = draft.stream.text
        return [text.strip() if case.is_chat else text, draft.ended or draft.stream.stopped, draft.log_probs]

    def score_references(self, job: Job, rows: Sequence[Row]) -> None:
        """Next-token figures, for all decoders in one pass. A search has none, nor has a decoder with a state."""
        cases = [replace(c, reference=c.following(c.reference, c.is_raw), other_references=()) for c in job.cases]
        data, source = content_hash(cases), self.source
        able = (row for row in rows if row.decoder and not row.decoder.family.feedback and not row.search.beams)
        keys = {row: digest("scores", self._identity(row), data) for row in able}
        if missing := job.store.missing(keys):
            examples = list(map(self.reader.reference, cases))
            if empty := [c.id for c, example in zip(cases, examples, strict=True) if not example.scored_count()]:
                logger.warning(
                    "%s has no token to score in %r, so it gets no next-token figures.", source.name, empty[0]
                )
                return
            spelled = source.tokenizer.convert_ids_to_tokens
            tokenisation = digest(source.vocabulary, [spelled(e.tokens[e.spans[0][0] :]) for e in examples])
            scores = score(source.model, examples, [row.decoder for row in missing if row.decoder])
            for row, found in zip(missing, summarise(scores, per_block=True), strict=True):
                if ranks.rank() == 0:
                    job.store.put(keys[row], [found, tokenisation])
            job.store.share()
        for row, key in keys.items():
            row.scores, row.tokenisation = job.store.get(key)

    def _identity(self, row: Row) -> list[Any]:
        assert row.decoder
        beams, guide = row.search.beams, row.search.guide
        return [self.revision, row.decoder.spec, row.code, *([beams, guide and guide.revision] if beams else [])]
