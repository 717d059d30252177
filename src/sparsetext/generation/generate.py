"""Continuations of prompts."""

from collections.abc import Callable, Sequence

from sparsetext.common.checks import check_positive, check_seed, check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.terminal import logger, progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.tokens import decode, encode, start_tokens
from sparsetext.decoding.decoders import DecoderLike, resolve
from sparsetext.generation.engine import Sampler, new_samples
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel, ModelLike


def generate(
    model: ModelLike,
    prompts: str | Sequence[str],
    *,
    decoder: DecoderLike | None = None,
    max_new_tokens: int = 100,
    samples: int = 1,
    seed: int | None = None,
    chat: bool = False,
    batch_size: int = 16,
    device: str | None = None,
    on_text: Callable[[str], None] | None = None,
) -> list[Sample]:
    """`samples` continuations of each prompt, drawn from exactly the decoder's distribution.

    Each has `prompt`, `text`, `token_ids`, `support` (a size per new token), `decoder` and `finish`. With `chat`, a
    prompt is a user's turn. `on_text` receives the text of a single sample as it is drawn.
    """
    check_positive(max_new_tokens=max_new_tokens, samples=samples, batch_size=batch_size)
    check_seed(seed)
    texts = [text for text in ([prompts] if isinstance(prompts, str) else prompts) for _ in range(samples)]
    if on_text and len(texts) != 1:
        raise InputError("on_text streams one sample of one prompt. Leave it out for several.")
    source = LanguageModel(model, device)
    tokenizer, chat_format = source.tokenizer, ChatFormat(source.tokenizer) if chat else None
    sampler = Sampler(resolve(decoder, source.native), max_new_tokens, context=source.context, batch_size=batch_size)
    drawn = new_samples([_prompt_tokens(source, text, chat_format) for text in texts], seed)
    if cramped := sum(sampler.check_room(sample.prompt) < max_new_tokens for sample in drawn):
        logger.warning("%d of the samples may be cut short by the context of %d tokens.", cramped, source.context)

    sampler.stop_tokens = source.stop_tokens | (chat_format.end_tokens() if chat_format else set())
    if on_text:
        stream = TextStream(tokenizer)
        sampler.on_token = lambda sample: on_text(stream.new_text(sample))
        sampler.run(source.model, drawn)
        on_text(stream.new_text(drawn[0], final=True))
    else:
        with progress("Generating", len(drawn)) as advance:
            sampler.run(source.model, drawn, advance)
    return [
        {
            "prompt": text,
            "text": decode(tokenizer, sample.content, after=sample.prompt),
            "token_ids": sample.tokens,
            "support": sample.support,
            "decoder": sampler.decoder.spec,
            "finish": "end" if sample.stopped else "length" if len(sample.tokens) == max_new_tokens else "context",
        }
        for text, sample in zip(texts, drawn, strict=True)
    ]


def _prompt_tokens(source: LanguageModel, text: str, chat_format: ChatFormat | None) -> list[int]:
    tokenizer = source.tokenizer
    check_unicode(text)
    if chat_format:
        tokens = chat_format.prompt([{"role": "user", "content": text}], limit=None)
    else:
        tokens = start_tokens(tokenizer) + encode(tokenizer, text)
    tokens = tokens or [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None][:1]
    if not tokens:
        raise InputError("This model has no start token, so it needs a prompt that is not empty.")
    source.check_token(max(tokens))
    return tokens
