"""The costly part of a study: writing, scoring and judging. One model is in memory at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsetext.common import ranks
from sparsetext.common.terminal import logger, progress
from sparsetext.data.cases import Case
from sparsetext.data.examples import batched
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.mauve_score import mauve_estimate
from sparsetext.evaluation.scoring import score
from sparsetext.evaluation.summary import summarise
from sparsetext.evaluation.writing import CaseWriter
from sparsetext.metrics.jackknife import Estimate
from sparsetext.metrics.text_figures import Text
from sparsetext.models.store import Store, digest
from sparsetext.studies.entrants import Entrant, Model
from sparsetext.studies.plan import Plan

# A piece has the same batches whoever computes it and whenever, so that rounding cannot change a sample.
_BATCHES_IN_A_PIECE = 8


class Work:
    def __init__(self, plan: Plan, cases: Sequence[Case], store: Store) -> None:
        self.plan, self.cases, self.store = plan, cases, store
        size = max(_BATCHES_IN_A_PIECE * plan.batch_size // plan.seeds, 1)
        self._parts = list(batched(range(len(cases)), size))
        self._hashes = [digest([_content(cases[at]) for at in part]) for part in self._parts]
        self.data_hash = digest(list(map(_content, cases)))

    def write(self, model: Model, entrants: Sequence[Entrant]) -> None:
        plan = self.plan
        writer = CaseWriter(model.source, plan.max_new_tokens, plan.batch_size, plan.stop)
        settings = plan.seeds, plan.max_new_tokens, plan.stop
        keys = {
            (entrant, number): digest("texts", _identity(entrant), settings, data)
            for entrant in entrants
            for number, data in enumerate(self._hashes)
        }
        mine = _my_share(self.store.missing(keys))
        with progress(f"Writing with {model.name}", plan.seeds * sum(len(self._parts[n]) for _, n in mine)) as advance:
            for entrant, number in mine:
                cases = [self.cases[at] for at in self._parts[number]]
                written = writer.write(entrant.decoder, cases, range(plan.seeds), advance, entrant.search)
                self.store.put(keys[entrant, number], [[[*t, draft.log_probs] for t, draft in own] for own in written])
        ranks.gather(None)
        for (entrant, _), key in keys.items():
            for seeds in self.store.get(key):
                entrant.texts.append([Text(text, ended) for text, ended, _ in seeds])
                entrant.log_probs.append([log_probs for *_, log_probs in seeds])

    def score(self, model: Model, entrants: Sequence[Entrant]) -> None:
        """Next-token figures on the references, for all decoders in one pass."""
        keys = {e: digest("scores", _identity(e), self.data_hash) for e in entrants if e.can_score}
        if missing := self.store.missing(keys):
            examples = list(map(CaseReader(model.source).reference, self.cases))
            if empty := [c.id for c, example in zip(self.cases, examples, strict=True) if not example.scored_count()]:
                logger.warning(
                    "%s has no token to score in %r, so it gets no next-token figures.", model.name, empty[0]
                )
                return
            spelled = model.source.tokenizer.convert_ids_to_tokens
            tokenisation = digest(model.source.vocabulary, [spelled(e.tokens[e.spans[0][0] :]) for e in examples])
            scores = score(model.source.model, examples, [e.decoder for e in missing if e.decoder])
            for entrant, row in zip(missing, summarise(scores, per_block=True), strict=True):
                if ranks.rank() == 0:
                    self.store.put(keys[entrant], [row, tokenisation])
            ranks.gather(None)
        for entrant, key in keys.items():
            entrant.scores, entrant.tokenisation = self.store.get(key)

    def judge(self, model: Model, entrants: Sequence[Entrant]) -> None:
        def texts(entrant: Entrant, at: int) -> list[str]:
            return [each.text for each in entrant.texts[at]]

        keys = {
            (entrant, number): digest("judge", model.revision, data, [texts(entrant, at) for at in self._parts[number]])
            for entrant in entrants
            for number, data in enumerate(self._hashes)
        }
        judge, missing = Judge(model.source, self.plan.batch_size), self.store.missing(keys)
        mine = _my_share(sorted({number for _, number in missing}))
        with progress("Judging", sum(len(self._parts[number]) for number in mine)) as advance:
            for number in mine:
                nats: dict[Entrant, list[list[float]]] = {entrant: [] for entrant, n in missing if n == number}
                for at in self._parts[number]:
                    found = iter(judge.nats(self.cases[at], [text for entrant in nats for text in texts(entrant, at)]))
                    for entrant, own in nats.items():
                        own.append([next(found) for _ in entrant.texts[at]])
                    advance()
                for entrant, own in nats.items():
                    self.store.put(keys[entrant, number], own)
        ranks.gather(None)
        for (entrant, _), key in keys.items():
            entrant.nats += self.store.get(key)

    def mauve(self, model: Model, entrants: Sequence[Entrant]) -> None:
        """Of each system's first seed, so that counts are equal."""
        true, firsts = [case.reference for case in self.cases], {e: [own[0].text for own in e.texts] for e in entrants}
        keys = {entrant: digest("mauve", model.revision, true, texts) for entrant, texts in firsts.items()}
        for entrant in _my_share(self.store.missing(keys)):
            found = mauve_estimate(true, firsts[entrant], model.source.name, model.source.device)
            self.store.put(keys[entrant], [found.value, *found.without.tolist()] if found else [])
        ranks.gather(None)
        for entrant, key in keys.items():
            values = self.store.get(key)
            entrant.mauve = Estimate(values[0], np.array(values[1:])) if values else None


def _my_share(pieces: list[Any]) -> list[Any]:
    return pieces[ranks.rank() :: ranks.count()]


def _content(case: Case) -> list[Any]:
    options = {} if isinstance(case.prompt, str) else case.prompt.options
    return [str(case.id), case.shown_prompt, options, case.reference, case.is_whole]


def _identity(entrant: Entrant) -> list[Any]:
    assert entrant.model and entrant.decoder
    beams, guide = entrant.search.beams, entrant.search.guide
    searched = [beams, guide and guide.revision] if beams else []
    return [entrant.model.revision, entrant.decoder.spec, entrant.code, *searched]
