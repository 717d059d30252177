import json

import pytest

from tests import tiny
from tests.studies import bare
from tests.tasks.servers import llama_server, write_gguf


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    """The URL of a server with the weights of `base`, and defaults that would spoil any decoder."""
    file = write_gguf(tiny.model(), tmp_path_factory.mktemp("llama") / "tiny.gguf")
    with llama_server(file, "--top-k", 3, "--repeat-penalty", 2, "--mirostat", 2, "--dynatemp-range", 0.5) as url:
        yield url


@pytest.fixture
def study(tmp_path):
    """Runs a study without its page, and adds its samples to the result."""
    folder = tmp_path / "out"

    def run(**settings):
        result = bare.study(settings, folder)
        return json.loads(json.dumps(result, allow_nan=False)) | {"samples": bare.read_samples(folder)}

    return run


@pytest.fixture
def given(tmp_path):
    """A system from [prompts][seeds] of texts. The ids count from 1."""

    def system(texts, **more):
        records = [{"id": id, "text": text, **more} for id, own in enumerate(texts, 1) for text in own]
        return {"texts": tiny.write_lines(tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl", records)}

    return system
