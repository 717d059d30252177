"""Raters' ids, as links, people and spreadsheets spell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

# Of a link's parameter or a file's column, in any letter case and with or without spaces, underscores and hyphens.
ID_KEYS = (
    "rater",
    *("workerid", "worker_id", "worker id", "_worker_id"),
    *("participantid", "participant_id", "participant id", "prolific_pid"),
)
ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
# A spreadsheet makes dates of some ids, and saves others in an encoding that lacks their letters. Nothing undoes that.
FRAGILE = re.compile(
    r"[^ -~]|\?|^\d{1,4}[-/.:]|^(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d+$", re.IGNORECASE
)
_NUMBER = re.compile(r"\d{1,40}(?:[.,]0+|(?:[.,]\d{1,20})?e\+?\d{1,3})?", re.IGNORECASE)
_DIGITS_KEPT = 15  # by a spreadsheet


def squeezed(key: str) -> str:
    return key.lower().replace(" ", "").replace("_", "").replace("-", "")


def folded(id: str) -> str:
    """The same for ids that a person would take for one."""
    return " ".join(unicodedata.normalize("NFKC", id).casefold().split())


class Spellings:
    """Ids as a spreadsheet gives them back: 001 as 1, 440012345678 as 4.40012E+11, Dana as dana."""

    def __init__(self, ids: Mapping[str, str]) -> None:
        """Raters' ids, by their pseudonyms."""
        self._exact = defaultdict[str, list[str]](list)
        self._alike = defaultdict[str | Decimal, list[str]](list)
        self._rounded = dict[str, list[str]]()
        for pseudonym, id in ids.items():
            self.add(pseudonym, id)

    def add(self, pseudonym: str, id: str) -> None:
        for spelling in {pseudonym, id}:
            self._exact[spelling].append(pseudonym)
            self._alike[_key(spelling)].append(pseudonym)

    def matches(self, typed: str) -> list[str]:
        """The pseudonyms of those who may be meant."""
        if typed in self._exact:
            return self._exact[typed]
        key = _key(typed)
        if key in self._alike or not isinstance(key, Decimal):
            return self._alike.get(key, [])
        if "e" in typed.lower():
            lost = key.adjusted() - max(len(key.as_tuple().digits) - 1, 2)
        else:
            lost = key.adjusted() + 1 - _DIGITS_KEPT
            if lost <= 0 or int(key) % 10**lost:
                return []
        if typed not in self._rounded:
            near = [other for other in self._alike if isinstance(other, Decimal) and abs(other - key) < 10**lost]
            self._rounded[typed] = [id for other in near for id in self._alike[other]]
        return self._rounded[typed]


def _key(id: str) -> str | Decimal:
    return Decimal(id.replace(",", ".")) if _NUMBER.fullmatch(id) else folded(id)
