"""What `evaluate` gives the bench for text: prefixes or conversations that are cut at tokens, not at words."""

from itertools import islice, takewhile
from typing import Any

import numpy as np

from sparsetext.common.errors import InputError
from sparsetext.common.results import Choice, Generated, ShownToken
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Case
from sparsetext.data.packing import Packer
from sparsetext.data.prepared import Prepared
from sparsetext.data.text import decode, excerpt, from_a_whole_character, spell, whole_cut
from sparsetext.data.tokens import start_tokens
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation.bench import run_bench
from sparsetext.evaluation.mauve_score import Featuriser
from sparsetext.evaluation.rows import Job, Row
from sparsetext.evaluation.writing import ModelWriter
from sparsetext.generation.streaming import TextStream
from sparsetext.generation.text_sampler import TextGeneration, TextSampler
from sparsetext.metrics.catalogue import WRITTEN_TEXT
from sparsetext.common.text import diversity, seq_rep
from sparsetext.models.loading import LanguageModel

_SHOWN_SAMPLES = 3


class Continuations(ModelWriter):
    """It writes after its own prompts, and notes each sample's tokens. A case's id is its place among them."""

    alternatives = 5

    def __init__(self, source: LanguageModel, pairs: list[tuple[list[int], list[int]]], are_replies: bool) -> None:
        super().__init__(source)
        self.pairs, self.are_replies = pairs, are_replies

    def generated(self, decoders: list[Decoder], max_new_tokens: int, seed: int, mauve: str | None) -> Generated:
        tokenizer, ends = self.source.tokenizer, self.reader.encoder.end_tokens(self.are_replies)
        truths = [list(takewhile(lambda token: token not in ends, whole)) for _, whole in self.pairs]
        cases = [
            Case(at, excerpt(tokenizer, prompt), decode(tokenizer, truth, prompt), truth != whole, is_raw=True)
            for at, ((prompt, whole), truth) in enumerate(zip(self.pairs, truths, strict=True))
        ]
        job = Job(cases, range(seed, seed + 1), max_new_tokens)
        rows = [Row(decoder.spec, self, decoder, about={"decoder": decoder.spec}) for decoder in decoders]
        figures = {key: figure for key, figure in WRITTEN_TEXT.items() if self.are_replies or key != "f1"}
        summary = run_bench(job, rows, figures, featuriser=Featuriser(mauve, self.source.device) if mauve else None)

        def entries(row: Row | None, tokens: list[list[int]], **shown: Any) -> Any:
            assert row
            unique_words = diversity([own.text for (own,) in row.texts])["unique_words"]
            return {**summary.entries(row), "unique_words": unique_words, "seq_rep_4": seq_rep(tokens), **shown}

        notes = {row: [own.notes for (own,) in row.texts] for row in rows}
        return {
            "kind": "replies" if self.are_replies else "continuations",
            "count": len(cases),
            "max_new_tokens": max_new_tokens,
            "seed": seed,
            "prompts": [str(case.prompt) for case in cases[:_SHOWN_SAMPLES]],
            "human": entries(job.true, truths, texts=[case.reference for case in cases[:_SHOWN_SAMPLES]]),
            "decoders": [
                entries(row, [n["tokens"] for n in own], samples=[n["shown"] for n in own[:_SHOWN_SAMPLES]])
                for row, own in notes.items()
            ],
            **summary.verdict(),
        }

    def prompt(self, case: Case) -> list[int]:
        return self.pairs[int(case.id)][0]

    def draft(self, sampler: TextSampler, case: Case, prompt: list[int], seed: int) -> TextGeneration:
        """With the random numbers that `generate` gives a prompt in that place."""
        random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[int(case.id)]))
        return sampler.start(prompt, random, self.are_replies)

    def kept(self, case: Case, draft: TextGeneration) -> list[Any]:
        shown = self._shown(draft) if int(case.id) < _SHOWN_SAMPLES else None
        return [*super().kept(case, draft), {"tokens": draft.content, "shown": shown}]

    def _shown(self, draft: TextGeneration) -> list[ShownToken]:
        tokenizer, stream = self.source.tokenizer, TextStream(self.source.tokenizer, draft.prompt)
        shown: list[ShownToken] = []
        for place in range(len(draft.content)):
            before = draft.prompt + draft.tokens[:place]
            others: list[Choice] = [[spell(tokenizer, [t], before), round(p, 5)] for t, p in draft.alternatives[place]]
            text = stream.new_text(draft.tokens[: place + 1], final=place + 1 == len(draft.content))
            shown.append({"text": text, "support": draft.support[place], "alternatives": others})
        return shown


def pick_continuations(
    source: LanguageModel, examples: Prepared, count: int, prefix_tokens: int, max_new_tokens: int, required: bool
) -> Continuations | None:
    """The first `count` replies of the data, or its first stretches of prefix and continuation."""
    prefix = len(start_tokens(source.tokenizer)) + prefix_tokens
    length = examples.block_size if examples.has_replies else prefix + max_new_tokens
    rows = Packer(source.tokenizer, length).examples(examples.corpus)
    if examples.has_replies:
        pairs = (
            (row.tokens[:start], row.tokens[start:end]) for row in rows if row.is_reply for start, end in row.spans
        )
    else:
        pairs = (_in_two(source.tokenizer, row.tokens, prefix) for row in rows if len(row.tokens) == length)
    fits = not source.context or length <= source.context
    chosen = list(islice(pairs, count)) if fits else []
    if not chosen and not required:
        return None
    if not chosen:
        holder = examples.corpus.name if fits else f"the model's context of {source.context}"
        raise InputError(
            f"A prefix and its continuation take {length} tokens, more than {holder} holds. "
            "Lower --prefix-tokens or --max-new-tokens."
        )
    if len(chosen) < count and required:
        logger.warning("%s has enough for only %d of the %d continuations.", examples.corpus.name, len(chosen), count)
    source.check_token(max(max(prompt) for prompt, _ in chosen))
    return Continuations(source, chosen, examples.has_replies)


def _in_two(tokenizer: Any, tokens: list[int], prefix: int) -> tuple[list[int], list[int]]:
    """A prompt and its continuation, of whole characters."""
    start, cut = len(start_tokens(tokenizer)), whole_cut(tokenizer, tokens, prefix)
    return tokens[:start] + from_a_whole_character(tokenizer, tokens[start:cut]), tokens[cut:]
