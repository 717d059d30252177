"""Tools and JSON on a real server, through the `openai` client, LangChain and LiteLLM."""

import json
import math
import socket
from typing import Literal

import openai
import pydantic
import pytest
import torch

from sparsetext.common.internals.huggingface import response_template
from sparsetext.decoding.families import FAMILIES
from sparsetext.serving.tools import Message, ToolCallParser
from tests import tiny, truth
from tests.serving.running import serving

TEMPLATE = (
    "{% for tool in tools or [] %}<tool>{{ tool.function.name }}\n{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPEC = "floormax:0.01"


def call(**arguments):
    return f"<tool_call>{json.dumps({'name': 'Weather', 'arguments': arguments})}</tool_call>"


# What the server's sampler writes, by the last turn. For any other it leaves the choice to the model.
SCRIPTS = {
    "two": f"<think>Hm.</think>\nLet me see.\n{call(city='Oslo', hot=False)}\n{call(hot=True, city='Lima')}",
    "one": call(city="Oslo", hot=False),
    "wrong": call(city="Rome", hot=False),
    "sunny": "It is sunny.",
}
SAMPLER = """
import torch, sparsetext
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({folder!r})

def scripted(input_ids, scores):
    scores = sparsetext.floormax(scores, 0.01).log()
    for row, tokens in zip(scores, input_ids):
        asked, _, written = tokenizer.decode(tokens).rpartition("<|im_end|>\\n<|im_start|>assistant\\n")
        if script := {scripts!r}.get(asked.rpartition("\\n")[2]):
            row.fill_(-torch.inf)[tokenizer.encode((script + "<|im_end|>").removeprefix(written))[0]] = 0
    return scores
"""


class Weather(pydantic.BaseModel):
    """The weather in a city."""

    city: Literal["Oslo", "Lima"]
    hot: bool


TOOLS = [{"type": "function", "function": {"name": "Weather", "parameters": Weather.model_json_schema()}}]
CLOSED = Weather.model_json_schema() | {"additionalProperties": False}
MODEL = tiny.model("qwen2", vocab_size=tiny.VOCABULARY + 8, max_position_embeddings=512)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("tools") / "my-model", tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.chat_template = TEMPLATE
    MODEL.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "sampler.py").write_text(SAMPLER.format(folder=str(folder), scripts=SCRIPTS))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--decoder", f"{folder / 'sampler.py'}:scripted") as started:
        yield started


@pytest.fixture
def chat(server):
    def create(text="Hi", decoder=None, **fields):
        fields = {"model": "my-model", "messages": [{"role": "user", "content": text}], "seed": 0} | fields
        return server.client().chat.completions.create(extra_body={"decoder": decoder}, **fields)

    return create


def calls_of(message):
    return [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or []]


def with_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


def test_calls_come_back_whole_and_streamed(chat):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    streamed = ChatCompletionStreamState()
    for chunk in chat("two", tools=TOOLS, stream=True):
        streamed.handle_chunk(chunk)
    for answer in chat("two", tools=TOOLS), streamed.current_completion_snapshot:
        (choice,) = answer.choices
        message = choice.message
        assert (message.reasoning_content, message.content, choice.finish_reason) == (
            "Hm.",
            "Let me see.",
            "tool_calls",
        )
        assert calls_of(message) == [("Weather", {"city": city, "hot": city == "Lima"}) for city in ("Oslo", "Lima")]
        assert len({each.id for each in message.tool_calls}) == 2


def test_what_a_request_says_about_calls_is_honoured(chat):
    assert len(calls_of(chat("two", tools=TOOLS, parallel_tool_calls=False).choices[0].message)) == 1
    offered, declined = chat("one", tools=TOOLS), chat("one", tools=TOOLS, tool_choice="none")
    assert (offered.choices[0].message.content, declined.choices[0].message.content) == (None, SCRIPTS["one"])
    assert offered.usage.prompt_tokens > declined.usage.prompt_tokens == chat("one").usage.prompt_tokens
    strict = [openai.pydantic_function_tool(Weather)]
    assert len(calls_of(chat("two", tools=strict).choices[0].message)) == 2
    (wrong,) = chat("wrong", tools=strict).choices
    assert (wrong.message.content, wrong.message.tool_calls, wrong.finish_reason) == (SCRIPTS["wrong"], None, "stop")
    (cut,) = chat("one", tools=TOOLS, max_tokens=9).choices
    assert (cut.message.content, cut.finish_reason) == (chat("one", max_tokens=9).choices[0].message.content, "length")


def test_a_required_call_follows_its_function_s_schema(chat):
    tools = [*TOOLS, {"type": "function", "function": {"name": "rest"}}]
    found = [
        calls_of(each.message)[0]
        for each in chat(tools=tools, tool_choice="required", n=16, decoder="softmax@9").choices
    ]
    assert {name for name, _ in found} == {"Weather", "rest"}
    assert all(Weather(**arguments) if name == "Weather" else arguments == {} for name, arguments in found)
    (named,) = chat(tools=tools, tool_choice=tools[1]).choices
    assert (calls_of(named.message), named.finish_reason) == ([("rest", {})], "tool_calls")


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("broken", ["<tool_call>{no}</tool_call> So.", "<tool_call>[1]</tool_call>", '<tool_call>{"na'])
def test_a_malformed_call_comes_back_as_text(size, broken):
    form, text = response_template(tiny.tokenizer(), MODEL.config), f"A < b.{broken}"
    parser = ToolCallParser(form, "<|im_start|>assistant\n", TOOLS, True, lambda *_: True)
    parts = [parser.feed(text[at : at + size], None)[0] for at in range(0, len(text), size)]
    last, finish = parser.feed("", "stop")
    assert (Message.joined([*parts, last]), finish) == (Message(text), "stop")


def test_the_mask_comes_before_the_sparse_distribution(chat, folder):
    """No allowed token is in the support that the model has without the mask."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], add_generation_prompt=True).input_ids
    with torch.no_grad():
        logits = MODEL(torch.tensor([prompt])).logits[0, -1].double()
    digits = {str(digit): tokenizer.encode(str(digit))[0] for digit in range(10)}
    outside = {name: token for name, token in digits.items() if truth.probabilities_of(SPEC)(logits)[token] == 0}
    assert len(outside) > 3
    expected = truth.probabilities_of(SPEC)(logits[list(outside.values())]).tolist()
    schema = with_schema({"enum": list(map(int, outside))})
    (first,) = chat(decoder=SPEC, response_format=schema, logprobs=True, top_logprobs=20).choices[0].logprobs.content
    found = {other.token: math.exp(other.logprob) for other in first.top_logprobs}
    assert found.keys() <= outside.keys()
    truth.assert_near([found.get(name, 0) for name in outside], expected, 1e-4)


@pytest.mark.parametrize("decoder", [family.example for family in FAMILIES.values()])
def test_every_decoder_writes_json_that_fits(chat, decoder):
    for choice in chat(decoder=decoder, response_format=with_schema(CLOSED), n=2).choices:
        assert Weather.model_validate_json(choice.message.content)
        assert choice.finish_reason == "stop"


def test_a_stop_string_never_breaks_json(chat):
    for fields in {"response_format": with_schema(CLOSED)}, {"tools": TOOLS, "tool_choice": "required"}:
        with pytest.raises(openai.BadRequestError) as refusal:
            chat(stop=["\n", "}"], **fields)
        assert refusal.value.param == "stop"
    (choice,) = chat(response_format=with_schema(CLOSED), stop="\nUser:").choices
    assert Weather.model_validate_json(choice.message.content)


def test_json_without_a_schema_is_an_object(chat, folder):
    bias = {tiny.tokenizer().encode(mark)[0]: 5 for mark in '"}'}
    texts = [
        each.message.content for each in chat(response_format={"type": "json_object"}, n=4, logit_bias=bias).choices
    ]
    assert all(isinstance(json.loads(text), dict) for text in texts)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"enum": [str(number) for number in range(10_000)]}, "at most 64 KiB"),
        ({"type": "sting"}, "sting"),
        ({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "cannot be followed"),
        ({"$ref": "#/$defs/0", "$defs": {n: {"$ref": f"#/$defs/{n + 1}"} for n in range(1800)}}, "cannot be followed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_cannot_be_followed_is_refused(chat, schema, words):
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        chat(response_format=with_schema(schema))
    assert refusal.value.param == "response_format"


def test_a_schema_cannot_make_the_server_fetch_another(chat):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        with pytest.raises(openai.BadRequestError):
            chat(response_format=with_schema({"$ref": f"http://127.0.0.1:{elsewhere.getsockname()[1]}/schema"}))
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_langchain(server):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI, OpenAI

    where = {"base_url": f"{server.url}/v1", "api_key": "unused", "model": "my-model"}
    model = ChatOpenAI(**where)
    assert model.invoke("sunny").content == "".join(part.content for part in model.stream("sunny")) == "It is sunny."
    with_tools = model.bind_tools([Weather])
    asking, (first, *rest) = with_tools.invoke("one"), with_tools.stream("one")
    for message in asking, sum(rest, first):
        assert [(each["name"], each["args"]) for each in message.tool_calls] == [
            ("Weather", {"city": "Oslo", "hot": False})
        ]
    result = ToolMessage("sunny", name="Weather", tool_call_id=asking.tool_calls[0]["id"])
    assert with_tools.invoke([HumanMessage("one"), asking, result]).content == "It is sunny."
    for method in "json_schema", "function_calling":
        assert isinstance(model.with_structured_output(Weather, method=method).invoke("Hi"), Weather)
    with pytest.raises(ContextOverflowError):
        model.invoke("word " * 600)
    assert OpenAI(**where).invoke("sunny<|im_end|>\n<|im_start|>assistant\n", stop=["."]) == "It is sunny"


def test_litellm_knows_a_prompt_that_is_too_long(server):
    import litellm

    where = {"api_base": f"{server.url}/v1", "api_key": "unused", "model": "openai/my-model"}
    assert litellm.completion(messages=[{"role": "user", "content": "sunny"}], **where).choices[0].message.content
    with pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(messages=[{"role": "user", "content": "word " * 600}], **where)
