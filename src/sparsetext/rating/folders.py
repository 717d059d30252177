"""Opening a study's ratings: the public file in its folder, the private one in the user's, and older formats."""

import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

from platformdirs import user_state_path

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError, require_extra
from sparsetext.common.folders import STAGING
from sparsetext.common.terminal import logger
from sparsetext.rating.database import (
    LOG_TABLES,
    PRIVATE_TABLES,
    PUBLIC_TABLES,
    Assignment,
    Database,
    Finish,
    Settings,
    new_rater,
)
from sparsetext.rating.items import Items
from sparsetext.rating.metrics import tally_ratings
from sparsetext.studies.folder import RATINGS
from sparsetext.studies.result import Ratings, Result

_FORMAT = 4
# Temporary tables hide those of the file. Format 1 stored no finishing. But it gave out the next item the moment an
# answer came, so a rater whose answer was not followed by one had seen the last page, and a code made from their token.
_FORMAT_1_AS_2 = """
CREATE TEMP TABLE tokens AS SELECT token, id AS rater FROM raters WHERE token NOT NULL;
CREATE TEMP TABLE assignments AS SELECT deals.*, iif(dealt_at AND answer NOT NULL, token, NULL) AS token, 0
    FROM deals JOIN raters ON rater = id;
CREATE TEMP TABLE finishes AS SELECT rater, task, code_in_format_1(token, task), '' FROM assignments AS answered
    WHERE token NOT NULL AND NOT EXISTS (
        SELECT 1 FROM deals WHERE rater = answered.rater AND position > answered.position
        AND dealt_at < answered.dealt_at + answered.seconds + 1
    );
CREATE TEMP TABLE raters AS SELECT id, name, left_out, 0,
    (SELECT task FROM deals WHERE rater = id AND dealt_at ORDER BY position DESC) FROM main.raters ORDER BY rowid;
"""
# Format 3 kept no log. All that files had added becomes one import, and who was left out the owner's decision.
_FORMAT_3_TO_4 = f"""
BEGIN;
{LOG_TABLES}
INSERT INTO imports VALUES ('earlier', NULL, 0);
INSERT INTO entries SELECT 'earlier', rater, 0, item, answer, seconds, iif(rejected, 'rejected', NULL), NULL
    FROM assignments WHERE answer NOT NULL AND expected IS NULL AND (session IS NULL OR rejected);
INSERT INTO entries SELECT 'earlier', id, 0, '', NULL, NULL, 'rejected', NULL FROM raters WHERE rejected;
INSERT INTO entries SELECT NULL, id, 0, '', NULL, NULL, 'left out', NULL FROM raters WHERE left_out;
PRAGMA user_version = 4;
COMMIT;
"""


@contextmanager
def open_database(folder: Path, with_secrets: bool = True) -> Iterator[Database]:
    """The caller must be the folder's sole writer. Without secrets, it sees what anyone with the folder sees."""
    path = folder / RATINGS
    try:
        _upgrade(path)
        database = _connect(path, with_secrets)
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"Cannot open {path}: {error}. Check that you may write there, or restore a copy.") from error
    with closing(database.transaction):
        yield database


def check_stored_ratings(folder: Path) -> None:
    """Before a study's work, so that it cannot fail after it. This moves an old folder's secrets out of it."""
    if (folder / RATINGS).exists() or (folder / f"{RATINGS}-wal").exists():
        from sparsetext.common import ranks  # it loads PyTorch, which `rate` does without

        require_extra("rate", "A study with ratings", "krippendorff")
        with ranks.on_the_first(open_database(folder, with_secrets=False)):
            pass


def stored_ratings(folder: Path, result: Result) -> Ratings | None:
    if not (folder / RATINGS).exists():
        return None
    with open_database(folder, with_secrets=False) as database:
        return tally_ratings(Items(result), database.snapshot())


def _connect(path: Path, with_secrets: bool) -> Database:
    with closing(sqlite3.connect(path)) as public:
        study = dict(public.execute("SELECT name, value FROM settings")).get("study")
    # The hash keeps a stranger's file from choosing a path.
    private_folder = user_state_path("sparsetext", appauthor=False) / "ratings" / digest(study)[:20]
    private_file = private_folder / "private.sqlite"
    if with_secrets:
        if private_folder.resolve().is_relative_to(path.parent.resolve()):
            raise InputError(f"The secrets in {private_folder} would lie inside the study. Give the study a subfolder.")
        private_folder.mkdir(parents=True, exist_ok=True)
        private_folder.chmod(0o700)
        private_file.touch()
        private_file.chmod(0o600)
    # SQLite commits its main file first, so a kill leaves no public row without its private one.
    connection = sqlite3.connect(private_file if with_secrets else ":memory:")
    connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN; {PRIVATE_TABLES} COMMIT;")
    connection.execute("ATTACH ? AS public", (str(path),))
    connection.executescript("PRAGMA public.journal_mode = WAL; PRAGMA public.synchronous = FULL")
    return Database(connection, str(private_folder))


def _upgrade(path: Path) -> None:
    if not path.exists() and Path(f"{path}-wal").exists():
        raise InputError(f"{path} is gone, but its -wal file holds ratings. Bring it back, or move that away.")
    with closing(sqlite3.connect(path)) as stored:
        (version,) = stored.execute("PRAGMA user_version").fetchone()
        is_empty = not stored.execute("SELECT 1 FROM sqlite_master").fetchone()
    if not (1 <= version <= _FORMAT or (is_empty and not version)):
        raise InputError(f"{path} has a format that this sparsetext does not know. Upgrade sparsetext.")
    if version < 3:
        _replace_with_format_3(path, version)
    if version < 4:
        with closing(sqlite3.connect(path)) as stored:
            stored.executescript(_FORMAT_3_TO_4)


def _replace_with_format_3(path: Path, version: int) -> None:
    """A new file, which no secret has ever touched, replaces the old one in a single step."""
    with closing(sqlite3.connect(path)) as old:
        old.execute("PRAGMA journal_mode = DELETE")  # which takes in the -wal file, and removes it
        staged = path.with_name(f".{path.name}{STAGING}")
        staged.unlink(missing_ok=True)  # SQLite discards the -wal file of an empty database
        with closing(sqlite3.connect(staged)) as public, public:
            public.executescript(f"BEGIN; {PUBLIC_TABLES} PRAGMA user_version = 3;")
            public.execute("INSERT INTO settings VALUES ('study', ?)", (secrets.token_hex(16),))
        if version == 1:
            old.create_function("code_in_format_1", 2, lambda token, task: digest(token, task)[:8].upper())
            old.executescript(_FORMAT_1_AS_2)
        if version:
            new = _connect(staged, with_secrets=True)
            with closing(new.transaction):
                with new.transaction:
                    _copy_format_2(old, new)
                # Closing would do this too, but would say nothing of a full disk.
                new.transaction.execute("PRAGMA public.journal_mode = DELETE")
            logger.info("This study's links, codes and workers' ids move to %s.", new.private_folder)
    staged.replace(path)


def _copy_format_2(old: sqlite3.Connection, new: Database) -> None:
    settings = dict(old.execute("SELECT name, value FROM settings"))
    new.put_settings(Settings.model_construct(**settings))
    for name in "owner", "invitation":
        new.key(name, first=settings.get(name))
    new.transaction.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", old.execute("SELECT * FROM items"))

    tokens = dict(old.execute("SELECT token, rater FROM tokens"))
    pseudonyms = {f"r{digest(token)[:11]}" for token in tokens}  # of those who came with no worker's id
    raters = {}
    for id, name, left_out, rejected, task in old.execute("SELECT * FROM raters ORDER BY rowid"):
        rater = new_rater("", name)._replace(id=id) if id in pseudonyms else new_rater(id, name)
        raters[id] = rater._replace(left_out=left_out, rejected=rejected, task=task)
        new.put_rater(raters[id])
    sessions = {token: new.add_session(token, raters[id]).id for token, id in tokens.items()}
    for id, *finish in old.execute("SELECT * FROM finishes ORDER BY rowid"):
        new.add_finish(Finish(raters[id].id, *finish))

    assignments = defaultdict[str, list[Assignment]](list)
    for id, *columns, token, rejected in old.execute("SELECT * FROM assignments ORDER BY position"):
        assignments[id].append(Assignment._make([raters[id].id, *columns, sessions.get(token), rejected]))
    for id, rater in raters.items():
        answered_here = [each for each in assignments[id] if each.session and rater.worker]
        moved = {each.position: each for each in _with_checks_first(answered_here)}
        for assignment in assignments[id]:
            new.put_assignment(moved.get(assignment.position, assignment))


def _with_checks_first(answered: list[Assignment]) -> Iterator[Assignment]:
    """Format 2 placed attention checks by a hash of the worker's id, so their places and times would confirm a guess.

    The other answers keep their order, and each keeps the time that passed until the next.
    """
    starts = [each.assigned_at or 0.0 for each in answered]
    durations = [after - before for before, after in pairwise(starts)] + [each.seconds or 0 for each in answered[-1:]]
    checks_first = sorted(zip(answered, durations, strict=True), key=lambda pair: not pair[0].expected)
    clock = min(starts, default=0.0)
    for place, (assignment, duration) in zip(answered, checks_first, strict=True):
        yield assignment._replace(position=place.position, assigned_at=clock)
        clock += duration
