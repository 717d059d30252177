"""A study's texts, served to raters."""

from collections.abc import Callable
from pathlib import Path

from sparsetext.common.folders import sole_writer
from sparsetext.common.terminal import logger
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Snapshot
from sparsetext.rating.folders import open_database
from sparsetext.rating.items import Items
from sparsetext.rating.metrics import tally_ratings
from sparsetext.rating.owner_pages import owner_pages
from sparsetext.rating.pages import website
from sparsetext.rating.rater_pages import rater_pages
from sparsetext.serving.listening import listening, reachable_url, run
from sparsetext.studies.folder import read_result, write_ratings
from sparsetext.studies.report.study_files import refresh


def rate(folder: Path, host: str, port: int, new_links: bool, end_sessions: bool, say: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. Then the study's result, tables and page get the ratings."""
    read_result(folder, with_samples=False)  # before anything is put into the folder
    with sole_writer(folder, "Stop it, or wait for it."), open_database(folder) as database:
        result = read_result(folder)
        items = Items(result)
        assigner = Assigner(database, items)

        def write_report(stored: Snapshot) -> Path:
            ratings = tally_ratings(items, stored)
            write_ratings(folder, ratings)
            return refresh(folder, result.model_copy(update={"ratings": ratings}))

        with database.transaction:
            if new_links:
                database.forget_keys()
            if end_sessions:
                database.end_sessions()
            invitation, owner_key = database.key("invitation"), database.key("owner")
        app = website(
            rater_pages(assigner, invitation), owner_pages(assigner, owner_key, invitation, folder, write_report)
        )
        with listening(host, port) as socket:
            for warning in items.blindness.warnings():
                logger.warning("%s", warning)
            url = reachable_url(socket)
            say(f"For raters:    {url}/join/{invitation}\nFor you alone: {url}/owner/{owner_key}")
            logger.info("Links, codes and workers' ids are kept outside the study, in %s.", database.private_folder)
            logger.info("Choose the task on your page before you hand out the first link. Ctrl-C stops.")
            run(app, socket)
        logger.info("%s is up to date.", write_report(database.snapshot()))
