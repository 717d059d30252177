"""A real rating server on loopback, and people who use it without a browser."""

import csv
import html
import io
import re
from contextlib import contextmanager

import httpx2

from tests import forked

SCALE = "Invalid", "Rare", "Specific", "Average", "Typical", "Very Typical"


class Site:
    def __init__(self, process, join, owner, web):
        self.process, self.join, self.owner, self.web = process, join, owner, web
        self.root, self.port = join.partition("/join/")[0], httpx2.URL(join).port

    def ask(self, task="typicality", prompts=100, ratings_per_item=5, items_per_rater=50, **more):
        form = {"task": task, "prompts": prompts, "ratings_per_item": ratings_per_item, **more}
        return self.web.post(f"{self.owner}/settings", data=form | {"items_per_rater": items_per_rater})

    def start(self, name="", **query):
        """In a browser that has not been here."""
        self.web.cookies.clear()
        welcome = self.web.get(self.join, params=query)
        ticket = re.search(r'name="ticket" value="(\w+)"', welcome.text)[1]
        return self.web.post(welcome.url, data={"ticket": ticket, "name": name})

    def answer(self, page, answer):
        return self.web.post(page.url, data={"answer": answer}).raise_for_status()

    def work(self, page, most=1000, choose=None):
        """Returns the page after the last answer."""
        for _ in range(most):
            if not (texts := texts_on(page)):
                break
            page = self.answer(page, (choose or made_up_answer)(texts))
        return page

    def follow(self, page, label):
        return self.web.get(page.url.join(re.search(rf'href="([^"]*)"[^>]*>{label}', page.text)[1]))

    def file(self, name):
        return self.web.get(f"{self.owner}/{name}.csv").content

    def sheet(self, name="ratings"):
        header, *rows = rows_of(self.file(name))
        return [dict(zip(header, row, strict=True)) for row in rows]

    def upload(self, content, name="crowd.csv", **form):
        return self.web.post(f"{self.owner}/import", files={"file": (name, content)}, data=form)

    def take_back(self, name):
        id = re.search(rf'(?s)<bdi>{name}</bdi>.*?name="id" value="(\w+)"', self.web.get(self.owner).text)[1]
        return self.web.post(f"{self.owner}/imports", data={"id": id, "taken_back": 1})

    def leave_out(self, rater, left_out=1):
        form = {"rater": self.pseudonym(rater), "left_out": left_out}
        self.web.post(f"{self.owner}/raters", data=form).raise_for_status()

    def pseudonym(self, rater):
        return next(row.get("pseudonym", rater) for row in self.sheet("raters") if row["rater"] == rater)

    def new_link(self, rater):
        page = self.web.post(f"{self.owner}/link", data={"rater": self.pseudonym(rater)})
        return re.search(r"alone: (http[^<]+)", page.text)[1]

    def overview(self):
        return words_on(self.web.get(self.owner))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(100) == 0


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def secrets_in(folder, secrets):
    """Those that any byte of any file gives away, in any letter case."""
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()
    return [secret for secret in secrets if secret.encode().lower() in content]


def words_on(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", "", page.text)).split())


def texts_on(page):
    return [html.unescape(text) for text in re.findall(r'<p class="text" dir="auto">(.*?)</p>', page.text)]


def code_on(page):
    return next(iter(re.findall(r'<p class="code">(.*?)</p>', page.text)), None)


def made_up_answer(texts):
    """A rater who passes the checks, and likes only the reference."""
    if len(texts) == 2:
        liked = ["Truly" in text or text.endswith("this text.") for text in texts]
        return "ab"[liked.index(True)] if any(liked) else "tie"
    if asked := re.search(r"Please choose (.*)\.", texts[0]):
        return str(SCALE.index(asked[1]) + 1)
    return "6" if "Truly" in texts[0] else "2"


@contextmanager
def rating(folder, port=0, *flags):
    command = ["-m", "sparsetext", "rate", folder, "--port", port, *flags]
    with forked.running(command, "stdout") as (process, printed):
        join, owner = (printed.readline().split()[-1] for _ in range(2))
        with httpx2.Client(follow_redirects=True, trust_env=False, timeout=100) as web:
            yield Site(process, join, owner, web)
