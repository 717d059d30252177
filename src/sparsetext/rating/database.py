"""The ratings of a study, in SQLite. Nothing is ever deleted."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.rating.items import TYPICALITY, Item

DATABASE = "ratings.sqlite"
_FORMAT = 1
_TABLES = f"""
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE raters (id TEXT PRIMARY KEY, token TEXT UNIQUE, name TEXT NOT NULL, left_out INTEGER NOT NULL);
CREATE TABLE items (id TEXT PRIMARY KEY, task TEXT NOT NULL, prompt TEXT NOT NULL, texts TEXT NOT NULL);
CREATE TABLE deals (
    rater TEXT NOT NULL, position INTEGER NOT NULL, task TEXT NOT NULL, item TEXT NOT NULL, swapped INTEGER NOT NULL,
    expected TEXT, dealt_at REAL, answer TEXT, seconds REAL, PRIMARY KEY (rater, position)
);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Settings(NamedTuple):
    task: str = TYPICALITY
    prompts: int = 100
    ratings_per_item: int = 5
    items_per_rater: int = 50


class Rater(NamedTuple):
    id: str
    token: str | None  # one who came in a file has no link
    name: str = ""
    left_out: bool = False


class Deal(NamedTuple):
    """An item given to a rater. Its answer is in the item's own order, whichever way round it was shown."""

    rater: str
    position: int
    task: str
    item: str
    swapped: bool = False
    expected: str | None = None  # it is an attention check, which borrows the item's prompt
    dealt_at: float | None = None
    answer: str | None = None
    seconds: float | None = None


class Database:
    """Changes are on the disk at the end of a `transaction`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self.transaction = connection.execute, connection

    def settings(self) -> Settings:
        stored = dict(self._run("SELECT name, value FROM settings"))
        return Settings(**{name: stored[name] for name in Settings._fields if name in stored})

    def set(self, settings: Settings) -> None:
        for entry in settings._asdict().items():
            self._run("REPLACE INTO settings VALUES (?, ?)", entry)

    def secret(self, name: str) -> str:
        with self.transaction:
            self._run("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, secrets.token_urlsafe(18)))
        return str(self._run("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()[0])

    def raters(self) -> dict[str, Rater]:
        return {row[0]: Rater(*row) for row in self._run("SELECT * FROM raters ORDER BY rowid")}

    def rater_with(self, token: str) -> Rater | None:
        row = self._run("SELECT * FROM raters WHERE token = ?", (token,)).fetchone()
        return Rater(*row) if row else None

    def add_rater(self, rater: Rater) -> None:
        self._run("INSERT OR IGNORE INTO raters VALUES (?, ?, ?, ?)", rater)

    def leave_out(self, rater: str, left_out: bool) -> None:
        self._run("UPDATE raters SET left_out = ? WHERE id = ?", (left_out, rater))

    def deals(self, rater: str | None = None) -> list[Deal]:
        where, values = ("", ()) if rater is None else ("WHERE rater = ?", (rater,))
        return [Deal(*row) for row in self._run(f"SELECT * FROM deals {where} ORDER BY rater, position", values)]

    def put(self, deal: Deal) -> None:
        self._run("REPLACE INTO deals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", deal)

    def keep(self, item: Item) -> None:
        """So that an answer can still be read when the study has other texts."""
        self._run("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?)", (*item[:2], *map(json.dumps, item[2:])))

    def item(self, id: str) -> Item:
        task, prompt, texts = self._run("SELECT task, prompt, texts FROM items WHERE id = ?", (id,)).fetchone()
        return Item(id, task, json.loads(prompt), tuple(json.loads(texts)))


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    path = folder / DATABASE
    try:
        path.touch(0o600)  # it holds the links
        connection: Any = sqlite3.connect(path)
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            connection.executescript(_TABLES)
        elif version != _FORMAT:
            raise InputError(f"{path} has a format that this sparsetext does not know. Upgrade sparsetext.")
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"Cannot open {path}: {error}. Restore it from a copy, or move it away.") from error
    with closing(connection):
        yield Database(connection)
