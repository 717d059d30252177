"""Every kind of page in a real browser, with long names and other scripts."""

import json
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import sparsetext
from sparsetext.studies.report.page import write_page
from sparsetext.studies.report.study_files import write_files
from tests import tiny
from tests.browser import DESKTOP, HOSTILE, PHONE, chromium, fits
from tests.report import made_up
from tests.report.paper import complaints, held_files

NAMES = [name for name, *_ in made_up.long_rows(9)]
LARGE = made_up.long_rows(60)


def leading(logits, count):
    return logits.softmax(-1) * (logits >= logits.topk(count).values[:, -1:])


@pytest.fixture(scope="module")
def results(base, trained, tmp_path_factory):
    text, families = [HOSTILE + tiny.text(40)], [sparsetext.family(leading, [2, 8], name) for name in NAMES]
    renamed = shutil.copytree(base, tmp_path_factory.mktemp("models") / f"模型甲 β {'a-long-name-' * 6}")
    options = {"block_size": 32, "prefix_tokens": 40, "max_new_tokens": 8, "for_report": True}
    decoders = ["top-k:3", *(family(2 + 3 * at) for at, family in enumerate(families))]
    writing = {"metric": "chrf", "prompts": 3, "max_new_tokens": 4, "max_tokens": 100}
    chats = [{"messages": [{"role": "user", "content": HOSTILE}]}]
    return {
        "evaluate": sparsetext.evaluate(base, text, decoders=decoders, max_tokens=200, **options),
        "tune": sparsetext.tune(base, text, families=families, match_support=8, block_size=32, max_tokens=100),
        "tune by text": sparsetext.tune(base, [tiny.text(60)], families=families, **writing),
        "compare": sparsetext.compare([renamed, trained], text, max_tokens=60),
        "self-play": sparsetext.self_play(trained, chats, max_new_tokens=2)[0],
    }


@pytest.fixture(scope="module")
def pages(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for kind, result in results.items():
        write_page([made_up.loaded(result)], folder / f"{kind}.html")
    studies = {
        "study": made_up.study(LARGE, prompts=42, seeds=4),
        "task": made_up.study(made_up.grid_rows(), prompts=8, task=True),
    }
    return {
        **{kind: folder / f"{kind}.html" for kind in results},
        **{kind: write_files(tmp_path_factory.mktemp(kind), study) for kind, study in studies.items()},
    }


@pytest.fixture(scope="module")
def visit(pages):
    """Opens a page with no network. It must ask for no other file, and raise no error."""

    @contextmanager
    def opened(kind, size=DESKTOP):
        with browser.new_page(offline=True, viewport=size, has_touch=size is PHONE) as page:
            requests, errors = [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(pages[kind].as_uri())
            yield page
            assert len({url.partition("#")[0] for url in requests if not url.startswith("data:")}) == 1
            assert not errors

    if not shutil.which("chromium"):
        pytest.skip("needs Chromium on PATH")
    with chromium() as browser:
        yield opened


def choose_writers(page, *letters):
    page.get_by_text("Written by").last.click()
    page.get_by_label("all", exact=True).uncheck()
    for letter in letters:
        page.locator(f"[name=by][value={letter}]").check()


def shown_texts(page):
    return page.locator(".case h3").all_inner_texts(), set(page.locator(".case .letter").all_inner_texts())


def names_in(kind, results):
    if kind in ("study", "task"):
        return [name for name, *_ in (LARGE if kind == "study" else made_up.grid_rows())]
    if kind == "compare":
        return [model["model"].rpartition("/")[2] for model in results[kind]["models"]]
    return [row["decoder"] for row in results[kind].get("decoders", [results[kind]])]


@pytest.mark.browser
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize("kind", ["evaluate", "tune", "tune by text", "compare", "self-play", "study", "task"])
def test_a_page_opens_with_its_answer_and_tells_its_rows_apart(visit, results, kind, size):
    with visit(kind, size) as page:
        answer = page.locator(".answer p").first.bounding_box()
        assert answer["y"] + answer["height"] < size["height"] / 2
        assert page.locator(".opening img").count() == page.locator(".opening table").count() == 1
        assert page.locator(".opening tbody tr:visible").count() <= 12
        plots = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.width, image.height])")
        assert all(natural and width > 330 and height > 140 for natural, width, height in plots)

        page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = true })")
        page.evaluate("document.querySelectorAll('.unfold input').forEach(each => each.click())")
        shown = page.locator("#systems-table .name").all_inner_texts()
        assert all(name in text for name, text in zip(names_in(kind, results), shown, strict=True))
        assert page.locator("#planted").count() == 0
        assert fits(page)

        page.evaluate("document.querySelectorAll('.scroll').forEach(each => { each.scrollLeft = 1e4 })")
        edges = "names => names.map(name => name.getBoundingClientRect()).map(box => [box.left, box.right])"
        boxes = page.locator("tbody .name").evaluate_all(edges)
        assert min(left for left, _ in boxes) >= 0
        assert max(right for _, right in boxes) <= size["width"]
        spilling = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.innerText)"
        assert page.locator("td, th").evaluate_all(spilling) == []


@pytest.mark.browser
def test_on_a_phone_metrics_scroll_under_the_names_and_a_tap_explains_them(visit):
    with visit("study", PHONE) as page:
        page.set_viewport_size({"width": 360, "height": 640})
        three_columns = page.locator("#judge-table .scroll")  # no digit of theirs is cut off
        assert three_columns.evaluate("box => box.scrollWidth - box.clientWidth") == 0
        table = page.locator("#ranking-table")
        assert table.locator(".scroll").evaluate("box => { box.scrollLeft = 1e4; return box.scrollLeft }") > 50
        meaning = table.locator("[popover]", has_text="self-BLEU")
        assert not meaning.is_visible()
        table.get_by_role("button", name="self-BLEU").tap()
        assert "How like each other" in meaning.inner_text()
        assert meaning.is_visible()
        page.keyboard.press("Escape")
        table.get_by_text("Show all 60 rows").tap()
        assert table.locator("tbody tr:visible").count() == 61
        row = table.locator("tbody tr", has_text=LARGE[-1][0])
        assert f"{LARGE[-1][2]} with {LARGE[-1][3]}" in row.inner_text()


@pytest.mark.browser
def test_ten_thousand_samples_can_be_paged_searched_and_filtered(visit):
    with visit("study") as page:
        count, cases, samples = page.locator("output"), page.locator(".case"), page.locator(".sample")
        assert count.inner_text() == "Showing 1 of 42, with 10,080 texts in all"
        assert cases.locator("h4 .name").all_inner_texts() == [name for name, *_ in LARGE]
        assert samples.count() == 60 * 4  # no more are ever in the document
        assert samples.locator("small").all_inner_texts()[:2] == ["seed 0, quality 0.00", "seed 1, quality 0.25"]
        one, other = (page.locator(".sides > div").nth(at).bounding_box() for at in (0, 1))
        assert one["y"] == other["y"]
        page.get_by_role("button", name="Next").first.click()
        assert cases.locator(".prompt").inner_text() == f"Question 1: </script>{HOSTILE}"

        page.get_by_label("Search").fill("MARKER41x3")
        assert (count.inner_text(), page.locator("mark").count()) == ("Showing 1 of 1, with 60 texts in all", 60)
        page.get_by_label("Search").fill(".*")
        assert count.inner_text() == "No text matches."
        page.get_by_label("Search").fill("")
        page.locator("[name=mark]").select_option(label="empty (60)")
        assert set(samples.locator(".text").all_inner_texts()) == {""}
        page.locator("[name=mark]").select_option(label="cut off (240)")
        choose_writers(page, "B")
        assert [text.split()[-1] for text in samples.locator(".text").all_inner_texts()] == [
            f"marker5x{seed}" for seed in range(4)
        ]


@pytest.mark.browser
def test_any_set_of_settings_and_any_prompt_can_be_chosen_and_linked_to(visit):
    with visit("task", PHONE) as page:
        choose_writers(page, "A", "D")
        page.get_by_label("Go to prompt").select_option("p6")
        assert shown_texts(page) == (["Prompt p6", "Prompt p7"], {"A", "D"})
        link = page.get_by_role("link", name="Prompt p7").evaluate("link => link.href")
        assert link.endswith("#texts&prompt=p7&by=A,D")
        page.goto("about:blank")
        page.goto(link)
        assert shown_texts(page) == (["Prompt p7"], {"A", "D"})
        assert 0 < page.locator(".case h3").bounding_box()["y"] < PHONE["height"]
        page.goto(link.replace("p7", "p99"))
        expect(page.locator("output")).to_contain_text("Prompt p99 is not among these.")


@pytest.mark.browser
@pytest.mark.parametrize("from_section", [False, True])
def test_after_back_the_filter_that_is_shown_is_applied(visit, from_section):
    with visit("task") as page:
        page.locator("[name=mark]").select_option("w")
        page.get_by_label("Search").fill("marker4")
        if from_section:
            page.get_by_role("link", name="For a paper").click()
        page.goto("about:blank")
        page.go_back()
        if from_section:  # its address holds no choices
            assert page.locator("[name=mark]").input_value() == page.get_by_label("Search").input_value() == ""
            assert page.locator("output").inner_text().endswith("of 8, with 304 texts in all")
            page.go_back()
        expect(page.locator(".case h3")).to_have_text(["Prompt p4"])
        assert (page.locator("[name=mark]").input_value(), page.get_by_label("Search").input_value()) == (
            "w",
            "marker4",
        )


@pytest.mark.browser
def test_wrong_answers_and_the_referees_losses_can_be_picked_out(visit):
    with visit("task", PHONE) as page:
        for label, prompts in ("wrong (76)", ["p0", "p4"]), ("lost with the referee (76)", ["p2", "p6"]):
            page.locator("[name=mark]").select_option(label=label)
            assert page.locator(".case h3").all_inner_texts() == [f"Prompt {prompt}" for prompt in prompts]
        assert "Right answer: 7" in page.locator(".case").first.inner_text()
        page.locator("[name=mark]").select_option(label="failed (19)")
        assert page.locator(".case h3").all_inner_texts() == ["Prompt p3"]
        assert f"Refused: {HOSTILE}" in page.locator(".sample").first.inner_text()


@pytest.mark.browser
def test_a_page_links_to_its_tables_and_figures(visit, pages):
    with visit("task") as page:
        links = set(page.locator("a:not([href^='#'])").evaluate_all("all => all.map(a => a.getAttribute('href'))"))
    folder = pages["task"].parent
    assert links == {path.relative_to(folder).as_posix() for path in folder.glob("*/*")}
    with visit("tune") as page:
        with page.expect_download() as download:
            page.locator(".opening").get_by_text("PDF").click()
        assert download.value.suggested_filename == "ranking.pdf"
        assert download.value.path().read_bytes().startswith(b"%PDF")


@pytest.mark.browser
def test_a_generated_token_shows_what_else_could_have_been_drawn(visit):
    with visit("evaluate") as page:
        token = page.locator("h4:text-is('top-k:3') + p .token").first
        for width, reveal in ((1500, token.hover), (375, token.focus)):
            page.mouse.move(0, 0)
            page.set_viewport_size({"width": width, "height": 700})
            assert not token.locator(".tip").is_visible()
            reveal()
            assert token.locator(".tip").is_visible()
            assert "3 to choose from" in token.locator(".tip").inner_text()
            assert token.locator(".choice").count() == 3
            assert fits(page)


@pytest.mark.latex
def test_the_tables_and_figures_of_every_page_fit_an_article(pages, tmp_path):
    for kind, path in pages.items():
        for name, content in held_files(path).items():
            (tmp_path / f"{kind.replace(' ', '-')}-{name}").write_bytes(content)
    files = [*tmp_path.glob("*.*"), *(path for kind in ("study", "task") for path in pages[kind].parent.glob("*/*"))]
    assert sum(path.suffix == ".tex" for path in files) > 50
    assert complaints(files, tmp_path) == []


def test_a_page_from_saved_json_equals_the_direct_one(cli, results, tmp_path):
    some = [results[kind] for kind in ("tune", "compare", "self-play")]
    write_page(list(map(made_up.loaded, some)), tmp_path / "direct.html")
    (tmp_path / "one.json").write_bytes(("\ufeff" + json.dumps(some[0], indent=2).replace("\n", "\r\n")).encode())
    files = tmp_path / "one.json", tiny.write_lines(tmp_path / "rest.jsonl", some[1:])
    shutil.copy(tmp_path / "direct.html", tmp_path / "later.html")  # an earlier report may be replaced
    assert cli("report", *files, "--out", tmp_path / "later.html").status == 0
    assert (tmp_path / "later.html").read_bytes() == (tmp_path / "direct.html").read_bytes()


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "Upgrade"), ({"decoders": [{}]}, "incomplete")])
def test_newer_or_damaged_results_are_refused(cli, results, tmp_path, change, message):
    path = tiny.write_lines(tmp_path / "a.json", [{**results["evaluate"], **change}])
    result = cli("report", path, "--out", tmp_path / "a.html")
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "a.html").exists()
