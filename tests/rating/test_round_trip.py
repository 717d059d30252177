"""From a platform's link to the completion code."""

import re

import pytest

from tests.rating.running import code_on, texts_on, words_on


def codes(site):
    return {row["rater"]: row["code"] for row in site.sheet("raters")}


@pytest.mark.parametrize("key", ["PROLIFIC_PID", "workerId"])
def test_a_platforms_id_is_the_rater_in_any_browser(site, key):
    site.ask(items_per_rater=3)
    first = site.work(site.start(**{key: "abc", "STUDY_ID": "s"}), 2)
    second = site.start(**{key: "ABC"})
    assert (texts_on(second), "3 of 3" in second.text) == (texts_on(first), True)
    code = code_on(site.work(second))
    assert code_on(site.web.get(first.url)) == code_on(site.web.get(site.join, params={key: "abc"})) == code

    same_browser = site.web.get(site.join, params={key: "other"})
    assert (code_on(same_browser), ">Start<" in same_browser.text) == (None, True)
    assert codes(site) == {"abc": code}
    assert [(row["rater"], row["code"]) for row in site.sheet()] == [("abc", code)] * 3
    assert f"abc 3 0.0 s – {code}" in site.overview().replace("0.1 s", "0.0 s")


def test_knowing_an_id_shows_and_changes_none_of_its_answers(site):
    first = site.start(workerId="abc")
    site.answer(first, 5)
    stranger = site.start(workerId="abc")
    earlier = stranger.url.join("1")
    assert "Back" not in words_on(stranger)
    assert site.web.get(earlier).url == stranger.url
    assert "another browser" in site.web.post(earlier, data={"answer": 1}).text
    assert [row["answer"] for row in site.sheet()] == ["5"]
    assert first.url.path.split("/")[2] not in stranger.text + site.web.get(site.join, params={"workerId": "abc"}).text
    assert {site.web.get(f"{site.root}/{start}/abc").status_code for start in ("r", "owner")} == {404}


def test_a_link_that_holds_no_single_id_is_refused(site):
    site.start()
    (made_up_id,) = codes(site)
    queries = "PROLIFIC_PID={{%PROLIFIC_PID%}}", "workerId=a&PROLIFIC_PID=b", "workerId=a%0Ab", f"workerId={made_up_id}"
    assert {site.web.get(f"{site.join}?{query}").status_code for query in queries} == {400}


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
