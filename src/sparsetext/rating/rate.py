"""A study's texts, served to raters."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.models.folders import sole_writer
from sparsetext.rating.database import Deal, Rater, open_database
from sparsetext.rating.dealing import Dealer
from sparsetext.rating.figures import with_ratings
from sparsetext.rating.items import Items
from sparsetext.rating.owner_pages import owner_pages
from sparsetext.rating.pages import guarded, refusal, script
from sparsetext.rating.rater_pages import rater_pages
from sparsetext.serving.listening import listening, reachable_url, run
from sparsetext.studies.folder import read_result, read_samples


def rate(folder: Path, host: str, port: int, announce: Callable[[str], None], write: Callable[..., Path]) -> None:
    """Until Ctrl-C or SIGTERM. Then the study's result, tables and page get the ratings."""
    read_result(folder)  # before anything is put into the folder
    with sole_writer(folder, "Stop it, or wait for it."), open_database(folder) as database:
        result, samples = read_result(folder), read_samples(folder)
        dealer = Dealer(database, Items(result, samples))

        def write_report(raters: dict[str, Rater], deals: list[Deal]) -> Path:
            return write(folder, with_ratings(result, dealer.items, raters, deals), samples)

        invitation, secret = database.secret("invitation"), database.secret("owner")
        app = _bare_app()
        app.include_router(rater_pages(dealer, invitation))
        app.include_router(owner_pages(dealer, secret, invitation, write_report))
        with listening(host, port) as door:
            url = reachable_url(door)
            announce(f"For raters:    {url}/join/{invitation}\nFor you alone: {url}/owner/{secret}")
            logger.info("Choose the task on your page before you hand out the first link. Ctrl-C stops.")
            run(guarded(app), door)
        logger.info("%s is up to date.", write_report(database.raters(), database.deals()))


def _bare_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.get("/keys.js")(script)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        missing = "This link leads nowhere. Check that you have all of it."
        return refusal(error.status_code, missing if error.status_code == 404 else error.detail)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return refusal(400, "; ".join(f"{entry['loc'][-1]}: {entry['msg']}" for entry in error.errors()))

    @app.exception_handler(InputError)
    @app.exception_handler(sqlite3.OperationalError)
    async def not_saved(_: Request, error: Exception) -> Response:
        logger.error("Could not save: %s", error)
        return refusal(503, "That could not be saved. Go back and try again, or tell whoever sent you the link.")

    return app
