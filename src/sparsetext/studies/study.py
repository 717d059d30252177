"""A study, from its file to its page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.study_results import Study
from sparsetext.common.terminal import logger
from sparsetext.rating.stored import check_stored_ratings, with_stored_ratings
from sparsetext.studies.report.study_files import PAGE, write_files
from sparsetext.studies.folder import read_samples, study_folder
from sparsetext.studies.plan import read_plan
from sparsetext.studies.run import run_study


def study(config: str | Path | Mapping[str, Any], out: str | Path) -> Study:
    """Compare systems by the text they write. `config` is a YAML file, or its content as a dict.

    The folder `out` gets every sample, the result that is returned, a page, tables and figures. Run into the same
    folder again, it computes only what is missing or has changed.
    """
    plan = read_plan(config)
    ranks.join()
    with study_folder(out) as folder:
        check_stored_ratings(folder)
        result = run_study(plan, folder)
        if ranks.rank() == 0:
            samples = read_samples(folder)
            result = with_stored_ratings(folder, result, samples)
            write_files(folder, result, samples)
        result = ranks.gather(result)[0]
    logger.info("Wrote %s.", folder / PAGE)
    return result
