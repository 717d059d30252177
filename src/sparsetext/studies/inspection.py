"""`inspect`: what several decoders make of the same logits, along one text."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT, InspectedStep, InspectedToken, Inspection, versions
from sparsetext.common.settings import takes
from sparsetext.data.prompts import as_prompts
from sparsetext.data.reading import Findings
from sparsetext.data.text import excerpt, spell, token_label
from sparsetext.data.tokens import clipped, encode_after
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list, resolve
from sparsetext.decoding.history import History
from sparsetext.decoding.logits import Logits
from sparsetext.generation.generate import PromptLike
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sample import Generation, new_generations
from sparsetext.generation.stepper import Stepper
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.studies.report.token_plot import check_plot, save_plot
from sparsetext.studies.settings import InspectSettings

_USUAL_STEPS = 3
_TOKENS_BEFORE = 12  # that each step quotes


@takes(InspectSettings)
def inspect(model: ModelLike, prompt: PromptLike, settings: InspectSettings) -> Inspection:
    """Which tokens each decoder keeps after the prompt, and with what probability, step by step.

    All decoders follow one text: the `continuation`, and then what the first of them writes, as `generate` would.
    """
    prompts = as_prompts(prompt)
    if len(prompts) != 1:
        raise InputError(f"inspect takes one prompt, not {len(prompts)}.")
    content = prompts[0].content
    source = LanguageModel(model, settings.device)
    decoders = [source.decoder(each) for each in with_distinct_names(as_list(settings.decoders) or [None])]
    encoder = PromptEncoder(source, settings.chat, settings.system)
    (text,) = new_generations([encoder.tokens(content, Findings())], settings.seed)
    given = _continuation(source, text.prompt, settings.continuation or "")
    shown = settings.steps or max(len(given) - settings.skip, 0) or _USUAL_STEPS
    length = settings.skip + shown
    if source.context and len(text.prompt) + length > source.context:
        raise InputError(
            f"The prompt's {len(text.prompt):,} tokens and {length:,} steps do not fit the model's context of "
            f"{source.context:,}. Shorten the text, or lower --steps or --skip."
        )
    if settings.plot:
        check_plot(settings.plot, len(decoders), shown, settings.top)

    native = resolve(None, source.native)
    end_tokens = encoder.end_tokens(encoder.is_chat(content))
    steps = []
    for logits, probabilities in _follow(source, decoders, text, given, length):
        is_given = len(text.tokens) <= len(given)
        if len(text.tokens) > settings.skip:
            models = native(Logits(logits)).dense[0]
            steps.append(_step(source.tokenizer, text, is_given, logits[0], models, probabilities, settings.top))
        if text.tokens[-1] in end_tokens and not is_given:
            break
    if not steps:
        raise InputError(f"The text ended at step {len(text.tokens)}. Lower --skip, or choose another --seed.")
    result: Inspection = {
        "format": RESULT_FORMAT,
        "kind": "inspect",
        "model": source.name,
        "distribution": native.spec,
        "decoders": [decoder.spec for decoder in decoders],
        "seed": settings.seed,
        "prompt": content if isinstance(content, str) else [turn.message for turn in content.turns],
        "text": spell(source.tokenizer, text.tokens, text.prompt),
        "steps": steps,
        "versions": versions(),
    }
    if settings.plot:
        save_plot(result, settings.plot)
    return result


def _continuation(source: LanguageModel, prompt: list[int], text: str) -> list[int]:
    tokenizer = source.tokenizer
    before = excerpt(tokenizer, prompt[-_TOKENS_BEFORE:])
    (tokens,) = encode_after(tokenizer, [(before, clipped(tokenizer, text, source.context))])
    source.check_token(max(tokens, default=0))
    return tokens


def _follow(
    source: LanguageModel, decoders: Sequence[Decoder], text: Generation, given: list[int], length: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """It adds a token to the text, and yields that step's logits and its probabilities, [decoders, vocabulary]."""
    log_probs: list[list[float]] = [[] for _ in decoders]
    histories = [History(text.prompt, text.tokens, each, text.history.seed) for each in log_probs]
    stepper = Stepper(source.model)
    for place in range(length):
        with stepper.running():
            logits = stepper.step(torch.tensor(text.tokens[-1:])) if place else stepper.prefill([text.prompt], length)
            uniform = [text.random.random()]
            drawn = [each.draw(logits, [history], uniform) for each, history in zip(decoders, histories, strict=True)]
        probabilities = torch.cat([rows.dense for rows, _ in drawn])
        token = given[place] if place < len(given) else int(drawn[0][1].tokens[0])
        text.tokens.append(token)
        yield logits, probabilities
        for decoder, its_log_probs, p in zip(decoders, log_probs, probabilities[:, token].tolist(), strict=True):
            if not p and decoder.family.follows_own_draws and place + 1 < length:
                raise InputError(
                    f"{decoder.spec} does not keep the text's token at step {place + 1}, so it has no state after it. "
                    "Name it first and give no --continuation, or take fewer steps."
                )
            its_log_probs.append(math.log(p) if p else -math.inf)


def _step(
    tokenizer: PreTrainedTokenizerBase,
    text: Generation,
    is_given: bool,
    logits: Tensor,
    models: Tensor,
    probabilities: Tensor,
    top: int,
) -> InspectedStep:
    """It lists the tokens that the model or any decoder favours most, in the model's order."""
    *before, written = text.history.tokens
    order = logits.argsort(descending=True, stable=True)
    favour = probabilities.amax(0).maximum(models)[order]
    is_listed = (order == written).index_fill_(0, favour.argsort(descending=True, stable=True)[:top], True)
    places = is_listed.nonzero()[:, 0]
    ids = order[places]
    listed = zip(ids.tolist(), places.tolist(), models[ids].tolist(), probabilities[:, ids].T.tolist(), strict=True)
    tokens = [
        InspectedToken(
            id=token,
            text=spell(tokenizer, [token], before),
            label=token_label(tokenizer, token, before),
            rank=place + 1,
            model=of_the_model,
            probabilities=of_the_decoders,
        )
        for token, place, of_the_model, of_the_decoders in listed
    ]
    is_kept = probabilities > 0
    return InspectedStep(
        step=len(text.tokens),
        before=("…" if len(before) > _TOKENS_BEFORE else "") + excerpt(tokenizer, before[-_TOKENS_BEFORE:]),
        token=written,
        given=is_given,
        tokens=tokens,
        support=is_kept.sum(-1).tolist(),
        mass=(is_kept * models).sum(-1).clamp_(max=1).tolist(),
    )
