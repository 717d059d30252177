"""Continuations of prompts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparsetext.common.checks import LIMITS
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.settings import takes
from sparsetext.common.terminal import logger, progress
from sparsetext.data.cases import Case
from sparsetext.data.description import note_unused
from sparsetext.data.prompts import as_prompts
from sparsetext.data.reading import Findings
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import Search
from sparsetext.generation.settings import GenerateSettings
from sparsetext.generation.streaming import check_stops
from sparsetext.generation.text_sampler import TextGeneration, TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike

# A text, a list of turns, or a record such as {"id": 7, "prompt": ...}.
PromptLike = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Case


@takes(GenerateSettings)
def generate(model: ModelLike, prompts: PromptLike | Sequence[PromptLike], settings: GenerateSettings) -> list[Sample]:
    """`samples` continuations of each prompt, drawn from exactly the decoder's distribution.

    With `chat` or `system`, a text is a user's turn. A sample ends before the first `stop` string. `on_text` receives
    the text of a single sample as it is drawn, and `on_sample` each sample, in order, as soon as it is finished.
    `beams` searches the decoder's distribution in place of sampling it, and a folder of `discriminators` guides that.
    """
    samples, max_new_tokens, on_text = settings.samples, settings.max_new_tokens, settings.on_text
    stops, asked = check_stops(settings.stop), as_prompts(prompts)
    if len(asked) * samples > LIMITS["samples"]:
        raise InputError(
            f"One call makes at most {LIMITS['samples']:,} samples, not {len(asked) * samples:,}. Split it."
        )
    if on_text and len(asked) * samples != 1:
        raise InputError("on_text streams one sample of one prompt. Leave it out for several.")
    source = LanguageModel(model, settings.device)
    rule, search = source.decoder(settings.decoder), Search.load(source, settings.beams, settings.discriminators)
    writer = TextSampler(source, rule, max_new_tokens, stops, search, settings.batch_size)
    sampler = writer.sampler
    encoder, findings = PromptEncoder(source, settings.chat, settings.system), Findings()
    encoded = [encoder.tokens(case.prompt, findings) for case in asked]
    if cramped := samples * sum(sampler.check_room(tokens) < max_new_tokens for tokens in encoded):
        logger.warning("%d of the samples may be cut short by the context of %d tokens.", cramped, source.context)
    note_unused("the prompts", findings.unused)

    randoms = iter(np.random.default_rng(settings.seed).spawn(len(asked) * samples))
    drafts = [
        writer.start(tokens, next(randoms), encoder.is_chat(case.prompt), on_text)
        for case, tokens in zip(asked, encoded, strict=True)
        for _ in range(samples)
    ]
    finished, results = set[TextGeneration](), list[Sample]()

    def on_finish(draft: TextGeneration) -> None:
        finished.add(draft)
        advance()
        while len(results) < len(drafts) and (ready := drafts[len(results)]) in finished:
            results.append(_sample(asked[len(results) // samples], ready, sampler))
            if settings.on_sample:
                settings.on_sample(results[-1])

    with progress("Generating", len(drafts), shown=not on_text) as advance:
        writer.run(drafts, on_finish)
    return results


def _sample(case: Case, draft: TextGeneration, sampler: Sampler) -> Sample:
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
