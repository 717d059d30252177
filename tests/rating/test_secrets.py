"""A study's folder is fit to publish, and its secrets are in the user's state folder."""

import shutil
from types import SimpleNamespace

import pytest

import sparsetext
from sparsetext.rating.folders import open_database
from tests.rating.running import code_on, rating, secrets_in, texts_on
from tests.studies.bare import read_result

RETURN_ADDRESS = "https://platform.invalid/complete?cc=INTHEADDRESS"  # only ever compared


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def key_of(link):
    return str(link).split("/")[4]


def use_every_feature(site):
    site.ask(items_per_rater=3)
    finished = site.work(site.start(workerId="A1LINKEDWORKER"))
    named = site.work(site.start("Typed Name, A2TYPEDWORKER"))
    site.ask(items_per_rater=3, completion_code="PLATFORMCODE", return_url=RETURN_ADDRESS)
    on_platform = site.work(site.start(PROLIFIC_PID="5f3c9prolificworker"))
    halfway = site.work(site.start(workerId="A3HALFWAYWORKER"), 1)
    lines = [f"{row['item']},A4IMPORTEDWORKER,Imported Name,4,from A5NOTEDWORKER\n" for row in site.sheet("items")[:6]]
    batch = "item,rater,name,answer,note\n" + "".join(lines)
    assert "Added 6 answers" in site.upload(batch, "A6FILEWORKER.csv").text
    site.upload("WorkerId,AssignmentStatus\n5f3c9prolificworker,Rejected\n")
    links = [site.join, site.owner, finished.url, named.url, on_platform.url, halfway.url]
    stored = [*map(key_of, [*links, site.new_link("A1LINKEDWORKER")]), code_on(finished), code_on(named)]
    stored += ["A1LINKEDWORKER", "Typed Name", "A2TYPEDWORKER", "5f3c9prolificworker", "A3HALFWAYWORKER"]
    stored += ["A4IMPORTEDWORKER", "Imported Name", "PLATFORMCODE", "INTHEADDRESS"]
    return SimpleNamespace(stored=stored, batch=batch, halfway=halfway.url.path, raters=site.sheet("raters"))


@pytest.fixture
def rated(folder):
    """Its server was killed."""
    with rating(folder) as site:
        rated = use_every_feature(site)
        rated.keys, rated.ratings = keys_of(site), site.sheet()
    return rated


def keys_of(site):
    return key_of(site.join), key_of(site.owner)


def test_no_byte_of_the_folder_is_a_secret_while_the_server_runs_or_after_a_kill(made_study, folder, state):
    with rating(folder) as site:
        stored = use_every_feature(site).stored
        secrets = [*stored, "A5NOTEDWORKER", "A6FILEWORKER", str(state)]
        site.web.get(f"{site.owner}/report").raise_for_status()
        assert secrets_in(state, stored) == stored  # so the search can find them
        assert (folder / "ratings.sqlite-wal").stat().st_size
        assert secrets_in(folder, secrets) == []
        (private,) = state.glob("sparsetext/ratings/*")
        assert {path.stat().st_mode & 0o077 for path in (private, *private.iterdir())} == {0}
        assert str(private) in site.overview()
    assert (folder / "ratings.sqlite-wal").stat().st_size
    assert secrets_in(folder, secrets) == []
    assert sparsetext.study(made_study[0], folder)["ratings"]["tasks"]["typicality"]["answers"] == 13
    assert secrets_in(folder, secrets) == []


def test_a_pseudonym_does_not_follow_from_the_id(folder):
    def pseudonym(copy):
        with rating(copy) as site:
            site.web.post(site.join, params={"workerId": "same"}, data={"ticket": "t" * 32})
            return site.pseudonym("same")

    with open_database(folder):
        pass
    copy = shutil.copytree(folder, folder.with_name("copy"))  # with the same keys and the same study's id
    assert pseudonym(folder) != pseudonym(copy)


def test_a_study_moves_to_another_folder_and_machine(rated, folder, state, monkeypatch):
    moved = folder.rename(folder.with_name("renamed"))
    monkeypatch.setenv("XDG_STATE_HOME", str(state.rename(state.with_name("elsewhere"))))
    with rating(moved) as site:
        assert (keys_of(site), site.sheet("raters"), site.sheet()) == (rated.keys, rated.raters, rated.ratings)
        assert code_on(site.work(site.web.get(site.root + rated.halfway))) == "PLATFORMCODE"
        assert "does not know" not in site.overview()


def test_a_copy_of_a_folder_changes_nothing_in_the_first(rated, folder):
    with rating(shutil.copytree(folder, folder.with_name("copy"))) as copy, rating(folder) as site:
        assert copy.sheet("raters") == rated.raters
        copy.ask(items_per_rater=1, completion_code="OTHERCODE")
        in_the_copy = copy.work(copy.start(workerId="new"))
        assert site.web.get(site.root + in_the_copy.url.path).status_code == 404
        site.leave_out("A4IMPORTEDWORKER", 0)  # which reads the settings again
        assert site.sheet("raters") == rated.raters
        assert (code_on(in_the_copy), code_on(site.work(site.start(workerId="new")))) == ("OTHERCODE", "PLATFORMCODE")


def test_without_the_private_folder_every_rating_counts_and_counts_once(rated, made_study, folder, state):
    def without_identities(rows):
        return sorted([cell for key, cell in row.items() if key not in ("rater", "name", "code")] for row in rows)

    ratings = sparsetext.study(made_study[0], folder)["ratings"]
    backup = state.rename(state.with_name("backup"))
    assert sparsetext.study(made_study[0], folder)["ratings"] == ratings
    assert not state.exists()
    with rating(folder) as site:
        assert not set(keys_of(site)) & set(rated.keys)
        assert site.web.get(site.root + rated.halfway).status_code == 404
        assert "does not know the id or code of 5 raters" in site.overview()
        assert without_identities(site.sheet()) == without_identities(rated.ratings)
        assert [row["rater"] for row in site.sheet("raters")] == [row["pseudonym"] for row in rated.raters]
        pseudonym = rated.raters[-1]["pseudonym"]
        assert f"has the answers of {pseudonym}" in site.upload(rated.batch).text
        assert "Added 0 answers" in site.upload(rated.batch.replace("A4IMPORTEDWORKER", pseudonym)).text
        site.leave_out(pseudonym, 0)
        site.stop()
    assert read_result(folder)["ratings"] == ratings

    shutil.rmtree(state)
    backup.rename(state)
    with rating(folder) as site:
        assert (keys_of(site), site.sheet("raters")) == (rated.keys, rated.raters)


def test_a_stranger_goes_on_rating_a_published_folder(rated, folder, state):
    shutil.rmtree(state)
    with rating(folder) as site:
        code = code_on(site.work(site.start(workerId="theirs")))
        assert "Added 6 answers" in site.upload(rated.batch.replace(",4,", ",5,")).text
        assert len(site.sheet()) == len(rated.ratings) + 3 + 6
        assert site.sheet("raters")[5]["code"] == code != "PLATFORMCODE"


def test_leaked_links_are_replaced(rated, folder):
    with rating(folder, 0, "--new-links") as site:
        keys = keys_of(site)
        old = f"/join/{rated.keys[0]}", f"/owner/{rated.keys[1]}"
        assert {site.web.get(site.root + path).status_code for path in old} == {404}
        assert texts_on(site.web.get(site.root + rated.halfway))
    with rating(folder, 0, "--end-sessions") as site:
        assert (keys_of(site), site.sheet("raters")) == (keys, rated.raters)
        assert site.web.get(site.root + rated.halfway).status_code == 404
        assert site.web.get(site.join, params={"workerId": "A3HALFWAYWORKER"}).status_code == 403
        assert "2 of 3" in site.web.get(site.new_link("A3HALFWAYWORKER")).text
