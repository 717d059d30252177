"""Any text as plain LaTeX can set it with no package, and how wide it will be. Users' text stays text."""

import re
import unicodedata
from itertools import zip_longest

from sparsetext.studies.report.fitting import Font

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_NAMES = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
_GREEK_NAMES += "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvc", strict=True))
_SIGNS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: f"\\{sign}{{}}" for sign in "^~`"},
    **{sign: f"${sign}$" for sign in "|<>"},
    **{"\\": r"\textbackslash{}", '"': "''", "–": "--", "—": "---", "…": r"\ldots{}"},
    **{"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "≈": r"$\approx$", "ς": r"$\varsigma$", "µ": r"$\mu$"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
    **dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True)),  # noqa: RUF001 (these have no macro)
}
# Of Computer Modern, rounded up. A letter that is not here has at most the width of an m.
_EMS = {".,:;!'il[]|": 0.28, " jf-": 0.34, "()rts": 0.4, "0123456789acegoz*/": 0.5, "bdhknpquvxy": 0.56, "MW—Æ": 1.03}
_EMS["…"] = 1.34
SIZE = 9.3  # \small is 9 points, and drawn 3% wider than 10 points would be in proportion


def _spelled(letter: str) -> str | None:
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return _SIGNS.get(base) if unicodedata.name(base, "").startswith("GREEK") else None


def _letter_width(letter: str) -> float | None:
    base = unicodedata.normalize("NFD", letter)[0].replace("\u039c", "M")
    ems = next((ems for letters, ems in _EMS.items() if base in letters), 0.84)
    return None if _spelled(letter) is None else SIZE * (ems if base == letter else max(ems, 0.75))


FONT = Font(_letter_width)


def escaped(text: str) -> str:
    """Of text that is legible in the font."""
    return "".join("-{}" if pair == ("-", "-") else _spelled(pair[0]) or "" for pair in zip_longest(text, text[1:]))


def paragraph(text: str) -> str:
    """A long path or name may break after a slash or an underscore, and anywhere if it has neither."""
    words = (re.findall("[^/_]{1,20}[/_]?|.", word) for word in FONT.legible(text).split())
    return " ".join(r"\allowbreak{}".join(map(escaped, pieces)) for pieces in words)
