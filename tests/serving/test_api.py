"""A real server, through the `openai` client."""

import functools
import json
import math
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest
import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM

import sparsetext
from tests import tiny, truth
from tests.integrations.tasks import harness_tasks
from tests.serving.running import serving

# The client calls OpenAI's older route, /v1/completions, deprecated.
PROMPT = "The cat"
TURNS = [{"role": "system", "content": "A dog"}, {"role": "user", "content": "My aunt paints"}]
SCORES = "tokens", "token_logprobs", "top_logprobs"
SPOILING = {"temperature": 0.3, "top_k": 2, "top_p": 0.5, "repetition_penalty": 3.0, "do_sample": False}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Each serves a copy of a folder, with generation defaults that would spoil its distribution."""
    started = {}
    with ExitStack() as stack:

        def server_of(folder):
            if folder not in started:
                copy = shutil.copytree(folder, tmp_path_factory.mktemp("served") / "my-model")
                defaults = copy / "generation_config.json"
                defaults.write_text(json.dumps(json.loads(defaults.read_text()) | SPOILING))
                started[folder] = stack.enter_context(serving(copy))
                assert "one at a time" not in started[folder].log
            return started[folder]

        yield server_of


@pytest.fixture(scope="module")
def folders(tmp_path_factory, base, corpus):
    """Trained until their supports are narrow."""
    warm = tmp_path_factory.mktemp("warm")
    sparsetext.train(base, corpus, warm, alpha=1, calibrate=False, block_size=32, max_steps=30, lr=1e-2)
    made = {name: tmp_path_factory.mktemp(name) for name in ("entmax", "floormax")}
    for folder, spec in zip(made.values(), ("entmax:1.2", "floormax:2e-3"), strict=True):
        sparsetext.train(warm, corpus, folder, distribution=spec, block_size=32, max_steps=4, lr=1e-3)
    return made


@pytest.fixture
def trained(folders):
    return folders["entmax"]


@pytest.fixture
def floormax_trained(folders):
    return folders["floormax"]


@pytest.fixture
def server(servers, trained):
    return servers(trained)


@pytest.fixture
def complete(server):
    def create(prompt=PROMPT, extra=None, **fields):
        return server.client().completions.create(model="my-model", prompt=prompt, extra_body=extra, **fields)

    return create


@pytest.fixture
def chat(server):
    return lambda **fields: server.client().chat.completions.create(**{"model": "my-model", "messages": TURNS} | fields)


@functools.cache
def in_float64(folder):
    return AutoModelForCausalLM.from_pretrained(folder).double()


def logits_after(folder, tokens):
    with torch.no_grad():
        return in_float64(folder)(torch.tensor([tokens])).logits[0, -1]


@functools.cache
def token_names():
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    alphabet = {letter: byte for byte, letter in bytes_to_unicode().items()}
    spellings = {id: bytes(alphabet[letter] for letter in name) for name, id in tiny.tokenizer().get_vocab().items()}
    broken = {id for id, spelling in spellings.items() if "\ufffd" in spelling.decode(errors="replace")}
    return {
        "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling) if id in broken else spelling.decode(): id
        for id, spelling in spellings.items()
    }


def test_one_token_requests_follow_the_float64_distribution(servers, native_model):
    folder, spec = native_model
    client, names, count = servers(folder).client(), token_names(), 2500
    p = truth.probabilities_of(spec)(logits_after(folder, tiny.tokenizer().encode(PROMPT)))

    def draw(seed):
        answer = client.completions.create(model="my-model", prompt=PROMPT, max_tokens=1, seed=seed, logprobs=0, n=25)
        return [names[next(iter(choice.logprobs.tokens), tiny.END)] for choice in answer.choices]

    with ThreadPoolExecutor(8) as pool:
        drawn = Counter(token for tokens in pool.map(draw, range(count // 25)) for token in tokens)
    seen = torch.tensor([drawn[token] for token in range(len(p))]).double()
    assert 10 < (p > 0).sum() < len(p)
    assert not seen[p == 0].any()
    common, rare = p * count >= 5, (p > 0) & (p * count < 5)
    bins = [[*values[common], *([values[rare].sum()] if rare.any() else [])] for values in (seen, p * count)]
    assert chisquare(*bins).pvalue > 0.001


def test_seeded_choices_are_those_of_generate_with_their_usage(complete, trained):
    prompts = [PROMPT, "A dog follows the"]
    expected = sparsetext.generate(trained, prompts, samples=3, seed=5, max_new_tokens=12)
    answer = complete(prompts, n=3, seed=5, max_tokens=12, logprobs=0)
    assert [choice.index for choice in answer.choices] == list(range(6))
    for choice, sample in zip(answer.choices, expected, strict=True):
        ended = sample["finish"] == "end"
        assert (choice.text, choice.finish_reason) == (sample["text"], "stop" if ended else "length")
        truth.assert_near(choice.logprobs.token_logprobs, sample["log_probs"][: -1 if ended else None], 1e-3)
    read, written = sum(len(tiny.tokenizer().encode(p)) for p in prompts), sum(len(s["token_ids"]) for s in expected)
    assert answer.usage.to_dict() == {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
    }
    ids = complete(tiny.tokenizer().encode(PROMPT), seed=5, max_tokens=12)
    assert ids.choices[0].text == expected[0]["text"]
    assert len({complete().choices[0].text for _ in range(3)}) == 3
    assert len({complete(seed=-1).choices[0].text for _ in range(3)}) == 3
    assert complete(seed=-2).choices[0].text == complete(seed=-2).choices[0].text


def test_a_chat_is_the_same_whole_and_streamed(chat, server, trained):
    expected = sparsetext.generate(trained, TURNS, samples=2, seed=1, max_new_tokens=20)
    fields = {"n": 2, "seed": 1, "max_completion_tokens": 20, "logprobs": True, "top_logprobs": 2}
    whole = chat(**fields)
    assert [choice.message.content for choice in whole.choices] == [sample["text"] for sample in expected]
    with server.client().chat.completions.stream(
        model="my-model", messages=TURNS, stream_options={"include_usage": True}, **fields
    ) as stream:
        assert sum(event.type == "content.delta" for event in stream) > 10
        streamed = stream.current_completion_snapshot
    assert streamed.usage == whole.usage
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert (one.message.role, one.message.content) == (other.message.role, other.message.content)
        assert one.finish_reason == other.finish_reason
        spelled = [[bytes(entry.bytes) for entry in choice.logprobs.content] for choice in (one, other)]
        assert spelled[0] == spelled[1]
        assert b"".join(spelled[0]).decode(errors="replace").rstrip("\ufffd").lstrip() == one.message.content
    assert chat(messages=[*TURNS, whole.choices[0].message, TURNS[1]], max_tokens=1).choices[0].finish_reason


def test_the_end_token_and_the_context_end_a_reply(chat):
    ended = chat(logit_bias={0: 100}, temperature=0)
    assert (ended.choices[0].message.content, ended.choices[0].finish_reason) == ("", "stop")
    assert ended.usage.completion_tokens == 1
    endless = chat(logit_bias={0: -100}, temperature=0)
    assert (endless.usage.total_tokens, endless.choices[0].finish_reason) == (128, "length")


def test_a_stop_string_leaks_into_neither_text_nor_scores(complete):
    fields = {"seed": 3, "max_tokens": 20, "logprobs": 0, "logit_bias": {0: -100}, "extra": {"decoder": "top-k:2"}}
    full = complete(**fields).choices[0]
    assert ["".join(full.logprobs.tokens[:n]) for n in range(20)] == [
        full.text[:at] for at in full.logprobs.text_offset
    ]
    start = next(at for at in full.logprobs.text_offset[3:] if full.text.index(full.text[at : at + 9]) == at)
    stop = full.text[start : start + 9]
    chunks = [chunk.choices[0] for chunk in complete(stop=[stop, "never"], stream=True, **fields)]
    assert "".join(chunk.text for chunk in chunks) == full.text[:start]
    assert "".join(token for chunk in chunks for token in chunk.logprobs.tokens) == full.text[:start]
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert complete(stop=stop, **fields).usage.completion_tokens < 20


def nucleus(p, share):
    ranked, order = p.sort(descending=True)
    kept = torch.zeros_like(p).scatter(0, order, ranked * (ranked.cumsum(0) - ranked < share))
    return kept / kept.sum()


@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        ({"decoder": "dry:0.8+top-k:20+xtc:0.1+adaptive-p:0.3"}, "dry:0.8+top-k:20+xtc:0.1+adaptive-p:0.3"),
        ({"decoder": "mirostat:3", "frequency_penalty": 1, "top_k": 4}, "frequency:1+mirostat:3+top-k:4"),
        ({"decoder": "dry:2@2", "presence_penalty": 1, "temperature": 0.25}, "presence:1+temperature:0.5+dry:2"),
        ({"decoder": "no-repeat:1+top-p:0.9+xtc:0.1", "temperature": 0}, "no-repeat:1+greedy"),
    ],
)
def test_a_chain_and_the_fields_around_it_write_what_generate_writes(complete, trained, fields, meant):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda seed: complete(max_tokens=20, n=2, seed=seed, extra=fields), range(3)))
    for seed, answer in enumerate(answers):
        samples = sparsetext.generate(trained, PROMPT, decoder=meant, max_new_tokens=20, samples=2, seed=seed)
        assert [choice.text for choice in answer.choices] == [sample["text"] for sample in samples]


def test_chosen_settings_apply_in_the_one_order(complete, trained):
    """Penalties, the temperature, the distribution, and then the cuts."""
    record = json.loads((trained / "config.json").read_text())["sparsetext"]
    names, tokens = token_names(), tiny.tokenizer().encode(PROMPT)
    settings = {"temperature": 0.4, "top_p": 0.8, "presence_penalty": 0.3, "frequency_penalty": 0.2, "seed": 0}
    extra, bias = {"repetition_penalty": 1.2, "min_p": 0.05}, {0: -100, 40: 6}
    scores = complete(max_tokens=30, logprobs=20, logit_bias=bias, extra=extra, **settings).choices[0].logprobs
    written = []
    for name, alternatives in zip(scores.tokens, scores.top_logprobs, strict=True):
        z = logits_after(trained, tokens + written)
        for token, value in bias.items():
            z[token] += value
        for token in {*tokens, *written}:
            z[token] = z[token] / 1.2 if z[token] > 0 else z[token] * 1.2
        for token, count in Counter(written).items():
            z[token] -= 0.3 + 0.2 * count
        p = nucleus(truth.entmax(z / (0.4 * record["temperature"]), record["alpha"]), 0.8)
        p *= p >= 0.05 * p.max()
        assert len(alternatives) >= min(20, int((p > 0).sum()))
        found = [math.exp(value) for value in alternatives.values()]
        truth.assert_near(found, (p / p.sum())[[names[other] for other in alternatives]], 1e-4)
        written.append(names[name])
    assert len(set(written)) < len(written) == 30


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_p": 0}, {"extra": {"top_k": 1}}])
def test_greedy(complete, trained, greedy):
    (expected,) = sparsetext.generate(trained, PROMPT, decoder="greedy", max_new_tokens=16)
    (choice,) = complete(logprobs=5, **greedy).choices
    assert choice.text == expected["text"]
    names, tokens = token_names(), tiny.tokenizer().encode(PROMPT)
    for name, log_prob, top in zip(*map(choice.logprobs.to_dict().get, SCORES), strict=True):
        raw = logits_after(trained, tokens).log_softmax(-1)
        truth.assert_near([log_prob, *top.values()], [raw[names[name]], *raw.topk(5).values], 1e-4)
        tokens.append(names[name])


def test_echo_scores_the_prompt_by_the_softmax_and_leaves_the_sample_as_it_was(complete, trained):
    prompts, fields = ["That café 港 sees", "A"], {"seed": 2, "max_tokens": 5, "logprobs": 2, "n": 2}
    plain, echoed = complete(prompts, **fields), complete(prompts, echo=True, **fields)
    assert plain.usage == echoed.usage
    for without, choice in zip(plain.choices, echoed.choices, strict=True):
        prompt, scores = prompts[choice.index // 2], choice.logprobs
        tokens = tiny.tokenizer().encode(prompt)
        assert choice.text == prompt + without.text
        assert [token_names()[name] for name in scores.tokens[: len(tokens)]] == tokens
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        for place in range(1, len(tokens)):
            raw = logits_after(trained, tokens[:place]).log_softmax(-1)
            found = [scores.token_logprobs[place], *list(scores.top_logprobs[place].values())[:2]]
            truth.assert_near(found, [raw[tokens[place]], *raw.topk(2).values], 1e-4)
        truth.assert_near(scores.token_logprobs[len(tokens) :], without.logprobs.token_logprobs, 1e-3)
        for name, offset in zip(scores.tokens, scores.text_offset, strict=True):
            assert name.startswith("bytes:") or choice.text[offset:].lstrip("\ufffd").startswith(name)
    chunks = complete(prompts[0], echo=True, stream=True, seed=2, max_tokens=5)
    assert "".join(chunk.choices[0].text for chunk in chunks) == echoed.choices[0].text
    (whole_context,) = complete([5] * 128, echo=True, max_tokens=0, logprobs=0).choices
    assert (len(whole_context.logprobs.tokens), whole_context.finish_reason) == (128, "length")


def test_a_reply_does_not_open_with_the_space_of_a_plain_template(chat):
    (cat,) = tiny.tokenizer().encode(" cat")
    fields = {"logit_bias": {cat: 100}, "max_tokens": 2}
    assert chat(**fields).choices[0].message.content == "cat cat"
    assert chat(stop=[" "], **fields).choices[0].message.content == "cat"


def test_the_harness_scores_and_generates_through_it(server, trained, tmp_path):
    import lm_eval

    document = {"question": "The cat sees", "choices": ["the moon.", "zq"], "answer": 0, "long": tiny.text(40)}
    options = {"model": "my-model", "base_url": f"{server.url}/v1/completions", "tokenizer": str(trained)}
    options |= {"max_length": 128, "max_gen_toks": 8, "tokenizer_backend": "huggingface"}
    tasks = harness_tasks(tmp_path, document)
    served = lm_eval.simple_evaluate("local-completions", options, **tasks, bootstrap_iters=0)["samples"]
    tokens = tiny.tokenizer().encode
    for (score, _), choice in zip(served["choose"][0]["filtered_resps"], document["choices"], strict=True):
        whole, start = tokens(f"The cat sees {choice}"), len(tokens("The cat sees"))
        expected = sum(logits_after(trained, whole[:at]).log_softmax(-1)[whole[at]] for at in range(start, len(whole)))
        assert score == pytest.approx(float(expected), abs=1e-3)
    assert -math.inf < served["roll"][0]["filtered_resps"][0] < 0
    (greedy,) = sparsetext.generate(trained, "The cat sees", decoder="greedy", max_new_tokens=8, stop="a")
    assert served["write"][0]["filtered_resps"] == [greedy["text"]]


def test_neighbours_with_other_decoders_or_faults_change_nothing(complete, trained):
    decoders = ["entmax", "floormax:0.004", "top-p:0.8@0.7", "mirostat:3", "greedy", "eta:0.01"] * 3
    prompts = [tiny.text(1 + number % 3, number) for number in range(len(decoders))]

    def ask(number):
        with pytest.raises(openai.BadRequestError):
            complete(extra={"decoder": "top-k:0"})
        return complete(prompts[number], {"decoder": decoders[number]}, seed=number, max_tokens=40).choices[0].text

    with ThreadPoolExecutor(len(decoders)) as pool:
        together = list(pool.map(ask, range(len(decoders))))
    model = sparsetext.load(trained)
    for number, text in enumerate(together):
        (alone,) = sparsetext.generate(model, prompts[number], decoder=decoders[number], seed=number, max_new_tokens=40)
        assert text == alone["text"]


def test_it_names_its_one_model_and_loads_no_other(server, chat, base):
    (listed,) = server.client().models.list()
    assert server.client().models.retrieve(listed.id).decoder == chat(model=listed.id, max_tokens=1).decoder
    assert listed.decoder.startswith("entmax:1.2")
    with pytest.raises(openai.NotFoundError, match="one model"):
        chat(model=str(base))
    assert server.send("/v1/embeddings", {})[0] == 404
    assert server.send("/v1/completions")[1]["error"]["message"].startswith("Method Not Allowed")


def test_a_request_cannot_load_code(complete, tmp_path, monkeypatch):
    (tmp_path / "s.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nmine = abs")
    with pytest.raises(openai.BadRequestError, match="decoder"):
        complete(extra={"decoder": f"{tmp_path / 's.py'}:mine"})
    assert not (tmp_path / "ran").exists()
