"""The ratings of a study, in two SQLite files behind one connection. No answer is ever deleted.

The public file lies in the study's folder, and knows raters by random pseudonyms alone. The private one holds every
secret. Its rows count only where a public row points at them, so copies of a folder can share it.

`entries` logs what files said and what the owner decided. Imported answers in `assignments`, and every `left_out` and
`rejected`, follow from that log.
"""

import json
import re
import secrets
import sqlite3
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator
from pydantic_core import PydanticCustomError

from sparsetext.rating.ids import folded
from sparsetext.rating.items import MOST_PROMPTS, TYPICALITY, Item, Task

PUBLIC_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE items (id TEXT PRIMARY KEY, task TEXT NOT NULL, prompt TEXT NOT NULL, texts TEXT NOT NULL);
CREATE TABLE raters (id TEXT PRIMARY KEY, left_out INTEGER NOT NULL, rejected INTEGER NOT NULL, task TEXT);
CREATE TABLE assignments (
    rater TEXT NOT NULL, position INTEGER NOT NULL, task TEXT NOT NULL, item TEXT NOT NULL, swapped INTEGER NOT NULL,
    expected TEXT, assigned_at REAL, answer TEXT, seconds REAL, session INTEGER, rejected INTEGER NOT NULL,
    PRIMARY KEY (rater, position)
);
CREATE TABLE finishes (rater TEXT NOT NULL, task TEXT NOT NULL, PRIMARY KEY (rater, task));
"""
LOG_TABLES = """
CREATE TABLE imports (id TEXT PRIMARY KEY, time REAL, taken_back INTEGER NOT NULL);
CREATE TABLE entries (
    source TEXT, rater TEXT NOT NULL, stored_at REAL NOT NULL, item TEXT NOT NULL, answer TEXT, seconds REAL,
    decision TEXT, decided_at REAL
);
CREATE INDEX entries_by_rater ON entries (rater);
CREATE INDEX entries_by_source ON entries (source);
"""
PRIVATE_TABLES = """
CREATE TABLE IF NOT EXISTS keys (name TEXT PRIMARY KEY, key TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS platforms (id TEXT PRIMARY KEY, completion_code TEXT NOT NULL, return_url TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS people (id TEXT PRIMARY KEY, worker TEXT NOT NULL, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS files (id TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sessions (id INTEGER PRIMARY KEY AUTOINCREMENT, token TEXT UNIQUE, rater TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS codes (rater TEXT, task TEXT, code TEXT, return_url TEXT, PRIMARY KEY (rater, task));
"""
_RATERS = "SELECT id, worker, ifnull(name, ''), left_out, rejected, task FROM raters LEFT JOIN people USING (id)"
_FINISHES = "SELECT rater, task, ifnull(code, '(lost)'), return_url FROM finishes LEFT JOIN codes USING (rater, task)"
_IMPORTS = """
SELECT id, name, time, taken_back, count(answer), count(decision)
FROM imports JOIN entries ON source = id LEFT JOIN files USING (id) GROUP BY id ORDER BY imports.rowid DESC
"""
_PLATFORM_SETTINGS = "completion_code", "return_url"
Decision = Literal["rejected", "approved", "left out", "taken in"]


class Settings(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    """What raters are asked. These fields make the owner's form and its checks."""

    task: Task = Field(default=TYPICALITY, title="Task")
    prompts: int = Field(default=100, ge=1, le=MOST_PROMPTS, title="Prompts")
    ratings_per_item: int = Field(default=5, ge=1, le=1000, title="Ratings per item")
    items_per_rater: int = Field(default=50, ge=1, le=1000, title="Items per rater")
    completion_code: str = Field(default="", max_length=100, title="A platform's completion code")
    return_url: str = Field(default="", max_length=1000, title="A platform's return address")

    @field_validator("return_url")
    @classmethod
    def _is_a_web_address(cls, url: str) -> str:
        if url and not re.fullmatch(r"(?i)https?://[^\s/]\S*", url):
            raise PydanticCustomError("url", "It must start with https:// and have no spaces")
        return url


class Rater(NamedTuple):
    id: str  # the pseudonym
    worker: str | None = ""  # their id on a platform, if they have one. None if the private file does not know them
    name: str = ""
    left_out: bool = False  # by the owner
    rejected: bool = False  # on a platform
    task: str | None = None  # whose instructions they read last. None until they start on our pages

    @property
    def counts(self) -> bool:
        return not (self.left_out or self.rejected)

    @property
    def label(self) -> str:
        """What the owner knows them by."""
        return self.worker or self.id

    @property
    def known_as(self) -> str:
        """A typed name may be a worker's id, so it stands for one person too."""
        return self.worker or self.name or self.id


def new_rater(worker: str, name: str = "") -> Rater:
    return Rater("r" + secrets.token_hex(6)[1:], worker, name)


class Session(NamedTuple):
    id: int
    token: str  # in the address of each of the rater's pages
    rater: Rater


class Assignment(NamedTuple):
    """An item given to a rater. Its answer is in the item's own order, whichever way round it was shown."""

    rater: str
    position: int
    task: str
    item: str
    swapped: bool = False
    expected: str | None = None  # it is an attention check, which borrows the item's prompt
    assigned_at: float | None = None  # one that came in a file has no time
    answer: str | None = None
    seconds: float | None = None
    session: int | None = None  # in which it was answered. No other shows the answer
    rejected: bool = False

    @property
    def is_rating(self) -> bool:
        return bool(self.answer) and not self.expected and not self.rejected


class Finish(NamedTuple):
    rater: str
    task: str
    code: str
    return_url: str | None


class Entry(NamedTuple):
    """An imported answer, a decision on it, or a decision on the rater."""

    source: str | None  # the import. None for the owner
    rater: str
    stored_at: float
    item: str = ""
    answer: str | None = None
    seconds: float | None = None
    decision: Decision | None = None
    decided_at: float | None = None  # on the platform


class Import(NamedTuple):
    id: str
    name: str | None  # of the file, if the private file knows it
    time: float | None  # None for all that came before format 4, which are one import
    taken_back: bool
    answers: int
    decisions: int


class Snapshot(NamedTuple):
    settings: Settings
    raters: dict[str, Rater]  # who have started or have answers
    assignments: list[Assignment]
    finishes: list[Finish]

    def ratings(self) -> list[Assignment]:
        """The answers that count."""
        return [each for each in self.assignments if each.is_rating and self.raters[each.rater].counts]


class Database:
    """Changes are on the disk at the end of a `transaction`."""

    def __init__(self, connection: sqlite3.Connection, private_folder: str) -> None:
        self._run = connection.execute
        self.transaction = connection
        self.private_folder = private_folder

    def snapshot(self) -> Snapshot:
        settings = dict(self._run("SELECT name, value FROM settings"))
        for _, *values in self._run("SELECT * FROM platforms WHERE id = ?", (settings.get("platform"),)):
            settings.update(zip(_PLATFORM_SETTINGS, values, strict=True))
        assignments = [Assignment(*row) for row in self._run("SELECT * FROM assignments ORDER BY rater, position")]
        with_work = {each.rater for each in assignments}
        return Snapshot(
            Settings.model_construct(**settings),
            {id: rater for id, rater in self.raters().items() if rater.task or id in with_work},
            assignments,
            [Finish(*row) for row in self._run(f"{_FINISHES} ORDER BY finishes.rowid")],
        )

    def put_settings(self, settings: Settings) -> None:
        public = settings.model_dump() | {"platform": secrets.token_hex(8)}
        self._run("INSERT INTO platforms VALUES (?, ?, ?)", (public["platform"], *map(public.pop, _PLATFORM_SETTINGS)))
        for entry in public.items():
            self._run("REPLACE INTO settings VALUES (?, ?)", entry)

    def key(self, name: str, first: str | None = None) -> str:
        """Of the link called "owner" or "invitation". It is made on first use."""
        self._run("INSERT OR IGNORE INTO keys VALUES (?, ?)", (name, first or secrets.token_urlsafe(18)))
        return str(self._run("SELECT key FROM keys WHERE name = ?", (name,)).fetchone()[0])

    def forget_keys(self) -> None:
        self._run("DELETE FROM keys")

    def rater(self, id: str) -> Rater | None:
        row = self._run(f"{_RATERS} WHERE id = ?", (id,)).fetchone()
        return Rater(*row) if row else None

    def raters(self) -> dict[str, Rater]:
        """Also those of whom there is only a decision."""
        return {row[0]: Rater(*row) for row in self._run(f"{_RATERS} ORDER BY raters.rowid")}

    def worker(self, id: str) -> Rater | None:
        """Who came with this id or typed it, in any letter case."""
        named = (rater for rater in self.raters().values() if rater.worker or rater.name)
        alike = [rater for rater in named if folded(rater.known_as) == folded(id)]
        return min(alike, key=lambda rater: rater.worker != id, default=None)

    def put_rater(self, rater: Rater) -> None:
        if rater.worker is not None:
            self._run("INSERT OR IGNORE INTO people VALUES (?, ?, ?)", (rater.id, rater.worker, rater.name))
        self._run(
            "INSERT INTO raters VALUES (:id, :left_out, :rejected, :task) "
            "ON CONFLICT (id) DO UPDATE SET left_out = :left_out, rejected = :rejected, task = :task",
            rater._asdict(),
        )

    def session(self, token: str) -> Session | None:
        row = self._run("SELECT id, rater FROM sessions WHERE token = ?", (token,)).fetchone()
        rater = self.rater(row[1]) if row else None
        return Session(row[0], token, rater) if rater else None

    def add_session(self, token: str, rater: Rater) -> Session:
        cursor = self._run("REPLACE INTO sessions VALUES (NULL, ?, ?)", (token, rater.id))
        return Session(cursor.lastrowid or 0, token, rater)

    def end_sessions(self, rater: str | None = None) -> None:
        """One rater's, or everybody's."""
        self._run("DELETE FROM sessions WHERE rater = ifnull(?, rater)", (rater,))

    def assignments(self, rater: str) -> list[Assignment]:
        rows = self._run("SELECT * FROM assignments WHERE rater = ? ORDER BY position", (rater,))
        return [Assignment(*row) for row in rows]

    def put_assignment(self, assignment: Assignment) -> None:
        self._run("REPLACE INTO assignments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", assignment)

    def remove_assignment(self, assignment: Assignment) -> None:
        self._run("DELETE FROM assignments WHERE rater = ? AND position = ?", (assignment.rater, assignment.position))

    def entries(self, rater: str) -> list[Entry]:
        """Oldest first, without those of imports that were taken back."""
        query = "SELECT entries.* FROM entries LEFT JOIN imports ON source = id WHERE rater = ? AND taken_back IS NOT 1"
        return [Entry(*row) for row in self._run(f"{query} ORDER BY entries.rowid", (rater,))]

    def add_entry(self, entry: Entry) -> None:
        self._run("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entry)

    def imports(self) -> list[Import]:
        return [Import(*row) for row in self._run(_IMPORTS)]

    def add_import(self, id: str, name: str, time: float) -> None:
        self._run("INSERT INTO files VALUES (?, ?)", (id, name))
        self._run("INSERT INTO imports VALUES (?, ?, 0)", (id, time))

    def mark_import(self, id: str, is_taken_back: bool) -> None:
        self._run("UPDATE imports SET taken_back = ? WHERE id = ?", (is_taken_back, id))

    def raters_in(self, source: str) -> list[str]:
        return [id for (id,) in self._run("SELECT DISTINCT rater FROM entries WHERE source = ?", (source,))]

    def finishes(self, rater: str) -> list[Finish]:
        return [Finish(*row) for row in self._run(f"{_FINISHES} WHERE rater = ? ORDER BY finishes.rowid", (rater,))]

    def add_finish(self, finish: Finish) -> None:
        """The first of a task stays."""
        if self._run("INSERT OR IGNORE INTO finishes VALUES (?, ?)", (finish.rater, finish.task)).rowcount:
            self._run("INSERT OR IGNORE INTO codes VALUES (?, ?, ?, ?)", finish)

    def add_item(self, item: Item) -> None:
        """So that an answer can still be read when the study has other texts."""
        row = item.id, item.task, json.dumps(item.prompt), json.dumps(item.texts)
        self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", row)

    def item(self, id: str) -> Item:
        task, prompt, texts = self._run("SELECT task, prompt, texts FROM items WHERE id = ?", (id,)).fetchone()
        return Item(id, task, json.loads(prompt), tuple(json.loads(texts)))
