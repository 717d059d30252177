"""A client for a model behind a server. It tells one bad reply from an outage, and shows the key to nobody else."""

import json
import re
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath
from queue import Queue
from typing import NamedTuple

from pydantic import BaseModel, JsonValue, ValidationError

from sparsetext.common.errors import InputError, first_line, require_extra
from sparsetext.studies.providers.address import checked_url, credentials, is_openai
from sparsetext.studies.providers.responses import Answer, Listed, Listing

OURS, LLAMA_CPP, VLLM, SGLANG = "sparsetext", "llama.cpp", "vllm", "sglang"
OLLAMA, TGI, OPENAI, UNKNOWN = "ollama", "tgi", "openai", "unknown"
_OWNERS = {"sparsetext": OURS, "llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG}
RETRIES = 8
_RETRIES_AT_FIRST = 2
_NORMAL_ENDS = "stop", "eos", "eos_token", "stop_sequence", "end_turn"
_ENDED = {None: None, "length": False, "max_tokens": False, "model_length": False} | dict.fromkeys(_NORMAL_ENDS, True)
PROBES = "A", "Here is a list of random words:", "Once upon a time"
_CONTROL = "Say hello."
_CONTEXT_LENGTH = re.compile(r"(?:maximum context length|max_model_len|max_new_tokens` must be)\D{1,30}(\d+)")
_BROKEN_BYTES = "Failed to parse input"  # llama.cpp's error 500 for a text that is no valid UTF-8
_NOISE = 0.15  # the mean change of a log-probability that rounding alone can cause

Fields = Mapping[str, JsonValue]
Prompt = str | Sequence[Mapping[str, object]]


class RequestFailed(InputError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(RequestFailed):
    """The server is down, or has another model now."""


class Reply(NamedTuple):
    text: str
    ended: bool | None  # False at the cap
    failure: str | None = None


class Fingerprint(BaseModel):
    """The server's own name for its weights, or else how they begin to answer `PROBES`."""

    revision: str | None = None
    log_probs: list[dict[str, float]] = []
    texts: list[str] = []


def same_model(old: Fingerprint, new: Fingerprint) -> bool:
    if old.log_probs and new.log_probs:
        pairs = list(zip(old.log_probs, new.log_probs, strict=True))
        changes = [abs(before[token] - after[token]) for before, after in pairs for token in before.keys() & after]
        keeps_most_tokens = 2 * len(changes) > sum(map(len, old.log_probs))
        return keeps_most_tokens and sum(changes) / len(changes) <= _NOISE
    if old.texts and new.texts:  # rounding can turn one near tie
        return sum(before != after for before, after in zip(old.texts, new.texts, strict=True)) <= 1
    return old == new


class Server:
    def __init__(self, url: str, model: str, key_variable: str | None = None) -> None:
        require_extra("served", "A model at a `url`", "httpx2")
        import httpx2

        self.url = checked_url(url)
        self.model = model
        self._credentials = credentials(self.url, key_variable)
        self._cap_field = "max_tokens"
        self._gate = threading.Lock()
        self._under_way = Queue[None]()
        self._client = httpx2.Client(
            headers={"Content-Type": "application/json", **self._credentials},
            timeout=httpx2.Timeout(3600, connect=10),
            limits=httpx2.Limits(max_connections=None),
            mounts=dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"]),  # never through a proxy
        )
        weakref.finalize(self, self._client.close)

    @cached_property
    def kind(self) -> str:
        """Which program it is, by its list of models."""
        if is_openai(self.url):
            return OPENAI
        models = self._list(f"{self.url}/models")
        if not models:
            return UNKNOWN
        if models[0].owned_by in _OWNERS:
            self._find(models)  # llama.cpp and SGLang answer under any name, so a row could be of another model
            return _OWNERS[models[0].owned_by]
        if models[0].owned_by == models[0].id:
            return TGI
        return OLLAMA if all(":" in listed.id for listed in models) and self._list(self._ollama("tags")) else UNKNOWN

    def complete(
        self, prompt: Prompt, fields: Fields, *, max_tokens: int, seed: int, stop: Sequence[str] = ()
    ) -> Reply:
        """A failure is this sample's own if the server answers a harmless prompt with the same fields."""
        is_chat = not isinstance(prompt, str)
        # A server would also stop inside a chat model's reasoning, and some take only four strings.
        extras: Fields = {"seed": seed} if is_chat or not stop else {"seed": seed, "stop": list(stop[:4])}
        for is_alone in False, False, True:  # llama.cpp fails requests whose tokens do not fit its cache together
            try:
                with self._turn(is_alone):
                    answer = self._ask(prompt, {**fields, **extras}, max_tokens, is_sample=True)
                return self._reply(answer)
            except Unavailable:
                raise
            except RequestFailed as error:
                failure = str(error).removeprefix(f"{self.url} ")
                is_rejected = error.status not in (200, 500)
            if is_rejected:
                self.probe(_CONTROL, is_chat, {**fields, **extras}, max_tokens)
                break
            self.probe(_CONTROL, is_chat, fields)
        return Reply("", None, failure)

    def probe(self, text: str, is_chat: bool, fields: Fields, max_tokens: int = 1) -> Answer:
        return self._ask([{"role": "user", "content": text}] if is_chat else text, fields, max_tokens)

    def try_probe(self, text: str, is_chat: bool, fields: Fields, max_tokens: int = 1) -> Answer | None:
        """None if the server rejects the fields."""
        try:
            return self.probe(text, is_chat, fields, max_tokens)
        except RequestFailed as error:
            if error.status not in (400, 403, 422):
                raise
        return None

    def unknown_samplers(self, names: Sequence[str]) -> list[str]:
        """llama.cpp skips those that it does not know. Its own route tells which it took."""
        body = {"model": self.model, "prompt": PROBES[0], "n_predict": 0, "temperature": 0, "samplers": names}
        said = self._request(f"{self.url.removesuffix('/v1')}/completion", body, RETRIES)
        try:
            taken = Answer.model_validate_json(said).samplers
        except ValidationError:
            taken = []
        return [name for name in names if name not in taken]

    def fingerprint(self, is_chat: bool) -> Fingerprint:
        if self.kind in (OURS, OLLAMA):
            listing = self._list(self._ollama("tags") if self.kind == OLLAMA else f"{self.url}/models")
            return Fingerprint(revision=self._find(listing).revision)
        is_chat = is_chat and self.kind in (OPENAI, UNKNOWN)  # a chat template may hold today's date
        if self.kind != OPENAI:  # its answers vary from run to run, but name the model's snapshot
            scored: Fields = {"logprobs": True, "top_logprobs": 5} if is_chat else {"logprobs": 5}
            answers = [self.try_probe(text, is_chat, {"temperature": 0, **scored}) for text in PROBES]
            if all(answer and answer.log_probs for answer in answers):
                return Fingerprint(log_probs=[answer.log_probs for answer in answers if answer])
            answers = [self.try_probe(text, is_chat, {"temperature": 0}, 8) for text in PROBES]
            texts = [(answer.text or answer.refusal or "") if answer else "" for answer in answers]
            if any(texts):
                return Fingerprint(texts=texts)
        return Fingerprint(revision=self.probe(PROBES[0], is_chat, {}, 1024 if is_chat else 1).model)

    @contextmanager
    def _turn(self, is_alone: bool) -> Iterator[None]:
        """A request that goes alone waits for those under way, and holds back new ones."""
        with self._gate:
            if is_alone:
                self._under_way.join()
                yield
                return
            self._under_way.put(None)
        try:
            yield
        finally:
            self._under_way.get()
            self._under_way.task_done()

    def _reply(self, answer: Answer) -> Reply:
        if answer.refusal or answer.finish_reason not in _ENDED:
            return Reply("", None, self._quoted(answer.refusal or answer.finish_reason))
        ended = _ENDED[answer.finish_reason]
        if answer.content is None and ended is not False:  # at the cap, the model was still reasoning
            return Reply("", None, "no content")
        return Reply(answer.text.encode(errors="replace").decode(), ended)

    def _ask(self, prompt: Prompt, fields: Fields, max_tokens: int, is_sample: bool = False) -> Answer:
        is_chat = not isinstance(prompt, str)
        cap_field = self._cap_field
        body: dict[str, object] = {"model": self.model, "messages" if is_chat else "prompt": prompt, **fields}
        if self.kind == OLLAMA:  # its /v1 routes keep a top-k, and wrap every prompt in the chat template
            url = self._ollama("chat" if is_chat else "generate")
            given = fields.get("options")
            options = {key: body.pop(key) for key in fields.keys() & {"seed", "stop"}} | {"num_predict": max_tokens}
            body["options"] = options | given if isinstance(given, dict) else options
            body |= {"stream": False, "raw": True, "truncate": False, "shift": False}
        else:
            url = f"{self.url}/chat/completions" if is_chat else f"{self.url}/completions"
            body[cap_field] = max_tokens
        try:
            text = self._request(url, body, RETRIES, is_sample)
        except RequestFailed as error:
            if "output limit was reached" in str(error):  # OpenAI's reasoning models, at the cap
                return Answer.model_construct(finish_reason="length")
            if _BROKEN_BYTES in str(error):
                return Answer.model_construct(refusal=str(error).removeprefix(f"{self.url} "))
            if cap_field == "max_tokens" and "Use 'max_completion_tokens'" in str(error):
                self._cap_field = "max_completion_tokens"
                return self._ask(prompt, fields, max_tokens, is_sample)
            if max_tokens > 1 and (context := _CONTEXT_LENGTH.search(str(error))):
                # A local model stops at the end of its context. A server refuses, some even a request that fills it.
                room = int(context[1]) - (self._ask(prompt, fields, 1, is_sample).prompt_tokens or 0) - 1
                if 0 < room < max_tokens:
                    return self._ask(prompt, fields, room, is_sample)
            raise
        try:
            answer = Answer.model_validate(json.loads(text))
        except ValueError:
            answer = Answer.model_construct()
        if answer.finish_reason in ("abort", "error") or (answer.content is None and not answer.finish_reason):
            raise RequestFailed(f"{self.url} answered with no finished text: {self._quoted(text)}.", 200)
        return answer

    def _list(self, url: str) -> list[Listed]:
        try:
            return Listing.model_validate_json(self._request(url, None, _RETRIES_AT_FIRST)).models
        except RequestFailed as error:
            if error.status not in (400, 403, 404, 405, 501):
                raise
        except ValidationError:
            pass
        return []

    def _find(self, models: list[Listed]) -> Listed:
        for listed in models:
            if any(_short_names(name) & _short_names(self.model) for name in (listed.id, *(listed.aliases or ()))):
                return listed
        raise Unavailable(f"{self.url} has no model {self.model!r}. It has: {', '.join(m.id for m in models)}.")

    def _ollama(self, route: str) -> str:
        return f"{self.url.removesuffix('/v1')}/api/{route}"

    def _request(self, url: str, body: object, retries: int, is_sample: bool = False) -> str:
        """It waits out an outage. The library's errors are not chained, as they hold the request with its key."""
        import httpx2

        for attempt in range(retries + 1):
            wait = min(0.5 * 2**attempt, 8)
            try:
                response = self._client.post(url, content=json.dumps(body)) if body else self._client.get(url)
            except httpx2.HTTPError as error:
                problem = f"Cannot reach {self.url}: {self._quoted(first_line(error))}. Check that the server runs."
            else:
                if response.is_success:
                    return response.text
                status = response.status_code
                said = response.headers["Location"] if response.has_redirect_location else _message(response.text)
                problem = f"{self.url} answered {status}: {self._quoted(said)}.{_advice(status)}"
                may_be_of_one_text = is_sample or _BROKEN_BYTES in problem
                if not (status in (408, 409, 429) or status > 501 or (status == 500 and not may_be_of_one_text)):
                    raise RequestFailed(problem, status)
                asked = response.headers.get("Retry-After", "")
                wait = min(int(asked), 120) if asked.isdecimal() else wait
            if attempt < retries:
                time.sleep(wait)
        raise Unavailable(problem)

    def _quoted(self, said: object) -> str:
        text = str(said)
        for secret in self._credentials.values():
            text = text.replace(secret.removeprefix("Bearer "), "[hidden]")
        return " ".join(text.split())[:300].rstrip(".")


def _message(body: str) -> object:
    try:
        error = json.loads(body)
        error = error.get("error", error)
        return error if isinstance(error, str) else error["message"]
    except (ValueError, AttributeError, LookupError, TypeError):
        return body


def _advice(status: int) -> str:
    if 300 <= status < 400:
        return " A redirect is not followed. If you trust that address, make it the `url`."
    key = " Put its key in an environment variable, and name that in `key-variable`."
    return {401: key, 404: " A `url` usually ends in /v1."}.get(status, "")


def _short_names(model: str) -> set[str]:
    return {model, PurePath(model).name.removesuffix(".gguf"), model.removesuffix(":latest").lower()}
