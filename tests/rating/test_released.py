"""Ratings that 875cdeb, 228687f and 482dc9d stored, in formats 1, 2 and 3. released.py made them."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

import sparsetext
from sparsetext import InputError
from sparsetext.common.cache import digest
from sparsetext.rating import folders, items
from sparsetext.studies import folder as stored
from tests import forked
from tests.rating.running import code_on, rating, rows_of, secrets_in, texts_on
from tests.studies.bare import read_result

IDS = "a0aebf96d7b3", "9ae5579fa4f8", "bdcbad5567e5"


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("875cdeb.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def killed(tmp_path):
    """Format 2, with its last answers in the -wal file."""
    shutil.unpack_archive(Path(__file__).with_name("228687f.zip"), tmp_path)
    return tmp_path


def secrets_of(release):
    seen = json.loads((release / "seen.json").read_text())
    secrets = [seen["join"], seen["owner"], *seen.get("platform", [])]
    for rater in seen["raters"].values():
        secrets += [rater["path"].split("/")[2], rater.get("code"), *rater.get("codes", [])]
    if (release / "raters.csv").exists():
        for id, name, *_ in rows_of((release / "raters.csv").read_bytes())[1:]:
            secrets += [name, "WORKER" in id.upper() and id]
    else:
        secrets += ["careless", "halfway"]
    return list(filter(None, secrets))


def assert_same_metrics(now, then):
    assert (now["tasks"], now["left_out"], now["unattached"]) == (then["tasks"], 1, 0)
    for row, was in zip(now["rows"], then["rows"], strict=True):
        metrics = {key: value for key, value in was.items() if key not in ("intervals", "points")}
        assert {key: row[key] for key in metrics} == pytest.approx(metrics)
    assert then["rows"][1]["huse"] and then["rows"][1]["win_rate"]


def test_they_count_as_before_when_the_study_is_run_again(old):
    then = read_result(old / "out")["ratings"]
    assert_same_metrics(sparsetext.study(old / "study.yaml", old / "out")["ratings"], then)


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
        assert_same_metrics(read_result(old / "out")["ratings"], then)

        assert code_on(site.work(pages["halfway"]))
        own = [row for row in site.sheet() if row["name"] == "halfway"]
        prompts = {(row["context"][:2], row["context"].count("\n")) for row in own}
        assert len(own) == len(prompts) > 15  # none came twice, in either form
        earlier_item = rows_of((old / "items.csv").read_bytes())[1][0]
        assert "Added 1 answer" in site.upload(f"item,rater,answer\n{earlier_item},late,3\n").text
        site.ask(ratings_per_item=2)
        assert "No more are needed" in site.overview()


def test_items_keep_their_ids_in_every_form(old, monkeypatch):
    """Stored ratings depend on them. To show texts in another form, keep this one in earlier_forms.py."""
    result = stored.read_result(old / "out")
    for form, ids in zip((items.FORM, *items.EARLIER_FORMS), IDS, strict=True):
        monkeypatch.setattr(items, "FORM", form)
        monkeypatch.setattr(items, "EARLIER_FORMS", ())
        assert digest(sorted(items.Items(result).by_id))[:12] == ids


def test_format_3_opens_whole_and_its_imports_can_be_taken_back(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("482dc9d.zip"), tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    then = read_result(tmp_path / "out")["ratings"]
    with rating(tmp_path / "out") as site:
        assert site.owner.endswith(json.loads((tmp_path / "seen.json").read_text())["owner"])
        assert "Added 0 answers" in site.upload((tmp_path / "ratings.csv").read_bytes(), "ours.csv").text
        site.take_back("ours.csv")
        assert site.file("ratings") == (tmp_path / "ratings.csv").read_bytes()
        assert [row[:-2] for row in rows_of(site.file("raters"))] == rows_of((tmp_path / "raters.csv").read_bytes())
        assert "No more are needed" in site.overview()  # though other prompts would be drawn today
        site.web.get(f"{site.owner}/report").raise_for_status()
        now = read_result(tmp_path / "out")["ratings"]
        assert (now["tasks"], now["left_out"], now["unattached"]) == (then["tasks"], 2, 0)
        assert [row["rating"] for row in now["rows"]] == [row["rating"] for row in then["rows"]]
        assert now["rows"][1]["win_rate"] == then["rows"][1]["win_rate"] > 0
        site.take_back("All files before the upgrade")
        left_out = {row["name"] or row["rater"]: row["left_out"] for row in site.sheet("raters")}
        assert left_out == {"careless": "1"} | dict.fromkeys(["rejected", "Ann", "Ben", "Cy", "Di"], "0")


def test_a_migration_that_fails_changes_nothing(old, monkeypatch):
    def content():
        with closing(sqlite3.connect(old / "out/ratings.sqlite")) as connection:
            return list(connection.iterdump()), connection.execute("PRAGMA user_version").fetchone()

    before = content()
    monkeypatch.setattr(folders, "_FORMAT_1_AS_2", folders._FORMAT_1_AS_2 + "DROP TABLE missing;")
    with pytest.raises(InputError, match="Cannot open"), folders.open_database(old / "out"):
        pass
    assert content() == before


def test_a_newer_or_damaged_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "ratings.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 5").connection.close()
    for content, message in (path.read_bytes(), "Upgrade"), (b"not a database" * 99, "Cannot open"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=message), folders.open_database(tmp_path):
            pass
        assert path.read_bytes() == content


@pytest.mark.parametrize("release", ["old", "killed"])
def test_running_the_study_again_leaves_no_secret_in_its_folder(release, request):
    release = request.getfixturevalue(release)
    folder, secrets = release / "out", secrets_of(release)
    then = read_result(folder)["ratings"]
    assert len(secrets_in(folder, secrets)) >= 11
    now = sparsetext.study(release / "study.yaml", folder)["ratings"]
    assert secrets_in(folder, secrets) == []
    assert now["tasks"] == then["tasks"]
    assert [row["rating"] for row in now["rows"]] == pytest.approx([row["rating"] for row in then["rows"]])


def test_format_2_keeps_its_links_sessions_codes_and_metrics(killed):
    seen, folder = json.loads((killed / "seen.json").read_text()), killed / "out"
    then = read_result(folder)["ratings"]
    with rating(folder) as site:
        assert secrets_in(folder, secrets_of(killed)) == []
        assert (site.join.rpartition("/")[2], site.owner.rpartition("/")[2]) == (seen["join"], seen["owner"])
        assert site.file("ratings") == (killed / "ratings.csv").read_bytes()
        assert [row[:-3] for row in rows_of(site.file("raters"))] == rows_of((killed / "raters.csv").read_bytes())
        assert "Added 0 answers" in site.upload((killed / "ratings.csv").read_bytes()).text
        site.web.get(f"{site.owner}/report").raise_for_status()
        now = read_result(folder)["ratings"]
        for row, was in zip(now["rows"], then["rows"], strict=True):
            assert row["intervals"] == {key: pytest.approx(bounds) for key, bounds in was["intervals"].items()}

        pages = {label: site.web.get(site.root + rater["path"]) for label, rater in seen["raters"].items()}
        assert {label: code_on(page) for label, page in pages.items()} == {
            label: rater["code"] for label, rater in seen["raters"].items()
        }
        link = f"{site.join}?workerId=A1FINISHEDWORKER"
        assert site.web.get(link).status_code == 403
        cookie = {"Cookie": f"rater={pages['finished'].url.path.split('/')[2]}"}  # as that release set it
        assert code_on(site.web.get(link, headers=cookie)) == code_on(pages["finished"])
        assert code_on(site.web.get(site.join, headers=cookie)) is None
        assert pages["halfway"].url.path.rpartition("/")[2] == pages["in a second browser"].url.path.rpartition("/")[2]
        assert code_on(site.work(pages["halfway"])) == "SECONDCODE88"
    assert secrets_in(folder, secrets_of(killed)) == []


def test_the_places_of_attention_checks_no_longer_confirm_a_guess_at_an_id(killed):
    worker, query = "A1FINISHEDWORKER", "SELECT position FROM assignments WHERE rater = ? AND expected NOT NULL"
    by_its_hash = [(12 * dozen + 4 + zlib.crc32(f"{dozen}{worker}".encode()) % 9,) for dozen in range(3)]
    with closing(sqlite3.connect(killed / "out/ratings.sqlite")) as connection:
        assert connection.execute(query, [worker]).fetchall()[:3] == by_its_hash
    with folders.open_database(killed / "out") as database:
        assignments = database.assignments(database.worker(worker).id)
    assert [each.position for each in assignments if each.expected][:3] == [1, 2, 3]
    assert assignments == sorted(assignments, key=lambda each: each.assigned_at)


KILLED_AT_EVERY_STEP = """
import itertools, os, shutil, signal, sqlite3, sys
from pathlib import Path
from sparsetext.rating import folders

def die_at(step):
    left = itertools.count(step, -1)
    def trace(frame, event, _):
        if frame.f_code.co_filename == folders.__file__ and frame.f_code.co_name != "_with_checks_first":
            if frame.f_lineno not in seen and next(left) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            seen.add(frame.f_lineno)
            return trace
    seen = set()
    sys.settrace(trace)

for step in itertools.count():
    copy = shutil.copytree(sys.argv[1], Path(sys.argv[2], str(step)), ignore=lambda _, names: [
        name for name in names if not name.startswith("ratings.sqlite")
    ])
    if os.fork() == 0:
        die_at(step)
        with folders.open_database(copy):
            os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.parametrize("release", ["old", "killed"])
@pytest.mark.slow
def test_a_kill_at_any_line_of_a_migration_loses_nothing(release, request, tmp_path_factory):
    def content(folder):
        with folders.open_database(folder) as database:
            stored = database.snapshot()
            labels = {id: rater.label for id, rater in stored.raters.items()}
            return (
                stored.settings,
                [(rater.label, *rater[2:]) for rater in stored.raters.values()],
                sorted((labels[rater], *rest) for rater, *rest in stored.assignments),
                [(labels[rater], *rest) for rater, *rest in stored.finishes],
                [database.key(name) for name in ("owner", "invitation")],
                [bool(database.session(secret)) for secret in secrets],
            )

    release, copies = request.getfixturevalue(release), tmp_path_factory.mktemp("copies")
    secrets = secrets_of(release)
    run = forked.run("-c", KILLED_AT_EVERY_STEP, release / "out", copies)
    assert run.returncode == 0, run.stderr
    whole = content(release / "out")
    assert len(list(copies.iterdir())) > 50
    for copy in copies.iterdir():
        assert content(copy) == whole
        assert ([path.name for path in copy.iterdir()], secrets_in(copy, secrets)) == (["ratings.sqlite"], [])


def test_a_wal_file_without_its_database_is_neither_lost_nor_passed_over(killed, cli):
    folder = killed / "out"
    (folder / "ratings.sqlite").unlink()
    for command in ["rate", folder], ["study", killed / "study.yaml", "--out", folder]:
        assert "Bring it back" in cli(*command).err
    assert (folder / "ratings.sqlite-wal").stat().st_size


def test_secrets_with_nowhere_to_go_stay_where_they_are(killed, monkeypatch):
    for state, message in (killed / "seen.json", "Cannot open"), (killed / "out/state", "inside the study"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
            patch.setenv("XDG_STATE_HOME", str(state))
            folders.open_database(killed / "out").__enter__()
    with folders.open_database(killed / "out") as database:
        assert database.worker("A5REJECTEDWORKER").rejected
