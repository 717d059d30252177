"""Which fields a real server accepts, and how it refuses the others."""

import math

import openai
import pytest

from tests.serving.running import serving


@pytest.fixture(scope="module")
def server(base):
    with serving(base) as started:
        yield started


def said(content="Hi", **more):
    return {"messages": [{"role": "user", "content": content, **more}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"service_tier": "priority"}, "service_tier"),
        (said(None), "messages.0"),
        ({"generation_config": "{}"}, "generation_config"),
        ({"chat_template": "{{ 1 }}"}, "chat_template"),
        ({"chat_template_kwargs": {"chat_template": True}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "messages"),
        (said([{"type": "image_url", "image_url": {"url": "data:,"}}]), "messages"),
        (said(name="Ann"), "messages"),
        (said(weight=0), "messages.0.weight"),
        (said("word " * 200), "messages"),
        ({"messages": []}, "messages"),
        ({"max_tokens": 128}, "max_tokens"),
        ({"max_completion_tokens": 128}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 2, "max_completion_tokens": 3}, "max_tokens"),
        ({"n": 129}, "n"),
        ({"n": "2"}, "n"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": math.nan}, "temperature"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"stop": ""}, "stop"),
        ({"logit_bias": {"320": 1}}, "logit_bias"),
        ({"decoder": "beam"}, "decoder"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
        ({"prompt": [320]}, "prompt"),
        ({"prompt": [[1], []]}, "prompt"),
        ({"prompt": ["a", "b"], "n": 65}, "n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, param):
    route, body = ("/v1/completions", fields) if "prompt" in fields else ("/v1/chat/completions", said() | fields)
    status, answer = server.send(route, body)
    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert answer["error"]["param"].startswith(param)


def test_a_model_without_a_template_for_tools_says_so(server):
    tools = [{"type": "function", "function": {"name": "rest"}}]
    with pytest.raises(openai.BadRequestError, match=r"no chat template that takes tools.*--ignore-tools"):
        server.client().chat.completions.create(model=None, tools=tools, **said())


def test_fields_that_ask_for_nothing_pass(server):
    idle = {"tools": [], "response_format": {"type": "text"}, "audio": None, "stop": None, "user": "ann", "top_k": -1}
    idle |= {"metadata": {}, "parallel_tool_calls": False, "tool_choice": "none", "service_tier": "auto"}
    idle |= {"prompt_cache_key": "ann", "seed": 0, "max_tokens": 8}
    plain = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}, {"role": "user", "content": "A"}]
    typed = [
        said([{"type": "text", "text": "Hi"}])["messages"][0],
        plain[1] | {"content": None},
        plain[2] | {"type": "text"},
    ]
    expected = server.send("/v1/chat/completions", {"messages": plain, "seed": 0, "max_tokens": 8})[1]["choices"]
    assert server.send("/v1/chat/completions", {"messages": typed} | idle)[1]["choices"] == expected
    assert server.send("/v1/completions", {"prompt": "A"} | idle)[0] == 200
    assert server.send("/v1/completions", {"prompt": "", "echo": False, "best_of": 1, "max_tokens": None})[0] == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, rb'{"prompt": "\ud800"}'], ids=len)
def test_a_broken_body_is_refused(server, body):
    assert server.send("/v1/completions", body)[0] == 400
    assert "Traceback" not in server.log
