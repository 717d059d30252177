import pytest

from sparsetext.studies.providers.local import LocalProvider
from sparsetext.studies.scorers import judge as judging
from tests import tiny


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("judge"), "llama", seed=3)


@pytest.fixture
def plan(trained, base, judge, corpus):
    systems = {
        "sparse": {"model": str(trained), "decoder": ["entmax", "floormax:0.01", "floormax:0.05"]},
        "baseline": {"model": str(base), "decoder": "min-p:0.1"},
    }
    sizes = {"prompts": 6, "seeds": 2, "max-new-tokens": 8, "prefix-words": 5}
    return {"data": str(corpus), **sizes, "judge": str(judge), "encoder": "none", "systems": systems}


@pytest.fixture
def work_done(monkeypatch):
    """The decoder of each sample that is written, and each text that is judged."""
    done = {"written": [], "judged": []}
    write, surprises = LocalProvider.write, judging.surprises

    def noted_write(self, requests, save):
        done["written"] += [request.setting.decoder.spec for request in requests]
        return write(self, requests, save)

    def noted_surprises(judge, prompt, texts, batch_size):
        done["judged"] += texts
        return surprises(judge, prompt, texts, batch_size)

    monkeypatch.setattr(LocalProvider, "write", noted_write)
    monkeypatch.setattr(judging, "surprises", noted_surprises)
    return done
