"""Continuations of prompts."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparsetext.common.checks import LIMITS, check_positive, check_seed, check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.terminal import logger, progress
from sparsetext.data.cases import Case
from sparsetext.data.description import note_unused
from sparsetext.data.prompts import as_prompts
from sparsetext.data.reading import Findings
from sparsetext.decoding.decoders import DecoderLike
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.searching import Search
from sparsetext.generation.streaming import check_stops
from sparsetext.generation.text_sampler import TextDraft, TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike

# A text, a list of turns, or a record such as {"id": 7, "prompt": ...}.
PromptLike = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Case


def generate(
    model: ModelLike,
    prompts: PromptLike | Sequence[PromptLike],
    *,
    decoder: DecoderLike | None = None,
    max_new_tokens: int = 100,
    samples: int = 1,
    seed: int | None = None,
    chat: bool = False,
    system: str | None = None,
    stop: str | Sequence[str] | None = None,
    beams: int | None = None,
    discriminators: str | Path | None = None,
    batch_size: int = 16,
    device: str | None = None,
    on_text: Callable[[str], None] | None = None,
    on_sample: Callable[[Sample], None] | None = None,
) -> list[Sample]:
    """`samples` continuations of each prompt, drawn from exactly the decoder's distribution.

    With `chat` or `system`, a text is a user's turn. A sample ends before the first `stop` string. `on_text` receives
    the text of a single sample as it is drawn, and `on_sample` each sample, in order, as soon as it is finished.
    `beams` searches the decoder's distribution in place of sampling it, and a folder of `discriminators` guides that.
    """
    check_positive(max_new_tokens=max_new_tokens, samples=samples, batch_size=batch_size)
    check_seed(seed)
    check_unicode(system or "")
    stops, asked = check_stops(stop), as_prompts(prompts)
    if len(asked) * samples > LIMITS["samples"]:
        raise InputError(
            f"One call makes at most {LIMITS['samples']:,} samples, not {len(asked) * samples:,}. Split it."
        )
    if on_text and len(asked) * samples != 1:
        raise InputError("on_text streams one sample of one prompt. Leave it out for several.")
    source = LanguageModel(model, device)
    rule, search = source.decoder(decoder), Search.opened(source, beams, discriminators)
    writer = TextSampler(source, rule, max_new_tokens, stops, search, batch_size)
    sampler = writer.sampler
    if beams and not discriminators and samples > 1:
        raise InputError("A plain beam search finds the same text each time. Drop --samples.")
    encoder, findings = PromptEncoder(source, chat, system), Findings()
    encoded = [encoder.tokens(case.prompt, findings) for case in asked]
    if cramped := samples * sum(sampler.check_room(tokens) < max_new_tokens for tokens in encoded):
        logger.warning("%d of the samples may be cut short by the context of %d tokens.", cramped, source.context)
    note_unused("the prompts", findings.unused)

    randoms = iter(np.random.default_rng(seed).spawn(len(asked) * samples))
    drafts = [
        writer.draft(tokens, next(randoms), encoder.is_chat(case.prompt), on_text)
        for case, tokens in zip(asked, encoded, strict=True)
        for _ in range(samples)
    ]
    finished, results = set[TextDraft](), list[Sample]()

    def on_finish(draft: TextDraft) -> None:
        finished.add(draft)
        advance()
        while len(results) < len(drafts) and (ready := drafts[len(results)]) in finished:
            results.append(_sample(asked[len(results) // samples], ready, sampler))
            if on_sample:
                on_sample(results[-1])

    with progress("Generating", len(drafts), shown=not on_text) as advance:
        writer.run(drafts, on_finish)
    return results


def _sample(case: Case, draft: TextDraft, sampler: Sampler) -> Sample:
    cut_by = "length" if len(draft.tokens) == sampler.max_new_tokens else "context"
    sample: Sample = {
        "prompt": case.shown_prompt,
        "text": draft.stream.text,
        "token_ids": draft.tokens,
        "support": draft.support,
        "log_probs": draft.log_probs,
        "decoder": sampler.decoder.spec,
        "finish": "stop" if draft.stream.stopped else "end" if draft.ended else cut_by,
    }
    return sample if case.id is None else {"id": case.id, **sample}
