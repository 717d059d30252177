"""The ratings of a study, in SQLite. Nothing is ever deleted."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.common.cache import digest
from sparsetext.rating.items import Item
from sparsetext.rating.settings import Settings
from sparsetext.studies.folder import RATINGS

_FORMAT = 2
_TABLES = f"""
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS items (id TEXT PRIMARY KEY, task TEXT NOT NULL, prompt TEXT NOT NULL, texts TEXT NOT NULL);
CREATE TABLE raters (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, left_out INTEGER NOT NULL, rejected INTEGER NOT NULL, task TEXT
);
CREATE INDEX raters_in_any_case ON raters (id COLLATE NOCASE);
CREATE TABLE tokens (token TEXT PRIMARY KEY, rater TEXT NOT NULL);
CREATE TABLE assignments (
    rater TEXT NOT NULL, position INTEGER NOT NULL, task TEXT NOT NULL, item TEXT NOT NULL, swapped INTEGER NOT NULL,
    expected TEXT, assigned_at REAL, answer TEXT, seconds REAL, token TEXT, rejected INTEGER NOT NULL,
    PRIMARY KEY (rater, position)
);
CREATE TABLE finishes (
    rater TEXT NOT NULL, task TEXT NOT NULL, code TEXT NOT NULL, return_url TEXT NOT NULL, PRIMARY KEY (rater, task)
);
PRAGMA user_version = {_FORMAT};
"""
# Format 1 stored no finishing. But it gave out the next item the moment an answer came, so a rater whose answer was
# not followed by one had reached the last page, and seen a code made from their token.
_FROM_FORMAT_1 = f"""
ALTER TABLE raters RENAME TO earlier;
{_TABLES}
INSERT INTO raters SELECT id, name, left_out, 0,
    (SELECT task FROM deals WHERE rater = id AND dealt_at ORDER BY position DESC) FROM earlier ORDER BY rowid;
INSERT INTO tokens SELECT token, id FROM earlier WHERE token NOT NULL;
INSERT INTO assignments SELECT deals.*, iif(dealt_at AND answer NOT NULL, token, NULL), 0
    FROM deals JOIN earlier ON rater = id;
INSERT OR IGNORE INTO finishes SELECT rater, task, earlier_code(token, task), '' FROM assignments AS answered
    WHERE token NOT NULL AND NOT EXISTS (
        SELECT 1 FROM deals WHERE rater = answered.rater AND position > answered.position
        AND dealt_at < answered.assigned_at + answered.seconds + 1
    );
DROP TABLE deals;
DROP TABLE earlier;
"""


class Rater(NamedTuple):
    id: str  # a platform's, where there is one
    name: str = ""
    left_out: bool = False  # by the owner
    rejected: bool = False  # on a platform
    task: str | None = None  # whose instructions they read last

    @property
    def counts(self) -> bool:
        return not (self.left_out or self.rejected)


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
    token: str | None = None  # of the address at which it was answered. No other shows the answer
    rejected: bool = False

    @property
    def is_rating(self) -> bool:
        return bool(self.answer) and not self.expected and not self.rejected


class Finish(NamedTuple):
    rater: str
    task: str
    code: str
    return_url: str


class Snapshot(NamedTuple):
    settings: Settings
    raters: dict[str, Rater]
    assignments: list[Assignment]
    finishes: list[Finish]

    def ratings(self) -> list[Assignment]:
        """The answers that count."""
        return [each for each in self.assignments if each.is_rating and self.raters[each.rater].counts]


class Database:
    """Changes are on the disk at the end of a `transaction`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self.transaction = connection.execute, connection

    def snapshot(self) -> Snapshot:
        stored = dict(self._run("SELECT name, value FROM settings"))
        return Snapshot(
            Settings.model_construct(**{name: stored[name] for name in Settings.model_fields if name in stored}),
            {row[0]: Rater(*row) for row in self._run("SELECT * FROM raters ORDER BY rowid")},
            [Assignment(*row) for row in self._run("SELECT * FROM assignments ORDER BY rater, position")],
            [Finish(*row) for row in self._run("SELECT * FROM finishes ORDER BY rowid")],
        )

    def set(self, settings: Settings) -> None:
        for entry in settings.model_dump().items():
            self._run("REPLACE INTO settings VALUES (?, ?)", entry)

    def secret(self, name: str) -> str:
        with self.transaction:
            self._run("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, secrets.token_urlsafe(18)))
        return str(self._run("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()[0])

    def rater(self, id: str) -> Rater | None:
        """In any letter case."""
        row = self._run("SELECT * FROM raters WHERE id = ? COLLATE NOCASE ORDER BY id != ?", (id, id)).fetchone()
        return Rater(*row) if row else None

    def rater_with(self, token: str) -> Rater | None:
        row = self._run("SELECT raters.* FROM tokens JOIN raters ON rater = id WHERE token = ?", (token,)).fetchone()
        return Rater(*row) if row else None

    def put_rater(self, rater: Rater) -> None:
        changed = ", ".join(f"{name} = excluded.{name}" for name in Rater._fields[1:])
        self._run(f"INSERT INTO raters VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET {changed}", rater)

    def add_token(self, token: str, rater: str) -> None:
        self._run("INSERT OR IGNORE INTO tokens VALUES (?, ?)", (token, rater))

    def assignments(self, rater: str) -> list[Assignment]:
        rows = self._run("SELECT * FROM assignments WHERE rater = ? ORDER BY position", (rater,))
        return list(map(Assignment._make, rows))

    def put(self, assignment: Assignment) -> None:
        self._run("REPLACE INTO assignments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", assignment)

    def finishes(self, rater: str) -> list[Finish]:
        return [Finish(*row) for row in self._run("SELECT * FROM finishes WHERE rater = ? ORDER BY rowid", (rater,))]

    def add_finish(self, finish: Finish) -> None:
        """The first of a task stays."""
        self._run("INSERT OR IGNORE INTO finishes VALUES (?, ?, ?, ?)", finish)

    def keep(self, item: Item) -> None:
        """So that an answer can still be read when the study has other texts."""
        self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", (*item[:2], *map(json.dumps, item[2:])))

    def item(self, id: str) -> Item:
        task, prompt, texts = self._run("SELECT task, prompt, texts FROM items WHERE id = ?", (id,)).fetchone()
        return Item(id, task, json.loads(prompt), tuple(json.loads(texts)))


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    path = folder / RATINGS
    try:
        path.touch(0o600)  # it holds the links
        connection = sqlite3.connect(path)
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"Cannot open {path}: {error}. Check that you may write to it.") from error
    with closing(connection):
        try:
            _bring_up_to_date(connection, path)
        except sqlite3.Error as error:
            raise InputError(f"Cannot open {path}: {error}. Restore it from a copy, or move it away.") from error
        yield Database(connection)


def _bring_up_to_date(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        connection.executescript(f"BEGIN; {_TABLES} COMMIT;")
    elif version == 1:
        connection.create_function("earlier_code", 2, lambda token, task: digest(token, task)[:8].upper())
        connection.executescript(f"BEGIN; {_FROM_FORMAT_1} COMMIT;")
    elif version != _FORMAT:
        raise InputError(f"{path} has a format that this sparsetext does not know. Upgrade sparsetext.")
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
