"""What all pages share: their templates, their headers, and who may post to them."""

import secrets
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparsetext.common.templates import templates
from sparsetext.rating.items import SCALE

LARGEST_FILE = 32 * 2**20
_LARGEST_FORM = 4096
_TEMPLATES = templates("sparsetext.rating").overlay(auto_reload=False)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",  # an address is a key
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values, scale=SCALE), status)


async def script() -> Response:
    return Response(_TEMPLATES.get_template("keys.js").render(), media_type="text/javascript")


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)


def check_key(given: str, right: str) -> None:
    if not secrets.compare_digest(given.encode(), right.encode()):
        raise HTTPException(404)


def refusal(status: int, message: str) -> HTMLResponse:
    return page("refusal", status, message=message)


def guarded(app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refused = _refused_post(Request(scope)) if scope["method"] == "POST" else None
        await (refused or app)(scope, receive, with_headers)

    return guard


def _refused_post(request: Request) -> Response | None:
    headers = request.headers
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    # Browsers send the first only over HTTPS and to this machine. It is right behind a proxy too.
    if site != "same-origin" if site else origin and urlsplit(origin).netloc != headers.get("host"):
        return refusal(403, "Answers are taken only from this site's own pages.")
    if "transfer-encoding" in headers:
        return refusal(411, "A form must state its length.")
    if int(headers.get("content-length", 0)) > (
        LARGEST_FILE if request.url.path.endswith("/import") else _LARGEST_FORM
    ):
        return refusal(413, f"That is too large. A file of ratings may have {LARGEST_FILE >> 20} MiB: split it.")
    return None
