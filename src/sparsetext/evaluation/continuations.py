"""Metrics on generated text: continuations of prefixes, or replies in conversations, beside the true ones."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice, takewhile

from sparsetext.common.errors import InputError
from sparsetext.common.results import Choice, Generated, GeneratedRow, ShownToken
from sparsetext.common.terminal import logger, progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.packing import Packer
from sparsetext.data.prepared import Prepared
from sparsetext.data.tokens import decode, start_tokens
from sparsetext.decoding.decoders import Decoder
from sparsetext.generation.engine import Sample, Sampler, new_samples
from sparsetext.generation.streaming import TextStream
from sparsetext.metrics.text import diversity, f1, seq_rep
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
        rows = []
        with progress("Generating", len(decoders) * len(self.prompts)) as advance:
            for decoder in decoders:
                samples = new_samples(self.prompts, seed)
                sampler = Sampler(decoder, self.max_new_tokens, stops, source.context, alternatives=_ALTERNATIVES)
                sampler.run(source.model, samples, advance)
                contents = [sample.content for sample in samples]
                texts = self._texts(contents)
                row: GeneratedRow = {
                    "decoder": decoder.spec,
                    **diversity(texts),
                    "seq_rep_4": seq_rep(contents),
                    "samples": [self._shown(sample) for sample in samples[:_SHOWN_SAMPLES]],
                }
                if self.are_replies:
                    row["f1"] = sum(map(f1, texts, true_texts)) / len(texts)
                if mauve_model:
                    row["mauve"] = _mauve(true_texts, texts, mauve_model, source)
                rows.append(row)
        return {
            "kind": "replies" if self.are_replies else "continuations",
            "count": len(self.prompts),
            "max_new_tokens": self.max_new_tokens,
            "seed": seed,
            "prompts": [decode(source.tokenizer, prompt) for prompt in self.prompts[:_SHOWN_SAMPLES]],
            "human": {**diversity(true_texts), "seq_rep_4": seq_rep(truths), "texts": true_texts[:_SHOWN_SAMPLES]},
            "decoders": rows,
        }

    def _texts(self, continuations: list[list[int]]) -> list[str]:
        pairs = zip(continuations, self.prompts, strict=True)
        return [decode(self.source.tokenizer, tokens, after=prompt) for tokens, prompt in pairs]

    def _shown(self, sample: Sample) -> list[ShownToken]:
        tokenizer, stream = self.source.tokenizer, TextStream(self.source.tokenizer)
        shown: list[ShownToken] = []
        for count in range(1, len(sample.content) + 1):
            so_far = Sample(sample.prompt, sample.random, sample.tokens[:count])
            before = sample.prompt + sample.tokens[: count - 1]
            others: list[Choice] = [
                [decode(tokenizer, [token], before), round(p, 5)] for token, p in sample.alternatives[count - 1]
            ]
            text = stream.new_text(so_far, final=count == len(sample.content))
            shown.append({"text": text, "support": sample.support[count - 1], "alternatives": others})
        return shown


def pick_continuations(
    source: LanguageModel, examples: Prepared, count: int, prefix_tokens: int, max_new_tokens: int, required: bool
) -> Continuations | None:
    """The first `count` replies of the data, or its first stretches of prefix and continuation."""
    prefix = len(start_tokens(source.tokenizer)) + prefix_tokens
    length = examples.block_size if examples.has_replies else prefix + max_new_tokens
    rows = Packer(source.tokenizer, length).examples(examples.corpus.records())
    if examples.has_replies:
        pairs = (
            (row.tokens[:start], row.tokens[start:end]) for row in rows if row.is_reply for start, end in row.spans
        )
    else:
        pairs = ((row.tokens[:prefix], row.tokens[prefix:]) for row in rows if len(row.tokens) == length)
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


def check_mauve(continuations: int | None) -> None:
    if find_spec("mauve") is None:
        raise InputError("MAUVE needs the mauve-text package. Install it with: pip install mauve-text")
    if not continuations or continuations < 2:
        raise InputError("MAUVE compares generated text with true text. Add --continuations, ideally 1000 or more.")


def _mauve(true_texts: list[str], texts: list[str], featuriser: str, source: LanguageModel) -> float | None:
    import mauve

    true_texts, texts = ([text for text in group if text.strip()] for group in (true_texts, texts))
    if not texts or not true_texts:
        return None
    device = (source.device.index or 0) if source.device.type == "cuda" else -1
    with redirect_stdout(sys.stderr):
        result = mauve.compute_mauve(p_text=true_texts, q_text=texts, featurize_model_name=featuriser, device_id=device)
    return float(result.mauve)
