"""Texts that another tool wrote for a study's prompts."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.common.text import tidy
from sparsetext.data import values
from sparsetext.data.conversation import read_turns
from sparsetext.data.corpus import Corpus
from sparsetext.data.files import format_of
from sparsetext.data.formats import RECORD_SUFFIXES
from sparsetext.data.reading import Findings, ReadOptions, normal_key, note_unused
from sparsetext.studies.config import System
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.prompts.records import read_id
from sparsetext.studies.providers.base import Provider, provider
from sparsetext.studies.result import SettingResult
from sparsetext.studies.samples import Sample, Setting

_ENDED = dict.fromkeys(("true", "1", "1.0"), True) | dict.fromkeys(("false", "0", "0.0"), False)


class FileSystem(System):
    texts: str
    encoding: str = "utf-8"


class _GivenText(NamedTuple):
    text: str
    ended: bool | None
    prompt: JsonValue
    where: str


@provider(FileSystem, key="texts")
class FileProvider(Provider[FileSystem]):
    def __init__(self, study: Study, system: FileSystem) -> None:
        self.study = study
        self.path = study.config.path(system.texts)
        self.location = str(self.path)
        self._texts = _read(self.path, system.encoding)

    def answered_ids(self) -> Set[str]:
        return self._texts.keys()

    def settings(self, name: str, system: FileSystem) -> list[Setting]:
        """Several texts of one id are its seeds, in the order of the file."""
        prompts = self.study.prompts
        given = [self._texts[str(prompt.id)] for prompt in prompts]
        _check_prompts(prompts, given)
        ids_by_count = {len(seeds): prompt.id for prompt, seeds in zip(prompts, given, strict=True)}
        if len(ids_by_count) > 1:
            counts = " and ".join(f"{count} for the id {str(id)!r}" for count, id in list(ids_by_count.items())[:2])
            raise InputError(f"{self.path} has unequal numbers of texts: {counts}. Give each prompt as many.")
        texts = [each for seeds in given for each in seeds]
        # Only a generator knows how each text ended. If it kept some leading spaces, it lost none.
        is_raw = all(each.ended is not None for each in texts) and any(each.text.startswith(" ") for each in texts)
        samples = [[Sample(each.text, each.ended, is_raw) for each in seeds] for seeds in given]
        return [Setting(SettingResult(name=name, system=name), samples=samples)]


def _read(path: Path, encoding: str) -> dict[str, list[_GivenText]]:
    if format_of(path) not in RECORD_SUFFIXES:
        raise InputError(f"{path} must hold records with an 'id' and a 'text': {' '.join(RECORD_SUFFIXES)}.")
    options = ReadOptions(encoding, layouts=(("id", "text"),))
    findings = Findings()
    texts = defaultdict(list)
    for raw, where in Corpus(path, options).raw_records(findings):
        fields = values.keyed(raw, where)
        if not options.layout_of(fields):
            raise InputError(f"{where} needs an 'id' and a 'text'.")
        if fields["text"] is None:
            raise InputError(f'{where}: the text is missing. Write it, or "" if the system wrote nothing.')
        ended = _ENDED.get(normal_key(fields.get("ended")))
        if ended is None and fields.get("ended") not in (None, ""):
            raise InputError(f"{where}: 'ended' can only be true or false.")
        text = values.text(fields["text"], where, "text")
        texts[str(read_id(fields["id"], where))].append(_GivenText(text, ended, fields.get("prompt"), where))
        findings.unused.update(fields.keys() - {"id", "text", "ended", "prompt", "seed"})
    note_unused(str(path), findings.unused)
    return dict(texts)


def _check_prompts(prompts: Sequence[Prompt], given: Sequence[Sequence[_GivenText]]) -> None:
    """Where the file has the prompts too, they must be those of their ids."""
    last_turns = {_spaced(each.content.turns[-1].content) for each in prompts if not isinstance(each.content, str)}
    endings = [
        (_after_prompt(prompt, each, last_turns), prompt.id, each.where)
        for prompt, seeds in zip(prompts, given, strict=True)
        for each in seeds
        if each.prompt
    ]
    # A tool's template ends all prompts alike. A turn such as "a" may be found inside that ending.
    counts = Counter(ending for ending, *_ in endings)
    usual = max(counts, key=counts.__getitem__, default="")
    for ending, id, where in endings:
        if ending is None or (usual is not None and not usual.endswith(ending)):
            raise InputError(f"{where}: this is not the prompt that has the id {str(id)!r} in the study's data.")


def _after_prompt(prompt: Prompt, given: _GivenText, last_turns: Set[str]) -> str | None:
    """What follows the study's prompt in the given one, or None if it is not there.

    A conversation may be given as its turns, as its last turn, or in a tool's own template.
    """
    if isinstance(prompt.content, str):
        return "" if _spaced(values.text(given.prompt, given.where, "prompt")) == _spaced(prompt.content) else None
    listed = values.cell_list(given.prompt)
    if isinstance(listed, list) and all(isinstance(turn, dict) for turn in listed):
        said, asked = (
            [_spaced(turn.content) for turn in turns if turn.role != "system"]
            for turns in (read_turns(listed, given.where, "prompt"), prompt.content.turns)
        )
        return "" if said == asked else None
    text = _spaced(values.text(given.prompt, given.where, "prompt"))
    last = _spaced(prompt.content.turns[-1].content)
    if text == last or not last:
        return ""
    return text.rpartition(last)[2] if last in text and text not in last_turns else None


def _spaced(text: str) -> str:
    return " ".join(tidy(text).split())
