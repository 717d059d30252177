"""The ratings that a study's folder holds, for whoever writes its result. A study with none needs no extra."""

from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.errors import require_extra
from sparsetext.studies.folder import RATINGS
from sparsetext.studies.result import Ratings, Result


def check_stored_ratings(folder: Path) -> None:
    """Before a study's work, so that it cannot fail after it. This moves an old folder's secrets out of it."""
    if (folder / RATINGS).exists() or (folder / f"{RATINGS}-wal").exists():
        require_extra("rate", "A study with ratings", "krippendorff")
        from sparsetext.rating.folders import open_database

        with ranks.on_the_first(open_database(folder, with_secrets=False)):
            pass


def stored_ratings(folder: Path, result: Result) -> Ratings | None:
    if not (folder / RATINGS).exists():
        return None
    from sparsetext.rating.folders import open_database
    from sparsetext.rating.items import Items
    from sparsetext.rating.metrics import tally_ratings

    with open_database(folder, with_secrets=False) as database:
        return tally_ratings(Items(result), database.snapshot())
