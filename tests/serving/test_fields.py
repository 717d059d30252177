"""Which fields a real server accepts, and how it refuses the others."""

import math

import openai
import pytest

from sparsetext.models.loading import LanguageModel
from sparsetext.serving.fields import ApiError, ChatRequest
from sparsetext.serving.served_model import ServedModel
from sparsetext.serving.settings import ServerSettings
from tests import tiny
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
        ({"chat_template_kwargs": {"enable_thinking": True}}, "messages"),
        ({"min_tokens": 1}, "min_tokens"),
        ({"ignore_eos": True}, "ignore_eos"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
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
    idle |= {"prompt_cache_key": "ann", "seed": 0, "max_tokens": 8, "min_tokens": 0, "ignore_eos": False}
    idle |= {"skip_special_tokens": True, "stop_token_ids": [], "best_of": 1, "echo": False, "repeat_penalty": 1.0}
    plain = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}, {"role": "user", "content": "A"}]
    typed = [
        said([{"type": "text", "text": "Hi"}])["messages"][0],
        plain[1] | {"content": None, "reasoning": "Hm.", "reasoning_content": "Hm.", "refusal": None},
        plain[2] | {"type": "text"},
    ]
    expected = server.send("/v1/chat/completions", {"messages": plain, "seed": 0, "max_tokens": 8})[1]["choices"]
    assert server.send("/v1/chat/completions", {"messages": typed} | idle)[1]["choices"] == expected
    no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
    for fields in {"reasoning_effort": "none"}, {"reasoning_effort": "high"}, no_thinking:
        assert server.send("/v1/chat/completions", {"messages": plain} | idle | fields)[1]["choices"] == expected
    assert server.send("/v1/completions", {"prompt": "A"} | idle)[0] == 200
    assert server.send("/v1/completions", {"prompt": "", "echo": False, "best_of": 1, "max_tokens": None})[0] == 200


def prompt_for(addition, **fields):
    """The prompt of a request, where the chat template ends with this."""
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}\n{% endfor %}" + addition
    source = LanguageModel((tiny.model(), tokenizer))
    source.revision = lambda: "in memory"
    plan = ServedModel(source, source.decoder(None), ServerSettings()).plan(ChatRequest(**said() | fields))
    return tokenizer.decode(plan.answer.choices[0].prompt)


def test_reasoning_fields_reach_a_template_that_reads_them():
    switch = "{% if enable_thinking is false %}off{% else %}on{% endif %}"
    assert prompt_for(switch, reasoning_effort="none").endswith("off")
    assert prompt_for(switch, reasoning_effort="low").endswith("on")
    assert prompt_for("{{ reasoning_effort }}", reasoning_effort="low").endswith("low")
    earlier = [*said()["messages"], {"role": "assistant", "content": "A", "reasoning": "Hm."}, *said()["messages"]]
    assert "Hm.A" in prompt_for("", messages=earlier)
    with pytest.raises(ApiError, match="cannot switch reasoning off"):
        prompt_for("<think>", reasoning_effort="none")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, rb'{"prompt": "\ud800"}'], ids=len)
def test_a_broken_body_is_refused(server, body):
    assert server.send("/v1/completions", body)[0] == 400
    assert "Traceback" not in server.log
