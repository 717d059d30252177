"""What all pages share: their templates, their headers, their refusals, and who may post to them."""

import secrets
import sqlite3
from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparsetext.common.errors import InputError
from sparsetext.common.templates import templates
from sparsetext.common.terminal import logger
from sparsetext.rating.items import SCALE

_LARGEST_FILE, _LARGEST_FORM = 32 * 2**20, 4096
_TEMPLATES = templates("sparsetext.rating").overlay(auto_reload=False)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",  # an address is a key
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def page(template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values, scale=SCALE), status)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def check_key(given: str, right: str) -> None:
    if not secrets.compare_digest(given.encode(), right.encode()):
        raise HTTPException(404)


def website(*routers: APIRouter) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    for router in routers:
        app.include_router(router)

    @app.get("/keys.js")
    async def script() -> Response:
        return Response(_TEMPLATES.get_template("keys.js").render(), media_type="text/javascript")

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        missing = "This link leads nowhere. Check that you have all of it, or ask whoever sent it for a new one."
        return page("refusal", error.status_code, message=missing if error.status_code == 404 else error.detail)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return page("refusal", 400, message="; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    @app.exception_handler(InputError)
    @app.exception_handler(sqlite3.OperationalError)
    async def not_saved(_: Request, error: Exception) -> Response:
        logger.error("Could not save: %s", error)
        return page("refusal", 503, message="That could not be saved. Try again, or tell whoever sent you the link.")

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = _refusal_of_post(Request(scope)) if scope["method"] == "POST" else None
        await (refusal or app)(scope, receive, with_headers)

    return guarded


def _refusal_of_post(request: Request) -> Response | None:
    headers = request.headers
    # Browsers send the first only over HTTPS and to this machine. It is right behind a proxy too.
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    is_foreign = site != "same-origin" if site else origin and urlsplit(origin).netloc != headers.get("host")
    if is_foreign:
        return page("refusal", 403, message="Answers are taken only from this site's own pages.")
    if "transfer-encoding" in headers:
        return page("refusal", 411, message="A form must state its length.")
    largest = _LARGEST_FILE if request.url.path.endswith("/import") else _LARGEST_FORM
    if int(headers.get("content-length", 0)) > largest:
        return page("refusal", 413, message=f"That is too large. A file may have {_LARGEST_FILE >> 20} MiB: split it.")
    return None
