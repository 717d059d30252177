import pytest

from sparsetext.studies.scorers.judge import Judge
from sparsetext.evaluation.writing import ModelWriter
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
    return {"data": str(corpus), **sizes, "judge": str(judge), "systems": systems}


@pytest.fixture
def work_done(monkeypatch):
    """The decoder of each piece that is written, and each text that is judged."""
    done = {"written": [], "judged": []}
    write, nats = ModelWriter.write_part, Judge.nats

    def noted_write(self, job, rows, *rest):
        done["written"] += [row.decoder.spec for row in rows]
        return write(self, job, rows, *rest)

    def noted_nats(self, case, texts):
        done["judged"] += texts
        return nats(self, case, texts)

    monkeypatch.setattr(ModelWriter, "write_part", noted_write)
    monkeypatch.setattr(Judge, "nats", noted_nats)
    return done
