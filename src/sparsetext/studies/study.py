"""`study`: from a YAML file to a folder with every sample, the result and its page."""

from collections.abc import Mapping
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.errors import InputError, naming
from sparsetext.common.settings import Count, Settings
from sparsetext.common.terminal import logger
from sparsetext.data.settings_file import normal_settings, read_settings
from sparsetext.rating.folders import check_stored_ratings, stored_ratings
from sparsetext.studies.config import AUTO, TASK_TOKENS, Config, RefereeConfig, System
from sparsetext.studies.context import Study
from sparsetext.studies.folder import study_folder, write_result
from sparsetext.studies.providers.base import read_system
from sparsetext.studies.providers.local import LocalSystem
from sparsetext.studies.providers.vllm import VllmSystem
from sparsetext.studies.report.study_files import write_files
from sparsetext.studies.result import REFERENCE, Result
from sparsetext.studies.run import run
from sparsetext.studies.scorers.referee import QUESTION
from sparsetext.studies.upgrade import folder_defaults
from sparsetext.studies.views import Json, as_json

ConfigLike = str | Path | Mapping[str, object]
OPEN_ENDED_JUDGES = {"judge": AUTO, "encoder": AUTO}


def study(config: ConfigLike, out: str | Path) -> Json:
    """Compare systems by the text they write. `config` is a YAML file, or its content as a dict.

    The folder `out` gets every sample, the result that is returned, a page, tables and plots. Run into the same
    folder again, it computes only what is missing or has changed.
    """
    return as_json(run_study(config, out))


def run_study(config: ConfigLike, out: str | Path, with_page: bool = True) -> Result:
    ranks.join()
    with study_folder(out) as (folder, stored):
        defaults = folder_defaults(folder, stored)
        checked = read_config(config, defaults)
        check_stored_ratings(folder)
        result = run(Study(checked, folder, stored))
        result.defaults = defaults
        if ranks.rank() == 0:
            result.ratings = stored_ratings(folder, result)
            write_result(folder, result)  # first, so that a page which cannot be written does not lose it
            if with_page:
                logger.info("Wrote %s.", write_files(folder, result))
        result.ratings = ranks.gather(result.ratings)[0]
    return result


def read_config(given: ConfigLike, defaults: Mapping[str, object] | None = None) -> Config:
    if isinstance(given, Mapping):
        turned_off = {key: "none" for key in ("judge", "encoder") if key in given and given[key] is None}
        keys = normal_settings({**given, **turned_off}, "The study")
        home = Path()
    else:
        keys = read_settings(Path(given).expanduser())
        home = Path(given).expanduser().parent
    if misplaced := keys.keys() & VllmSystem.model_fields:
        raise InputError(f"`{min(misplaced)}` is a key of each system. Move it into the entries of `systems`.")
    Config.check_keys(keys)
    systems = keys.get("systems")
    if "data" not in keys or not isinstance(systems, Mapping) or not systems:
        raise InputError("A study needs `data`, and `systems` by name, such as `mine: {model: my-model}`.")
    keys["systems"] = dict(_system(name, entry) for name, entry in systems.items())
    if "memory" in keys and LocalSystem not in map(type, keys["systems"].values()):
        raise InputError("`memory` is the budget of our own decode loop, which no system of this study uses. Drop it.")
    if "referee" in keys:
        keys["referee"] = _referee(keys["referee"])
    judges = {} if keys.get("check") else OPEN_ENDED_JUDGES
    return Config(**{**judges, **(defaults or {}), **keys}, home=home)


def _system(name: object, entry: object) -> tuple[str, System]:
    if isinstance(name, bool) or not isinstance(name, str | int | float) or str(name).strip() in ("", REFERENCE):
        raise InputError(f"A system cannot be called {name!r}. Choose another name, or put it in quotes.")
    with naming(f"System {name!r}"):
        return str(name), read_system(entry)


class _RefereeKeys(Settings):
    """Beside those of a system."""

    question: str = QUESTION
    max_new_tokens: Count = TASK_TOKENS


def _referee(entry: object) -> RefereeConfig:
    with naming("The referee"):
        given = normal_settings(entry if isinstance(entry, Mapping) else {"model": entry}, "It")
        keys = _RefereeKeys(**{key: given.pop(key) for key in given.keys() & _RefereeKeys.model_fields})
        if "model" not in given:
            raise InputError("Give it a `model`.")
        system = read_system({"decoder": "greedy"} | given)
        return RefereeConfig(system, keys.question, keys.max_new_tokens)
