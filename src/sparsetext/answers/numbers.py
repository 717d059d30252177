"""The check `number`. Equal numbers are spelled alike."""

import decimal
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

from sparsetext.answers.statements import LONGEST, Statement, without_markup
from sparsetext.answers.steps import NO_ANSWER, BuiltInCheck, Grade, Record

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
    (re.compile(r"(?<=\d)(?:\{,\}|\\,)(?=\d{3})"), ","),
    (re.compile(r"[€£¥₹]|\\[,; ]|(?<=[a-z])\^\{?-?\d\}?|\^\{?\\circ\}?"), ""),  # and a unit's power, as in m^2
    (re.compile("[−–]"), "-"),
    (re.compile(r"\\[dt]?frac(\d)(\d)"), r"\\frac{\1}{\2}"),
)
_WORKED_SUM = re.compile(r"(?:(?:[-+*×x/÷()\d, ]|\.\d|\\times|\\div|\\cdot){1,80}= *|[a-zA-Z] ?= *)*")
# The number is denied, is a bound, or is one of two.
_OR = r"or(?: maybe| perhaps| possibly)?"
_HEDGED_BEFORE = re.compile(
    r"(?:(?<![-=>])(?<!<\w)[<>]=?|[≤≥≠±]|\\[lgn]eq?|\\pm|\bnot"
    rf"|^(?:between|over|under|above|below|up to|\w+ than|at least|at most)|\d[^\d\n.]{{0,12}}\b{_OR}) ?$"
)
_HEDGED_AFTER = re.compile(rf"(?: \w+)?[ ,(]+{_OR} (?:-?\d|more|less|fewer)")
# The number is only a part of a list, range, time or formula.
_PART_BEFORE = re.compile(r"(?:[√^]|\\(?!approx|quad)[a-z]+|\}\{|\d[.:]|(?<![\d,])\d+,)[{(]?$")
_PART_AFTER = re.compile(
    r"(?:[.,: ]|, | ?[-+*/×] ?| to | and )-?\d| ?(?:[√π^±]|\\(?:sqrt|pi|pm|times|cdot)|(?:pi|squared|cubed|[xyzn])\b)"
)
_CLAUSE_END = re.compile(r"(?<!\d), |, (?![-\d]|or )|=")
_ASIDE = re.compile(r"(?<=\d)([^\d(\n]+)\([^()\n]*\d[^()\n]*\)[ .*]*$")
_UNIT = re.compile(r" ?[%°]?[CF]?(?: [^\W\d]+(?:/[^\W\d]+)?){0,3}\.?")
_BOLD = re.compile(r"\*\*([^*\n]*\d[^*\n]*)\*\*")
_ARITHMETIC = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])


class NumberCheck(BuiltInCheck):
    name = "number"
    expects = "one number, such as 1200.5 or 3/4, or a solution that ends in `#### 18`"

    def key(self, text: str, record: Record) -> str | None:
        return whole_number(text[:LONGEST], with_unit=True)

    def stated(self, statement: Statement, keys: Sequence[str], record: Record) -> Grade | None:
        return _stated(statement, tuple(keys))

    def unstated(self, text: str, keys: Sequence[str], record: Record) -> Grade:
        """The last number, unless its line has one in bold, or it is in a closing aside such as "(9 × 2)"."""
        last_digit = re.search(r"\d", text[::-1])
        end = len(text) - last_digit.start() if last_digit else 0
        line = text[max(end - LONGEST, 0) : end].rpartition("\n")[2] + text[end : end + 40].partition("\n")[0]
        numbers = list(_NUMBER.finditer(_plain(_emphasised(_ASIDE.sub(r"\1", line)))))
        return _graded(numbers[-1], keys) if numbers else NO_ANSWER


@lru_cache(maxsize=4096)  # samples repeat their statements
def _stated(statement: Statement, keys: tuple[str, ...]) -> Grade | None:
    """The number that opens it, after any sum. In a statement in words, the first of its last clause."""
    text = _plain(statement.sentence)
    if text.lower() in _WORDS:
        text = str(_WORDS.index(text.lower()))
    worked = _WORKED_SUM.match(text)
    number = _NUMBER.match(text, worked.end() if worked else 0)
    is_alone = number and (_is_hedged(number) or not _NUMBER.search(text[number.end() :].partition("(")[0]))
    if statement.may_open_solution and not is_alone:
        return None
    if not number:
        clauses = _CLAUSE_END.split(_plain(_emphasised(statement.sentence)))
        number = next(filter(None, map(_NUMBER.search, reversed(clauses))), None)
    return _graded(number, keys) if number else None


@lru_cache(maxsize=4096)
def whole_number(text: str, *, with_unit: bool = False) -> str | None:
    """The value of a text that is one number and no more."""
    number = _NUMBER.match(_plain(text).removeprefix("+"))
    if not number or re.match(r"-?0,", number[0]):
        return None
    rest = number.string[number.end() :]
    return _graded(number, []).answer if not rest or (with_unit and _UNIT.fullmatch(rest)) else None


def _graded(number: re.Match[str], keys: Sequence[str]) -> Grade:
    is_part = _is_before(_PART_BEFORE, number) or _PART_AFTER.match(number.string, number.end())
    value = None if is_part or _is_hedged(number) else _value(number)
    return Grade(value, value in keys)


def _is_hedged(number: re.Match[str]) -> bool:
    """The same value twice, as in "1/2 or 0.5", is no hedge."""
    if not (_is_before(_HEDGED_BEFORE, number) or _HEDGED_AFTER.match(number.string, number.end())):
        return False
    values = [_value(each) for each in _NUMBER.finditer(number.string)]
    return len(values) == 1 or len(set(values)) > 1


def _is_before(pattern: re.Pattern[str], number: re.Match[str]) -> bool:
    return bool(pattern.search(number.string, max(number.start() - 30, 0), number.start()))


def _emphasised(text: str) -> str:
    """Bold that opens a line is a heading."""
    bold = [match for match in _BOLD.finditer(text) if re.search(r"[^\W\d]", text[: match.start()])]
    return bold[0][1] if len(bold) == 1 and not re.search(r"=|\bor\b", text[bold[0].end() :]) else text


def _plain(text: str) -> str:
    text = without_markup(text)
    for pattern, spelling in _RESPELLED:
        text = pattern.sub(spelling, text)
    return text


def _value(number: re.Match[str]) -> str | None:
    with decimal.localcontext(_ARITHMETIC):
        value = Decimal(number["top"] or number["over"] or number["digits"].replace(",", ""))
        value = value / Decimal(number["bottom"] or number["under"] or 1) + Decimal(number["whole"] or 0)
        value = value.scaleb(int(number["power"] or _SCALES.get(number["scale"], 0)))
        value = (-value if number["minus"] else value).normalize()
    if not value.is_finite():
        return None
    return format(value, "f" if abs(value.adjusted()) < _ARITHMETIC.prec else "e")
