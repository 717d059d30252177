"""Whole characters, stop strings and prompts of every kind."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsetext
from sparsetext import InputError
from tests import tiny, truth
from tests.tiny import scripted

MODEL = tiny.model(vocab_size=tiny.VOCABULARY + 2)
TOKENIZERS = {"byte-level": tiny.tokenizer(), "byte-fallback": tiny.byte_fallback_tokenizer()}


def say(tokenizer, prompt, text, **options):
    """What `generate` returns and streams when the model goes on with this text."""
    tokens, pieces = tokenizer(prompt + text).input_ids[len(tokenizer(prompt).input_ids) :], []
    options = {"max_new_tokens": len(tokens) + options.pop("more", 0), "on_text": pieces.append, **options}
    (sample,) = sparsetext.generate((MODEL, tokenizer), prompt, decoder=scripted(tokens), **options)
    assert "".join(pieces) == sample["text"]
    return sample


@pytest.mark.parametrize("name", TOKENIZERS)
def test_text_and_stream_hold_whole_characters(name):
    assert say(TOKENIZERS[name], "霧深き港", "の灯台 ok")["text"] == "の灯台 ok"
    assert say(TOKENIZERS[name], "霧深き港", " ok の灯台", more=-1)["text"] == " ok の灯"


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize("prefix", [4, 5, 6])
def test_prompts_and_passages_are_cut_between_characters(name, prefix):
    text, pair = "“霧深き港”の灯台 ok " * 9, (MODEL, TOKENIZERS[name])
    options = {"continuations": 3, "prefix_tokens": prefix, "max_new_tokens": 7}
    generated = sparsetext.evaluate(pair, [text], decoders="greedy", **options)["generated"]
    for prompt, true in zip(generated["prompts"], generated["human"]["texts"], strict=True):
        assert prompt
        assert (prompt + true).removeprefix("<s>").strip() in text
    for passage in sparsetext.compare([pair, pair], [text], block_size=120 + prefix)["passages"]:
        assert passage["text"].strip() in text
        assert passage["worst"]["context"].removeprefix("<s>").strip() in text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from([" cat", " sees", " the", "\n", "港", "é"]), min_size=1, max_size=8),
    st.lists(st.sampled_from(["at s", "ee", "\n\n", "港é", "e港", " cat", "t"]), min_size=1, max_size=3),
)
def test_a_stop_string_may_lie_anywhere_in_the_tokens_and_never_leaks(words, stops):
    text = "".join(words)
    sample = say(TOKENIZERS["byte-level"], "A.", text, stop=stops)
    shortest = next((text[:end] for end in range(len(text) + 1) if any(stop in text[:end] for stop in stops)), None)
    expected = text if shortest is None else shortest[: min(shortest.find(s) for s in stops if s in shortest)]
    assert (sample["text"], sample["finish"]) == (expected, "length" if shortest is None else "stop")


def test_an_empty_stop_string_is_refused():
    with pytest.raises(InputError, match="not empty"):
        say(TOKENIZERS["byte-level"], "A", " cat", stop="")


@pytest.mark.parametrize("spec", ["entmax:1.3@1.5", "floormax:3e-3", "floormax:0"])
@pytest.mark.parametrize("backend", ["numba", "portable"])
def test_log_probs_and_supports_are_the_decoders(spec, backend, monkeypatch):
    monkeypatch.setenv("SPARSETEXT_BACKEND", backend)
    tokenizer = tiny.tokenizer()
    for sample in sparsetext.generate((MODEL, tokenizer), ["The", "A dog"], decoder=spec, max_new_tokens=6, seed=0):
        tokens, new = tokenizer(sample["prompt"]).input_ids, sample["token_ids"]
        p = truth.probabilities_of(spec)(MODEL(torch.tensor([tokens + new])).logits[0, len(tokens) - 1 : -1].detach())
        truth.assert_near(sample["log_probs"], p[range(len(new)), new].log(), 2e-4)
        assert sample["support"] == (p > 0).sum(-1).tolist()


def test_turns_a_system_prompt_and_ids_in_python_and_in_a_file(cli, tmp_path):
    tokenizer, turns = tiny.chat_tokenizer(), [{"role": "system", "content": "Be kind."}, *tiny.chat("Hi")["messages"]]
    for part in (MODEL, tokenizer):
        part.save_pretrained(tmp_path / "m")
    inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    expected = MODEL.generate(**inputs, max_new_tokens=5)[0, -5:].tolist()
    options = {"decoder": "greedy", "max_new_tokens": 5}
    for prompts, more in [
        (turns, {}),
        ([turns], {}),
        ("Hi", {"system": "Be kind."}),
        ([turns[1:]], {"system": "Be kind."}),
    ]:
        assert [s["token_ids"] for s in sparsetext.generate(tmp_path / "m", prompts, **options, **more)] == [expected]
    with pytest.raises(InputError, match="no reply is due"):
        sparsetext.generate(tmp_path / "m", [tiny.chat("Hi", "Hello")["messages"]])

    records = [{"id": 0, "prompt": turns[1:]}, tiny.chat("Hi", "A true reply", ID="b"), {"instruction": "Hi"}]
    flags = "--prompts", tiny.write_lines(tmp_path / "p.jsonl", records), "--system", "Be kind.", "--decoder", "greedy"
    printed = cli("generate", tmp_path / "m", *flags, "--max-new-tokens", 5, "--samples", 2, "--json").out
    samples = [json.loads(line) for line in printed.splitlines()]
    assert [sample.get("id") for sample in samples] == [0, 0, "b", "b", None, None]
    assert all((sample["prompt"], sample["token_ids"]) == (turns[1:], expected) for sample in samples)


def test_samples_are_handed_over_in_order_as_they_finish():
    steps, handed = [], []
    model, prompts = tiny.model(), [tiny.text(1 + number % 3, number) for number in range(40)]
    model.register_forward_hook(lambda *_: steps.append(1))
    options = {"batch_size": 2, "max_new_tokens": 2, "on_sample": lambda sample: handed.append((len(steps), sample))}
    samples = sparsetext.generate((model, tiny.tokenizer()), prompts, **options)
    assert [sample for _, sample in handed] == samples
    assert [sample["prompt"] for sample in samples] == prompts
    assert handed[0][0] < len(steps) / 2


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_replacement_character_that_the_model_spells_out_stays(name):
    assert say(TOKENIZERS[name], "a", " ok\ufffd")["text"] == " ok\ufffd"
    assert say(TOKENIZERS[name], "a", " ok\ufffd港", more=-1)["text"] == " ok\ufffd"
    assert say(TOKENIZERS[name], "a", " ok\ufffd", more=-1)["text"] == " ok"


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize(("prompt", "completion"), [("say ", "ok"), ("say", " ok"), ("s", "ees"), ("say ", " ok")])
def test_a_completion_is_read_as_it_follows_its_prompt(name, prompt, completion):
    tokenizer = TOKENIZERS[name]
    (row,), _ = tiny.seen([{"prompt": prompt, "completion": completion}], tokenizer)
    assert tokenizer.decode(row, skip_special_tokens=True) == prompt + completion


def test_a_reply_opens_with_a_space_only_if_the_template_has_written_its_own():
    for tokenizer, expected in (tiny.tokenizer(), "cat"), (tiny.chat_tokenizer(), " cat"):
        options = {"decoder": scripted(tokenizer.encode(" cat")), "max_new_tokens": 1, "chat": True}
        assert sparsetext.generate((MODEL, tokenizer), "Hi", **options)[0]["text"] == expected
