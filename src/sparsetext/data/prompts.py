"""Prompts: texts, lists of turns, and records or files of either."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sparsetext.common.checks import check_unicode
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus
from sparsetext.data.files import format_of, open_text
from sparsetext.data.formats import RECORD_SUFFIXES
from sparsetext.data.reading import MESSAGES, PERSONACHAT, SHAREGPT, TEXT, Findings, ReadOptions, counted, note_unused
from sparsetext.data.records import Completion, Document, to_record

_PROMPT = ("prompt",)
_OPTIONS = ReadOptions(layouts=(_PROMPT, MESSAGES, PERSONACHAT, TEXT, SHAREGPT, ("instruction",)))
_ANSWERS = "completion", "output", "reference"


@dataclass(frozen=True)
class GivenPrompt:
    id: object  # its record's, or None
    content: str | Conversation


def as_prompts(given: object) -> list[GivenPrompt]:
    """One prompt or several, as Python callers pass them."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    if items and all(isinstance(item, Mapping) and "role" in item for item in items):
        items = [items]
    findings = Findings()
    prompts = []
    for number, item in enumerate(items, 1):
        if isinstance(item, str):
            check_unicode(item)
            prompts.append(GivenPrompt(None, item))
        elif isinstance(item, GivenPrompt):
            prompts.append(item)
        else:
            raw = {"messages": list(item)} if isinstance(item, list | tuple) else item
            prompts.append(_prompt(raw, f"Prompt {number}", _OPTIONS, findings))
    if findings.dropped:
        raise InputError("A prompt ends with the assistant's turn, so no reply is due. Remove that turn.")
    note_unused("the prompts", findings.unused)
    return prompts


def read_prompts(path: Path, encoding: str = "utf-8", text_column: str | None = None) -> list[GivenPrompt]:
    """One on each line, or one in each record."""
    findings = Findings()
    if format_of(path) in RECORD_SUFFIXES:
        options = replace(_OPTIONS, encoding=encoding, text_column=text_column)
        placed = [(_prompt(*raw, options, findings), raw[1]) for raw in Corpus(path, options).raw_records(findings)]
        prompts = [prompt for prompt, _ in placed]
        if blank := [where for prompt, where in placed if _is_blank(prompt)]:
            logger.warning("Records with an empty prompt are skipped: %d, the first in %s.", len(blank), blank[0])
    else:
        with open_text(path, encoding) as file:
            prompts = [GivenPrompt(None, line.removesuffix("\n")) for line in file]
    prompts = [prompt for prompt in prompts if not _is_blank(prompt)]
    if not prompts:
        raise InputError(f"{path} is empty. Put one prompt on each line.")
    logger.info("Read %s prompts from %s.", f"{len(prompts):,}", path)
    if findings.dropped:
        logger.warning("In %s: %s.", path, counted(findings.dropped))
    note_unused(str(path), findings.unused)
    return prompts


def _is_blank(prompt: GivenPrompt) -> bool:
    return isinstance(prompt.content, str) and not prompt.content.strip()


def _prompt(raw: object, where: str, options: ReadOptions, findings: Findings) -> GivenPrompt:
    fields = values.keyed({"text": raw} if isinstance(raw, str) else raw, where)
    label = fields.pop("id", None)
    findings.unused.update(key for key in _ANSWERS if key != options.text_column and fields.pop(key, None) is not None)
    fields.pop("weight", None)  # it is about training
    system = fields.pop("system", None) if isinstance(fields.get("prompt"), str) and not options.text_column else None
    record = to_record(fields, where, replace(options, text_column=None) if isinstance(raw, str) else options, findings)
    if isinstance(record, Document):
        return GivenPrompt(label, "".join(record.chunks))
    if isinstance(record, Completion):
        if not system:
            return GivenPrompt(label, record.prompt)
        record = Conversation([Turn("user", record.prompt)], where)
    assert record is not None
    record = record.with_system(values.text(system, where, "system"))
    if record.turns and record.turns[-1].role == "assistant":
        findings.dropped["last replies left out, to be written anew"] += 1
        record = record.with_turns(record.turns[:-1])
    if not record.turns:
        raise InputError(f"{where}: this conversation has no turn to reply to.")
    return GivenPrompt(label, record)
