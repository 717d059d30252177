"""Metrics on generated text: continuations of prefixes, or replies in conversations, beside the true ones."""

from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any, cast

from sparsetext.common.errors import InputError
from sparsetext.common.results import Choice, Generated, GeneratedRow, ShownToken, TextFigures
from sparsetext.common.terminal import logger, progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.packing import Packer
from sparsetext.data.prepared import Prepared
from sparsetext.data.text import decode, excerpt, from_a_whole_character, spell, whole_cut
from sparsetext.data.tokens import start_tokens
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation.mauve_score import mauve_score
from sparsetext.evaluation.writing import write
from sparsetext.generation.sampler import Draft, Sampler, new_drafts
from sparsetext.generation.streaming import TextStream
from sparsetext.metrics.reported import with_intervals
from sparsetext.metrics.text import diversity, seq_rep
from sparsetext.metrics.text_figures import Text, text_figures
from sparsetext.models.loading import LanguageModel

_SHOWN_SAMPLES = 3
_ALTERNATIVES = 5


@dataclass
class Continuations:
    """Prefixes, and what truly follows each."""

    source: LanguageModel
    prompts: list[list[int]]
    truths: list[list[int]]
    are_replies: bool
    max_new_tokens: int

    def measure(self, decoders: list[Decoder], seed: int, mauve_model: str | None) -> Generated:
        source = self.source
        stops = source.stop_tokens | (ChatFormat(source.tokenizer).end_tokens() if self.are_replies else set())
        truths = [list(takewhile(lambda token: token not in stops, truth)) for truth in self.truths]
        true_texts = self._texts(truths)
        true_ends = [len(truth) < len(whole) for truth, whole in zip(truths, self.truths, strict=True)]
        rows = []
        with progress("Generating", len(decoders) * len(self.prompts)) as advance:
            for decoder in decoders:
                samples = new_drafts(self.prompts, seed)
                sampler = Sampler(decoder, self.max_new_tokens, stops, source.context, alternatives=_ALTERNATIVES)
                written = write(source, sampler, samples, (), advance)
                texts = [each.text for each in written]
                row: GeneratedRow = {
                    "decoder": decoder.spec,
                    **diversity(texts),
                    **self._with_intervals(written, true_texts),
                    "seq_rep_4": seq_rep([sample.content for sample in samples]),
                    "samples": [self._shown(sample) for sample in samples[:_SHOWN_SAMPLES]],
                }
                if mauve_model:
                    row["mauve"] = mauve_score(true_texts, texts, mauve_model, source.device)
                rows.append(row)
        return {
            "kind": "replies" if self.are_replies else "continuations",
            "count": len(self.prompts),
            "max_new_tokens": self.max_new_tokens,
            "seed": seed,
            "prompts": [excerpt(source.tokenizer, prompt) for prompt in self.prompts[:_SHOWN_SAMPLES]],
            "human": {
                **diversity(true_texts),
                **self._with_intervals(list(map(Text, true_texts, true_ends)), None),
                "seq_rep_4": seq_rep(truths),
                "texts": true_texts[:_SHOWN_SAMPLES],
            },
            "decoders": rows,
        }

    def _with_intervals(self, texts: list[Text], references: list[str] | None) -> TextFigures:
        figures = text_figures([[text] for text in texts], references)
        if not self.are_replies:
            figures.pop("f1", None)
        return cast(TextFigures, with_intervals(figures))

    def _texts(self, continuations: list[list[int]]) -> list[str]:
        pairs = zip(continuations, self.prompts, strict=True)
        return [decode(self.source.tokenizer, tokens, after=prompt) for tokens, prompt in pairs]

    def _shown(self, draft: Draft) -> list[ShownToken]:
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
    prompts, truths = map(list, zip(*chosen, strict=True))
    return Continuations(source, prompts, truths, examples.has_replies, max_new_tokens)


def _in_two(tokenizer: Any, tokens: list[int], prefix: int) -> tuple[list[int], list[int]]:
    """A prompt and its continuation, of whole characters."""
    start, cut = len(start_tokens(tokenizer)), whole_cut(tokenizer, tokens, prefix)
    return tokens[:start] + from_a_whole_character(tokenizer, tokens[start:cut]), tokens[cut:]
