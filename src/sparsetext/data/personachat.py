"""PersonaChat, in ParlAI's text form and as JSON. The persona's owner, who speaks second, is the assistant."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from sparsetext.common.errors import InputError
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.reading import Findings

_PERSONA_LINE = re.compile(r"(your|partner's)\spersona:(.*)", re.IGNORECASE)
_SILENCE = "__SILENCE__"
_MOST_TITLES = 4
_LINES_TO_JUDGE_BY = 8


def lines_above_parlai(start: str) -> int | None:
    """Given the start of a file. None if it is not ParlAI's: a persona, or exchanges that are numbered from 1."""
    lines = [(place, line.strip()) for place, line in enumerate(start.split("\n")) if line.strip()]
    for titles, (place, line) in enumerate(lines[: _MOST_TITLES + 1]):
        if re.match(rf"1\s{_PERSONA_LINE.pattern}", line, re.IGNORECASE):
            return place
        exchanges = [re.match(r"([0-9]{1,4})[^\S\t][^\t]+\t", text) for _, text in lines[titles:][:_LINES_TO_JUDGE_BY]]
        numbers = [int(exchange[1]) if exchange else -1 for exchange in exchanges]
        in_order = sum(number in (1, before + 1) for before, number in pairwise([0, *numbers]))
        if numbers[0] == 1 and in_order > bool(titles) and 2 * in_order > len(numbers):  # a broken line gets named
            return place
    return None


def read_parlai(lines: Iterable[str], above: int, name: str, findings: Findings) -> Iterator[Conversation]:
    persona: list[str] = []
    turns: list[str] = []
    where = name
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if number <= above:
            findings.dropped["lines above the first dialogue skipped"] += 1
            continue
        index, rest = [*line.strip().split(maxsplit=1), ""][:2]
        if index == "1":
            if persona or turns:
                yield _conversation(persona, turns, where)
            persona, turns = [], []
            where = f"{name}, line {number}"
        if index.isdecimal() and (trait := _PERSONA_LINE.match(rest)):
            if trait[1].lower() == "your":
                persona.append(trait[2])
            else:
                findings.unused.add("partner's persona")
        elif index.isdecimal() and "\t" in rest:
            turns += rest.split("\t")[:2]
        else:
            raise InputError(
                f"{name}, line {number}: expected a number, then a persona or two turns and a tab between."
            )
    yield _conversation(persona, turns, where)


def from_entry(persona: object, utterances: object, where: str) -> Conversation:
    """The last utterance holds the whole dialogue, and its last candidate is the reference."""
    try:
        last: dict = values.keyed(values.structure(utterances, list, where, "utterances")[-1], where)
        turns = [*last["history"], last["candidates"][-1]]
    except (LookupError, TypeError) as error:
        raise InputError(f"{where}: each of 'utterances' needs lists 'history' and 'candidates'.") from error
    if len(turns) % 2:
        turns.insert(0, _SILENCE)
    lines = [values.text(line, where, "personality") for line in (persona if isinstance(persona, list) else [persona])]
    return _conversation(lines, [values.text(turn, where, "history") for turn in turns], where)


def _conversation(persona: list[str], utterances: list[str], where: str) -> Conversation:
    turns = [
        Turn.spoken("assistant" if index % 2 else "user", utterance.strip())
        for index, utterance in enumerate(utterances)
        if utterance.strip() != _SILENCE
    ]
    # The JSON release has a space before each persona line's last mark, and the text release does not.
    lines = (re.sub(r"\s+([.!?])$", r"\1", line.strip()) for line in persona)
    return Conversation(turns, where).with_system(" ".join(lines))
