"""The one model of a server: what a request's fields mean for it."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsetext.data.conversation import Conversation, read_turns
from sparsetext.data.reading import Findings
from sparsetext.data.text import token_bytes
from sparsetext.data.tokens import encode
from sparsetext.decoding.adjusted import adjusted, tempered
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.generation.streaming import TextStream
from sparsetext.models.loading import LanguageModel
from sparsetext.serving.answers import Answer
from sparsetext.serving.choices import Choice, ChoiceSampler, Echo
from sparsetext.serving.engines import PromptGroup
from sparsetext.serving.fields import ApiError, ChatRequest, Json, TextRequest, Tool, blamed_on
from sparsetext.serving.grammars import GrammarCompiler
from sparsetext.serving.settings import MOST_CHOICES, MOST_ECHOED_SCORES, ServerSettings
from sparsetext.serving.tools import ToolUse, shown_tools

_Request = ChatRequest | TextRequest


class Plan(NamedTuple):
    request: _Request
    groups: list[PromptGroup]  # one for each prompt
    answer: Answer
    echoes: list[Echo]  # one for each prompt, if they are asked for


class ServedModel:
    def __init__(self, source: LanguageModel, decoder: Decoder, settings: ServerSettings) -> None:
        self.source = source
        self.decoder = decoder
        self.settings = settings
        self.name = source.name
        self.context = source.context = settings.context(source.context)
        self.revision = source.revision() + (f" in {settings.dtype}" if settings.dtype else "")
        self._encoder = PromptEncoder(source)
        tokenizer = source.tokenizer
        self._spell = functools.cache(functools.partial(token_bytes, tokenizer, after=encode(tokenizer, "a")))
        self._compiler = functools.cache(self._new_compiler)  # one takes about a second to build

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name, Path(self.name).name):
            raise ApiError(f"This server has one model, {self.name!r}.", "model", 404, "model_not_found")

    def count_choices(self, request: _Request) -> int:
        count = request.n * (len(request.prompt) if isinstance(request, TextRequest) else 1)
        most = min(MOST_CHOICES, self.settings.places)
        if count > most:
            raise ApiError(f"One request can ask for {most} choices, its prompts times n, and not {count}.", "n")
        return count

    def plan(self, request: _Request) -> Plan:
        self.check_name(request.model)
        adjustments = request.adjustments
        self._check_tokens(list(adjustments.bias), "logit_bias")
        with blamed_on("decoder"):
            decoder = self.decoder
            if request.decoder is not None:  # only a built-in spec: `resolve` loads no code
                decoder = resolve(request.decoder, self.source.native, False, self.source.tokenizer)
            decoder = tempered(decoder, request.temperature)
            rule = adjusted(decoder, adjustments)
        is_chat = isinstance(request, ChatRequest)
        is_greedy = decoder.steps[-1].family.name == "greedy" or adjustments.top_k == 1
        grammar = tool_use = None
        if isinstance(request, ChatRequest):
            template = self._encoder.chat_format.template
            tools = shown_tools(request, template, self.settings.ignore_tools)
            conversation = self._conversation(request, tools)
            prompts = [self._chat_prompt(conversation)]
            if tools:
                compiler = functools.partial(self._compiler, True)
                with blamed_on("tools"):
                    tool_use = ToolUse(request, conversation, template, self.source.config, compiler)
                grammar = tool_use.grammar
        else:
            prompts = self._text_prompts(request)
        rooms = [self._room(prompt, request) for prompt in prompts]
        echoes = self._echoes(request, prompts) if isinstance(request, TextRequest) and request.echo else []
        if (schema := request.response_format.wanted_schema) is not None:
            with blamed_on("response_format"):
                grammar = self._compiler(is_chat).value(schema)
        # JSON is written on one line, so only a stop string with a line break cannot occur in it.
        if grammar and not all("\n" in stop for stop in request.stop):
            raise ApiError("A stop string could cut the JSON short, and JSON ends by itself. Leave it out.", "stop")

        randoms = iter(np.random.default_rng(request.chosen_seed).spawn(len(prompts) * request.n))
        end_tokens = self._encoder.end_tokens(is_chat)
        alternatives = 0 if is_greedy else request.alternatives or 0
        groups = []
        choices: list[Choice] = []
        for number, (prompt, room) in enumerate(zip(prompts, rooms, strict=True)):
            for _ in range(request.n):
                choice = Choice(
                    prompt,
                    next(randoms),
                    index=len(choices),
                    room=room,
                    stream=TextStream(self.source.tokenizer, prompt, request.stop, is_reply=is_chat),
                    echoed=len(echoes[number].text) if echoes else 0,
                    top_logprobs=request.alternatives,
                    is_greedy=is_greedy,
                    grammar=grammar.copy() if grammar else None,
                    parser=tool_use.new_parser() if tool_use else None,
                )
                choices.append(choice)
            sampler = ChoiceSampler(rule, room, end_tokens, None, self.settings.batch_size, alternatives)
            groups.append(PromptGroup(sampler, [*choices[-request.n :]]))
        answer = Answer(self.name, decoder.spec, is_chat, choices, request.n, self._spell)
        return Plan(request, groups, answer, echoes)

    def _text_prompts(self, request: TextRequest) -> list[list[int]]:
        with blamed_on("prompt"):
            prompts = [self._encoder.tokens(p, Findings()) if isinstance(p, str) else p for p in request.prompt]
        self._check_tokens([token for prompt in prompts for token in prompt], "prompt")
        return prompts

    def _echoes(self, request: TextRequest, prompts: list[list[int]]) -> list[Echo]:
        per_token = 0 if request.logprobs is None else request.n * (request.logprobs + 1)
        count = per_token * sum(map(len, prompts))
        if count > MOST_ECHOED_SCORES:
            raise ApiError(f"An echo can hold {MOST_ECHOED_SCORES:,} scores, not {count:,}. Split the request.", "echo")
        return [Echo(self.source, *each, request.logprobs) for each in zip(request.prompt, prompts, strict=True)]

    def _conversation(self, request: ChatRequest, tools: list[Tool]) -> Conversation:
        if len(request.messages) >= self.context:
            raise self._too_long(f"{len(request.messages):,} messages do not fit", "messages")
        options = self._reasoning_options(request)
        if tools:
            options["tools"] = [tool.for_template for tool in tools]

        def read(without: set[str]) -> Conversation:
            messages = [message.model_dump(exclude_none=True, exclude=without) for message in request.messages]
            return Conversation(read_turns(messages, "The request", "messages"), "The request", options)

        # Clients send earlier reasoning back unasked, and most templates leave it out.
        with blamed_on("messages"):
            whole, bare = read(set()), read({"reasoning_content"})
            render = self._encoder.chat_format.template.text
            return bare if whole == bare or render(whole) == render(bare) else whole

    def _reasoning_options(self, request: ChatRequest) -> Json:
        """An effort is an upper bound, so a model that does not reason meets any."""
        template = self._encoder.chat_format.template.source
        effort = request.reasoning_effort
        can_reason = "think" in template or "reasoning_effort" in template
        options: Json = {name: on for name, on in request.chat_template_kwargs.items() if on or can_reason}
        if effort and "enable_thinking" in template:
            options.setdefault("enable_thinking", effort != "none")
        elif effort == "none" and can_reason:
            raise ApiError("The model's chat template cannot switch reasoning off.", "reasoning_effort")
        if effort and effort != "none" and "reasoning_effort" in template:
            options["reasoning_effort"] = effort
        return options

    def _chat_prompt(self, conversation: Conversation) -> list[int]:
        findings = Findings()
        with blamed_on("messages"):
            tokens = self._encoder.tokens(conversation, findings)
        # Clients label a tool's result unasked, and most templates go by the order alone.
        given = {key for turn in conversation.turns if turn.role != "tool" for key in turn.extras}
        if unused := findings.unused & given:
            raise ApiError(f"The model's chat template ignores {min(unused)!r}. Leave it out.", "messages")
        return tokens

    def _new_compiler(self, is_chat: bool) -> GrammarCompiler:
        return GrammarCompiler(self.source.tokenizer, self.source.vocabulary, self._encoder.end_tokens(is_chat))

    def _room(self, prompt: list[int], request: _Request) -> int:
        room = self.context - len(prompt)
        if room < (request.max_tokens != 0):
            where = "messages" if isinstance(request, ChatRequest) else "prompt"
            raise self._too_long(f"at least {len(prompt):,} tokens leave no room", where)
        if "max_tokens" not in request.model_fields_set or request.max_tokens is None:
            return min(request.max_tokens or room, room)
        if request.max_tokens > room:
            raise self._too_long(f"after its {len(prompt):,} tokens, only {room:,} more fit", "max_tokens")
        return request.max_tokens

    def _too_long(self, problem: str, param: str) -> ApiError:
        """LangChain and LiteLLM know this error by its words."""
        message = f"The prompt is too long: {problem}. This model's maximum context length is {self.context} tokens."
        return ApiError(message, param, code="context_length_exceeded")

    def _check_tokens(self, tokens: list[int], param: str) -> None:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.source.vocabulary:
            raise ApiError(f"The model's token ids run from 0 to {self.source.vocabulary - 1}.", param)
