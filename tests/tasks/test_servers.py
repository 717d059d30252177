"""One request at a time. test_served_studies.py has whole studies."""

import logging
import random
import shutil
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
import torch
import transformers

from sparsetext import InputError
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.history import History
from sparsetext.decoding.logits import Logits
from sparsetext.studies.providers import client, dialects
from sparsetext.studies.providers.address import credentials
from sparsetext.studies.providers.client import Fingerprint, RequestFailed, Server, Unavailable, same_model
from sparsetext.studies.providers.dialects import sampling_for
from tests import tiny
from tests.serving.running import serving
from tests.tasks.servers import finished, llama_server, mock_server, ollama_server, prompt_of, write_gguf

CHAT = [{"role": "user", "content": "Hello"}]
CUTS = {
    "greedy": lambda z: z.masked_fill(z < z.max(), -torch.inf),
    "softmax@2": lambda z: z,
    "top-k:7@2": lambda z: transformers.TopKLogitsWarper(7)(None, z),
    "top-p:0.6@2": lambda z: transformers.TopPLogitsWarper(0.6)(None, z),
    "min-p:0.3@2": lambda z: transformers.MinPLogitsWarper(0.3)(None, z),
    "top-n-sigma:1.5@2": lambda z: z.masked_fill(z < z.max() - 1.5 * z.std(), -torch.inf),
}
NEUTRAL = {"temperature": 1, "top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
VLLM_NEUTRAL = NEUTRAL | {"presence_penalty": 0, "frequency_penalty": 0}


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


def ask(server, prompt="Hello", fields=None, max_tokens=8, seed=1, **more):
    server = server if isinstance(server, Server) else Server(server.url, "mock")
    return server.complete(prompt, fields or {}, max_tokens=max_tokens, seed=seed, **more)


def error(status, message):
    return status, {"error": {"message": message}}, {}


def next_logits(prompt):
    return tiny.model()(torch.tensor([tiny.tokenizer().encode(prompt)])).logits[0, -1].detach().double()


@pytest.mark.llama_cpp
@pytest.mark.parametrize("spec", CUTS)
def test_llama_cpp_samples_our_distribution_whatever_its_own_defaults(llama_cpp, spec):
    prompt, fields = "The cat sees", sampling_for(Server(llama_cpp, "tiny"), spec, False, {}).fields
    logits = tiny.model()(torch.tensor([tiny.tokenizer().encode(prompt)])).logits[:, -1].detach().double()
    with openai.OpenAI(base_url=llama_cpp, api_key="none") as asking:
        body = {"prompt": prompt, "max_tokens": 1, "n_probs": tiny.VOCABULARY, "post_sampling_probs": True, **fields}
        (choice,) = asking.post("completions", cast_to=object, body=body)["choices"]
    found = {each["id"]: each["prob"] for each in choice["logprobs"]["content"][0]["top_probs"] if each["prob"]}
    expected = {id: p for id, p in enumerate(CUTS[spec](logits / 2).softmax(-1)[0].tolist()) if p}
    assert found == pytest.approx(expected, rel=0.01)


def llama_cpp_steps(url, prompt, fields, count):
    """Each token that it writes, and the distribution that this was drawn from."""
    with openai.OpenAI(base_url=url, api_key="none") as asking:
        body = {"prompt": prompt, "max_tokens": count, "n_probs": tiny.VOCABULARY, "post_sampling_probs": True}
        body |= {"seed": 1, "cache_prompt": False}  # with its cache it rounds by what it was asked before
        (choice,) = asking.post("completions", cast_to=object, body={**body, **fields})["choices"]
    for step in choice["logprobs"]["content"]:
        p = torch.zeros(tiny.VOCABULARY)
        for each in step["top_probs"]:
            p[each["id"]] = each["prob"]
        yield step["id"], p


def has_same_steps(spec, prompt, steps):
    decoder, model = resolve(spec, None, tokenizer=tiny.tokenizer()), tiny.model()
    history, matches = History(prompt, []), []
    for token, p in steps:
        ours = decoder(Logits(model(torch.tensor([history.tokens])).logits[:, -1].detach()), [history]).dense[0]
        matches.append(ours.allclose(p, rtol=0.05, atol=1e-12))  # llama.cpp rounds its activations
        history.written.append(token)
    return len(matches) > 3 and all(matches)


LOOP = tiny.tokenizer().encode(tiny.text(4) + " sees: The cat sees the moon." * 3 + " sees: The cat sees")


@pytest.mark.llama_cpp
@pytest.mark.parametrize(
    ("spec", "unlike"),
    [
        ("repetition:1.5+top-k:20+top-p:0.8@0.7", "repetition:1.5+top-k:20+top-p:0.8+temperature:0.7"),
        ("top-k:9+repetition:2+min-p:0.1+temperature:0.5", "repetition:2+top-k:9+min-p:0.1+temperature:0.5"),
        ("repetition:0.2+greedy", "greedy"),
        ("dry:1:base=1.2:allowed-length=1", "dry:1:base=1.2:allowed-length=1:breakers="),
        ("dry:0.1:base=1.2:last-n=20:breakers=@0.8", "dry:0.1:base=1.2:breakers=@0.8"),
        ("top-n-sigma:2+top-k:9+xtc:0.12:probability=1@0.5", "top-k:9@0.5"),
        ("top-k:9+dynamic-temperature:0.4:exponent=2:temperature=0.6", "top-k:9+dynamic-temperature:0.4"),
        ("top-k:9+adaptive-p:0.3:decay=0.5@0.6", "top-k:9+adaptive-p:0.3@0.6"),
    ],
)
def test_llama_cpp_applies_a_chain_as_we_do(llama_cpp, spec, unlike):
    fields = sampling_for(Server(llama_cpp, "tiny"), spec, False, {}).fields
    steps = list(llama_cpp_steps(llama_cpp, LOOP, fields, 8))
    assert has_same_steps(spec, LOOP, steps)
    assert not has_same_steps(unlike, LOOP, steps)


@pytest.mark.llama_cpp
def test_llama_cpp_differs_after_top_n_sigma_as_its_refusal_says(llama_cpp):
    fields = {"samplers": ["top_n_sigma", "temperature"], "top_n_sigma": 1, "temperature": 1, "dynatemp_range": 0.5}
    steps = llama_cpp_steps(llama_cpp, LOOP, {**fields, "mirostat": 0}, 8)
    assert not has_same_steps("top-n-sigma:1+dynamic-temperature:0.5", LOOP, steps)


@pytest.mark.llama_cpp
def test_llama_cpps_presence_penalty_counts_the_prompt_and_is_refused(llama_cpp):
    fields = {"samplers": ["penalties"], "mirostat": 0, "repeat_penalty": 1, "presence_penalty": 9, "repeat_last_n": -1}
    ((_, p),) = llama_cpp_steps(llama_cpp, LOOP, fields, 1)
    assert p[LOOP].sum() < 1e-3
    with pytest.raises(InputError, match="counts the prompt too"):
        sampling_for(Server(llama_cpp, "tiny"), "presence:1+top-k:5", False, {})


@pytest.mark.llama_cpp
def test_what_llama_cpp_would_ignore_is_refused(llama_cpp):
    for spec in "floormax:0.01", "p-less", "mirostat:3", "top-n-sigma:0", "no-repeat:3":
        with pytest.raises(InputError, match=spec.partition(":")[0]):
            sampling_for(Server(llama_cpp, "tiny"), spec, False, {})
    for spec, cause in {
        "adaptive-p:0.5+top-k:5": "adaptive-p last",
        "top-k:9+top-p:0.9+top-k:5": "each step once",
        "dynamic-temperature:0.5@2": "each step once",
        "top-k:5+top-n-sigma:1": "Move top-n-sigma",
        "top-n-sigma:1+dynamic-temperature:0.5": "Swap them",
    }.items():
        with pytest.raises(InputError, match=cause):
            sampling_for(Server(llama_cpp, "tiny"), spec, False, {})
    assert Server(llama_cpp, "tiny").unknown_samplers(["dry", "of_a_later_build", "xtc"]) == ["of_a_later_build"]
    with pytest.raises(InputError, match=r"no model 'large'\. It has: tiny\.gguf"):
        sampling_for(Server(llama_cpp, "large"), "greedy", False, {})


@pytest.mark.llama_cpp
def test_llama_cpp_fails_single_samples_on_broken_bytes_and_long_prompts(tmp_path, waits):
    with llama_server(write_gguf(tiny.model(), tmp_path / "tiny.gguf", keep_bytes=True)) as url:
        server = Server(url, "tiny")
        fields = sampling_for(server, "softmax", False, {}).fields
        replies = [ask(server, "The cat", fields, 3, seed) for seed in range(12)]
        failed = [reply for reply in replies if reply.failure]
        assert 0 < len(failed) < len(replies)
        assert all(reply.text == "" and "500" in reply.failure for reply in failed)
        assert len(waits) < 8 * len(failed) / 2
        assert "exceeds" in ask(server, "The cat " * 200, {"logit_bias": [[300, 100]]}).failure
        with pytest.raises(RequestFailed, match="400"):
            ask(server, "The cat", {"repeat_last_n": -5})


@pytest.mark.llama_cpp
def test_requests_that_overfill_llama_cpps_cache_together_do_not_fail(llama_cpp):
    server = Server(llama_cpp, "tiny")
    fields = {**sampling_for(server, "softmax", False, {}).fields, "ignore_eos": True}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda seed: ask(server, f"The cat {seed}", fields, 100, seed), range(8)))
    assert [(reply.ended, reply.failure) for reply in replies] == [(False, None)] * 8


@pytest.mark.llama_cpp
def test_new_weights_in_llama_cpp_are_noticed_and_a_restart_is_not(tmp_path, llama_cpp):
    def fingerprint(model, *flags):
        with llama_server(write_gguf(model, tmp_path / "tiny.gguf"), *flags) as url:
            return Server(url, "tiny").fingerprint(True)

    old = Fingerprint.model_validate_json(Server(llama_cpp, "tiny").fingerprint(True).model_dump_json())
    assert same_model(old, fingerprint(tiny.model(), "--cache-type-k", "bf16"))
    tuned = tiny.model()
    for weight in tuned.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    assert not same_model(old, fingerprint(tuned))


def test_our_server_names_its_weights(tmp_path, base):
    def fingerprint(folder):
        with serving(folder) as server:
            return Server(f"{server.url}/v1", str(folder)).fingerprint(False)

    old, copy = fingerprint(base), shutil.copytree(base, tmp_path / "copy")
    assert same_model(old, fingerprint(copy))
    tiny.model(seed=1).save_pretrained(copy)
    assert not same_model(old, fingerprint(copy))


@pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama on PATH")
def test_ollama_samples_raw_prompts_without_its_own_cuts(tmp_path):
    settings = 'TEMPLATE "Every sailor {{ .Prompt }} paints"\nPARAMETER top_k 2\nPARAMETER repeat_penalty 5\n'
    settings += "PARAMETER min_p 0.9\nPARAMETER num_thread 1\n"
    tokenizer, prompt = tiny.tokenizer(), "The cat sees"

    def likeliest(prompt, count):
        ids = next_logits(prompt).topk(count).indices.tolist()
        return {tokenizer.decode(id) if tokenizer.decode(id).isascii() else f"w{id}" for id in ids}

    def first_tokens(spec, prompt, count):
        fields = sampling_for(server, spec, prompt is CHAT, {}).fields
        return {ask(server, prompt, fields, 1, seed).text for seed in range(count)}

    with ollama_server(tmp_path) as (url, create):
        create(f"FROM {write_gguf(tiny.model(), tmp_path / 'a.gguf')}\n{settings}")
        server = Server(url, "tiny")
        assert server.kind == "ollama"
        assert first_tokens("greedy", prompt, 1) == likeliest(prompt, 1) != likeliest("Every sailor paints", 1)
        assert first_tokens("greedy", CHAT, 1) == {text.lstrip() for text in likeliest("Every sailor Hello paints", 1)}
        assert first_tokens("top-k:4@2", prompt, 40) == likeliest(prompt, 4)
        assert len(first_tokens("softmax@3", prompt, 80)) > 45
        greedy = sampling_for(server, "greedy", False, {"options": {"num_ctx": 128}}).fields
        assert ask(server, prompt, greedy, 3).ended is False
        assert ask(server, "The cat " * 200, greedy).failure
        old = server.fingerprint(False)
        assert same_model(old, server.fingerprint(False))
        create(f"FROM {write_gguf(tiny.model(seed=1), tmp_path / 'b.gguf')}\n{settings}")
        assert not same_model(old, server.fingerprint(False))


def test_ollama_is_asked_through_its_own_routes():
    answer = {"response": " on", "message": {"content": "Hi"}, "done": True, "done_reason": "length"}
    with mock_server(lambda _: answer) as mock:
        mock.pages["/v1/models"] = {"data": [{"id": "mock:latest", "owned_by": "library"}]}
        mock.pages["/api/tags"] = {"models": [{"name": "mock:latest", "digest": "5e"}]}
        server = Server(mock.url, "mock")
        fields = sampling_for(server, "top-p:0.9", True, {"think": False, "options": {"num_ctx": 64}}).fields
        assert ask(server, "Go", fields, stop=["."]).ended is False
        assert server.fingerprint(True) == Fingerprint(revision="5e")
        for spec, given in ("top-p:0.9@2", {}), ("min-p:0.1@2", {}), ("greedy", {"reasoning_effort": "none"}):
            with pytest.raises(InputError, match=r"before the temperature|would ignore"):
                sampling_for(server, spec, True, given)
    (body,) = mock.bodies
    assert (body["raw"], body["think"], body["truncate"]) == (True, False, False)
    expected = {"top_k": 0, "top_p": 0.9, "min_p": 0, "num_predict": 8, "seed": 1, "stop": ["."], "num_ctx": 64}
    assert expected.items() <= body["options"].items()


def test_an_unknown_server_gets_a_cut_only_if_it_is_seen_to_work():
    def knows_top_k(body):
        return "best" if body.get("temperature") == 0 or body.get("top_k") == 1 else str(random.random())

    with mock_server(None, probe=knows_top_k) as mock:
        server = Server(mock.url, "mock")
        assert sampling_for(server, "top-k:5@2", True, {}).fields == NEUTRAL | {"temperature": 2, "top_k": 5}
        assert sampling_for(server, "top-p:0.9", True, {}).fields == NEUTRAL | {"top_p": 0.9}
        refused = [(knows_top_k, spec) for spec in ("min-p:0.1", "eta:0.1", "top-p:0.9@2")]
        for mock.probe, spec in [*refused, (lambda _: "same", "top-k:5")]:
            with pytest.raises(InputError, match="cannot be shown to sample"):
                sampling_for(server, spec, False, {})


def test_a_server_that_wraps_a_prompt_writes_only_chats():
    with mock_server(None, probe=lambda _: finished("Hi!") | {"usage": {"prompt_tokens": 9}}) as mock:
        assert sampling_for(Server(mock.url, "mock"), None, True, {}).spec == "softmax"
        with pytest.raises(InputError, match="wraps a prompt"):
            sampling_for(Server(mock.url, "mock"), None, False, {})


@pytest.mark.parametrize(("owner", "neutral"), [("vllm", VLLM_NEUTRAL), ("sglang", NEUTRAL)])
def test_the_defaults_of_the_models_folder_are_switched_off(owner, neutral):
    with mock_server(None, owner) as mock:
        server = Server(mock.url, "mock")
        assert sampling_for(server, "softmax", True, {}).fields == neutral
        assert sampling_for(server, "min-p:0.1@2", False, {}).fields == neutral | {"min_p": 0.1, "temperature": 2}
        with pytest.raises(InputError, match="cannot be shown to sample with floormax"):
            sampling_for(server, "floormax:0.01", False, {})


def test_vllm_takes_our_decoders_with_the_plugin():
    with mock_server(None, "vllm", lambda _: error(400, "Unknown decoder 'probe'. Write name")) as mock:
        specs = "entmax:1.2", "top-p:0.9+xtc:0.1", "repetition:2+top-k:5"
        plain, chain, penalised = (sampling_for(Server(mock.url, "mock"), spec, False, {}).fields for spec in specs)
    assert plain == VLLM_NEUTRAL | {"vllm_xargs": {"decoder": "entmax:1.2@1"}}
    assert chain == VLLM_NEUTRAL | {"vllm_xargs": {"decoder": "top-p:0.9+xtc:0.1@1"}}
    assert penalised == VLLM_NEUTRAL | {"repetition_penalty": 2, "top_k": 5, "vllm_xargs": {"decoder": "softmax"}}


@pytest.mark.parametrize(
    ("owner", "spec", "outcome"),
    [
        ("vllm", "repetition:2+top-k:5+top-p:0.9@3", {"repetition_penalty": 2, "top_p": 0.9, "temperature": 3}),
        ("vllm", "presence:1+temperature:3+top-k:5+min-p:0.1", {"presence_penalty": 1, "temperature": 3, "min_p": 0.1}),
        ("vllm", "frequency:1+greedy", {"frequency_penalty": 1, "temperature": 0}),
        ("vllm", "presence:1+top-k:5@3", "It applies presence before temperature"),
        ("vllm", "top-p:0.9+min-p:0.1", "It applies min-p before top-p"),
        ("vllm", "top-p:0.9+temperature:3", "It applies temperature before top-p"),
        ("vllm", "dry:0.8+top-k:5", "sample with dry"),
        ("sglang", "top-k:5+top-p:0.9", "may not apply top-k before top-p"),
        ("sglang", "repetition:2", "sample with repetition"),
        ("someone", "top-p:0.9+temperature:3", "may not apply top-p before temperature"),
        ("llamacpp", "dry:0.8", "no sampler called dry"),
    ],
)
def test_a_chain_is_sent_only_where_the_server_keeps_its_order(owner, spec, outcome):
    with mock_server(None, owner) as mock:
        if isinstance(outcome, str):
            with pytest.raises(InputError, match=outcome):
                sampling_for(Server(mock.url, "mock"), spec, True, {})
        else:
            assert outcome.items() <= sampling_for(Server(mock.url, "mock"), spec, True, {}).fields.items()


def test_steps_that_may_change_places_give_the_same_distribution():
    values = {"temperature": 0.5, "top-k": 9, "min-p": 0.2, "repetition": 2, "presence": 1, "frequency": 1}
    logits = Logits(torch.randn(8, 30))
    for pair in dialects._COMMUTING:
        steps = [f"{name}:{values[name]}" for name in pair]
        histories = [History([1, 2, 3], [3, 4, 4])] * 8
        one, other = (resolve("+".join(order), None)(logits, histories).dense for order in (steps, steps[::-1]))
        torch.testing.assert_close(one, other)


def test_tgi_gets_no_top_p_of_one_and_no_fifth_stop():
    def tgi(body):
        if body.get("top_p") == 1 or len(body.get("stop", [])) > 4:
            return 422, {"error": "Input validation error", "error_type": "validation"}, {}
        return finished(" one. Two", "eos_token")

    with mock_server(tgi, "mock", tgi) as mock:
        server = Server(mock.url, "tgi")
        fields = sampling_for(server, "softmax", False, {}).fields
        assert ask(server, fields=fields, stop=[*"1234", "."]) == (" one. Two", True, None)
        assert sampling_for(server, "top-p:0.9@2", False, {}).fields == fields | {"top_p": 0.9, "temperature": 2}


def test_a_reasoning_model_gets_its_own_name_for_the_cap_and_no_temperature():
    def reasoner(body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        if extra := body.keys() - {"model", "messages", "seed", "max_completion_tokens", "reasoning_effort"}:
            return error(400, f"Unsupported parameter: '{min(extra)}' is not supported with this model.")
        if body["max_completion_tokens"] < 50:
            return error(400, "Could not finish the message because max_tokens or model output limit was reached.")
        return finished("Yes.\nAnd more") | {"model": mock.snapshot}

    with mock_server(reasoner, probe=reasoner) as mock, ThreadPoolExecutor(4) as pool:
        mock.snapshot, server = "mock-1", Server(mock.url, "mock")
        replies = pool.map(lambda _: ask(server, CHAT, {}, 50, stop=["\n"]), range(4))
        assert set(replies) == {("Yes.\nAnd more", True, None)}
        fields = sampling_for(server, None, True, {"reasoning_effort": "low"}).fields
        assert fields == {"reasoning_effort": "low"}
        assert ask(server, CHAT, fields, 8) == ("", False, None)
        with pytest.raises(RequestFailed, match="'temperature' is not supported"):
            ask(server, CHAT, sampling_for(server, "greedy", True, {}).fields)
        old, mock.snapshot = server.fingerprint(True), "mock-2"
        assert not same_model(old, server.fingerprint(True))


def test_a_systems_own_fields_cannot_change_its_decoder():
    reserved = ["temperature", "top_k", "min_p", "frequency_penalty", "logit_bias", "samplers", "dry_multiplier", "n"]
    reserved += ["max_tokens", "max_completion_tokens", "seed", "stop", "stream", "decoder", "vllm_xargs", "api_key"]
    with mock_server(None) as mock:
        server, own = Server(mock.url, "mock"), {"chat_template_kwargs": {"enable_thinking": False}}
        assert sampling_for(server, None, True, own).fields == NEUTRAL | own
        for name in reserved:
            for given in {name: 1}, {"options": {name: 1}}:
                with pytest.raises(InputError, match=f"cannot set '{name}'"):
                    sampling_for(server, None, True, given)


def test_a_fingerprint_outlasts_noise():
    def scored(shift):
        def probe(_):
            top = {token: -place + shift * (-1) ** place for place, token in enumerate("abcde")}
            return {"choices": [{"text": "a", "finish_reason": "length", "logprobs": {"top_logprobs": [top]}}]}

        return probe

    def fingerprint(probe):
        with mock_server(None, probe=probe) as mock:
            return Server(mock.url, "mock").fingerprint(False)

    assert same_model(fingerprint(scored(0)), fingerprint(scored(0.1)))
    assert not same_model(fingerprint(scored(0)), fingerprint(scored(0.3)))
    plain = fingerprint(lambda body: error(400, "No logprobs") if "logprobs" in body else "one")
    assert same_model(plain, fingerprint(lambda body: "two" if body["prompt"] == "A" else "one"))
    assert not same_model(plain, fingerprint(lambda _: "two"))


def test_a_request_waits_as_long_as_the_server_asks():
    answers, times = iter([(429, {}, {"Retry-After": "1"}), (503, {}, {"Retry-After": "0"}), "at last"]), []
    with mock_server(lambda _: times.append(time.monotonic()) or next(answers)) as mock:
        assert ask(mock) == ("at last", True, None)
    assert times[1] - times[0] >= 1


def message(reason="stop", **fields):
    return {"choices": [{"message": fields, "finish_reason": reason}]}


FAILURES = {
    "refused": (error(400, "Too long."), "400: Too long."),
    "crashed": ((500, b"<html>Oops</html>", {}), "500: <html>Oops"),
    "half": ((200, b'{"choices": [{"te', {}), "no finished text"),
    "a page": ((200, b"<html>Log in</html>", {"Content-Type": "text/html"}), "no finished text: <html>Log in"),
    "an error as success": ({"error": {"message": "Out of memory"}}, "Out of memory"),
    "no choice": ({"choices": []}, "no finished text"),
    "aborted": (finished("Half a", "abort"), "abort"),
}
OUTAGES = {"dropped": (None, "Cannot reach"), "busy": (error(429, "Wait"), "429"), "down": (error(503, "Off"), "503")}
BAD_REPLIES = {
    "null": (finished(None), "no content"),
    "filtered": (finished("Half a", "content_filter"), "content_filter"),
    "a refusal": (message(content=None, refusal="I cannot."), "I cannot"),
    "a call": (message("tool_calls", content=None), "tool_calls"),
}


@pytest.mark.parametrize("failure", FAILURES | OUTAGES)
def test_what_every_request_fails_on_stops_the_run(failure, waits):
    answer, cause = (FAILURES | OUTAGES)[failure]
    with mock_server(lambda _: answer) as mock:
        for prompt in "Hello", CHAT:
            with pytest.raises(RequestFailed, match=cause) as raised:
                ask(mock, prompt)
            assert isinstance(raised.value, Unavailable) == (failure in (*OUTAGES, "crashed")) == bool(waits)


@pytest.mark.parametrize("failure", FAILURES | BAD_REPLIES)
def test_one_bad_reply_is_a_failure_of_its_sample_and_never_a_text(failure, waits):
    answer, cause = (FAILURES | BAD_REPLIES)[failure]
    with mock_server(lambda body: answer if prompt_of(body) == "Hello" else "Fine") as mock:
        for prompt in "Hello", CHAT:
            reply = ask(mock, prompt)
            assert reply.text == ""
            assert cause in reply.failure
    assert not waits


def test_a_passing_error_is_no_failure():
    answers = iter([error(500, "Oops"), "Hi", "at last"])
    with mock_server(lambda _: next(answers)) as mock:
        assert ask(mock) == ("at last", True, None)


PARTS = [{"type": "text", "text": "A"}, {"type": "thinking", "thinking": []}, {"type": "text", "text": "B"}]


@pytest.mark.parametrize(
    ("answer", "text", "ended"),
    [
        *((finished("A", reason), "A", True) for reason in ("eos", "eos_token", "stop_sequence", "end_turn")),
        (finished("A", None), "A", None),
        (finished(""), "", True),
        (finished("A\ud800"), "A?", True),
        (message("length", content=None, reasoning_content="Hm"), "", False),
        (message(content="\n\nA\nB", reasoning="Hm"), "\n\nA\nB", True),
        (message(content=PARTS), "AB", True),
    ],
)
def test_replies_are_read_in_every_shape(answer, text, ended):
    with mock_server(lambda _: answer) as mock:
        assert ask(mock, CHAT, stop=["\n"]) == (text, ended, None)


@pytest.fixture
def secrets(monkeypatch, tmp_path):
    """All that an OpenAI or HTTP client takes from the environment."""
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET":
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret-team\nAuthorization: Bearer secret-other")
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("MY_KEY", key := "sk-" + "mine")
    return key


def test_a_server_gets_only_the_key_that_is_named_for_it(secrets, monkeypatch):
    for variable, sent in (None, None), ("MY_KEY", f"Bearer {secrets}"):
        with mock_server(lambda _: "text") as mock, mock_server(lambda _: "text") as other:
            for name in "OPENAI_BASE_URL", "http_proxy":
                monkeypatch.setenv(name, other.url.removesuffix("/v1"))
            monkeypatch.setenv("no_proxy", "")
            ask(Server(mock.url, "mock", variable))
        assert mock.keys == {sent}
        assert "secret" not in "".join(mock.headers)
        assert not other.headers


def test_the_default_key_is_for_openais_own_host(secrets):
    expected = {"OpenAI-Organization": "secret-ORG_ID", "OpenAI-Project": "secret-PROJECT_ID", "X-Team": "secret-team"}
    for url in "https://api.openai.com/v1", "https://EU.api.openai.com:443/v1":
        assert credentials(url, None) == expected | {"Authorization": "Bearer secret-API_KEY"}
        assert credentials(url, "MY_KEY") == expected | {"Authorization": f"Bearer {secrets}"}
    hosts = "api.openai.com.example", "myapi.openai.com", "api.openai.com:8443", "a.example/api.openai.com"
    for url in "http://api.openai.com/v1", *(f"https://{host}/v1" for host in hosts):
        assert credentials(url, None) == {}


def test_a_redirect_carries_nothing_elsewhere(secrets):
    with (
        mock_server(lambda _: "text") as other,
        mock_server(lambda _: (307, {}, {"Location": f"{other.url}/completions"})) as mock,
        pytest.raises(RequestFailed, match=f"307: {other.url}.*not followed"),
    ):
        ask(Server(mock.url, "mock", "MY_KEY"))
    assert not other.headers


def test_the_key_is_shown_nowhere(secrets, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with mock_server(lambda _: error(401, f"Wrong key {secrets}")) as mock:
        with pytest.raises(InputError, match="name that in `key-variable`") as failure:
            ask(Server(mock.url, "mock", "MY_KEY"))
        assert secrets not in "".join(traceback.format_exception(failure.value)) + caplog.text
        mock.answer = lambda body: error(400, f"Not with {secrets}") if body["prompt"] == "Hello" else "Fine"
        assert ask(Server(mock.url, "mock", "MY_KEY")).failure == "answered 400: Not with [hidden]."
        monkeypatch.setenv("BROKEN", f"{secrets}\nmore")
        in_urls = (mock.url.replace("//", f"//me:{secrets}@"), None), (f"{mock.url}?k={secrets}", None)
        for url, variable in (mock.url, secrets), (mock.url, "BROKEN"), *in_urls:
            with pytest.raises(InputError) as failure:
                Server(url, "mock", variable)
            assert secrets not in str(failure.value)


def test_a_url_without_its_scheme_is_refused():
    with pytest.raises(InputError, match="must look like"):
        Server("127.0.0.1/v1", "mock")
