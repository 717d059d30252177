"""`compare`: where models disagree."""

import heapq
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.common.results import versions
from sparsetext.common.settings import takes
from sparsetext.common.terminal import progress
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.examples import Example
from sparsetext.data.text import excerpt, spell, whole_cut
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list, check_scorable, resolve
from sparsetext.decoding.logits import Logits
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.reading import decoder_along, read_batch
from sparsetext.studies.result import Blocks, Disagreement, Dispute, Passage, Result, SettingResult
from sparsetext.studies.settings import CompareSettings
from sparsetext.studies.views import Json, as_json

_TOP_TOKENS = 5
# A mean over very few tokens would top the list by chance, and one over very many would hide the dispute.
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 8, 64
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f\n]\W*$")


class _Tops(NamedTuple):
    probabilities: Tensor  # [positions, models, top]
    tokens: Tensor


@takes(CompareSettings)
def compare(models: Sequence[ModelLike], data: DataLike, settings: CompareSettings) -> Json:
    """The generalised Jensen-Shannon divergence of models that share a vocabulary, and the most disputed passages.

    Give one decoder for all models or one for each. By default each uses the distribution it was trained for.
    """
    return as_json(run_comparison(models, data, settings))


def run_comparison(models: Sequence[ModelLike], data: DataLike, settings: CompareSettings) -> Result:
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
    chosen = [
        resolve(given[index % len(given)], source.native, tokenizer=tokenizer) for index, source in enumerate(sources)
    ]
    for decoder in chosen:
        check_scorable(decoder.family)
    shortest = min(sources, key=lambda source: source.context or float("inf"))
    examples = shortest.prepare(corpus, settings.block_size, settings.max_tokens)

    total = 0.0
    disputed: list[Passage] = []
    with progress("Comparing", len(examples)) as advance:
        for example in examples:
            js, tops = _divergences(sources, chosen, example)
            total += float(js.sum())
            passages = [*disputed, *_passages(tokenizer, example, js, tops)]
            disputed = heapq.nlargest(settings.passages, passages, key=lambda passage: passage.js)
            advance()
    return Result(
        kind="compare",
        data=corpus.name,
        settings=[SettingResult.of_decoder(s.name, d.spec, s.name) for s, d in zip(sources, chosen, strict=True)],
        blocks=Blocks.of(examples),
        disagreement=Disagreement(js=total / examples.scored_tokens, passages=disputed),
        versions=versions(),
    )


def _divergences(sources: list[LanguageModel], decoders: list[Decoder], example: Example) -> tuple[Tensor, _Tops]:
    """The divergence at each scored position, and each model's top tokens there."""
    widest = max(source.vocabulary for source in sources)  # embeddings may be padded to different sizes
    streams = [read_batch(source.model, [example], rows_at_once=32)[0] for source in sources]
    readers = [decoder_along(decoder, example) for decoder in decoders]
    js, tops = [], []
    for chunks in zip(*streams, strict=True):
        distributions = []
        for read, (_, values) in zip(readers, chunks, strict=True):
            p = read(Logits(values)).dense
            distributions.append(torch.nn.functional.pad(p, (0, widest - p.shape[1])).to(sources[0].device))
        js.append(_generalised_js(distributions).cpu().double())
        tops.append(torch.stack(distributions, 1).topk(min(_TOP_TOKENS, widest)))
    return torch.cat(js), _Tops(*(torch.cat(parts).cpu() for parts in zip(*tops, strict=True)))


def _generalised_js(distributions: list[Tensor]) -> Tensor:
    """Per row, the mean divergence of K distributions from their mean: 0 when they agree, ln K when disjoint."""
    mean_entropy = torch.stack([torch.special.entr(p).sum(-1) for p in distributions]).mean(0)
    entropy_of_mean = torch.special.entr(torch.stack(distributions).mean(0)).sum(-1)
    return (entropy_of_mean - mean_entropy).clamp(0, math.log(len(distributions)))


def _passages(tokenizer: PreTrainedTokenizerBase, example: Example, js: Tensor, tops: _Tops) -> Iterator[Passage]:
    tokens = example.tokens
    done = 0
    for start, end in _sentences(tokenizer, example):
        here = js[done : done + end - start]
        worst = int(here.argmax())
        before = tokens[: start + worst]
        by_model = zip(tops.tokens[done + worst].tolist(), tops.probabilities[done + worst].tolist(), strict=True)
        dispute = Dispute(
            context=excerpt(tokenizer, before[-12:]),
            token=spell(tokenizer, [tokens[start + worst]], before),
            js=float(here[worst]),
            top_tokens=[
                [(spell(tokenizer, [token], before), p) for token, p in zip(*top, strict=True) if p > 0]
                for top in by_model
            ],
        )
        text = excerpt(tokenizer, tokens[start:end], after=tokens[:start])
        yield Passage(text=text, js=float(here.mean()), worst=dispute)
        done += end - start


def _sentences(tokenizer: PreTrainedTokenizerBase, example: Example) -> Iterator[tuple[int, int]]:
    for start, end in example.spans:
        for cut in range(start + 1, end - _SHORTEST_PASSAGE + 1):
            closes = _SENTENCE_END.search(tokenizer.decode(example.tokens[cut - 1]))
            is_long_enough = cut - start >= (_SHORTEST_PASSAGE if closes else _LONGEST_PASSAGE)
            if is_long_enough and whole_cut(tokenizer, example.tokens, cut) == cut:
                yield start, cut
                start = cut
        yield start, end
