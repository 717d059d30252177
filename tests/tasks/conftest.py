import pytest

from tests import tiny
from tests.tasks.servers import llama_server, write_gguf


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    """The URL of a server with the weights of `base`, and defaults that would spoil any decoder."""
    file = write_gguf(tiny.model(), tmp_path_factory.mktemp("llama") / "tiny.gguf")
    with llama_server(file, "--top-k", 3, "--repeat-penalty", 2, "--mirostat", 2, "--dynatemp-range", 0.5) as url:
        yield url
