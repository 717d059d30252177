"""The shapes in which servers answer."""

from pydantic import AliasChoices, AliasPath, BaseModel, Field, JsonValue


def _at(*paths: str) -> AliasChoices:
    """A value lies at the first of these dotted paths that a response has."""
    split = (path.split(".") for path in paths)
    return AliasChoices(*(AliasPath(first, *[0 if key == "0" else key for key in rest]) for first, *rest in split))


class Answer(BaseModel):
    """What we read of a response, in OpenAI's shapes or Ollama's."""

    content: str | list[dict[str, JsonValue]] | None = Field(
        None, validation_alias=_at("choices.0.message.content", "choices.0.text", "message.content", "response")
    )
    finish_reason: str | None = Field(None, validation_alias=_at("choices.0.finish_reason", "done_reason"))
    refusal: str | None = Field(None, validation_alias=_at("choices.0.message.refusal"))
    prompt_tokens: int | None = Field(None, validation_alias=_at("usage.prompt_tokens"))
    top_logprobs: dict[str, float] | list[dict[str, JsonValue]] | None = Field(
        None, validation_alias=_at("choices.0.logprobs.content.0.top_logprobs", "choices.0.logprobs.top_logprobs.0")
    )
    model: str | None = None
    decoder: str | None = None  # as our own server resolved it
    samplers: list[str] = Field([], validation_alias=_at("generation_settings.samplers"))  # llama.cpp's

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""

    @property
    def log_probs(self) -> dict[str, float]:
        if isinstance(self.top_logprobs, list):
            return {str(entry["token"]): float(str(entry["logprob"])) for entry in self.top_logprobs}
        return self.top_logprobs or {}


class Listed(BaseModel):
    id: str = Field("", validation_alias=_at("id", "name"))
    owned_by: str | None = None
    aliases: list[str] | None = None
    revision: str | None = Field(None, validation_alias=_at("revision", "digest"))


class Listing(BaseModel):
    models: list[Listed] = Field(validation_alias=_at("data", "models"))
