"""Texts that another tool wrote for a study's prompts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data import values
from sparsetext.data.cases import Case, read_id
from sparsetext.data.conversation import read_turns
from sparsetext.data.corpus import Corpus
from sparsetext.data.description import note_unused
from sparsetext.data.files import format_of
from sparsetext.data.formats import RECORD_SUFFIXES
from sparsetext.data.reading import Findings, ReadOptions, normal_key
from sparsetext.common.text import tidy
from sparsetext.metrics.texts import Text, Texts

_ENDED = dict.fromkeys(("true", "1", "1.0"), True) | dict.fromkeys(("false", "0", "0.0"), False)


def read_given_texts(path: Path, cases: Sequence[Case], encoding: str, may_have_more: bool) -> Texts:
    """Several texts of one id are its seeds, in the order of the file."""
    if format_of(path) not in RECORD_SUFFIXES:
        raise InputError(f"{path} must hold records with an 'id' and a 'text': {' '.join(RECORD_SUFFIXES)}.")
    options, findings = ReadOptions(encoding, layouts=(("id", "text"),)), Findings()
    wanted, found, others = {str(case.id): case for case in cases}, defaultdict[str, list[Text]](list), list[str]()
    last_turns = {_spaced(case.prompt.turns[-1].content) for case in cases if not isinstance(case.prompt, str)}
    endings = list[tuple[str | None, str, str]]()
    for raw, where in Corpus(path, options).raw_records(findings):
        fields = values.keyed(raw, where)
        if not options.layout_of(fields):
            raise InputError(f"{where} needs an 'id' and a 'text'.")
        label, text = str(read_id(fields.pop("id"), where)), fields.pop("text")
        if label not in wanted:
            others.append(label)
            continue
        if text is None:
            raise InputError(f'{where}: the text is missing. Write it, or "" if the system wrote nothing.')
        case, prompt, ended = wanted[label], fields.pop("prompt", None), fields.pop("ended", None)
        if prompt:
            endings.append((_after_prompt(case, prompt, last_turns, where), label, where))
        is_ended = None if ended in (None, "") else _ENDED.get(normal_key(ended))
        if is_ended is None and ended not in (None, ""):
            raise InputError(f"{where}: 'ended' can only be true or false.")
        text = values.text(text, where, "text")
        found[label].append(Text(text.strip() if case.is_chat else text, is_ended))
        findings.unused.update(fields.keys() - {"seed"})
    # A tool's template ends all prompts alike. A turn such as "a" may be found inside that ending.
    counts = Counter(ending for ending, *_ in endings)
    usual = max(counts, key=counts.__getitem__, default="")
    for ending, label, where in endings:
        if ending is None or (usual is not None and not usual.endswith(ending)):
            raise InputError(f"{where}: this is not the prompt that has the id {label!r} in the study's data.")
    if missing := [label for label in wanted if label not in found]:
        raise InputError(
            f"The ids of {path} do not match the study's: it lacks {len(missing):,}, such as {missing[0]!r}. Run the "
            "study without it first, and answer the prompts.jsonl in its folder."
        )
    if others and not may_have_more:
        raise InputError(f"The ids of {path} do not match the study's: its data has no prompt {others[0]!r}.")
    if others:
        logger.warning(
            "%s has %s texts for other prompts than the study's, which are left out.", path, f"{len(others):,}"
        )
    fewest, most = (pick(found, key=lambda label: len(found[label])) for pick in (min, max))
    if len(found[fewest]) != len(found[most]):
        uneven = f"{len(found[most])} texts for the id {most!r} and {len(found[fewest])} for {fewest!r}"
        raise InputError(f"{path} has {uneven}. Give each prompt as many.")
    note_unused(str(path), findings.unused)
    texts = [text for seeds in found.values() for text in seeds]
    # Only a generator knows how each text ended. If it kept some leading spaces, it lost none.
    if all(each.ended is not None for each in texts) and any(each.text.startswith(" ") for each in texts):
        for each in texts:
            each.is_raw = True
    return [found[label] for label in wanted]


def _after_prompt(case: Case, given: Any, last_turns: set[str], where: str) -> str | None:
    """What follows the case's prompt in the given one, or None if it is not there.

    A conversation may be given as its turns, as its last turn, or in a tool's own template.
    """
    if isinstance(case.prompt, str):
        return "" if _spaced(values.text(given, where, "prompt")) == _spaced(case.prompt) else None
    if isinstance(listed := values.cell_list(given), list) and all(isinstance(turn, dict) for turn in listed):
        said, asked = (
            [_spaced(turn.content) for turn in turns if turn.role != "system"]
            for turns in (read_turns(listed, where, "prompt"), case.prompt.turns)
        )
        return "" if said == asked else None
    text, last = _spaced(values.text(given, where, "prompt")), _spaced(case.prompt.turns[-1].content)
    if text == last or not last:
        return ""
    return text.rpartition(last)[2] if last in text and text not in last_turns else None


def _spaced(text: str) -> str:
    return " ".join(tidy(text).split())
