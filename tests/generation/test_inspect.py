"""`inspect` shows what `generate` samples."""

import json
import re
from xml.etree import ElementTree

import pytest
import torch
from rich.cells import cell_len

import sparsetext
from sparsetext import InputError
from sparsetext.cli import output
from sparsetext.data.text import token_label
from tests import tiny, truth

PROMPT = "The cat sees"


@pytest.fixture(scope="module")
def pair():
    return tiny.model(), tiny.tokenizer()


def restless(logits, state):
    state[0]["steps"] = state[0].get("steps", 0) + 1
    return (logits * state[0]["steps"] * torch.rand(())).softmax(-1)


def written(step):
    return next(token for token in step["tokens"] if token["id"] == step["token"])


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("decoder", ["floormax:0.003", "mirostat:3", "dry:1+top-k:9+xtc:0.1+adaptive-p:0.3", restless])
def test_the_steps_are_those_of_generate_and_a_twin_has_its_own_state(pair, decoder, chat):
    (sample,) = sparsetext.generate(pair, PROMPT, decoder=decoder, seed=5, max_new_tokens=9, chat=chat)
    result = sparsetext.inspect(pair, PROMPT, decoders=[decoder, "greedy", decoder], seed=5, steps=7, skip=2, chat=chat)
    steps = result["steps"]
    assert [(step["step"], step["token"]) for step in steps] == list(enumerate(sample["token_ids"], 1))[2:]
    for place in 0, 2:
        assert [step["support"][place] for step in steps] == sample["support"][2:]
        drawn = torch.tensor([written(step)["probabilities"][place] for step in steps])
        assert drawn.log().tolist() == pytest.approx(sample["log_probs"][2:], abs=1e-4)


def test_a_given_continuation_and_the_models_own_distribution(floormax_trained):
    model, tokenizer = sparsetext.load(floormax_trained)
    given = tokenizer.encode(" the moon")
    result = sparsetext.inspect(floormax_trained, PROMPT, decoders="top-k:3@2", continuation=" the moon", top=5)
    assert (result["text"], result["distribution"]) == (" the moon", "floormax:0.002")
    assert [(step["token"], step["given"]) for step in result["steps"]] == [(token, True) for token in given]
    rows = model(torch.tensor([tokenizer.encode(PROMPT) + given])).logits[0, -len(given) - 1 : -1].detach().double()
    for step, z in zip(result["steps"], rows, strict=True):
        of_the_model, is_kept = truth.floormax(z, 0.002), z >= z.topk(3).values[-1]
        ids = [token["id"] for token in step["tokens"]]
        assert set(ids) == {*z.topk(5).indices.tolist(), step["token"]}
        assert [token["rank"] for token in step["tokens"]] == [(z >= z[id]).sum() for id in ids]
        truth.assert_near([token["model"] for token in step["tokens"]], of_the_model[ids], 1e-5)
        expected = (z / 2).masked_fill(~is_kept, -torch.inf).softmax(-1)
        truth.assert_near([token["probabilities"][0] for token in step["tokens"]], expected[ids], 1e-5)
        assert (step["support"], step["mass"]) == ([3], [pytest.approx(float(of_the_model[is_kept].sum()), abs=1e-5)])


def test_a_token_that_only_a_decoder_favours_is_listed(pair):
    result = sparsetext.inspect(pair, PROMPT, decoders=["greedy", lambda z: (z == z.min()).float()], steps=1, top=2)
    assert [token["rank"] for token in result["steps"][0]["tokens"]] == [1, tiny.VOCABULARY]


@pytest.mark.parametrize("tokenizer", [tiny.tokenizer(), tiny.byte_fallback_tokenizer()])
def test_a_label_shows_all_of_a_token(tokenizer):
    after = tokenizer.encode("a", add_special_tokens=False)
    tokens = tokenizer.encode("a b\n\x1b\\é", add_special_tokens=False)[len(after) :]
    assert "".join(token_label(tokenizer, token, after) for token in tokens) == r"␣b\n\x1b\\\xc3\xa9"


@pytest.mark.parametrize("width", [40, 80])
def test_the_terminal_shows_text_as_text_at_any_width(cli, tmp_path, monkeypatch, width):
    odd = ["日本語", "\x1b[31m[bold]\u202e", "long" * 20]
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(odd)
    for part in tiny.model(vocab_size=len(tokenizer)), tokenizer:
        part.save_pretrained(tmp_path)
    console = output._console
    monkeypatch.setattr(output, "_console", lambda: (made := console(), setattr(made, "width", width))[0])
    flags = "--prompt", "A\n\x07", "--continuation", "".join(odd), "--top", 2, "--plot", tmp_path / "a.svg"
    specs = "top-k:2", "repetition:1.1+top-k:20+top-p:0.95@0.7", "softmax"
    run = cli("inspect", tmp_path, *flags, *(word for spec in specs for word in ("--decoder", spec)))
    assert run.status == 0
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", run.out)
    assert all(text in run.out for text in ("日本語 ←", r"\x1b[31m[bold]", r"Step 1: A\n\x07", f"B: {specs[1]}"))
    tables = run.out[run.out.index("Step 1") :].splitlines()[:-1]  # a terminal wraps the key and the last line
    assert max(map(cell_len, tables)) <= width
    assert r"\u65e5" in (tmp_path / "a.svg").read_text(encoding="utf-8")  # the typeface lacks it


def test_json_and_plots(cli, base, tmp_path):
    flags = "inspect", base, "--prompt", "$x$ <b>", "--decoder", "min-p:0.1", "--steps", 1, "--json", "--plot"
    for name, opening in ("a.pdf", b"%PDF"), ("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"):
        result = json.loads(cli(*flags, tmp_path / name).out)
        first = (tmp_path / name).read_bytes()
        assert result == sparsetext.inspect(base, "$x$ <b>", decoders="min-p:0.1", steps=1, plot=tmp_path / name)
        assert (tmp_path / name).read_bytes() == first
        assert first.startswith(opening)
    assert ElementTree.fromstring(first).get("width") == "216pt"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"plot": "mine.pdf"}, "not overwritten"),
        ({"plot": "a.jpg"}, ".pdf, .svg or .png"),
        ({"plot": "absent/a.pdf"}, "not a folder"),
        ({"plot": "a.pdf", "steps": 6}, "would not fit a page"),
        ({"plot": "a.pdf", "decoders": ["greedy"] * 7}, "room for 6 decoders"),
        ({"steps": 10**9}, "context of 128"),
        ({"continuation": "word " * 10**5}, "context of 128"),
        ({"top": 0}, "top must be above 0"),
        ({"prompt": ["A", "B"]}, "one prompt"),
        ({"decoders": "mirostat:0.1", "continuation": "~~~"}, "no state after it"),
        ({"decoders": lambda z: (z == z[:, :1]).float(), "skip": 3}, "ended at step 1"),
    ],
)
def test_what_cannot_be_shown_is_refused(pair, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.pdf").write_text("mine")
    with pytest.raises(InputError, match=message):
        sparsetext.inspect(pair, **{"prompt": PROMPT} | settings)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("mine.pdf", "mine")]
