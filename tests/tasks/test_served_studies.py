"""Studies through our own server and llama.cpp's, and through a mock where a server must fail."""

import json
import re
import threading
from collections import Counter

import numpy as np
import pytest

import sparsetext
from sparsetext import InputError
from sparsetext.studies.providers import client
from tests import tiny
from tests.serving.running import serving
from tests.tasks.servers import llama_server, mock_server, write_gguf

PROMPTS = [{"prompt": prompt} for prompt in ("The cat sees", "A dog paints the", "My aunt", "Every sailor follows")]


def texts(result, system):
    return [(sample["text"], sample["ended"]) for sample in result["samples"] if sample["system"] == system]


def served(mock, **more):
    return {"url": mock.url, "model": "mock", **more}


def test_our_server_takes_every_decoder_and_its_texts_outlive_it(study, base, monkeypatch):
    with serving(base) as server:
        with server.client() as asking:
            remote = {"url": f"{server.url}/v1", "model": asking.models.list().data[0].id}
        systems = {
            "here": {"model": base, "decoder": "greedy"},
            "there": remote | {"decoder": "greedy"},
            "floormax": remote | {"decoder": "floormax:0.01", "temperature": [1, 2]},
        }
        settings = {"data": PROMPTS, "seeds": 2, "max-new-tokens": 5, "stop": "e", "systems": systems}
        result = study(**settings)
    assert texts(result, "there") == texts(result, "here")
    assert len(set(texts(result, "floormax"))) > 8
    row = result["rows"][-1]
    assert (row["name"], row["server"], row["sent"]) == ("floormax:0.01@2", "sparsetext", {"decoder": row["name"]})
    monkeypatch.setattr(client, "_RETRIES_AT_FIRST", 0)
    assert study(**settings) == result
    with pytest.raises(InputError, match="Cannot reach"):
        study(**settings | {"seeds": 3})


@pytest.mark.llama_cpp
def test_llama_cpp_writes_what_the_same_weights_write_here(study, base, llama_cpp):
    remote = {"url": llama_cpp, "model": "tiny", "decoder": ["greedy", "min-p:0.1@2"]}
    result = study(data=PROMPTS, seeds=3, max_new_tokens=3, systems={"there": remote})
    there, decode = texts(result, "there"), tiny.tokenizer().decode
    here = (sample["token_ids"] for sample in sparsetext.generate(base, PROMPTS, decoder="greedy", max_new_tokens=3))
    spelled = ["".join(decode(id) if decode(id).isascii() else f"w{id}" for id in ids) for ids in here]
    assert [text for text, _ in there[:12:3]] == spelled
    assert len(set(there[12:])) > 8
    assert result["rows"][-1]["sent"]["samplers"] == ["temperature", "min_p"]


def test_requests_run_side_by_side_across_rows(study):
    all_there = threading.Barrier(16, timeout=30)
    with mock_server(lambda body: f"{all_there.wait()} and STOP more") as mock:
        system = served(mock, decoder="softmax", temperature=[1, 2])
        result = study(data=PROMPTS, seeds=2, stop=" STOP", systems={"a": system})
    assert set(texts(result, "a")) == {(f"{n} and", True) for n in range(16)}
    assert len({body["seed"] for body in mock.bodies}) == 8


def test_a_failure_keeps_what_was_written_and_the_key_is_stored_nowhere(study, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", key := "sk-" + "secret")

    def fails_once(body):
        return (400, {"error": {"message": "Busy"}}, {}) if len(mock.bodies) in (3, 4) else body["prompt"].upper()

    with mock_server(fails_once) as mock:
        settings = {"data": PROMPTS, "batch-size": 1, "systems": {"a": served(mock, key_variable="MY_KEY")}}
        with pytest.raises(InputError, match=r"a, prompt 3: .* 400: Busy.* run the study again"):
            study(**settings)
        result = study(**settings)
    assert [text for text, _ in texts(result, "a")] == [each["prompt"].upper() for each in PROMPTS]
    assert [Counter(body["prompt"] for body in mock.bodies)[each["prompt"]] for each in PROMPTS] == [1, 1, 2, 1]
    assert mock.keys == {f"Bearer {key}"}
    stored = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert key not in json.dumps([result, stored])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"decoder": "floormax:0.01"}, "cannot be shown to sample with floormax"),
        ({"decoder": "mine.py:sharp"}, "cannot run a sampler of your own"),
        ({"beams": 2}, "takes no `beams`"),
        ({"api-key": "sk"}, "never goes into the file"),
        ({"fields": {"access_token": "sk"}}, "take no secret"),
        ({"fields": {"metadata": {"Authorization": "sk"}}}, "take no secret"),
        ({"model": None}, "needs a `model`"),
        ({"data": [tiny.chat("Hi", chat_template_kwargs={"think": True})]}, "not sent the 'think'"),
    ],
)
def test_what_a_server_would_not_honour_is_refused(study, changes, cause):
    with mock_server(lambda _: "text") as mock, pytest.raises(InputError, match=re.escape(cause)):
        system = served(mock) | changes
        study(data=system.pop("data", PROMPTS), systems={"a": system})
    assert not mock.bodies


def test_a_family_gains_nothing_from_more_settings_or_more_systems(study):
    """Every setting of top-p is right 40% of the time, and one of softmax's two is right 90% of the time."""

    def answer(body):
        chance = 0.9 if (body["top_p"], body["temperature"]) == (1, 2) else 0.4
        return str(int(np.random.default_rng([body["seed"], *json.dumps(body).encode()]).random() < chance))

    with mock_server(answer) as mock:
        systems = {
            "low": served(mock, decoder=["top-p:0.1", "top-p:0.2", "top-p:0.3"]),
            "high": served(mock, decoder=["top-p:0.7", "top-p:0.8"]),
            "plain": served(mock, temperature=[1, 2]),
            "greedy": served(mock, decoder="greedy"),
        }
        result = study(data=[{"prompt": f"{n}?", "answer": 1} for n in range(48)], check="number", systems=systems)
    budget, rows = result["equal_budget"], [row["correct"] for row in result["rows"]]
    curves = {family["name"]: [point["value"] for point in family["curve"]] for family in budget["families"]}
    assert (budget["settings"], budget["leader"], budget["level_with_leader"]) == (2, "plain", [])
    assert curves["top-p"][0] == pytest.approx(np.mean(rows[:5]), abs=0.005)
    assert curves["top-p"][4] < max(rows[:5]) - 0.02
    assert curves["plain"] == pytest.approx([np.mean(rows[5:7]), rows[6]], abs=0.005)
    assert curves["greedy"] == pytest.approx([rows[7]], abs=0.005)
    assert "compared at 2, as plain has no more" in budget["warnings"][-1]["message"]


@pytest.mark.parametrize("chat", [False, True])
def test_a_tasks_default_cap_suits_our_server_with_a_shorter_context(study, base, chat):
    with serving(base) as server:
        with server.client() as asking:
            remote = {"url": f"{server.url}/v1", "model": asking.models.list().data[0].id, "decoder": "greedy"}
        systems = {"here": {"model": base, "decoder": "greedy"}, "there": remote}
        result = study(data=[each | {"answer": 1} for each in PROMPTS], check="number", chat=chat, systems=systems)
    for (here, _), (there, _) in zip(texts(result, "here"), texts(result, "there"), strict=True):
        assert here.startswith(there.rstrip("\ufffd"))
        assert len(there) > 0.9 * len(here)


@pytest.mark.llama_cpp
def test_a_tasks_default_cap_suits_llama_cpp_with_a_shorter_context(study, llama_cpp):
    data = [{"prompt": f"What is {n} + 1?", "answer": n + 1} for n in range(20)]
    result = study(data=data, check="number", systems={"a": {"url": llama_cpp, "model": "tiny", "decoder": "greedy"}})
    assert "failed" not in result["rows"][0]
    assert result["rows"][0]["cut_off"] > 0.5


@pytest.mark.llama_cpp
def test_broken_bytes_from_llama_cpp_are_failed_samples_and_no_outage(study, tmp_path):
    with llama_server(write_gguf(tiny.model(), tmp_path / "tiny.gguf", keep_bytes=True)) as url:
        result = study(data=PROMPTS, seeds=4, max_new_tokens=3, systems={"a": {"url": url, "model": "tiny"}})
    assert 0 < result["rows"][0]["failed"] < 1
