"""The routes, and what stands before them: the key, the size of a body, and the number of places."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sparsetext.serving.answers import Answer
from sparsetext.serving.fields import ApiError, ChatRequest, TextRequest
from sparsetext.serving.jobs import Engine
from sparsetext.serving.running import RunningRequest
from sparsetext.serving.served_model import ServedModel
from sparsetext.serving.settings import BODY_BYTES

_GONE = "The client hung up."
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class _Started(NamedTuple):
    asked: ChatRequest | TextRequest
    answer: Answer
    running: RunningRequest


class Api:
    def __init__(self, model: ServedModel, engine: Engine) -> None:
        self._model, self._engine, self._created = model, engine, int(time.time())
        self._taken, self._running = 0, set[RunningRequest]()

        async def complete(request: Request, started: Annotated[_Started, Depends(self._start)]) -> Response:
            return EventSourceResponse(_events(started)) if started.asked.stream else await _whole(request, started)

        v1 = APIRouter(prefix="/v1", dependencies=[Depends(self._check_key)])
        v1.get("/models")(self._models)
        v1.get("/models/{name:path}")(self._models)
        v1.post("/chat/completions")(complete)
        v1.post("/completions")(complete)
        handlers: Any = dict.fromkeys((ApiError, HTTPException, ClientDisconnect, Exception), _error_response)
        self.app = FastAPI(openapi_url=None, exception_handlers=handlers)
        self.app.get("/health")(self._health)
        self.app.include_router(v1)

    def interrupt_all(self) -> None:
        for running in self._running:
            running.interrupt(ApiError("The server is shutting down.", status=503))

    async def _check_key(self, given: _Credentials) -> None:
        key = self._model.settings.api_key
        if key and not (given and secrets.compare_digest(given.credentials.encode(), key.encode())):
            raise ApiError("Give this server's API key, as `Authorization: Bearer KEY`.", None, 401, "invalid_api_key")

    async def _health(self) -> dict[str, Any]:
        return {"status": "ok", "choices": self._taken}

    async def _models(self, name: str = "") -> dict[str, Any]:
        self._model.check_name(name or None)
        entry = {"id": self._model.name, "object": "model", "created": self._created, "owned_by": "sparsetext"}
        entry |= {"decoder": self._model.decoder.spec, "max_model_len": self._model.context}
        entry["revision"] = self._model.revision
        return entry if name else {"object": "list", "data": [entry]}

    async def _start(self, request: Request) -> AsyncIterator[_Started]:
        """A dependency, so that the request holds its places until the last byte is sent."""
        kind = ChatRequest if request.url.path.endswith("/chat/completions") else TextRequest
        asked = kind.read(await _body(request))
        count = self._model.count_choices(asked)
        if self._taken + count > self._model.settings.places:
            raise ApiError("Too many requests are waiting. Try again shortly.", None, 429, "rate_limit_exceeded")
        self._taken += count
        try:
            plan = await run_in_threadpool(self._model.plan, asked)
            self._running.add(running := RunningRequest(self._engine, plan, asked.stream))
            try:
                yield _Started(asked, plan.answer, running)
            finally:
                running.close()
                self._running.remove(running)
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


async def _whole(request: Request, started: _Started) -> Response:
    async def notice_hang_up() -> None:
        await request.receive()  # after the body, that is the only message left
        started.running.interrupt(ApiError(_GONE))

    watch = asyncio.create_task(notice_hang_up())
    try:
        pieces = [piece async for piece in started.running.pieces()]
    finally:
        watch.cancel()
    return await run_in_threadpool(lambda: JSONResponse(started.answer.whole(pieces)))


async def _events(started: _Started) -> AsyncIterator[bytes]:
    def event(data: Any) -> bytes:
        return format_sse_event(data_str=json.dumps(data))

    asked, answer, running = started
    for opening in answer.openings():
        yield event(opening)
    try:
        async for piece in running.pieces():
            yield event(answer.chunk(piece))
    except ApiError as error:  # the status has gone out
        yield event(error.body)
        return
    if asked.stream_options.include_usage:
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
