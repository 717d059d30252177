"""A model behind an OpenAI-compatible server. A request gives a whole text or an error, and the key is in neither."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.extras import require_extra

KEY_VARIABLE = "OPENAI_API_KEY"
OURS, LLAMA_CPP, VLLM, UNKNOWN = "sparsetext", "llama.cpp", "vllm", "unknown"
_OWNERS = {"sparsetext": OURS, "llamacpp": LLAMA_CPP, "vllm": VLLM}
# Where the server names no wait, they double from half a second to eight.
RETRIES, _RETRIES_AT_FIRST = 8, 2
_ENDINGS = {"stop": True, "eos": True, "length": False, None: None}
_SHOWN = 300


class RequestFailed(InputError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(RequestFailed):
    """The server is down, or has another model now."""


class Reply(NamedTuple):
    text: str
    ended: bool | None
    decoder: str | None  # as our own server resolved it


class Server:
    def __init__(self, url: str, model: str, key_variable: str | None = None) -> None:
        require_extra("served", "A model at a `url`", "openai")
        import openai

        self.url, self.model = _checked_url(url), model
        self._variable = key_variable or KEY_VARIABLE
        self._key = os.environ.get(self._variable, "").strip()
        if key_variable and not self._key:  # not named in the message, in case it is the key itself
            raise InputError("`key-variable` must be the name of an environment variable that is set, and holds a key.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The key in {self._variable} has characters that a request cannot carry. Set it again.")
        self._client = openai.OpenAI(base_url=self.url, api_key=self._key or "none", max_retries=RETRIES)

    @cached_property
    def kind(self) -> str:
        """Which program it is, by its list of models."""
        try:
            listing = self._request("models", None, _RETRIES_AT_FIRST)
        except RequestFailed as error:
            if error.status in (404, 405, 501):
                return UNKNOWN
            raise
        entries = listing.get("data") if isinstance(listing, dict) else None
        entries = [entry for entry in entries or () if isinstance(entry, dict)]
        kind = _OWNERS.get(str(entries[0].get("owned_by")), UNKNOWN) if entries else UNKNOWN
        names = [str(name) for entry in entries for name in (entry.get("id"), *(entry.get("aliases") or ()))]
        # llama.cpp answers under any name, so a row could be of another model than it says.
        if kind != UNKNOWN and not _short_names(self.model) & {s for name in names for s in _short_names(name)}:
            raise Unavailable(f"{self.url} has no model {self.model!r}. It has: {', '.join(dict.fromkeys(names))}.")
        return kind

    def complete(self, prompt: str | list[dict[str, Any]], fields: Mapping[str, Any]) -> Reply:
        is_chat = not isinstance(prompt, str)
        body = {"model": self.model, "messages" if is_chat else "prompt": prompt, **fields}
        answer = self._request("chat/completions" if is_chat else "completions", body, RETRIES)
        try:
            (choice,) = answer["choices"]
            ended = _ENDINGS[choice.get("finish_reason")]
            text = choice["message"]["content"] if is_chat else choice["text"]
            if text is None and ended is False:
                text = ""  # a reasoning model reached the cap before it began its reply
            return Reply(text.encode(errors="replace").decode(), ended, answer.get("decoder"))
        except (KeyError, TypeError, ValueError, AttributeError):
            shown = answer.get("choices") or answer if isinstance(answer, dict) else answer
            raise RequestFailed(f"{self.url} answered with no finished text: {self._quoted(shown)}.") from None

    def _request(self, path: str, body: Mapping[str, Any] | None, retries: int) -> Any:
        """The causes are dropped, as they hold the request with its key."""
        import openai

        try:
            if body is None:
                return self._client.get(path, cast_to=object, options={"max_retries": retries})
            return self._client.post(path, cast_to=object, body=body, options={"max_retries": retries})
        except openai.APIStatusError as error:
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            status = error.status_code
            fix = {401: f" Put its key in {self._variable}.", 404: " A `url` usually ends in /v1."}.get(status, "")
            raise RequestFailed(f"{self.url} answered {status}: {self._quoted(said)}.{fix}", status) from None
        except openai.APIConnectionError as error:
            cause = self._quoted(first_line(error.__cause__ or error))
            raise Unavailable(f"Cannot reach {self.url}: {cause}. Check that the server runs.") from None
        except ValueError:
            raise RequestFailed(f"{self.url} answered with broken JSON.") from None

    def _quoted(self, said: object) -> str:
        text = str(said).replace(self._key, "[the key]") if self._key else str(said)
        return " ".join(text.split())[:_SHOWN].rstrip(".")


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("A `url` must look like http://127.0.0.1:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"A `url` is stored with the result, so it takes no password or query. Use {KEY_VARIABLE}.")
    return parts.geturl().rstrip("/")


def _short_names(model: str) -> set[str]:
    return {model, PurePath(model).name.removesuffix(".gguf")}
