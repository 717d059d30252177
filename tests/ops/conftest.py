import pytest


@pytest.fixture(params=["numba", "portable"])
def backend(request, monkeypatch):
    monkeypatch.setenv("SPARSETEXT_BACKEND", request.param)
    return request.param
