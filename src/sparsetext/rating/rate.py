"""A study's texts, served to raters."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sparsetext.common.folders import sole_writer
from sparsetext.common.study_results import Study, StudySample
from sparsetext.common.terminal import logger
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Snapshot
from sparsetext.rating.folders import open_database
from sparsetext.rating.items import Items
from sparsetext.rating.metrics import with_ratings
from sparsetext.rating.owner_pages import owner_pages
from sparsetext.rating.pages import website
from sparsetext.rating.rater_pages import rater_pages
from sparsetext.serving.listening import listening, reachable_url, run
from sparsetext.studies.folder import read_result, read_samples

Writer = Callable[[Path, Study, Sequence[StudySample]], Path]  # brings a folder up to date, and returns its page


def rate(
    folder: Path, host: str, port: int, new_links: bool, end_sessions: bool, say: Callable[[str], None], write: Writer
) -> None:
    """Until Ctrl-C or SIGTERM. Then the study's result, tables and page get the ratings."""
    read_result(folder)  # before anything is put into the folder
    with sole_writer(folder, "Stop it, or wait for it."), open_database(folder) as database:
        result, samples = read_result(folder), read_samples(folder)
        items = Items(result, samples)
        assigner = Assigner(database, items)

        def write_report(stored: Snapshot) -> Path:
            return write(folder, with_ratings(result, items, stored), samples)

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
