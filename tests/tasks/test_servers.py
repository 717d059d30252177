"""One request at a time. test_served_studies.py has whole studies."""

import random
import time
import traceback

import openai
import pytest
import torch
import transformers

from sparsetext import InputError
from sparsetext.evaluation import server as client
from sparsetext.evaluation.server import Server
from sparsetext.evaluation.server_sampling import sampling_for
from tests import tiny
from tests.tasks.servers import finished, mock_server

CHAT = [{"role": "user", "content": "Hello"}]
CUTS = {
    "greedy": lambda z: z.masked_fill(z < z.max(), -torch.inf),
    "softmax@2": lambda z: z,
    "top-k:7@2": lambda z: transformers.TopKLogitsWarper(7)(None, z),
    "top-p:0.6@2": lambda z: transformers.TopPLogitsWarper(0.6)(None, z),
    "min-p:0.3@2": lambda z: transformers.MinPLogitsWarper(0.3)(None, z),
    "top-n-sigma:1.5@2": lambda z: z.masked_fill(z < z.max() - 1.5 * z.std(), -torch.inf),
}


@pytest.mark.llama_cpp
@pytest.mark.parametrize("spec", CUTS)
def test_llama_cpp_samples_our_distribution_whatever_its_own_defaults(llama_cpp, spec):
    prompt, fields = "The cat sees", sampling_for(Server(llama_cpp, "tiny"), spec, False).fields
    logits = tiny.model()(torch.tensor([tiny.tokenizer().encode(prompt)])).logits[:, -1].detach().double()
    with openai.OpenAI(base_url=llama_cpp, api_key="none") as asking:
        body = {"prompt": prompt, "max_tokens": 1, "n_probs": tiny.VOCABULARY, "post_sampling_probs": True, **fields}
        (choice,) = asking.post("completions", cast_to=object, body=body)["choices"]
    found = {each["id"]: each["prob"] for each in choice["logprobs"]["content"][0]["top_probs"] if each["prob"]}
    expected = {id: p for id, p in enumerate(CUTS[spec](logits / 2).softmax(-1)[0].tolist()) if p}
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.llama_cpp
def test_what_llama_cpp_would_ignore_is_refused(llama_cpp):
    for spec in "floormax:0.01", "p-less", "mirostat:3", "top-n-sigma:0":
        with pytest.raises(InputError, match=spec.partition(":")[0]):
            sampling_for(Server(llama_cpp, "tiny"), spec, False)
    with pytest.raises(InputError, match=r"no model 'large'\. It has: tiny\.gguf"):
        sampling_for(Server(llama_cpp, "large"), "greedy", False)


def test_an_unknown_server_gets_a_cut_only_if_it_is_seen_to_work(caplog):
    def knows_top_k(body):
        return "best" if body["temperature"] == 0 or body.get("top_k") == 1 else str(random.random())

    with mock_server(knows_top_k) as mock:
        server = Server(mock.url, "mock")
        assert sampling_for(server, "top-k:5", True).fields == {"temperature": 1, "top_p": 1, "top_k": 5}
        assert not caplog.text
        assert sampling_for(server, "top-p:0.9@2", True).fields == {"temperature": 2, "top_p": 0.9}
        assert "may cut before the temperature" in caplog.text
        for mock.answer, spec in (knows_top_k, "min-p:0.1"), (knows_top_k, "eta:0.1"), (lambda _: "same", "top-k:5"):
            with pytest.raises(InputError, match="cannot be shown to sample"):
                sampling_for(server, spec, False)


def test_vllm_gets_no_defaults_of_the_folder_and_our_decoders_only_with_the_plugin():
    off = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    with mock_server(lambda _: "text", "vllm") as mock:
        server = Server(mock.url, "mock")
        assert sampling_for(server, "min-p:0.1@2", False).fields == off | {"min_p": 0.1, "temperature": 2}
        with pytest.raises(InputError, match="cannot be shown to sample with floormax"):
            sampling_for(server, "floormax:0.01", False)
        mock.answer = lambda _: (400, {"error": {"message": "Unknown decoder 'probe'. Write name"}}, {})
        named = {"temperature": 1, "vllm_xargs": {"decoder": "entmax:1.2@1"}}
        assert sampling_for(server, "entmax:1.2", False).fields == off | named


def test_a_request_waits_as_long_as_the_server_asks():
    answers, times = iter([(429, {}, {"Retry-After": "1"}), (503, {}, {"retry-after-ms": "1"}), "at last"]), []
    with mock_server(lambda _: times.append(time.monotonic()) or next(answers)) as mock:
        assert Server(mock.url, "mock").complete("Hello", {})[:2] == ("at last", True)
    assert times[1] - times[0] >= 1


FAILURES = {
    "dropped": (None, "Cannot reach"),
    "refused": ((400, {"error": {"message": "Too long."}}, {}), "400: Too long."),
    "overloaded": ((500, b"<html>Oops</html>", {}), "500: <html>Oops"),
    "half": ((200, b'{"choices": [{"te', {}), "broken JSON"),
    "a page": ((200, b"<html>Log in</html>", {"Content-Type": "text/html"}), "no finished text: <html>Log in"),
    "an error as success": ({"error": {"message": "Out of memory"}}, "Out of memory"),
    "no choice": ({"choices": []}, "no finished text"),
    "null": (finished(None), "no finished text"),
    "filtered": (finished("", "content_filter"), "content_filter"),
    "aborted": (finished("Half a", "abort"), "abort"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_request_is_never_a_text(failure, monkeypatch):
    monkeypatch.setattr(client, "RETRIES", 0)
    answer, cause = FAILURES[failure]
    with mock_server(lambda _: answer) as mock:
        for prompt in "Hello", CHAT:
            with pytest.raises(InputError, match=cause):
                Server(mock.url, "mock").complete(prompt, {})


def test_a_model_may_say_nothing_or_think_up_to_the_cap():
    answers = iter(["", finished(None, "length")])
    with mock_server(lambda _: next(answers)) as mock:
        assert [Server(mock.url, "mock").complete(CHAT, {})[:2] for _ in range(2)] == [("", True), ("", False)]


def test_the_key_is_sent_and_shown_nowhere(monkeypatch):
    monkeypatch.setenv("MY_KEY", key := "sk-" + "secret")
    with mock_server(lambda _: (401, {"error": {"message": f"Wrong key {key}"}}, {})) as mock:
        with pytest.raises(InputError, match="Put its key in MY_KEY") as failure:
            Server(mock.url, "mock", "MY_KEY").complete("Hello", {})
        assert mock.keys == {f"Bearer {key}"}
        assert key not in "".join(traceback.format_exception(failure.value))
        for url, variable in (
            (mock.url, key),
            (mock.url.replace("//", f"//me:{key}@"), None),
            (f"{mock.url}?k={key}", None),
        ):
            with pytest.raises(InputError) as failure:
                Server(url, "mock", variable)
            assert key not in str(failure.value)


def test_a_url_without_its_scheme_is_refused():
    with pytest.raises(InputError, match="must look like"):
        Server("127.0.0.1/v1", "mock")
