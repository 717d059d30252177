"""From a platform's link to the completion code."""

import re

import pytest

from tests.rating.running import code_on, texts_on, words_on


def codes(site):
    return {row["rater"]: row["code"] for row in site.sheet("raters")}


@pytest.mark.parametrize("key", ["PROLIFIC_PID", "workerId", "participantId", "worker_id"])
def test_a_platforms_id_is_the_rater_in_the_browser_that_first_had_it(site, key):
    site.ask(items_per_rater=3)
    other_tab = {"ticket": "t" * 32}
    first = site.work(site.start(**{key: "abc", "STUDY_ID": "s"}), 2)
    second = site.follow(site.web.get(site.join, params={key: "ABC"}), "Go on")
    assert (texts_on(second), "3 of 3" in second.text) == (texts_on(first), True)
    assert site.web.post(site.join, params={key: "abc"}, data=other_tab).url == first.url
    code = code_on(site.work(second))

    same_browser = site.web.get(site.join, params={key: "other"})
    assert (code_on(same_browser), ">Start<" in same_browser.text) == (None, True)
    assert codes(site) == {"abc": code}
    assert [(row["rater"], row["code"]) for row in site.sheet()] == [("abc", code)] * 3
    assert f"abc 3 0.0 s – {code}" in site.overview().replace("0.1 s", "0.0 s")
    site.web.post(same_browser.url, data=other_tab).raise_for_status()
    assert {code_on(site.web.get(url)) for url in (first.url.join("."), f"{site.join}?{key}=abc")} == {code}


@pytest.mark.parametrize("answers", [1, 2], ids=["halfway", "finished"])
def test_an_id_alone_gives_neither_the_work_nor_the_code(site, answers):
    site.ask(items_per_rater=2, completion_code="THECODE")
    token = site.work(site.start(workerId="abc"), answers).url.path.split("/")[2]
    plain_link = site.web.get(site.join)
    site.web.cookies.clear()
    strangers = [
        site.web.request(method, site.join, params=query, data={"ticket": "t" * 32})
        for method in ("GET", "POST")
        for query in ({"workerId": "abc"}, {"PROLIFIC_PID": " ABC"})
    ]
    assert {(page.status_code, "another browser" in page.text) for page in strangers} == {(403, True)}
    assert not [page for page in (plain_link, *strangers) if token in page.text or "THECODE" in page.text]
    assert site.start("abc").status_code == 403  # nor does typing it
    for id in "abc", site.pseudonym("abc"):
        assert {site.web.get(f"{site.root}/{start}/{id}").status_code for start in ("r", "owner")} == {404}


def test_a_rater_with_no_id_returns_by_the_plain_link(site):
    site.start("first")
    page = site.web.post(site.join, data={"ticket": "t" * 32, "name": "second"})
    assert site.follow(site.web.get(site.join), "Go on as second").url == page.url


def test_one_typed_id_is_one_rater(site):
    first = site.work(site.start("Łukasz K"), 1)
    site.web.post(site.join, data={"ticket": "t" * 32, "name": "someone else"})
    assert site.web.post(site.join, data={"ticket": "u" * 32, "name": "Łukasz K"}).url == first.url
    for second_browser in site.start(" łukasz  k"), site.web.get(site.join, params={"workerId": "ŁUKASZ K"}):
        assert (second_browser.status_code, "another browser" in second_browser.text) == (403, True)
    assert [texts_on(site.start()) != [] for _ in range(2)] == [True, True]
    assert [row["name"] for row in site.sheet("raters")] == ["Łukasz K", "someone else", "", ""]


def test_the_owner_gives_a_rater_a_new_link_which_closes_the_old(site):
    site.ask(items_per_rater=2)
    other, first = site.start(workerId="other"), site.start(workerId="abc")
    site.answer(first, 5)
    page = site.web.get(site.new_link("abc"))
    assert [site.web.get(url).status_code for url in (first.url, f"{site.join}?workerId=abc", other.url)] == [
        404,
        403,
        200,
    ]
    assert ("2 of 2" in page.text, "Back" in words_on(page)) == (True, False)
    earlier = page.url.join("1")
    assert site.web.get(earlier).url == page.url
    assert "another browser" in site.web.post(earlier, data={"answer": 1}).text
    assert [row["answer"] for row in site.sheet()] == ["5"]
    assert code_on(site.work(page)) == codes(site)["abc"]


def test_a_link_that_holds_no_single_id_is_refused(site):
    site.start()
    (made_up_id,) = codes(site)
    queries = "PROLIFIC_PID={{%PROLIFIC_PID%}}", "workerId=a&PROLIFIC_PID=b", "workerId=a%0Ab", f"workerId={made_up_id}"
    queries += "PROLIFIC_PID=", "PROLIFIC_PID", "workerId=%20&hitId=h", "STUDY_ID=s", "uid=a", "workerId=[WORKER_ID]"
    assert {site.web.get(f"{site.join}?{query}").status_code for query in queries} == {400}
    for query in "fbclid=x&utm_source=y", "PROLIFIC_PID=&PROLIFIC_PID=a":
        assert site.web.get(f"{site.join}?{query}").status_code == 200


def test_the_owner_sees_who_is_in_the_middle_of_a_second_task(site):
    site.ask(items_per_rater=2)
    end = site.work(site.start(workerId="w"))
    site.ask("choice", items_per_rater=2)
    assert "not finished" not in site.overview()
    page = site.work(site.follow(site.web.get(end.url), "Go on"), 1)
    assert ("choice not finished" in site.overview(), site.sheet("raters")[0]["unfinished"]) == (True, "choice")
    site.work(page)
    assert ("not finished" in site.overview(), site.sheet("raters")[0]["unfinished"]) == (False, "")


def test_finishing_outlasts_every_change_and_only_a_finisher_has_a_code(site):
    site.ask(items_per_rater=2)
    end = site.work(site.start(workerId="done"))
    site.work(site.start(workerId="quit"), 1)
    for change in {"items_per_rater": 9}, {"task": "choice"}, {"items_per_rater": 1, "completion_code": "NEW"}:
        site.ask(**change)
        assert code_on(site.web.get(end.url)) == code_on(site.web.get(end.url.join("."))) == code_on(end)
        assert codes(site) == {"done": code_on(end), "quit": ""}
    site.leave_out("done")
    assert code_on(site.web.get(end.url)) == code_on(end)
    assert "not finished" in site.overview()


def test_a_platforms_own_code_and_return_address_are_shown_only_at_the_end(site):
    address = "https://platform.invalid/complete?cc=C1X&x=1"  # only ever compared
    site.ask(items_per_rater=2, completion_code="C1X", return_url=address)
    page = site.start(PROLIFIC_PID="p")
    assert "C1X" not in page.text + site.web.get(site.join).text
    end = site.work(page)
    assert (code_on(end), codes(site)) == ("C1X", {"p": "C1X"})
    assert f'href="{address.replace("&", "&amp;")}" rel="noreferrer"' in end.text


def test_settings_that_cannot_be_used_are_named_and_change_nothing(site):
    site.ask(items_per_rater=7)
    for form, named in [
        ({"return_url": "javascript:alert(1)"}, "return address: It must start with https://"),
        ({"ratings_per_item": ""}, "Ratings per item"),
        ({"prompts": 1001}, "Prompts"),
        ({"task": "ranking"}, "Task"),
        ({"raters": 3}, "raters"),
    ]:
        refusal = site.ask(**form)
        assert refusal.status_code == 400
        assert re.search(f"Nothing was saved[^:]*{named}", words_on(refusal))
        assert 'name="items_per_rater" value="7"' in refusal.text


def test_a_rater_is_told_first_that_nothing_is_left(site):
    site.ask(prompts=1, ratings_per_item=1)
    site.work(site.start())
    late = site.web.get(site.join, params={"workerId": "late"})
    assert ("Nothing needs rating now" in late.text, "<form" in late.text, code_on(late)) == (True, False, None)
    site.ask(prompts=2, ratings_per_item=1)
    assert texts_on(site.start(workerId="late"))


def test_a_change_of_task_brings_new_instructions_and_keeps_what_was_done(site):
    site.ask(items_per_rater=3)
    page = site.start()
    site.ask("choice", items_per_rater=3)
    page = site.answer(page, 4)
    assert ("The task has changed" in page.text, "Which text is better?" in page.text) == (True, True)
    page = site.follow(page, "Go on")
    assert (len(texts_on(page)), "2 of 3" in page.text) == (2, True)
    assert code_on(site.work(page))
    assert [row["task"] for row in site.sheet()] == ["typicality", "choice", "choice"]


def test_a_changed_answer_is_said_to_be_saved(site):
    second = site.answer(first := site.start(), 4)
    assert "Saved" not in second.text
    again = site.answer(first, 5)
    assert (again.url, "Saved: you changed your answer to Typical" in again.text) == (second.url, True)
