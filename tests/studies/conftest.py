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
