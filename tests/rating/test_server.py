import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsetext
from sparsetext.common.text import words
from tests import tiny
from tests.rating.running import code_on, rating, texts_on
from tests.studies.bare import read_result, read_samples


def answers_of(site, name):
    return [row["answer"] for row in site.sheet() if name in (row["name"], row["rater"])]


def test_a_double_click_or_a_reload_counts_once(site):
    with ThreadPoolExecutor(4) as pool:
        form = {"ticket": "t" * 32, "name": "twice"}
        (first,) = {page.url for page in pool.map(lambda _: site.web.post(site.join, data=form), range(4))}
        page = site.web.get(first)
        (second,) = {after.url for after in pool.map(lambda _: site.answer(page, 4), range(4))}
    assert texts_on(site.web.get(first)) == texts_on(page)
    assert answers_of(site, "twice") == ["4"]
    assert site.answer(page, 5).url == second
    assert answers_of(site, "twice") == ["5"]


def test_a_raters_link_opens_nothing_else(site):
    page, invitation = site.start(), site.join.rpartition("/")[2]
    root, _, token, _ = str(page.url).rsplit("/", 3)
    ends = "", "/ratings.csv", "/raters.csv", "/upload.csv", "/report", "/tables/figures.csv"
    paths = [f"/owner/{key}{end}" for key in (token, invitation, "é") for end in ends]
    paths += [f"/r/{invitation}", f"/r/{token}/2", f"/r/{token[:-1]}/1", f"/r/r{token[:11]}", f"/join/{token}"]
    assert {site.web.get(root + path).status_code for path in [*paths, "/", "/docs", "/ratings.sqlite"]} == {404}
    form = {"rater": "x", "left_out": 1, "task": "choice", "prompts": 1, "ratings_per_item": 1, "items_per_rater": 1}
    for end in "raters", "link", "settings", "import":
        assert site.web.post(f"{root}/owner/{token}/{end}", data=form, files={"file": b"x"}).status_code == 404
    assert site.owner.rpartition("/")[2] not in page.text + site.web.get(site.join).text


def test_other_sites_and_other_answers_are_refused(site):
    page = site.start()
    for headers, answer, status in [
        ({"Origin": "http://other.invalid"}, "3", 403),
        ({"Origin": "null"}, "3", 403),
        ({"Sec-Fetch-Site": "same-site"}, "3", 403),
        ({}, "7", 400),
        ({}, "a", 400),
        ({}, "3" * 5000, 413),
    ]:
        assert site.web.post(page.url, data={"answer": answer}, headers=headers).status_code == status
    assert not site.sheet()


def test_fifty_raters_at_once_lose_no_answer(site):
    def rate(number):
        page = site.web.post(site.join, params={"workerId": f"w{number}"}, data={"ticket": "t" * 32})
        return code_on(site.work(page, choose=lambda _: number % 6 + 1))

    site.ask(items_per_rater=3)
    with ThreadPoolExecutor(50) as pool:
        codes = list(pool.map(rate, range(50)))
    given = [(f"w{number}", str(number % 6 + 1), code) for number, code in enumerate(codes)]
    assert sorted((row["rater"], row["answer"], row["code"]) for row in site.sheet()) == sorted(given * 3)
    assert len(set(codes)) == 50


@pytest.mark.slow
def test_a_stale_or_missing_report_is_written_again(site, folder):
    def report():
        return site.web.get(f"{site.owner}/report").raise_for_status().text

    assert "No answer counts yet" in (first := report())
    (folder / "report.html").unlink()
    assert report() == first
    stale = {name: (folder / name).read_bytes() for name in ("report.html", ".written")}
    site.answer(site.start(), 3)
    fresh = report()
    for name, content in stale.items():  # as after a stop just after result.json
        (folder / name).write_bytes(content)
    assert report() == fresh != first
    assert site.web.get(f"{site.owner}/tables/figures.csv").content == (folder / "tables/figures.csv").read_bytes()


def test_pages_differ_only_in_their_texts(site):
    shapes, kinds = set(), set()
    site.ask(ratings_per_item=1000)
    for _ in range(30):
        page = site.start()
        kinds.add(texts_on(page)[0][:1] if texts_on(page)[0].startswith(("Truly", "=")) else "")
        shapes.add(re.sub(r'(?s)<bdi>.*?</bdi>|dir="auto">.*?</p>|/r/\w+', "", page.text + str(page.url)))
    assert (len(kinds), len(shapes)) == (3, 1)
    assert list(site.sheet("items")[0]) == ["item", "context", "text"]


def test_settings_out_of_range_are_refused(site):
    form = {"task": "choice", "prompts": 0, "ratings_per_item": 1, "items_per_rater": 1}
    page = site.web.post(f"{site.owner}/settings", data=form)
    assert (page.status_code, "prompts" in page.text) == (400, True)


@pytest.mark.slow
def test_ratings_reach_the_result_survive_a_kill_and_never_pass_to_new_texts(made_study, folder, tmp_path, cli):
    plan, draw, means = made_study[0], np.random.default_rng(0), {}
    with rating(folder) as site:
        assert "Another job" in cli("rate", folder, "--port", 0).err
        site.answer(site.start("early"), 1)
        report = site.web.get(f"{site.owner}/report").text
        assert "Too few ratings for HUSE" in report
        assert {row["rating"] for row in read_result(folder)["ratings"]["rows"]} == {None}
        site.leave_out(site.sheet()[0]["rater"])
        lines = [(row["item"], rater, draw.integers(1, 7)) for row in site.sheet("items") for rater in "uvw"]
        site.upload("item,rater,answer\n" + "".join(f"{item},{rater},{value}\n" for item, rater, value in lines))
        site.ask("choice")
        for _ in range(2):
            site.work(site.start())
        rows = site.sheet()
    for row in rows:
        if row["task"] == "typicality" and row["left_out"] == "0":
            means.setdefault(row["system_a"], {}).setdefault(row["context"], []).append(int(row["answer"]))

    ratings = sparsetext.study(plan, folder)["ratings"]
    assert (ratings["left_out"], ratings["unattached"]) == (1, 0)
    assert [note.rpartition(". ")[2] for note in ratings["notes"]] == ["These get HUSE-Q alone: elsewhere."]
    assert {task: figures["answers"] for task, figures in ratings["tasks"].items()} == {"typicality": 216, "choice": 48}
    model, elsewhere, true = ratings["rows"]
    assert ("win_rate" in model, elsewhere["win_rate"], true["win_rate"]) == (False, 0.5, 1)
    assert model["rating"] == pytest.approx(np.mean([*means["baseline"].values()]))
    samples = read_samples(folder)[:24]
    contexts = [f"user: {sample['prompt'][0]['content']}" for sample in samples]
    scores = [np.mean(means[name][context]) for name in ("true text", "baseline") for context in contexts]
    keys = ("reference_log_prob", "reference"), ("log_prob", "text")
    log_probs = [s[key] / max(len(words(s[text])), 1) for key, text in keys for s in samples]
    truth = sparsetext.huse(scores, log_probs, [False] * 24 + [True] * 24)
    assert [model["huse"], model["huse_q"], model["huse_d"]] == pytest.approx(list(truth.values()))
    assert ("huse" in elsewhere, "huse_q" in elsewhere) == (False, True)
    assert [path.name for path in folder.glob("figures/huse*.pdf")] == ["huse-1.pdf"]
    assert {path.name for path in folder.glob("tables/ratings.*")} == {"ratings.csv", "ratings.tex"}

    texts = tiny.write_lines(tmp_path / "new.jsonl", [{"id": n, "text": "Something new"} for n in range(24)])
    changed = sparsetext.study({**plan, "systems": plan["systems"] | {"elsewhere": {"texts": texts}}}, folder)[
        "ratings"
    ]
    assert changed["unattached"] == sum("elsewhere" in (row["system_a"], row["system_b"]) for row in rows)
    assert (changed["rows"][0], changed["rows"][1]["rating"]) == (model, None)
    with rating(folder) as site:
        assert f"no longer has the texts of {changed['unattached']} answers" in site.overview()
        assert sum(int(row["void"]) for row in site.sheet("raters")) == changed["unattached"]
    assert sparsetext.study(plan, folder)["ratings"] == ratings


def test_a_folder_without_a_study_or_a_missing_extra_is_refused(cli, folder, tmp_path, monkeypatch):
    assert "no finished study" in cli("rate", tmp_path).err
    assert not (tmp_path / "ratings.sqlite").exists()
    monkeypatch.setitem(sys.modules, "krippendorff", None)
    run = cli("rate", folder)
    assert (run.status, "`rate` extra" in run.err) == (2, True)


def test_pages_load_nothing_from_elsewhere_and_pass_no_address_on(site):
    for page in site.start(), site.web.get(site.owner), site.web.get(site.join + "x"):
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        assert page.headers["referrer-policy"] == "same-origin"
