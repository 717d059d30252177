"""A study without its page, tables and figures, which take most of a tiny one's time."""

import pytest

from sparsetext.studies.folder import study_folder
from sparsetext.studies.plan import read_plan
from sparsetext.studies.run import run_study

# mauve-text passes this argument to its own model.
uses_mauve = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated:FutureWarning")


def study(config, out):
    plan = read_plan(config)
    with study_folder(out) as folder:
        return run_study(plan, folder)
