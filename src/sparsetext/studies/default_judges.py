"""The judge and the sentence encoder that a study gets with no options, and the one language that they read."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download, try_to_load_from_cache
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.models.folders import WEIGHTS
from sparsetext.studies.config import AUTO
from sparsetext.studies.context import Study
from sparsetext.studies.result import Caveat
from sparsetext.studies.samples import Setting


class _Default(NamedTuple):
    role: str
    name: str
    megabytes: int


DEFAULTS = {
    "judge": _Default("judge", "openai-community/gpt2", 548),
    "encoder": _Default("sentence encoder", "sentence-transformers/all-MiniLM-L6-v2", 91),
}
_FILES = [WEIGHTS, "*.json", "*.txt"]
_READABLE = "en", "pcm", "zxx"  # English; a pidgin that chat is taken for; and no language, which scores low by itself
_SURE = 0.4  # a language's probability, which near relatives share
_FOREIGN_SHARE = 0.25
_MOST_TEXTS = 200
_MOST_CHARACTERS = 1000


def choose_default_judges(study: Study) -> None:
    """Put a name in place of each `auto`, or none if the data is in another language."""
    config = study.config
    keys = [key for key in DEFAULTS if getattr(config, key) == AUTO]
    if not keys:
        return
    references = [prompt.reference for prompt in study.prompts]
    language = foreign_language([prompt.text for prompt in study.prompts]) or foreign_language(references)
    for key in keys:
        setattr(config, key, None if language else DEFAULTS[key].name)
    if language:
        message = f"The data is not in English (it looks like {language!r}), so there is no quality. {_remedy(keys)}"
        logger.warning("%s", message)
        study.warnings.append(Caveat(kind="language", message=message))
    else:
        study.default_judges = keys


def download_default_judges(study: Study) -> None:
    """Now, so that a missing network does not stop the study after its long work.

    They then open from their folders. By its name, a model waits minutes for a missing network, even if it is here.
    """
    defaults = [DEFAULTS[key] for key in study.default_judges]
    for role, name, megabytes in defaults:
        is_here = isinstance(try_to_load_from_cache(name, WEIGHTS), str)
        logger.info("The %s is %s (%d MB%s).", role, name, megabytes, "" if is_here else " to download")
    for role, name, _ in defaults:
        if Path(study.config.located(name)).is_dir():  # a folder wins over a hub name
            continue
        with suppress(OSError):
            study.snapshots[name] = Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns="onnx/*"))
        if name not in study.snapshots or not (study.snapshots[name] / WEIGHTS).is_file():
            raise InputError(
                f"Cannot download the {role}, {name}. Connect once, or put `judge: none` into the study, which turns "
                "off the judge and the sentence encoder. `encoder: none` turns off only that."
            )


def mark_unreadable(study: Study, settings: Sequence[Setting]) -> None:
    """The data may be English, and a setting's texts not."""
    for setting in settings if study.default_judges else ():
        if language := foreign_language([seeds[0].text for seeds in setting.samples]):
            setting.unreadable_by = study.default_judges
            problem = f"{setting.name} does not write English (it looks like {language!r}), so it has no quality."
            message = f"{problem} {_remedy(study.default_judges)}"
            study.warnings.append(Caveat(kind="language", row=setting.name, message=message))


def _remedy(keys: Sequence[str]) -> str:
    return f"Set {' and '.join(f'`{key}`' for key in keys)} to read that language, as the default reads only English."


def foreign_language(texts: Sequence[str]) -> str | None:
    """The code of the commonest other language, if a good part of the texts is clearly not English."""
    written = [text for text in texts if text.strip()]
    some = written[:: len(written) // _MOST_TEXTS + 1]
    guesses = [_identifier().classify(text[-_MOST_CHARACTERS:]) for text in some]
    foreign = Counter(language for language, chance in guesses if language not in _READABLE and chance > _SURE)
    return foreign.most_common(1)[0][0] if foreign.total() > _FOREIGN_SHARE * len(some) else None


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
