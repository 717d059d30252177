import json
import shutil

import pytest

import sparsetext
from sparsetext.report.page import write_page
from tests import tiny
from tests.browser import HOSTILE, fits, opened


@pytest.fixture(scope="module")
def results(base, trained):
    def own(logits):
        return logits.softmax(-1)

    own.__name__ = HOSTILE
    text = [HOSTILE + tiny.text(40)]
    options = {"block_size": 32, "prefix_tokens": 40, "max_new_tokens": 20, "for_report": True}
    return [
        sparsetext.evaluate(trained, text, decoders=["entmax", "top-k:3", own], **options),
        sparsetext.tune(base, text, families=["top-p", "softmax"], max_tokens=100),
        sparsetext.compare([base, trained], text, max_tokens=60),
        *sparsetext.self_play(trained, [{"messages": [{"role": "user", "content": HOSTILE}]}], max_new_tokens=2),
    ]


@pytest.mark.browser
def test_the_page_works_offline_on_a_desktop_and_a_phone(results, tmp_path):
    write_page(results, tmp_path / "report.html")
    with opened(tmp_path / "report.html") as page:
        assert set(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
        assert page.locator("#planted, script").count() == 0
        assert page.locator(".turn").first.inner_text() == HOSTILE
        row = results[0]["decoders"][0]
        shown = page.locator("#part-2-tokens tbody tr").first.inner_text()
        assert all(f"{value:.4f}" in shown for value in (row["js"], *row["intervals"]["js"]))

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


def test_a_page_from_saved_json_equals_the_direct_one(cli, results, tmp_path):
    write_page(results, tmp_path / "direct.html")
    (tmp_path / "one.json").write_bytes(("\ufeff" + json.dumps(results[0], indent=2).replace("\n", "\r\n")).encode())
    files = tmp_path / "one.json", tiny.write_lines(tmp_path / "rest.jsonl", results[1:])
    shutil.copy(tmp_path / "direct.html", tmp_path / "later.html")  # an earlier report may be replaced
    assert cli("report", *files, "--out", tmp_path / "later.html").status == 0
    assert (tmp_path / "later.html").read_bytes() == (tmp_path / "direct.html").read_bytes()


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "Upgrade"), ({"decoders": [{}]}, "incomplete")])
def test_newer_or_damaged_results_are_refused(cli, results, tmp_path, change, message):
    result = cli(
        "report", tiny.write_lines(tmp_path / "a.json", [{**results[0], **change}]), "--out", tmp_path / "a.html"
    )
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "a.html").exists()
