"""Every rating in these tests is made up."""

import shutil

import pytest

import sparsetext
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.folders import open_database
from sparsetext.rating.items import Items
from sparsetext.studies.folder import read_result
from tests import tiny
from tests.browser import HOSTILE
from tests.rating.running import rating

PROMPTS = 24


@pytest.fixture(scope="session")
def made_study(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("rated")
    data = [tiny.chat(f"<b id=planted>{n} {tiny.text(1, n)}", f"Truly {n} is so.", id=n) for n in range(PROMPTS)]
    texts = tiny.write_lines(folder / "texts.jsonl", [{"id": n, "text": f"={n} {HOSTILE}"} for n in range(PROMPTS)])
    systems = {"baseline": {"model": base, "decoder": "top-k:9"}, "elsewhere": {"texts": texts}}
    plan = {"data": data, "max-new-tokens": 20, "judge": "none", "systems": systems}
    sparsetext.study(plan, folder / "out")
    return plan, folder / "out"


@pytest.fixture
def folder(made_study, tmp_path):
    return shutil.copytree(made_study[1], tmp_path / "study")


@pytest.fixture
def site(folder):
    with rating(folder) as site:
        yield site


@pytest.fixture
def assigner(folder):
    with open_database(folder) as database:
        made = Assigner(database, Items(read_result(folder)))
        made._random.seed(0)
        yield made
