"""Continuations of prompts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparsetext.common.checks import LIMITS, check_positive, check_seed, check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.terminal import logger, progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.description import note_unused
from sparsetext.data.prompts import Prompt, as_prompts
from sparsetext.data.reading import Findings
from sparsetext.data.template_keys import check_keys
from sparsetext.data.tokens import clipped, encode, start_tokens, without_start
from sparsetext.decoding.decoders import DecoderLike, resolve
from sparsetext.generation.sampler import Draft, Sampler, new_drafts
from sparsetext.generation.streaming import TextStream, check_stops
from sparsetext.models.loading import LanguageModel, ModelLike

# A text, a list of turns, or a record such as {"id": 7, "prompt": ...}.
PromptLike = str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | Prompt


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
    batch_size: int = 16,
    device: str | None = None,
    on_text: Callable[[str], None] | None = None,
    on_sample: Callable[[Sample], None] | None = None,
) -> list[Sample]:
    """`samples` continuations of each prompt, drawn from exactly the decoder's distribution.

    With `chat` or `system`, a text is a user's turn. A sample ends before the first `stop` string. `on_text` receives
    the text of a single sample as it is drawn, and `on_sample` each sample, in order, as soon as it is finished.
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
    sampler = Sampler(resolve(decoder, source.native), max_new_tokens, context=source.context, batch_size=batch_size)
    encoder = _PromptEncoder(source, chat, system)
    encoded = [encoder.tokens(prompt) for prompt in asked]
    if cramped := samples * sum(sampler.check_room(tokens) < max_new_tokens for tokens in encoded):
        logger.warning("%d of the samples may be cut short by the context of %d tokens.", cramped, source.context)
    note_unused("the prompts", encoder.findings.unused)

    drafts = new_drafts([tokens for tokens in encoded for _ in range(samples)], seed)
    streams = {draft: TextStream(source.tokenizer, draft.prompt, stops) for draft in drafts}
    reply_ends = encoder.chat_format.end_tokens() if encoder.has_conversations else set()
    is_reply = dict(zip(drafts, (encoder.is_chat(p) for p in asked for _ in range(samples)), strict=True))
    finished, results = set[Draft](), list[Sample]()

    def on_token(draft: Draft, final: bool = False) -> bool:
        draft.ended |= is_reply[draft] and draft.tokens[-1] in reply_ends
        if stops or on_text or final:
            piece = streams[draft].new_text(draft.content, final)
            if on_text:
                on_text(piece)
        return streams[draft].stopped

    def on_finish(draft: Draft) -> None:
        on_token(draft, final=True)
        finished.add(draft)
        advance()
        while len(results) < len(drafts) and (ready := drafts[len(results)]) in finished:
            results.append(_sample(asked[len(results) // samples], ready, streams[ready], sampler))
            if on_sample:
                on_sample(results[-1])

    sampler.end_tokens, sampler.on_token = source.stop_tokens, on_token
    with progress("Generating", len(drafts), shown=not on_text) as advance:
        sampler.run(source.model, drafts, on_finish)
    return results


def _sample(prompt: Prompt, draft: Draft, stream: TextStream, sampler: Sampler) -> Sample:
    cut_by = "length" if len(draft.tokens) == sampler.max_new_tokens else "context"
    sample: Sample = {
        "prompt": prompt.content if isinstance(prompt.content, str) else [t.message for t in prompt.content.turns],
        "text": stream.text,
        "token_ids": draft.tokens,
        "support": draft.support,
        "log_probs": draft.log_probs,
        "decoder": sampler.decoder.spec,
        "finish": "stop" if stream.stopped else "end" if draft.ended else cut_by,
    }
    return sample if prompt.id is None else {"id": prompt.id, **sample}


class _PromptEncoder:
    def __init__(self, source: LanguageModel, chat: bool, system: str | None) -> None:
        self.source, self.chat, self.system = source, chat or bool(system), system or ""
        self.chat_format, self.has_conversations, self.findings = ChatFormat(source.tokenizer), False, Findings()
        self._start = start_tokens(source.tokenizer)

    def is_chat(self, prompt: Prompt) -> bool:
        return self.chat or isinstance(prompt.content, Conversation)

    def tokens(self, prompt: Prompt) -> list[int]:
        """Of a prompt far beyond the context, only enough to refuse it."""
        tokenizer, context, content = self.source.tokenizer, self.source.context, prompt.content
        if isinstance(content, str) and not self.chat:
            text = clipped(tokenizer, without_start(tokenizer, content, self._start), context)
            tokens = self._start + encode(tokenizer, text)
        else:
            conversation = Conversation([Turn("user", content)]) if isinstance(content, str) else content
            conversation, self.has_conversations = conversation.with_system(self.system), True
            check_keys(self.chat_format.template, conversation, self.findings)
            tokens = self.chat_format.prompt(conversation, context, keep_all=True)
        tokens = (
            tokens or [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None][:1]
        )
        if not tokens:
            raise InputError("This model has no start token, so it needs a prompt that is not empty.")
        self.source.check_token(max(tokens))
        return list(tokens)
