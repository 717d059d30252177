import pytest

from sparsetext.studies.folder import read_result
from tests.browser import DESKTOP, HOSTILE, PHONE, chromium, fits, opened
from tests.rating.running import made_up_answer, rating

pytestmark = pytest.mark.browser
LABELS = {"1": "Invalid", "2": "Rare", "3": "Specific", "4": "Average", "5": "Typical", "6": "Very Typical"}
LABELS |= {"a": "Text A", "b": "Text B", "tie": "Tie"}


def give(page, answer):
    """By touch on a phone, through the name that a screen reader says. By key on a desktop."""
    with page.expect_navigation():
        if page.viewport_size == PHONE:
            page.get_by_role("button", name=LABELS[answer], exact=True).tap()
        else:
            page.keyboard.press(answer[0])


def work(page, most=100):
    """Returns how many items it answered."""
    for answered in range(most):
        if not (texts := page.locator(".text").all_inner_texts()):
            return answered
        assert fits(page)
        assert page.locator("#planted").count() == 0
        give(page, made_up_answer(texts))
    return most


def choose(owner, task, prompts):
    owner.get_by_label("Task").select_option(task)
    owner.get_by_label("Prompts").fill(str(prompts))
    owner.get_by_role("button", name="Save").click()
    owner.wait_for_load_state()


def test_two_raters_do_both_tasks_across_a_restart_and_appear_in_the_report(folder):
    with chromium() as browser:
        owner, desk = (browser.new_page(viewport=DESKTOP) for _ in range(2))
        phone, requests = browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True), []
        with rating(folder) as site:
            owner.goto(site.owner)
            choose(owner, "typicality", 5)
            for page, name in (desk, HOSTILE), (phone, "on a phone"):
                page.on("request", lambda request: requests.append(request.url))
                page.goto(site.join)
                assert fits(page)
                page.get_by_label("Your name").fill(name)
                with page.expect_navigation():
                    page.get_by_role("button", name="Start").click()
                right = made_up_answer(page.locator(".text").all_inner_texts())
                give(page, "4")
                with page.expect_navigation():
                    page.keyboard.press("ArrowLeft")
                assert page.get_by_role("button", pressed=True).inner_text().endswith("Average")
                give(page, right)
                work(page, 3)
            desk.mouse.move(*(value + 9 for value in list(desk.locator("button").first.bounding_box().values())[:2]))
            desk.mouse.down(click_count=2)  # the late half of a double click
            desk.mouse.up(click_count=2)
        with rating(folder, site.port) as site:
            codes = []
            for page in desk, phone:
                page.goto(site.join)
                page.get_by_role("link", name="Go on").click()
                shown, total = page.locator("h1").inner_text(), 4 + work(page)
                assert shown == f"5 of {total}"
                assert total in (16, 17)  # 15 texts, and a second attention check for some raters
                codes.append(page.locator(".code").inner_text())
            choose(owner, "choice", 24)
            for page in desk, phone:
                page.goto(site.join)
                page.get_by_role("link", name="Go on").click()
                page.wait_for_selector("fieldset")
                work(page)
                codes.append(page.locator(".code").inner_text())
            owner.reload()
            table = owner.locator("#raters").inner_text()
            assert len(set(codes)) == 4
            assert all(shown in table for shown in (*codes, HOSTILE, "on a phone"))
            assert owner.locator("#planted, .failed").count() == 0
            owner.set_viewport_size(PHONE)
            assert fits(owner)
            assert all(url.startswith(f"http://127.0.0.1:{site.port}/") for url in requests)
            site.process.terminate()
            assert site.process.wait(60) == 0
    ratings = read_result(folder)["ratings"]
    assert [row["rating"] for row in ratings["rows"]] == [2, 2, 6]
    assert ratings["rows"][-1]["win_rate"] == 1
    assert ratings["tasks"]["typicality"] == {"answers": 30, "raters": 2, "agreement": 1}
    with opened(folder / "report.html") as page:
        assert "Choice: 48 answers from 2 raters" in page.locator("#ratings").inner_text()
        assert "6.00" in page.locator("#ratings tbody tr").last.inner_text()
