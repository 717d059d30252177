"""The server as a process: its key, its limits, its end, and models that it cannot batch."""

import http.client
import json
import signal
import socket
from contextlib import closing

import openai
import pytest

import sparsetext
from tests import tiny
from tests.serving.running import serving

KEY = {"Authorization": "Bearer secret"}
ENDLESS = {"prompt": "A", "max_tokens": 60_000, "logit_bias": {"0": -100}}
LONG = "--max-context", 65536


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("long"), "llama", max_position_embeddings=65536)


@pytest.fixture(scope="module")
def server(long_model):
    flags = "--batch-size", 2, "--max-waiting", 1, "--decoder", "min-p:0.1", "--ignore-tools", *LONG
    with serving(long_model, *flags, SPARSETEXT_API_KEY="secret") as started:
        yield started


def begin(server, body):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/v1/completions", json.dumps(body), KEY)
    return connection


def test_the_key_guards_all_but_health(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert next(iter(server.client("secret").models.list())).decoder == "min-p:0.1"
    with pytest.raises(openai.AuthenticationError):
        server.client("secreT").models.list()
    for headers in {}, {"Authorization": "secret"}, {"Authorization": "Bearer é"}:
        assert server.send("/v1/completions", {"prompt": "A"}, **headers)[0] == 401
    assert server.send("/health")[0] == 200
    assert "secret" not in server.log


def test_the_owner_can_have_it_answer_without_tools(server):
    def ask(**fields):
        asked = {"messages": [{"role": "user", "content": "Hi"}], "seed": 0, "max_tokens": 5}
        return server.send("/v1/chat/completions", asked | fields, **KEY)

    tools = [{"type": "function", "function": {"name": "rest"}}]
    assert ask(tools=tools)[1]["choices"] == ask()[1]["choices"]
    assert ask(tools=tools, tool_choice="required")[0] == 400


def test_a_large_body_is_refused_with_or_without_a_stated_length(server):
    for body, length in (None, {"Content-Length": str(10**10)}), (iter([b" " * 2**20] * 4 + [b"{}"]), {}):
        with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
            connection.request("POST", "/v1/completions", body, KEY | length)
            assert connection.getresponse().status == 413
    status, answer = server.send("/v1/completions", {"prompt": "word " * 800_000}, **KEY)
    assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_server_refuses_and_those_who_hang_up_free_their_places(server, stream):
    callers = [begin(server, ENDLESS | {"stream": stream}) for _ in range(3)]
    server.wait_for_choices(3)
    with pytest.raises(openai.RateLimitError):
        server.client("secret").chat.completions.create(model=None, messages=[{"role": "user", "content": "A"}])
    for caller in callers:
        caller.close()
    server.wait_for_choices(0)
    assert server.send("/v1/completions", {"prompt": "A", "n": 3}, **KEY)[0] == 200  # the batch has room too
    assert server.send("/v1/completions", {"prompt": "A", "n": 4}, **KEY)[0] == 400
    assert "Traceback" not in server.log


@pytest.mark.parametrize(("sent", "family"), [(signal.SIGINT, "llama"), (signal.SIGTERM, "mamba")])
@pytest.mark.slow
def test_a_signal_ends_it_cleanly_and_tells_open_requests(tmp_path, sent, family):
    with serving(tiny.save(tmp_path, family, max_position_embeddings=65536), *LONG, new_interpreter=True) as server:
        assert ("served one at a time" in server.log) == (family == "mamba")
        (expected,) = sparsetext.generate(tmp_path, "The cat", seed=2, max_new_tokens=16)
        assert (
            server.send("/v1/completions", {"prompt": "The cat", "seed": 2})[1]["choices"][0]["text"]
            == expected["text"]
        )
        whole, stream = begin(server, ENDLESS), begin(server, ENDLESS | {"stream": True})
        server.wait_for_choices(2)
        server.process.send_signal(sent)
        assert b"shutting down" in stream.getresponse().read().split(b"data: ")[-1]
        assert whole.getresponse().status == 503
        for connection in whole, stream:
            connection.close()
        assert server.process.wait(60) == 0
        server.reader.join()
        assert "Traceback" not in server.log


def test_an_adapter_with_a_chat_template(tmp_path):
    model = tiny.model("llama", vocab_size=tiny.VOCABULARY + 2)
    model.save_pretrained(tmp_path / "base")
    tiny.chat_tokenizer().save_pretrained(tmp_path / "base")
    data, folder = tiny.write_lines(tmp_path / "chats.jsonl", tiny.conversations()), tmp_path / "adapter"
    sparsetext.train(tmp_path / "base", data, folder, distribution="floormax:2e-3", lora_rank=2, max_steps=4, lr=0.03)
    turns = [{"role": "user", "content": "The cat"}]
    expected = sparsetext.generate(folder, turns, samples=8, seed=0, max_new_tokens=60)
    with serving(folder) as server:
        assert "one at a time" not in server.log
        answer = server.client().chat.completions.create(model="adapter", messages=turns, n=8, seed=0, max_tokens=60)
        closing = {"messages": turns, "temperature": 0, "logit_bias": {str(tiny.VOCABULARY + 1): 100}}
        (closed,) = server.send("/v1/chat/completions", closing)[1]["choices"]
    assert (closed["message"]["content"], closed["finish_reason"]) == ("", "stop")
    assert [choice.message.content for choice in answer.choices] == [sample["text"] for sample in expected]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "--allow-anyone"),
        (["--host", ""], "--allow-anyone"),
        (["--api-key", ""], "not empty"),
        (["--api-key", "k", "--allow-anyone"], "contradicts"),
        (["--port", 70000], "65535"),
        (["--port", 0, "--max-context", 129], "128 tokens"),
        (["--max-waiting", -1], "at least 0"),
    ],
)
def test_flags_are_refused_before_it_starts(cli, base, flags, message, monkeypatch):
    monkeypatch.setattr("sparsetext.serving.listening.run", lambda *_: pytest.fail("It started."))
    result = cli("serve", base, *flags)
    assert (result.status, message in result.err) == (2, True)


def test_a_taken_port_is_named(cli, base):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", base, "--port", taken.getsockname()[1])
    assert (result.status, "in use" in result.err) == (2, True)


def test_a_transformers_that_cannot_batch_is_named(cli, base, monkeypatch):
    monkeypatch.setattr("sparsetext.cli.serving.version", lambda name: "5.18.0")
    result = cli("serve", base, "--port", 0, "--max-context", 129)
    assert (result.status, "transformers 5.19 or later" in result.err) == (2, True)
