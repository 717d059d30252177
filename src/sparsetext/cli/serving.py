"""The commands that listen."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sparsetext.cli import options as o
from sparsetext.cli.options import with_flags
from sparsetext.cli.output import say
from sparsetext.common.errors import InputError, require_extra
from sparsetext.decoding import from_file
from sparsetext.serving.settings import KEY_VARIABLE, ServerSettings

Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(help="0 takes a free one.")]


@with_flags(ServerSettings)
def serve(
    model: o.Model,
    decoder: o.OneDecoder = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    allow_anyone: Annotated[bool, Option("--allow-anyone", help="Listen beyond this machine with no key.")] = False,
    **flags: Any,
) -> None:
    """Serve a model's own distribution through OpenAI's HTTP interface."""
    require_extra("serve", "Serving", "fastapi", "uvicorn", "llguidance")
    installed = version("transformers")
    if tuple(map(int, installed.split(".")[:2])) < (5, 19):  # its batching is another
        raise InputError(f"Serving needs transformers 5.19 or later, not {installed}. Install the `serve` extra again.")
    from sparsetext.serving.listening import is_loopback

    key = flags["api_key"] = os.environ.get(KEY_VARIABLE) if flags["api_key"] is None else flags["api_key"]
    settings = ServerSettings(**flags)
    if key and allow_anyone:
        raise InputError(f"--allow-anyone contradicts the API key. Drop it, or drop --api-key and ${KEY_VARIABLE}.")
    if not (key or allow_anyone or is_loopback(host)):
        raise InputError(f"Other machines could reach {host!r}. Set --api-key, or pass --allow-anyone.")
    from sparsetext.serving.app import serve

    serve(model, from_file.decoder(decoder), host, port, settings)


def rate(
    folder: Annotated[Path, Argument(help="The --out folder of a study.", metavar="DIR", show_default=False)],
    host: Host = "127.0.0.1",
    port: Port = 8000,
    new_links: Annotated[bool, Option("--new-links", help="Replace your link and the one for raters.")] = False,
    end_sessions: Annotated[bool, Option("--end-sessions", help="Close the address of every rater's work.")] = False,
) -> None:
    """Have people rate a study's texts, blind. It prints a link for them and one for you."""
    require_extra("rate", "Rating", "fastapi", "uvicorn", "python_multipart", "krippendorff")
    from sparsetext.rating.rate import rate

    rate(folder.expanduser(), host, port, new_links, end_sessions, say)
