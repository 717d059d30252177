"""A real rating server on loopback, and people who use it without a browser."""

import csv
import html
import io
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx2


class Site:
    def __init__(self, process):
        self.process = process
        self.join, self.owner = (process.stdout.readline().split()[-1] for _ in range(2))
        self.port = httpx2.URL(self.join).port
        self.web = httpx2.Client(follow_redirects=True, trust_env=False, timeout=60)

    def ask(self, task="typicality", prompts=100, ratings_per_item=5, items_per_rater=50):
        form = {"task": task, "prompts": prompts, "ratings_per_item": ratings_per_item}
        self.web.post(f"{self.owner}/settings", data=form | {"items_per_rater": items_per_rater}).raise_for_status()

    def start(self, name=""):
        ticket = re.search(r'name="ticket" value="(\w+)"', self.web.get(self.join).text)[1]
        return self.web.post(self.join, data={"ticket": ticket, "name": name})

    def answer(self, page, answer):
        return self.web.post(page.url, data={"answer": answer}).raise_for_status()

    def sheet(self, name="ratings"):
        content = self.web.get(f"{self.owner}/{name}.csv").content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(content, newline="")))

    def upload(self, content, name="crowd.csv", **form):
        return self.web.post(f"{self.owner}/import", files={"file": (name, content)}, data=form)


def texts_on(page):
    return [html.unescape(text) for text in re.findall(r'<p class="text" dir="auto">(.*?)</p>', page.text)]


def made_up_answer(texts):
    """A rater who passes the checks, and likes only the true text."""
    if len(texts) == 2:
        liked = [text.startswith("Truly") or text.endswith("this text.") for text in texts]
        return "ab"[liked.index(True)] if any(liked) else "tie"
    scale = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"
    if asked := re.search(r"Please choose (.*)\.", texts[0]):
        return str(scale.index(asked[1]) + 1)
    return "6" if texts[0].startswith("Truly") else "2"


@contextmanager
def rating(folder, port=0):
    command = [sys.executable, "-m", "sparsetext", "rate", str(folder), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Site(process)
        finally:
            process.kill()
