"""The server: its start, its routes, and the way of a request from the socket to the engine and back."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import closing
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Annotated
from weakref import WeakSet

import torch
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sparsetext.common.errors import first_line
from sparsetext.common.terminal import logger
from sparsetext.decoding.families import DecoderLike
from sparsetext.generation.sample import Generation, new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.models.loading import LanguageModel
from sparsetext.serving import listening
from sparsetext.serving.choices import Choice, Delta, Echo
from sparsetext.serving.engines import Engine, PromptGroup, start_engine
from sparsetext.serving.fields import ApiError, ChatRequest, TextRequest
from sparsetext.serving.served_model import Plan, ServedModel
from sparsetext.serving.settings import BODY_BYTES, ServerSettings
from sparsetext.serving.tools import Message

_GONE = "The client hung up."
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def serve(model: str, decoder: DecoderLike | None, host: str, port: int, settings: ServerSettings) -> None:
    with listening.listening(host, port) as socket:
        # A thread keeps its OpenMP workers until it ends, and with more workers than cores all sleep between
        # operations. So the model loads in a thread of its own: a daemon, as Ctrl-C must not wait for a download.
        with ThreadPool(1) as loader:
            served, engine = loader.apply(_prepared, (model, decoder, settings))
        with closing(engine):
            api = Api(served, engine)
            logger.info("Serving %s with %s at %s/v1", served.name, served.decoder.spec, listening.url_of(socket))
            listening.run(api.app, socket, api.interrupt_all)


def _prepared(model: str, decoder: DecoderLike | None, settings: ServerSettings) -> tuple[ServedModel, Engine]:
    source = LanguageModel(model, settings.device, settings.dtype)
    served = ServedModel(source, source.decoder(decoder), settings)
    for rows in 1, settings.batch_size:  # compiles the decoder's kernels, and finds a faulty one now
        logits = torch.linspace(0, 9, source.vocabulary, device=source.device).repeat(rows, 1)
        Sampler(served.decoder, 1).draw(logits, new_generations([[0]] * rows, 0))
    return served, start_engine(source, settings.batch_size, served.context)


class RunningRequest:
    """It hands deltas from the engine's thread to the client."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self._engine = engine
        self.plan = plan
        self._held: dict[int, list[Delta]] = {choice.index: [] for choice in plan.answer.choices}
        self._loop = asyncio.get_running_loop()
        self._queue = asyncio.Queue[list[Delta] | ApiError]()
        self._is_over = False
        for number, group in enumerate(plan.groups):
            group.sampler.on_token = self._on_token
            group.on_failure = self._on_failure
            if plan.echoes:
                engine.run_for(group, partial(self._echo_first, plan.echoes[number], group))
            else:
                engine.submit(group)

    async def deltas(self) -> AsyncIterator[Delta]:
        unfinished = len(self._held)
        while unfinished:
            arrived = await self._queue.get()
            if isinstance(arrived, ApiError):
                raise arrived
            for delta in arrived:
                unfinished -= delta.finish is not None
                yield delta

    def interrupt(self, reason: ApiError) -> None:
        self.close()
        self._queue.put_nowait(reason)

    def close(self) -> None:
        if not self._is_over:
            self._is_over = True
            for group in self.plan.groups:
                self._engine.drop(group)

    def _submit(self, group: PromptGroup) -> None:
        if not self._is_over:
            self._engine.submit(group)

    def _echo_first(self, echo: Echo, group: PromptGroup) -> None:
        """The batch keeps no logits of a prompt, so a plain forward pass scores it."""
        scores = echo.scores()
        finish = None if group.sampler.max_new_tokens else "length"
        for choice in group.generations:
            assert isinstance(choice, Choice)
            self._send(Delta(choice.index, Message(echo.text), scores, finish))
        if not finish:
            self._loop.call_soon_threadsafe(self._submit, group)

    def _on_token(self, choice: Generation) -> bool:
        assert isinstance(choice, Choice)
        if self._is_over:
            return True
        delta = choice.next_delta()
        if any(delta.message) or delta.scores or delta.finish:
            self._send(delta)
        return delta.finish is not None

    def _send(self, delta: Delta) -> None:
        self._held[delta.choice].append(delta)
        if self.plan.request.stream or delta.finish:
            self._loop.call_soon_threadsafe(self._queue.put_nowait, self._held[delta.choice])
            self._held[delta.choice] = []

    def _on_failure(self, error: Exception) -> None:
        if not self._is_over:
            logger.error("A request failed: %s", error)  # only the log gets a sampler's line of code
            self._loop.call_soon_threadsafe(self.interrupt, ApiError(f"{first_line(error)}.", status=500))


class Api:
    def __init__(self, model: ServedModel, engine: Engine) -> None:
        self._model = model
        self._engine = engine
        self._created = int(time.time())
        self._taken = 0  # places, one for each choice that runs or waits
        self._running = WeakSet[RunningRequest]()

        async def complete(request: Request, running: Annotated[RunningRequest, Depends(self._start)]) -> Response:
            is_stream = running.plan.request.stream
            return EventSourceResponse(_events(running)) if is_stream else await _whole(request, running)

        v1 = APIRouter(prefix="/v1", dependencies=[Depends(self._check_key)])
        v1.get("/models")(self._models)
        v1.get("/models/{name:path}")(self._models)
        v1.post("/chat/completions")(complete)
        v1.post("/completions")(complete)
        self.app = FastAPI(openapi_url=None)
        for kind in ApiError, HTTPException, ClientDisconnect, Exception:
            self.app.add_exception_handler(kind, _error_response)
        self.app.get("/health")(self._health)
        self.app.include_router(v1)

    def interrupt_all(self) -> None:
        for running in self._running:
            running.interrupt(ApiError("The server is shutting down.", status=503))

    async def _check_key(self, given: _Credentials) -> None:
        key = self._model.settings.api_key
        if key and not (given and secrets.compare_digest(given.credentials.encode(), key.encode())):
            raise ApiError("Give this server's API key, as `Authorization: Bearer KEY`.", None, 401, "invalid_api_key")

    async def _health(self) -> dict[str, object]:
        return {"status": "ok", "choices": self._taken}

    async def _models(self, name: str = "") -> dict[str, object]:
        model = self._model
        model.check_name(name or None)
        entry: dict[str, object] = {"id": model.name, "object": "model", "owned_by": "sparsetext"}
        entry |= {"created": self._created, "revision": model.revision}
        entry |= {"decoder": model.decoder.spec, "max_model_len": model.context}
        return entry if name else {"object": "list", "data": [entry]}

    async def _start(self, request: Request) -> AsyncIterator[RunningRequest]:
        """A dependency, so that the request holds its places until the last byte is sent."""
        kind = ChatRequest if request.url.path.endswith("/chat/completions") else TextRequest
        fields = kind.read(await _body(request))
        count = self._model.count_choices(fields)
        if self._taken + count > self._model.settings.places:
            raise ApiError("Too many requests are waiting. Try again shortly.", None, 429, "rate_limit_exceeded")
        self._taken += count
        try:
            plan = await run_in_threadpool(self._model.plan, fields)
            with closing(RunningRequest(self._engine, plan)) as running:
                self._running.add(running)
                yield running
        finally:
            self._taken -= count


async def _body(request: Request) -> bytes:
    """Starlette's own limit answers in plain text, which OpenAI's clients cannot read."""
    too_large = ApiError(f"A request's body can have at most {BODY_BYTES >> 20} MiB.", None, 413, "request_too_large")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > BODY_BYTES:
            raise too_large
    return bytes(body)


async def _whole(request: Request, running: RunningRequest) -> Response:
    async def notice_hang_up() -> None:
        await request.receive()  # after the body, that is the only message left
        running.interrupt(ApiError(_GONE))

    watch = asyncio.create_task(notice_hang_up())
    try:
        deltas = [delta async for delta in running.deltas()]
    finally:
        watch.cancel()
    return await run_in_threadpool(lambda: JSONResponse(running.plan.answer.whole(deltas)))


async def _events(running: RunningRequest) -> AsyncIterator[bytes]:
    def event(data: object) -> bytes:
        return format_sse_event(data_str=json.dumps(data))

    answer = running.plan.answer
    for opening in answer.openings():
        yield event(opening)
    try:
        async for delta in running.deltas():
            yield event(answer.chunk(delta))
    except ApiError as error:  # the status has gone out
        yield event(error.body)
        return
    if running.plan.request.stream_options.include_usage:
        yield event(answer.usage_chunk())
    yield format_sse_event(data_str="[DONE]")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(f"{error.detail}: {request.method} {request.url.path}", status=error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = ApiError(_GONE)
    known = error if isinstance(error, ApiError) else ApiError("The server failed. See its log.", status=500)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(known.status)
    return JSONResponse(known.body, known.status, headers)
