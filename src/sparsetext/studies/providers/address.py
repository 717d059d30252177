"""A server's address, and the credentials that may go to it."""

import os
import re
from urllib.parse import urlsplit

from sparsetext.common.errors import InputError


def credentials(url: str, key_variable: str | None) -> dict[str, str]:
    """The headers for a server. What the environment holds for OpenAI goes to OpenAI alone."""
    headers = {}
    if is_openai(url):
        headers["OpenAI-Organization"] = os.environ.get("OPENAI_ORG_ID", "")
        headers["OpenAI-Project"] = os.environ.get("OPENAI_PROJECT_ID", "")
        headers.update(re.findall("(.+?):(.*)", os.environ.get("OPENAI_CUSTOM_HEADERS", "")))
    variable = key_variable or ("OPENAI_API_KEY" if is_openai(url) else "")
    if key := os.environ.get(variable, "").strip():
        headers["Authorization"] = f"Bearer {key}"
    elif key_variable:  # not named in the message, in case it is the key itself
        raise InputError("`key-variable` must be the name of an environment variable that is set, and holds a key.")
    headers = {name.strip(): value.strip() for name, value in headers.items() if value.strip()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise InputError(f"The key for {url} has characters that a request cannot carry. Set it again.")
    return headers


def is_openai(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com") and parts.port in (None, 443)


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("A `url` must look like http://127.0.0.1:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("A `url` is stored with the result, so it takes no password or query. Use `key-variable`.")
    return parts.geturl().rstrip("/")
