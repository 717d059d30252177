import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsetext
from sparsetext.metrics.text import words
from sparsetext.studies.folder import read_result, read_samples
from tests import tiny
from tests.rating.running import made_up_answer, rating, texts_on


@pytest.fixture(scope="module")
def shared_site(made_study, tmp_path_factory):
    with rating(shutil.copytree(made_study[1], tmp_path_factory.mktemp("site") / "study")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.ask(ratings_per_item=1000)
    return shared_site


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
    ends = "", "/ratings.csv", "/items.csv", "/report"
    paths = [f"/owner/{key}{end}" for key in (token, invitation, "é") for end in ends]
    paths += [f"/r/{invitation}", f"/r/{token}/2", f"/r/{token[:-1]}/1", f"/r/r{token[:11]}", f"/join/{token}"]
    assert {site.web.get(root + path).status_code for path in [*paths, "/", "/docs", "/ratings.sqlite"]} == {404}
    form = {"rater": "x", "left_out": 1, "task": "choice", "prompts": 1, "ratings_per_item": 1, "items_per_rater": 1}
    for end in "raters", "settings", "import":
        assert site.web.post(f"{root}/owner/{token}/{end}", data=form, files={"file": b"x"}).status_code == 404
    assert site.owner.rpartition("/")[2] not in page.text + site.web.get(site.join).text


@pytest.mark.parametrize(
    ("headers", "answer", "status"),
    [
        ({"Origin": "http://other.invalid"}, "3", 403),
        ({"Origin": "null"}, "3", 403),
        ({"Sec-Fetch-Site": "same-site"}, "3", 403),
        ({}, "7", 400),
        ({}, "a", 400),
        ({}, "3" * 5000, 413),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_sites_and_other_answers_are_refused(site, headers, answer, status):
    page = site.start("refused")
    assert site.web.post(page.url, data={"answer": answer}, headers=headers).status_code == status
    assert not answers_of(site, "refused")


def test_pages_differ_only_in_their_texts(site):
    shapes, kinds = set(), set()
    for _ in range(30):
        page = site.start()
        kinds.add(texts_on(page)[0][:1] if texts_on(page)[0].startswith(("Truly", "=")) else "")
        shapes.add(re.sub(r'(?s)<bdi>.*?</bdi>|dir="auto">.*?</p>|/r/\w+', "", page.text + str(page.url)))
    assert (len(kinds), len(shapes)) == (3, 1)
    assert list(site.sheet("items")[0]) == ["item", "context", "text"]


def test_texts_and_names_stay_text_in_csv_and_our_own_file_comes_back_unchanged(site):
    page = site.start("=cmd|x")
    for _ in range(20):
        page = site.answer(page, 3)
    rows = site.sheet()
    assert "'=cmd|x" in {row["name"] for row in rows}
    assert any(row["text_a"].startswith("'=") for row in rows)
    assert not any(cell.startswith("=") for row in rows + site.sheet("items") for cell in row.values())
    assert "Added 0 answers" in site.upload(site.web.get(f"{site.owner}/ratings.csv").content).text
    assert site.sheet() == rows


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        ("item,rater,answer\n{0},{r},5\n{1},{r},6\n", "utf-8"),
        ("\ufeffMy batch\r\n\r\nItem;Worker ID;Rating\r\n{0};{r};5,0\r\n;;\r\n{1};{r}; very typical\r\n", "utf-8"),
        ("RATER\tITEM\tANSWER\tnote\r{r}\t{0}\t5 - Typical\té\r{r}\t{1}\t6.0\t\r{r}\t{2}\t\t\r", "utf-16"),
        (
            '"HITId","WorkerId","AssignmentStatus","WorkTimeInSeconds","Input.item","Input.text","Answer.rating"\n'
            '"1","{r}","Approved","12","{0}","é,\nb","5"\n"2","{r}","Submitted","9","{1}","c","6"\n'
            '"3","{r}","Rejected","1","{2}","d","1"\n',
            "cp1252",
        ),
    ],
    ids=["clean", "spreadsheet", "tabs", "platform"],
)
def test_ratings_come_in_as_people_save_them(site, form, encoding, request):
    ids, rater = [row["item"] for row in site.sheet("items")], request.node.callspec.id
    assert "Added 2 answers" in site.upload(form.format(*ids, r=rater).encode(encoding), encoding=encoding).text
    assert [(row["item"], row["answer"]) for row in site.sheet() if row["rater"] == rater] == [
        (ids[0], "5"),
        (ids[1], "6"),
    ]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("{1},w,7,", "line 3: &#39;7&#39; is no answer"),
        ("{1},w,2 - Typical,", "no answer"),
        ("{1},w,4.5,", "no answer"),
        ("{1},w,a,", "no answer"),
        ("{1},w,3,4", "differ"),
        ("{1},,3,", "its rater"),
        ("{0},w,4,", "already given"),
        ("t000,w,4,", "no item"),
        ("{1},\xe9,4,", "not UTF-8"),
    ],
)
def test_a_file_with_a_bad_line_adds_nothing(site, last, message):
    ids, before = [row["item"] for row in site.sheet("items")], site.sheet()
    page = site.upload(f"item,rater,answer,rating\n{{0}},w,3,\n{last}\n".format(*ids).encode("latin-1"))
    assert (page.status_code, site.sheet()) == (400, before)
    assert message in page.text
    assert "Nothing was added. crowd.csv" in page.text


def test_settings_out_of_range_are_refused(site):
    form = {"task": "choice", "prompts": 0, "ratings_per_item": 1, "items_per_rater": 1}
    page = site.web.post(f"{site.owner}/settings", data=form)
    assert (page.status_code, "prompts" in page.text) == (400, True)


def test_ratings_reach_the_result_survive_a_kill_and_never_pass_to_new_texts(made_study, folder, tmp_path, cli):
    plan, draw, means = made_study[0], np.random.default_rng(0), {}
    with rating(folder) as site:
        assert "Another job" in cli("rate", folder, "--port", 0).err
        page = site.answer(site.start("early"), 1)
        report = site.web.get(f"{site.owner}/report").text
        assert "Too few ratings for HUSE" in report
        assert {row["rating"] for row in read_result(folder)["ratings"]["rows"]} == {None}
        site.web.post(f"{site.owner}/raters", data={"rater": site.sheet()[0]["rater"], "left_out": 1})
        lines = [(row["item"], rater, draw.integers(1, 7)) for row in site.sheet("items") for rater in "uvw"]
        site.upload("item,rater,answer\n" + "".join(f"{item},{rater},{value}\n" for item, rater, value in lines))
        site.ask("choice")
        for _ in range(2):
            page = site.start()
            while texts := texts_on(page):
                page = site.answer(page, made_up_answer(texts))
        rows = site.sheet()
    for row in rows:
        if row["task"] == "typicality" and row["left_out"] == "0":
            means.setdefault(row["system_a"], {}).setdefault(row["context"], []).append(int(row["answer"]))

    ratings = sparsetext.study(plan, folder)["ratings"]
    assert (ratings["left_out"], ratings["unattached"], ratings["notes"]) == (1, 0, [])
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
