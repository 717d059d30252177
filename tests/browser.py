"""A real Chromium that talks to nothing by itself."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1400, "height": 800}, {"width": 375, "height": 700}
HOSTILE = "<img src=x onerror=alert(1)></p><b id=planted>$\\frac{$"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@contextmanager
def opened(path):
    """A file that must need no other."""
    with chromium() as browser:
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert {url.partition("#")[0] for url in requests if not url.startswith("data:")} == {path.as_uri()}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
