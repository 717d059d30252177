"""Continuations of prompts."""

from collections.abc import Mapping, Sequence

import numpy as np

from sparsetext.common.checks import LIMITS
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.settings import takes
from sparsetext.common.terminal import logger, progress
from sparsetext.data.prompts import GivenPrompt, as_prompts
from sparsetext.data.reading import Findings, note_unused
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import Search
from sparsetext.generation.settings import GenerateSettings
from sparsetext.generation.streaming import check_stops
from sparsetext.generation.text_sampler import TextGeneration, TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike

# A text, a list of turns, or a record such as {"id": 7, "prompt": ...}.
PromptLike = str | Sequence[Mapping[str, object]] | Mapping[str, object] | GivenPrompt


@takes(GenerateSettings)
def generate(model: ModelLike, prompts: PromptLike | Sequence[PromptLike], settings: GenerateSettings) -> list[Sample]:
    """`samples` continuations of each prompt, drawn from exactly the decoder's distribution.

    With `chat` or `system`, a text is a user's turn. A sample ends before the first `stop` string. `on_text` receives
    the text of a single sample as it is drawn, and `on_sample` each sample, in order, as soon as it is finished.
    `beams` searches the decoder's distribution in place of sampling it, and a folder of `discriminators` guides that.
    """
    stops = check_stops(settings.stop)
    given = as_prompts(prompts)
    total = len(given) * settings.samples
    if total > LIMITS["samples"]:
        raise InputError(f"One call makes at most {LIMITS['samples']:,} samples, not {total:,}. Split it.")
    if settings.on_text and total != 1:
        raise InputError("on_text streams one sample of one prompt. Leave it out for several.")
    source = LanguageModel(model, settings.device)
    decoder = source.decoder(settings.decoder)
    search = Search.load(source, settings.beams, settings.discriminators)
    writer = TextSampler(source, decoder, settings.max_new_tokens, stops, search, settings.batch_size)
    encoder = PromptEncoder(source, settings.chat, settings.system)
    findings = Findings()
    encoded = [encoder.tokens(prompt.content, findings) for prompt in given]
    cramped = settings.samples * sum(writer.sampler.check_room(tokens) < settings.max_new_tokens for tokens in encoded)
    if cramped:
        logger.warning("%d of the samples may be cut short by the context of %d tokens.", cramped, source.context)
    note_unused("the prompts", findings.unused)

    randoms = iter(np.random.default_rng(settings.seed).spawn(total))
    generations = [
        writer.start(tokens, next(randoms), encoder.is_chat(prompt.content), settings.on_text)
        for prompt, tokens in zip(given, encoded, strict=True)
        for _ in range(settings.samples)
    ]
    finished: set[TextGeneration] = set()
    results: list[Sample] = []

    def on_finish(generation: TextGeneration) -> None:
        finished.add(generation)
        advance()
        while len(results) < total and generations[len(results)] in finished:
            results.append(_sample(given[len(results) // settings.samples], generations[len(results)], writer.sampler))
            if settings.on_sample:
                settings.on_sample(results[-1])

    with progress("Generating", total, shown=not settings.on_text) as advance:
        writer.run(generations, on_finish)
    return results


def _sample(prompt: GivenPrompt, generation: TextGeneration, sampler: Sampler) -> Sample:
    content = prompt.content
    sample: Sample = {
        "prompt": content if isinstance(content, str) else [turn.message for turn in content.turns],
        "text": generation.stream.text,
        "token_ids": generation.tokens,
        "support": generation.support,
        "log_probs": generation.log_probs,
        "decoder": sampler.decoder.spec,
        "finish": "length" if len(generation.tokens) == sampler.max_new_tokens else "context",
    }
    if generation.stream.stopped or generation.ended:
        sample["finish"] = "stop" if generation.stream.stopped else "end"
    return sample if prompt.id is None else {"id": prompt.id, **sample}
