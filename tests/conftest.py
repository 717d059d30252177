import gc
import json
import os
import shutil
from types import SimpleNamespace

import pytest
import torch

from tests import tiny


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Every training and study collects garbage, and would walk all that was ever imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def two_threads():
    """`make test` gives each worker one, with which no threaded kernel would run."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Tokenised corpora go to a folder of this run, in child processes too."""
    import datasets

    folder = tmp_path_factory.mktemp("cache")
    os.environ["HF_DATASETS_CACHE"], datasets.config.HF_DATASETS_CACHE = str(folder), folder


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    """The secrets of rated studies go to a folder of this run, in child processes too."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def no_default_judges():
    """They are downloads. A test gets them back with `default_judges`, and a child process always has them."""
    from sparsetext.studies.study import OPEN_ENDED_JUDGES

    released = dict(OPEN_ENDED_JUDGES)
    OPEN_ENDED_JUDGES.clear()
    return released


@pytest.fixture
def default_judges(no_default_judges, monkeypatch):
    monkeypatch.setattr("sparsetext.studies.study.OPEN_ENDED_JUDGES", no_default_judges)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.get_closest_marker, ("download", "browser", "latex", "llama_cpp"))):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not tiny.SHARED.is_dir():
        pytest.skip("needs ../shared")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        pytest.skip("needs Chromium on PATH")
    if item.get_closest_marker("latex") and not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    if item.get_closest_marker("llama_cpp") and not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on PATH")
    if download := item.get_closest_marker("download"):
        from transformers.utils import cached_file

        for name in download.args:
            try:
                cached_file(name, "model.safetensors")
            except OSError:
                pytest.skip(f"cannot download {name}")


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A folder with a random GPT-2."""
    return tiny.save(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text(tiny.text(), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, base, corpus):
    """A folder trained for entmax 1.2, briefly enough that its support is still wide."""
    import sparsetext

    folder = tmp_path_factory.mktemp("trained")
    sparsetext.train(base, corpus, folder, block_size=32, max_steps=8, lr=3e-3)
    return folder


@pytest.fixture(scope="session")
def floormax_trained(tmp_path_factory, base, corpus):
    import sparsetext

    folder = tmp_path_factory.mktemp("floormax")
    sparsetext.train(base, corpus, folder, distribution="floormax:2e-3", block_size=32, max_steps=8, lr=3e-3)
    return folder


@pytest.fixture(params=["trained", "floormax_trained"])
def native_model(request):
    """A folder trained for each native distribution, and the spec that it writes with."""
    folder = request.getfixturevalue(request.param)
    settings = json.loads((folder / "config.json").read_text())["sparsetext"]
    rule = "floormax:0.003" if "floor" in settings else f"entmax:{settings['alpha']}"
    return folder, f"{rule}@{settings['temperature']}"


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""
    from sparsetext.cli import main
    from sparsetext.common.terminal import logger

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(status=end.value.code, out=captured.out, err=captured.err)

    yield run
    logger.handlers, logger.propagate = [], True
