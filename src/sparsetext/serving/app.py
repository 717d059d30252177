"""The routes, and what stands before them: the key, the size of a body, and the number of places."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sparsetext.serving.answers import Answer
from sparsetext.serving.exchange import Exchange
from sparsetext.serving.fields import ChatRequest, Refusal, TextRequest
from sparsetext.serving.orders import Engine
from sparsetext.serving.served_model import ServedModel
from sparsetext.serving.settings import BODY_BYTES

_GONE = "The client hung up."


class Api:
    def __init__(self, model: ServedModel, engine: Engine) -> None:
        self._model, self._engine, self._started = model, engine, int(time.time())
        self._taken, self._exchanges = 0, set[Exchange]()
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/v1/chat/completions", partial(self._complete, ChatRequest), methods=["POST"]),
            Route("/v1/completions", partial(self._complete, TextRequest), methods=["POST"]),
        ]
        handlers = dict.fromkeys((Refusal, HTTPException, ClientDisconnect, Exception), _refuse)
        self._routes = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if scope["path"] == "/health" or self._has_the_key(request):
            await self._routes(scope, receive, send)
        else:
            wrong = Refusal("Give this server's API key, as `Authorization: Bearer KEY`.", None, 401, "invalid_api_key")
            await (await _refuse(request, wrong))(scope, receive, send)

    def interrupt_all(self) -> None:
        for exchange in self._exchanges:
            exchange.interrupt(Refusal("The server is shutting down.", status=503))

    def _has_the_key(self, request: Request) -> bool:
        if (key := self._model.settings.api_key) is None:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), key.encode())

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "choices": self._taken})

    async def _models(self, request: Request) -> Response:
        self._model.check_name(name := request.path_params.get("name") or None)
        entry = {"id": self._model.name, "object": "model", "created": self._started, "owned_by": "sparsetext"}
        entry |= {"decoder": self._model.decoder.spec, "max_model_len": self._model.context}
        return JSONResponse(entry if name else {"object": "list", "data": [entry]})

    async def _complete(self, kind: type[ChatRequest | TextRequest], request: Request) -> Any:
        """Returns an application, so that the request holds its places until the last byte is sent."""
        return partial(self._answer, kind.read(await _body(request)))

    async def _answer(self, asked: ChatRequest | TextRequest, scope: Scope, receive: Receive, send: Send) -> None:
        count = self._model.count_choices(asked)
        if self._taken + count > self._model.settings.places:
            raise Refusal("Too many requests are waiting. Try again shortly.", None, 429, "rate_limit_exceeded")
        self._taken += count
        try:
            orders, answer = await run_in_threadpool(self._model.plan, asked)
            self._exchanges.add(exchange := Exchange(self._engine, orders, answer.choices, asked.stream))
            watch = asyncio.create_task(_until_hang_up(receive, exchange))
            try:
                if asked.stream:
                    await _send_events(_chunks(exchange, answer, asked.stream_options.include_usage), send)
                else:
                    await JSONResponse(answer.whole([piece async for piece in exchange.pieces()]))(scope, receive, send)
            finally:
                watch.cancel()
                exchange.close()
                self._exchanges.remove(exchange)
        finally:
            self._taken -= count


async def _body(request: Request) -> bytes:
    too_large = Refusal(f"A request's body can have at most {BODY_BYTES >> 20} MiB.", None, 413, "request_too_large")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > BODY_BYTES:
            raise too_large
    return bytes(body)


async def _until_hang_up(receive: Receive, exchange: Exchange) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    exchange.interrupt(Refusal(_GONE))


async def _chunks(exchange: Exchange, answer: Answer, with_usage: bool) -> AsyncIterator[str]:
    for opening in answer.openings():
        yield json.dumps(opening)
    try:
        async for piece in exchange.pieces():
            yield json.dumps(answer.chunk(piece))
    except Refusal as refusal:  # the status has gone out
        yield json.dumps(refusal.body)
        return
    if with_usage:
        yield json.dumps(answer.usage_chunk())
    yield "[DONE]"


async def _send_events(events: AsyncIterator[str], send: Send) -> None:
    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    async for event in events:
        await send({"type": "http.response.body", "body": f"data: {event}\n\n".encode(), "more_body": True})
    await send({"type": "http.response.body"})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(f"{error.detail}: {request.method} {request.url.path}", status=error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = Refusal(_GONE)
    refusal = error if isinstance(error, Refusal) else Refusal("The server failed. See its log.", status=500)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(refusal.status)
    return JSONResponse(refusal.body, refusal.status, headers)
