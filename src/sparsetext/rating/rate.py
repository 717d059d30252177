"""A study's texts, served to raters."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sparsetext.common.errors import InputError
from sparsetext.common.folders import sole_writer
from sparsetext.common.study_results import Study, StudySample
from sparsetext.common.terminal import logger
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Snapshot, open_database
from sparsetext.rating.figures import with_ratings
from sparsetext.rating.items import Items
from sparsetext.rating.owner_pages import owner_pages
from sparsetext.rating.pages import guarded, refusal, script
from sparsetext.rating.rater_pages import rater_pages
from sparsetext.serving.listening import listening, reachable_url, run
from sparsetext.studies.folder import read_result, read_samples

Writer = Callable[[Path, Study, Sequence[StudySample]], Path]  # brings a folder up to date, and returns its page


def rate(folder: Path, host: str, port: int, announce: Callable[[str], None], write: Writer) -> None:
    """Until Ctrl-C or SIGTERM. Then the study's result, tables and page get the ratings."""
    read_result(folder)  # before anything is put into the folder
    with sole_writer(folder, "Stop it, or wait for it."), open_database(folder) as database:
        result, samples = read_result(folder), read_samples(folder)
        assigner = Assigner(database, items := Items(result, samples))

        def write_report(stored: Snapshot) -> Path:
            return write(folder, with_ratings(result, items, stored), samples)

        invitation, secret = database.secret("invitation"), database.secret("owner")
        app = _bare_app()
        app.include_router(rater_pages(assigner, invitation))
        app.include_router(owner_pages(assigner, secret, invitation, folder, write_report))
        with listening(host, port) as socket:
            for warning in items.blindness.warnings():
                logger.warning("%s", warning)
            url = reachable_url(socket)
            announce(f"For raters:    {url}/join/{invitation}\nFor you alone: {url}/owner/{secret}")
            logger.info("Choose the task on your page before you hand out the first link. Ctrl-C stops.")
            run(guarded(app), socket)
        logger.info("%s is up to date.", write_report(database.snapshot()))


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
