"""Ratings that release 875cdeb stored. released.py made them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import sparsetext
from sparsetext import InputError
from sparsetext.common.cache import digest
from sparsetext.rating import database
from sparsetext.rating.items import Items
from sparsetext.studies.folder import read_result, read_samples
from tests.rating.running import code_on, rating, rows_of, texts_on


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("875cdeb.zip"), tmp_path)
    return tmp_path


def assert_same_figures(now, then):
    assert (now["tasks"], now["left_out"], now["unattached"]) == (then["tasks"], 1, 0)
    for row, was in zip(now["rows"], then["rows"], strict=True):
        figures = {key: value for key, value in was.items() if key not in ("intervals", "points")}
        assert {key: row[key] for key in figures} == pytest.approx(figures)
    assert then["rows"][1]["huse"] and then["rows"][1]["win_rate"]


def test_they_count_as_before_when_the_study_is_run_again(old):
    then = read_result(old / "out")["ratings"]
    assert_same_figures(sparsetext.study(old / "study.yaml", old / "out")["ratings"], then)


def test_the_result_that_holds_them_still_makes_a_page(cli, old):
    assert cli("report", old / "out", "--out", old / "page.html").status == 0
    assert "Raters find " in (old / "page.html").read_text(encoding="utf-8")


def test_links_codes_and_files_keep_working(old):
    seen, then = json.loads((old / "seen.json").read_text()), read_result(old / "out")["ratings"]
    with rating(old / "out") as site:
        assert (site.join.rpartition("/")[2], site.owner.rpartition("/")[2]) == (seen["join"], seen["owner"])
        codes = {row["name"]: row["code"] for row in site.sheet("raters") if row["name"]}
        assert codes == {name: ", ".join(rater["codes"]) for name, rater in seen["raters"].items()}
        pages = {name: site.web.get(site.root + rater["path"]) for name, rater in seen["raters"].items()}
        assert (code_on(pages["Ben"]), len(texts_on(pages["halfway"]))) == (codes["Ben"], 2)

        exported = rows_of((old / "ratings.csv").read_bytes())
        assert [row[:-1] for row in rows_of(site.file("ratings"))] == exported  # the code is new
        assert "Added 0 answers" in site.upload((old / "ratings.csv").read_bytes()).text
        site.web.get(f"{site.owner}/report").raise_for_status()
        assert_same_figures(read_result(old / "out")["ratings"], then)

        assert code_on(site.work(pages["halfway"]))
        own = [row for row in site.sheet() if row["name"] == "halfway"]
        prompts = {(row["context"][:2], row["context"].count("\n")) for row in own}
        assert len(own) == len(prompts) > 15  # none came twice, in either form
        earlier_item = rows_of((old / "items.csv").read_bytes())[1][0]
        assert "Added 1 answer" in site.upload(f"item,rater,answer\n{earlier_item},late,3\n").text
        site.ask(ratings_per_item=2)
        assert "No more are needed" in site.overview()


def test_todays_items_keep_their_ids(old):
    """Stored ratings depend on them. To show texts in another form, keep this one as format_1.py keeps its own."""
    items = Items(read_result(old / "out"), read_samples(old / "out"))
    assert digest(sorted(id for id in items.by_id if not items.is_earlier(id)))[:12] == "9ae5579fa4f8"


def test_a_migration_that_fails_changes_nothing(old, monkeypatch):
    def content():
        with closing(sqlite3.connect(old / "out/ratings.sqlite")) as connection:
            return list(connection.iterdump()), connection.execute("PRAGMA user_version").fetchone()

    before = content()
    monkeypatch.setattr(database, "_FROM_FORMAT_1", database._FROM_FORMAT_1 + "DROP TABLE missing;")
    with pytest.raises(InputError, match="Cannot open"), database.open_database(old / "out"):
        pass
    assert content() == before


def test_a_newer_or_damaged_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "ratings.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 3").connection.close()
    for content, message in (path.read_bytes(), "Upgrade"), (b"not a database" * 99, "Cannot open"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message), database.open_database(tmp_path):
            pass
        assert path.read_bytes() == content
