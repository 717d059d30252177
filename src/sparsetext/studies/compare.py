"""Where models disagree."""

import heapq
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import InputError
from sparsetext.common.results import Comparison, Passage
from sparsetext.common.settings import takes
from sparsetext.common.terminal import progress
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.examples import Example
from sparsetext.data.text import excerpt, spell, whole_cut
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list, check_scorable, resolve
from sparsetext.evaluation.evaluate import describe_run
from sparsetext.evaluation.settings import CompareSettings
from sparsetext.metrics.tokens import generalised_js
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.reading import logits_of, read_batch

_TOP_TOKENS = 5
# A mean over very few tokens would top the list by chance, and one over very many would hide the dispute.
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 8, 64
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f\n]\W*$")


@takes(CompareSettings)
def compare(models: Sequence[ModelLike], data: DataLike, settings: CompareSettings) -> Comparison:
    """The generalised Jensen-Shannon divergence of models that share a vocabulary, and the most disputed passages.

    Give one decoder for all models or one for each. By default each uses the distribution it was trained for.
    """
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Comparing takes two or more models. To compare decoders, name one model twice.")
    given = with_distinct_names([None] if settings.decoders is None else as_list(settings.decoders))
    if len(given) not in (1, len(models)):
        raise InputError(f"{len(given)} decoders for {len(models)} models. Give one for all, or one for each.")
    corpus = Corpus(data, settings.reading(held_out=True))
    sources = [LanguageModel(model, settings.device) for model in models]
    tokenizer = sources[0].tokenizer
    for source in sources[1:]:
        if source.tokenizer.get_vocab() != tokenizer.get_vocab():
            raise InputError(
                f"{sources[0].name} and {source.name} have different vocabularies, so their distributions cannot be "
                "compared. Use models that share a tokenizer."
            )
    chosen = [resolve(given[index % len(given)], source.native) for index, source in enumerate(sources)]
    for decoder in chosen:
        check_scorable(decoder.family)
    shortest = min(sources, key=lambda source: source.context or float("inf"))
    examples = shortest.prepare(corpus, settings.block_size, settings.max_tokens)

    total, disputed = 0.0, list[Passage]()
    with progress("Comparing", len(examples)) as advance:
        for example in examples:
            js, tops = _divergences(sources, chosen, example)
            total += float(js.sum())
            found = _passages(tokenizer, example, js, tops)
            disputed = heapq.nlargest(settings.passages, [*disputed, *found], key=lambda passage: passage["js"])
            advance()
    return {
        **describe_run("compare", examples),
        "models": [{"model": s.name, "decoder": d.spec} for s, d in zip(sources, chosen, strict=True)],
        "js": total / examples.scored_tokens,
        "passages": disputed,
    }


def _divergences(
    sources: list[LanguageModel], decoders: list[Decoder], example: Example
) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """The divergence at each scored position, and each model's top probabilities and tokens there."""
    widest = max(source.vocabulary for source in sources)  # embeddings may be padded to different sizes
    streams = [read_batch(source.model, [example], rows_at_once=32)[0] for source in sources]
    js, tops = [], []
    for chunks in zip(*streams, strict=True):
        distributions = [
            torch.nn.functional.pad(decoder(logits).dense, (0, widest - logits.values.shape[1])).to(sources[0].device)
            for decoder, logits in zip(decoders, (logits_of(example, *chunk) for chunk in chunks), strict=True)
        ]
        js.append(generalised_js(distributions).cpu().double())
        tops.append(torch.stack(distributions, 1).topk(min(_TOP_TOKENS, widest)))
    shares, tokens = (torch.cat(parts).cpu() for parts in zip(*tops, strict=True))  # [positions, models, top]
    return torch.cat(js), list(zip(shares, tokens, strict=True))


def _passages(tokenizer: Any, example: Example, js: Tensor, tops: list[tuple[Tensor, Tensor]]) -> Iterator[Passage]:
    tokens, done = example.tokens, 0
    for start, end in _sentences(tokenizer, example):
        here = js[done : done + end - start]
        worst = int(here.argmax())
        before = tokens[: start + worst]
        yield {
            "text": excerpt(tokenizer, tokens[start:end], after=tokens[:start]),
            "js": float(here.mean()),
            "worst": {
                "context": excerpt(tokenizer, before[-12:]),
                "token": spell(tokenizer, [tokens[start + worst]], before),
                "js": float(here[worst]),
                "top_tokens": [
                    [[spell(tokenizer, [token], before), p] for p, token in zip(*model, strict=True) if p > 0]
                    for model in zip(*(part.tolist() for part in tops[done + worst]), strict=True)
                ],
            },
        }
        done += end - start


def _sentences(tokenizer: Any, example: Example) -> Iterator[tuple[int, int]]:
    for start, end in example.spans:
        for cut in range(start + 1, end - _SHORTEST_PASSAGE + 1):
            closes = _SENTENCE_END.search(tokenizer.decode(example.tokens[cut - 1]))
            is_long_enough = cut - start >= (_SHORTEST_PASSAGE if closes else _LONGEST_PASSAGE)
            if is_long_enough and whole_cut(tokenizer, example.tokens, cut) == cut:
                yield start, cut
                start = cut
        yield start, end
