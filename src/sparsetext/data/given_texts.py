"""Texts that another tool wrote for a study's prompts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data import values
from sparsetext.data.cases import Case, read_id
from sparsetext.data.corpus import Corpus
from sparsetext.data.description import note_unused
from sparsetext.data.files import format_of
from sparsetext.data.formats import RECORD_SUFFIXES
from sparsetext.data.reading import Findings, ReadOptions
from sparsetext.metrics.text_figures import Text


def read_given_texts(path: Path, cases: Sequence[Case], encoding: str, may_have_more: bool) -> list[list[Text]]:
    """[prompts][seeds]. Several texts of one id are its seeds, in the order of the file."""
    if format_of(path) not in RECORD_SUFFIXES:
        raise InputError(f"{path} must hold records with an 'id' and a 'text': {' '.join(RECORD_SUFFIXES)}.")
    options, findings = ReadOptions(encoding, layouts=(("id", "text"),)), Findings()
    wanted, found, others = {str(case.id): case for case in cases}, defaultdict[str, list[Text]](list), list[str]()
    for raw, where in Corpus(path, options).raw_records(findings):
        fields = values.keyed(raw, where)
        if not options.layout_of(fields):
            raise InputError(f"{where} needs an 'id' and a 'text'.")
        label, text = str(read_id(fields.pop("id"), where)), values.text(fields.pop("text"), where, "text")
        if label not in wanted:
            others.append(label)
            continue
        case, prompt, ended = wanted[label], fields.pop("prompt", None), fields.pop("ended", None)
        if (
            isinstance(case.prompt, str)
            and prompt
            and values.text(prompt, where, "prompt").split() != case.prompt.split()
        ):
            raise InputError(f"{where}: this is not the prompt that has the id {label!r} in the study's data.")
        if ended not in (None, "") and str(ended).lower() not in ("true", "false", "0", "1"):
            raise InputError(f"{where}: 'ended' can only be true or false.")
        is_ended = None if ended in (None, "") else str(ended).lower() in ("true", "1")
        found[label].append(Text(text.strip() if case.is_chat else text, is_ended))
        findings.unused.update(fields.keys() - {"seed"})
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
        counts = f"{len(found[most])} texts for the id {most!r} and {len(found[fewest])} for {fewest!r}"
        raise InputError(f"{path} has {counts}. Give each prompt as many.")
    note_unused(str(path), findings.unused)
    return [found[label] for label in wanted]
