"""The one model of a server: what a request's fields mean for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.data.conversation import Conversation, read_turns
from sparsetext.data.reading import Findings
from sparsetext.decoding.adjusted import adjusted, tempered
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.sampler import Sampler, new_drafts
from sparsetext.models.loading import LanguageModel
from sparsetext.serving.answers import Answer
from sparsetext.serving.fields import ChatRequest, Refusal, TextRequest
from sparsetext.serving.orders import Choice, Order
from sparsetext.serving.settings import MOST_CHOICES, ServerSettings


class ServedModel:
    def __init__(self, source: LanguageModel, decoder: Decoder, settings: ServerSettings) -> None:
        self.source, self.decoder, self.settings = source, decoder, settings
        self.name, self.context = source.name, settings.context(source.context)
        source.context = self.context
        self._encoder = PromptEncoder(source)

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name, Path(self.name).name):
            raise Refusal(f"This server has one model, {self.name!r}.", "model", 404, "model_not_found")

    def plan(self, request: ChatRequest | TextRequest) -> tuple[list[Order], Answer]:
        self.check_name(request.model)
        is_chat = isinstance(request, ChatRequest)
        with _about("decoder"):
            # Only a built-in spec: `resolve` loads no code.
            named = self.decoder if request.decoder is None else resolve(request.decoder, self.source.native, False)
        decoder, penalties = tempered(named, request.temperature), request.penalties
        self._check_tokens(list(penalties.bias), "logit_bias")
        prompts, end_tokens = self._prompts(request)
        drafts = new_drafts([p for p in prompts for _ in range(request.n)], request.seed and request.seed % 2**64)
        orders, choices = [], list[Choice]()
        for number, prompt in enumerate(prompts):
            own, room = drafts[number * request.n :][: request.n], self._room(prompt, request)
            rule = adjusted(decoder, penalties, request.cuts, len(prompt))
            sampler = Sampler(rule, room, end_tokens, None, self.settings.batch_size, request.alternatives or 0)
            orders.append(Order(sampler, own))
            for draft in own:
                scored = request.alternatives is not None
                choices.append(Choice(len(choices), draft, self.source.tokenizer, request.stop, room, scored))
        return orders, Answer(self.name, decoder.spec, is_chat, choices, request.n)

    def count_choices(self, request: ChatRequest | TextRequest) -> int:
        count = request.n * (len(request.prompt) if isinstance(request, TextRequest) else 1)
        if count > (most := min(MOST_CHOICES, self.settings.places)):
            raise Refusal(f"One request can ask for {most} choices, its prompts times n, and not {count}.", "n")
        return count

    def _prompts(self, request: ChatRequest | TextRequest) -> tuple[list[list[int]], set[int]]:
        """And the tokens that end their samples."""
        findings = Findings()
        if isinstance(request, TextRequest):
            with _about("prompt"):
                prompts = [self._encoder.tokens(p, findings) if isinstance(p, str) else p for p in request.prompt]
            self._check_tokens([token for prompt in prompts for token in prompt], "prompt")
            return prompts, self._encoder.end_tokens(is_chat=False)
        if len(request.messages) >= self.context:
            raise self._too_long(f"{len(request.messages):,} messages do not fit", "messages")
        with _about("messages"):
            turns = read_turns([m.model_dump(exclude_none=True) for m in request.messages], "The request", "messages")
            prompt = Conversation(turns, "The request", {**request.chat_template_kwargs})  # type: ignore[dict-item]
            tokens = self._encoder.tokens(prompt, findings)
        if findings.unused:
            raise Refusal(f"The model's chat template ignores {min(findings.unused)!r}. Leave it out.", "messages")
        return [tokens], self._encoder.end_tokens(is_chat=True)

    def _room(self, prompt: list[int], request: ChatRequest | TextRequest) -> int:
        room = self.context - len(prompt)
        if room < 1:
            where = "messages" if isinstance(request, ChatRequest) else "prompt"
            raise self._too_long(f"A prompt of at least {len(prompt):,} tokens leaves no room", where)
        if "max_tokens" not in request.model_fields_set or request.max_tokens is None:
            return min(request.max_tokens or room, room)
        if request.max_tokens > room:
            raise self._too_long(f"After a prompt of {len(prompt):,} tokens, only {room:,} more fit", "max_tokens")
        return request.max_tokens

    def _too_long(self, problem: str, param: str) -> Refusal:
        message = f"{problem} in this server's context of {self.context:,} tokens."
        return Refusal(message, param, code="context_length_exceeded")

    def _check_tokens(self, tokens: list[int], param: str) -> None:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.source.vocabulary:
            raise Refusal(f"The model's token ids run from 0 to {self.source.vocabulary - 1}.", param)


@contextmanager
def _about(param: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(str(error), param) from error
