"""The fields of a request. Any other is refused by name."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from sparsetext.decoding.adjusted import Cuts, Penalties
from sparsetext.serving.settings import LONGEST_STOP, MOST_ALTERNATIVES, MOST_CHOICES, MOST_STOPS

_Count = Annotated[int, Field(ge=1)]
_Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]


class Refusal(Exception):
    """It goes to the client in OpenAI's error shape."""

    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        kinds = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
        self.status = status
        self.body = {
            "error": {
                "message": message,
                "type": kinds.get(status, "invalid_request_error"),
                "param": param,
                "code": code,
            }
        }


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    # What we do not offer, with the values that ask for nothing. Clients send those unasked.
    idle: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _only_what_asks(cls, given: Any) -> Any:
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
            raise Refusal(f"This server cannot honour {param!r}. Leave it out.", param, code="unsupported_parameter")
        raise Refusal(f"{param or 'The body'}: {first['msg'].removeprefix('Value error, ')}.", param or None)


class _StreamOptions(_Fields):
    idle = {"include_obfuscation": (False,)}
    include_usage: bool = False


class Sampling(_Fields):
    model: str | None = None
    user: str | None = None  # it names the caller, and asks for nothing
    decoder: Annotated[str, Field(max_length=100)] | None = None
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[_Stop], Field(max_length=MOST_STOPS)] = []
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

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def penalties(self) -> Penalties:
        bias = {int(token): value for token, value in self.logit_bias.items()}
        return Penalties(self.presence_penalty, self.frequency_penalty, self.repetition_penalty, bias)

    @property
    def cuts(self) -> Cuts:
        return Cuts(max(self.top_k, 0), self.top_p, self.min_p) if self.top_p else Cuts(top_k=1)

    @property
    def alternatives(self) -> int | None:
        """None if no log-probabilities are wanted."""
        raise NotImplementedError


class _Part(_Fields):
    type: Literal["text"]
    text: str


class _Message(_Fields):
    idle = {"annotations": ([],), "tool_calls": ([],)}
    role: Literal["system", "developer", "user", "assistant"]
    content: list[_Part]
    name: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _in_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatRequest(Sampling):
    idle = {
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "store": (False,),
    }
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives = 0
    chat_template_kwargs: dict[Literal["enable_thinking"], bool] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs to be true.", "top_logprobs")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise Refusal("max_tokens and max_completion_tokens differ. Give one.", "max_tokens")
        self.max_tokens = self.max_tokens or self.max_completion_tokens
        return self

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


class TextRequest(Sampling):
    idle = {"echo": (False,), "best_of": (1,), "suffix": ("",)}
    prompt: list[str | list[int]]
    max_tokens: _Count = 16
    logprobs: _Alternatives | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _several(cls, prompt: Any) -> Any:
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
