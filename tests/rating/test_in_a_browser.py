import re

import pytest

import sparsetext
from tests import tiny
from tests.browser import DESKTOP, HOSTILE, PHONE, chromium, fits
from tests.rating.running import SCALE, made_up_answer, rating
from tests.studies.bare import read_result

pytestmark = pytest.mark.browser
LABELS = {"a": "Text A", "b": "Text B", "tie": "Tie"} | {str(step): name for step, name in enumerate(SCALE, 1)}
RETURN_ADDRESS = "https://platform.invalid/complete?cc=C1X"  # only ever compared


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def new_page(browser, size):
    """Its clock moves only when a test says so."""
    page = browser.new_page(viewport=size, has_touch=size == PHONE, is_mobile=size == PHONE)
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    return page


def is_on_screen(control):
    box, size = control.bounding_box(), control.page.viewport_size
    return box["x"] >= 0 and box["x"] + box["width"] <= size["width"] and box["y"] + box["height"] <= size["height"]


def use(page, role, name, key=None):
    """By touch on a phone, through the name that a screen reader says. By keys alone on a desktop."""
    control = page.get_by_role(role, name=name, exact=True)
    page.clock.run_for(1000)
    assert fits(page)
    with page.expect_navigation():
        if page.viewport_size == PHONE:
            control.tap()
        elif key:
            page.keyboard.press(key)
        else:
            assert any(page.keyboard.press("Tab") or control.evaluate("e => e.matches(':focus')") for _ in range(9))
            page.keyboard.press("Enter")


def give(page, answer):
    assert is_on_screen(page.locator(".answers"))
    assert page.locator("#planted").count() == 0
    use(page, "button", LABELS[answer], answer[0])


def work(page, most=100):
    for _ in range(most):
        if not (texts := page.locator(".text").all_inner_texts()):
            return
        give(page, made_up_answer(texts))


def save(owner, **settings):
    for label, value in settings.items():
        field = owner.get_by_label(label.replace("_", " "))
        field.select_option(value) if label == "Task" else field.fill(str(value))
    with owner.expect_navigation():
        owner.get_by_role("button", name="Save").click()


def test_from_the_owners_settings_and_a_platforms_link_to_the_codes_and_the_report(browser, folder, tmp_path):
    owner, desk, phone = (new_page(browser, size) for size in (DESKTOP, DESKTOP, PHONE))
    links, requests = {desk: "?workerId=W1", phone: "?PROLIFIC_PID=p2&STUDY_ID=s"}, []
    with rating(folder) as site:
        owner.goto(site.owner)
        save(owner, Prompts=5, Ratings_per_item=2)
        assert "about 2 raters" in owner.locator("#settings").inner_text()
        assert re.search("gives these systems away: .*elsewhere", owner.locator("#link").inner_text())
        for page, query in links.items():
            page.on("request", lambda request: requests.append(request.url))
            page.goto(owner.locator("#link code").first.inner_text() + query)
            assert is_on_screen(page.get_by_role("button", name="Start"))
            use(page, "button", "Start")
            right = made_up_answer(page.locator(".text").all_inner_texts())
            give(page, "4")
            use(page, "link", "Back", "ArrowLeft")
            assert page.get_by_role("button", pressed=True).inner_text().endswith("Average")
            give(page, right)
            assert "Saved" in page.get_by_role("status").inner_text()
            work(page, 3)

    with rating(folder, site.port) as site:  # the first was killed
        for page, query in links.items():
            page.goto(site.join + query)
            assert is_on_screen(page.get_by_role("link", name="Go on"))
            use(page, "link", "Go on")
            assert page.locator("h1").inner_text() in ("5 of 16", "5 of 17")  # 15 texts, and attention checks
            work(page)
        codes = [page.locator(".code").inner_text() for page in links]
        save(owner, Task="choice", Ratings_per_item=1, completion_code="C1X", return_address=RETURN_ADDRESS)
        for page in links:
            page.reload()
            assert page.locator(".code").inner_text() in codes
            use(page, "link", "Go on")
            work(page)
            assert page.locator(".code").first.inner_text() == "C1X"
            assert page.get_by_role("link", name="Return to the platform").get_attribute("href") == RETURN_ADDRESS
        desk.goto(site.join)
        assert desk.locator(".code").count() == 0
        assert desk.goto(site.join + links[phone]).status == 403
        owner.get_by_label("whose link is lost").select_option(label="p2")
        owner.get_by_role("button", name="Make a new link").click()
        desk.goto(owner.get_by_role("alert").inner_text().split()[-1])
        assert desk.locator(".code").last.inner_text() == codes[1]
        assert all(url.startswith(f"{site.root}/") for url in requests)

        (file := tmp_path / "batch.csv").write_text(f"item,rater,answer\n{site.sheet()[0]['item']},{HOSTILE},1\n")
        owner.get_by_label("A CSV file").set_input_files(file)
        owner.get_by_role("button", name="Import").click()
        assert "Added 1 answer" in owner.get_by_role("alert").inner_text()
        owner.set_viewport_size(PHONE)
        assert all(shown in owner.locator("#raters").inner_text() for shown in (*codes, "W1", "p2", HOSTILE))
        assert (owner.locator("#planted, .failed").count(), fits(owner)) == (0, True)
        (leave_out := owner.get_by_role("button", name="Leave out").last).scroll_into_view_if_needed()
        assert is_on_screen(leave_out)
        with owner.expect_navigation():
            leave_out.click()
        with owner.expect_navigation(timeout=100_000):
            owner.get_by_role("link", name="open the report").click(timeout=100_000)
        assert "Choice: 10 answers from 2 raters" in owner.locator("#ratings").inner_text()
        assert "6.00" in owner.locator("#ratings tbody tr").last.inner_text()
        site.stop()
    ratings = read_result(folder)["ratings"]
    assert [row["rating"] for row in ratings["rows"]] == [2, 2, 6]
    assert ratings["tasks"]["typicality"] == {"answers": 30, "raters": 2, "agreement": 1}


def test_a_double_tap_answers_one_item_and_a_cyrillic_keyboard_has_its_keys(browser, site):
    site.ask("choice")
    (page := new_page(browser, PHONE)).goto(site.join)
    use(page, "button", "Start")
    give(page, "b")
    page.get_by_role("button", name="Text B").tap(force=True)  # the second half, on the next page
    page.keyboard.press("b")
    page.clock.run_for(1000)
    with page.expect_navigation():
        page.dispatch_event("body", "keydown", {"key": "\u0435", "code": "KeyT"})
    assert page.locator("h1").inner_text().startswith("3 of")
    assert [row["answer"] for row in site.sheet()][1:] == ["tie"]


def test_no_answer_works_before_both_long_texts_have_been_on_a_small_screen(browser, tmp_path):
    texts = tiny.write_lines(tmp_path / "texts.jsonl", [{"id": 1, "text": "Long and wordy it goes on. " * 40}])
    data = [{"id": 1, "prompt": "It began. " * 90, "reference": " So it really went on and on. " * 40}]
    sparsetext.study({"data": data, "max-new-tokens": 400, "systems": {"a": {"texts": texts}}}, tmp_path / "out")
    with rating(tmp_path / "out") as site:
        site.ask("choice")
        (page := new_page(browser, PHONE)).goto(site.join)
        use(page, "button", "Start")
        page.set_viewport_size({"width": 360, "height": 640})
        page.clock.run_for(1000)
        last_text = page.locator(".text").last
        while not is_on_screen(last_text):
            assert page.locator(".answers").bounding_box()["y"] > 640
            page.keyboard.press("b")
        assert not site.sheet()
        with page.expect_navigation():
            page.keyboard.press("b")
        assert len(site.sheet()) == 1
