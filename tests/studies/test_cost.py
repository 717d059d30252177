"""A decoder's own time for a token."""

import json
import time

import pytest

import sparsetext
from sparsetext.generation.stepper import Stepper
from tests import tiny
from tests.studies import bare


@pytest.fixture
def clock(monkeypatch):
    """Seconds that pass only when a test adds them."""
    seconds = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: sum(seconds))
    return seconds


def test_the_time_is_the_decoders_alone_and_leaves_out_its_first_call(base, tmp_path, clock, monkeypatch):
    def slow(logits):
        clock.append(0.004 if 7 in clock else 7)
        return (logits == logits[:, 40:41]).float()

    step = Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda *arguments: clock.append(1) or step(*arguments))
    keys = {"data": [{"prompt": "A"}], "seeds": 4, "max-new-tokens": 2}
    bare.study(keys | {"systems": {"slow": {"model": base, "decoder": slow}}}, tmp_path)
    assert bare.read_result(tmp_path)["timing"] == {"slow": {"microseconds": pytest.approx(1000), "batch": 4}}


def test_times_are_shown_and_kept_and_absent_where_none_was_taken(cli, base, tmp_path):
    data = tiny.write_lines(tmp_path / "data.jsonl", [{"id": n, "prompt": "A", "reference": "b c"} for n in (1, 2)])
    texts = tiny.write_lines(tmp_path / "texts.jsonl", [{"id": n, "text": "b"} for n in (1, 2)])
    systems = {"local": {"model": str(base), "decoder": "min-p:0.1"}, "given": {"texts": str(texts)}}
    (tmp_path / "study.yaml").write_text(json.dumps({"data": str(data), "max-new-tokens": 5, "systems": systems}))
    out = tmp_path / "out"
    shown = cli("study", tmp_path / "study.yaml", "--out", out).out
    first = bare.read_result(out)
    assert list(first["timing"]) == ["local"]
    microseconds = f"{first['timing']['local']['microseconds']:,.0f}"
    assert any(line.startswith("local") and line.split()[-1] == microseconds for line in shown.splitlines())
    assert "µs/token" in (out / "report.html").read_text(encoding="utf-8")
    assert microseconds in (out / "tables/cost.tex").read_text(encoding="utf-8")
    assert cli("study", tmp_path / "study.yaml", "--out", out).out == shown
    assert bare.read_result(out) == first

    for log in (out / ".work").iterdir():  # as an earlier release stored them
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        for entry in (entry for line in lines for entry in line.values() if isinstance(entry, dict)):
            entry.pop("decoder_time", None)
        tiny.write_lines(log, lines)
    assert sparsetext.study(tmp_path / "study.yaml", out) == bare.untimed(first)
