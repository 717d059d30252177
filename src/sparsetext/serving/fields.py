"""The fields of a request. Any other is refused by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from sparsetext.common.errors import InputError
from sparsetext.decoding.adjusted import Adjustments
from sparsetext.serving.settings import LONGEST_STOP, MOST_ALTERNATIVES, MOST_CHOICES, MOST_STOPS, MOST_TOOLS

Json = dict[str, JsonValue]
_Count = Annotated[int, Field(ge=1)]
_Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]
_TEXT_AS_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
_TEXT_AS_PARTS = BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given)


class ApiError(Exception):
    """It goes to the client in OpenAI's error shape."""

    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
        self.status = status
        kind = kinds.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


@contextmanager
def blamed_on(param: str) -> Iterator[None]:
    """Bad input within it is the fault of this field."""
    try:
        yield
    except InputError as error:
        raise ApiError(str(error), param) from error


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    # What we do not offer, with the values that ask for nothing. Clients send those unasked.
    idle: ClassVar[dict[str, tuple[JsonValue, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _only_what_asks(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value not in (None, *cls.idle.get(key, ()))}

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        param = ".".join(map(str, first["loc"]))[:200]
        if first["type"] == "extra_forbidden":
            raise ApiError(f"This server cannot honour {param!r}. Leave it out.", param, code="unsupported_parameter")
        raise ApiError(f"{param or 'The body'}: {first['msg'].removeprefix('Value error, ')}.", param or None)


class _StreamOptions(_Fields):
    idle = {"include_obfuscation": (False,), "continuous_usage_stats": (False,)}
    include_usage: bool = False


class _JsonSchema(_Fields):
    name: str | None = None
    description: str | None = None
    strict: bool = True  # a schema is always followed
    definition: Json = Field({}, alias="schema")


class _ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("The type json_schema and the field json_schema go together")
        return self

    @property
    def wanted_schema(self) -> Json | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Sampling(_Fields):
    idle = {
        **dict.fromkeys(["store", "ignore_eos", "use_beam_search", "include_stop_str_in_output"], (False,)),
        **dict.fromkeys(["best_of", "length_penalty", "repeat_penalty", "typical_p"], (1,)),
        **dict.fromkeys(["min_tokens", "mirostat", "top_a", "priority"], (0,)),
        **dict.fromkeys(["stop_token_ids", "bad_words"], ([],)),
        "service_tier": ("auto", "default"),
        "skip_special_tokens": (True,),
        "cache_prompt": (False, True),
    }
    model: str | None = None
    # These label a request or its caller, and ask for nothing.
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    metadata: Json = {}

    response_format: _ResponseFormat = _ResponseFormat()
    decoder: Annotated[str, Field(max_length=500)] | None = None
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[_Stop], Field(max_length=MOST_STOPS), _TEXT_AS_LIST] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    temperature: Annotated[float, Field(ge=0, le=100)] = 1.0
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    logit_bias: dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]] = {}

    @property
    def chosen_seed(self) -> int | None:
        """-1 asks for a random one, as in llama.cpp and vLLM."""
        return None if self.seed in (None, -1) else (self.seed or 0) % 2**64

    @property
    def adjustments(self) -> Adjustments:
        return Adjustments(
            bias={int(token): value for token, value in self.logit_bias.items()},
            repetition=self.repetition_penalty,
            presence=self.presence_penalty,
            frequency=self.frequency_penalty,
            top_k=max(self.top_k, 0) if self.top_p else 1,
            top_p=self.top_p or 1.0,
            min_p=self.min_p,
        )


class _Part(_Fields):
    idle = {"cache_control": ({"type": "ephemeral"},)}
    type: Literal["text"]
    text: str


class _Message(_Fields):
    idle = {**dict.fromkeys(["annotations", "tool_calls", "reasoning_details"], ([],)), "type": ("text", "message")}
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Part], _TEXT_AS_PARTS] = []
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = Field(None, exclude=True)  # vLLM's and Ollama's name for it
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise ValueError("Only an assistant's message may have no content")
        self.reasoning_content = self.reasoning_content or self.reasoning or None
        return self


class _Function(_Fields):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False

    @property
    def schema_of_arguments(self) -> Json:
        """A function that lists its parameters takes no others, unless it says so."""
        schema = self.parameters or {"properties": {}}
        lists_all = "properties" in schema and not schema.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
        return {"type": "object", "additionalProperties": not lists_all, **schema}


class Tool(_Fields):
    type: Literal["function"]
    function: _Function

    @property
    def for_template(self) -> Json:
        return self.model_dump(exclude_none=True, exclude={"function": {"strict"}})


class ChatRequest(Sampling):
    idle = Sampling.idle | {
        **dict.fromkeys(["echo", "continue_final_message"], (False,)),
        "add_generation_prompt": (True,),
        "modalities": (["text"],),
        "functions": ([],),
        "function_call": ("none",),
        "verbosity": ("medium",),
    }
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    chat_template_kwargs: dict[Literal["enable_thinking"], bool] = {}
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    tools: Annotated[list[Tool], Field(max_length=MOST_TOOLS, fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise ApiError("Two tools have the same name. Rename one.", "tools")
        if self.tool_choice not in ("none", "auto") and not set(self.required_tools) & set(names):
            raise ApiError("tool_choice demands a tool that is not among the tools.", "tool_choice")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ApiError("max_tokens and max_completion_tokens differ. Give one.", "max_tokens")
        self.max_tokens = self.max_tokens or self.max_completion_tokens
        return self

    @property
    def required_tools(self) -> list[str]:
        """The reply must be a call of one of these, if there are any."""
        if isinstance(self.tool_choice, Tool):
            return [self.tool_choice.function.name]
        return [tool.function.name for tool in self.tools] if self.tool_choice == "required" else []

    @property
    def alternatives(self) -> int | None:
        """None if no log-probabilities are wanted."""
        return self.top_logprobs if self.logprobs else None


class TextRequest(Sampling):
    idle = Sampling.idle | {
        "suffix": ("",),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "parallel_tool_calls": (False, True),
    }
    prompt: list[str | list[int]]
    max_tokens: Annotated[int, Field(ge=0)] = 16
    logprobs: _Alternatives | None = None
    echo: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.max_tokens or self.echo):
            raise ApiError("max_tokens can be 0 only with echo.", "max_tokens")
        return self

    @field_validator("prompt", mode="before")
    @classmethod
    def _several(cls, prompt: object) -> object:
        listed = prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
        if len(listed) > MOST_CHOICES:
            raise ValueError(f"At most {MOST_CHOICES} prompts fit in one request")
        for each in listed:
            if not (isinstance(each, str) or (isinstance(each, list) and {*map(type, each)} == {int})):
                raise ValueError("Give a text, a list of token ids that is not empty, or a list of either")
        return listed

    @property
    def alternatives(self) -> int | None:
        return self.logprobs
