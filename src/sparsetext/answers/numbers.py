"""Numbers in a text. Equal ones are spelled alike."""

import decimal
import re
from decimal import Decimal

from sparsetext.answers.statements import LONGEST, Statement, without_markup

HEDGE = "?"  # in place of an answer, for a text that offers several, or only a bound

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORDS = re.findall(
    r"\w+",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty",
)
_NUMBER = re.compile(
    rf"""(?=[-\d.\\])(?P<minus>(?<![\w)%-])-)?
    (?: (?:(?P<whole>\d+)(?:\ |(?=\\)))? (?:\\[dt]?frac\{{(?P<top>-?\d+)\}}\{{(?P<bottom>\d+)\}}
                                          | (?P<over>\d+)/(?P<under>\d+)(?![.,/]?\d))
      | (?P<digits>(?:\d{{1,3}}(?:,\d{{3}}(?!\d))+|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?) )
    (?: (?:[eE]|\ ?(?:\\times|\\cdot|[x×*])\ ?10\^[{{(]?)(?P<power>[-+]?\d{{1,3}})(?!\d)[}})]?
      | \ (?P<scale>{"|".join(_SCALES)})\b )?""",
    re.X,
)
_RESPELLED = (
    (re.compile(r"(?<=\d)(?:\{,\}|\\,|\u202f|\u00a0)(?=\d{3})"), ","),
    (re.compile(r"[€£¥₹]|\\[,; ]|(?<=[a-z])\^\{?-?\d\}?|\^\{?\\circ\}?"), ""),  # and a unit's power, as in m^2
    (re.compile("[−–]"), "-"),
)
_WORKED_SUM = re.compile(r"(?:(?:[-+*×x/÷()\d, ]|\.\d|\\times|\\div|\\cdot){1,80}= *|[a-zA-Z] ?= *)*")
_ALTERNATIVE = r"or(?: maybe| perhaps| possibly)?"
_BOUND = (
    r"(?:(?<!\S)[<>]=?|[≤≥≠±]|\\[lgn]eq?|\\pm|\b(?:not|between|(?:less|more|fewer|greater) than|at (?:least|most)))"
)
_HEDGED_BEFORE = re.compile(rf"(?:{_BOUND}|\d[^\d\n.]{{0,12}}\b{_ALTERNATIVE}) ?$")
_HEDGED_AFTER = re.compile(rf"(?: \w+)?[ ,(]+{_ALTERNATIVE} (?:-?\d|more|less|fewer)")
# The number is only a part of a list, range, time or formula.
_PART_BEFORE = re.compile(r"(?:[√^]|\\(?!approx|quad)[a-z]+\{?|\}\{)[{(]?$")
_PART_AFTER = re.compile(
    r"(?:[.,:]|, | ?[-+*/×] ?| to | and )-?\d| ?(?:[√π^±]|\\(?:sqrt|pi|pm|times|cdot)|(?:pi|squared|cubed|[xyzn])\b)"
)
_UNIT = re.compile(r" ?[%°]?[CF]?(?: [^\W\d]+(?:/[^\W\d]+)?){0,3}\.?")
_BOLD = re.compile(r"\*\*([^*\n]*\d[^*\n]*)\*\*")
_ARITHMETIC = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])


def whole_number(text: str, *, with_unit: bool = True) -> str | None:
    """The value of a text that is one number and no more."""
    text = _plain(text)
    number = _NUMBER.match(text.removeprefix("+"))
    if not number or re.match(r"-?0,", text) or _is_hedged(number) or _is_part(number):
        return None
    rest = number.string[number.end() :]
    return _value(number) if not rest or (with_unit and _UNIT.fullmatch(rest)) else None


def stated_number(statement: Statement) -> str | None:
    """The number that opens it, after any sum. In a statement in words, the first of its last clause."""
    text = _plain(statement.sentence)
    if text.lower() in _WORDS:
        return str(_WORDS.index(text.lower()))
    worked = _WORKED_SUM.match(text)
    number = _NUMBER.match(text, worked.end() if worked else 0)
    if number and _is_hedged(number):
        return HEDGE
    if statement.may_open_solution and (not number or _NUMBER.search(text[number.end() :].partition("(")[0])):
        return None
    if not number:
        text = _plain(_emphasised(statement.sentence))
        clauses = [clause for clause in re.split(r"(?<!\d), |, (?![-\d]|or )|=", text) if _NUMBER.search(clause)]
        number = _NUMBER.search(clauses[-1]) if clauses else None
    if not number:
        return None
    return HEDGE if _is_hedged(number) or _is_part(number) else _value(number)


def last_number(text: str) -> str | None:
    """Or the one in bold, on the last line that has a number."""
    line = next((line for line in reversed(text.splitlines()) if re.search(r"\d", line)), "")
    end = len(line) - next((n for n, character in enumerate(reversed(line)) if character.isdecimal()), 0)
    numbers = list(_NUMBER.finditer(_plain(_emphasised(line[max(end - LONGEST, 0) : end + 40]))))
    return _value(numbers[-1]) if numbers and not _is_hedged(numbers[-1]) else None


def _emphasised(text: str) -> str:
    """Bold that opens a line is a heading."""
    bold = [match for match in _BOLD.finditer(text) if re.search(r"[^\W\d]", text[: match.start()])]
    return bold[0][1] if len(bold) == 1 and not re.search(r"=|\bor\b", text[bold[0].end() :]) else text


def _plain(text: str) -> str:
    text = without_markup(text)
    for pattern, spelling in _RESPELLED:
        text = pattern.sub(spelling, text)
    return text


def _is_hedged(number: re.Match[str]) -> bool:
    text, start = number.string, number.start()
    return bool(_HEDGED_BEFORE.search(text, max(start - 30, 0), start) or _HEDGED_AFTER.match(text, number.end()))


def _is_part(number: re.Match[str]) -> bool:
    text, start = number.string, number.start()
    return bool(_PART_BEFORE.search(text, max(start - 12, 0), start) or _PART_AFTER.match(text, number.end()))


def _value(number: re.Match[str]) -> str | None:
    with decimal.localcontext(_ARITHMETIC):
        value = Decimal(number["top"] or number["over"] or number["digits"].replace(",", ""))
        value = value / Decimal(number["bottom"] or number["under"] or 1) + Decimal(number["whole"] or 0)
        value = value.scaleb(int(number["power"] or _SCALES.get(number["scale"], 0)))
        value = (-value if number["minus"] else value).normalize()
    if not value.is_finite():
        return None
    return format(value, "f" if abs(value.adjusted()) < _ARITHMETIC.prec else "e")
