"""The ratings that a study's folder holds, for whoever writes its result."""

from collections.abc import Sequence
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.extras import require_extra
from sparsetext.common.study_results import Study, StudySample
from sparsetext.rating.database import DATABASE, open_database
from sparsetext.rating.figures import with_ratings
from sparsetext.rating.items import Items


def check_stored_ratings(folder: Path) -> None:
    """Before a study's work, so that it cannot fail after it."""
    if (folder / DATABASE).exists():
        require_extra("rate", "A study with ratings", "krippendorff")
        with ranks.on_the_first(open_database(folder)):  # which may migrate it
            pass


def with_stored_ratings(folder: Path, result: Study, samples: Sequence[StudySample]) -> Study:
    if not (folder / DATABASE).exists():
        return result
    with open_database(folder) as database:
        return with_ratings(result, Items(result, samples), database.snapshot())
