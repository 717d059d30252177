"""A folder has one way to write, in every runtime."""

import errno
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch
import transformers

import sparsetext
from sparsetext import InputError
from sparsetext.data.corpus import Corpus
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from sparsetext.training.publish import merge
from tests import forked, tiny, truth
from tests.models.runtimes import TEXT, after_load, contents, decoder_of, distance, drawn_from, logits, stock
from tests.steps import defined

QUICK = {"block_size": 32, "max_steps": 2, "lr": 3e-3}
RELEASED = Path(__file__).parents[1] / "released"


def warped(warper, temperature=1.0):
    return lambda row: warper(None, row[None] / temperature)[0].softmax(-1)


DECODERS = {
    "floormax:0.03": truth.probabilities_of("floormax:0.03@1"),
    "entmax:1.5@0.8": truth.probabilities_of("entmax:1.5@0.8"),
    "eta:0.02": warped(transformers.EtaLogitsWarper(0.02)),
    "top-p:0.7@0.8": warped(transformers.TopPLogitsWarper(0.7), 0.8),
    "top-k:3": warped(transformers.TopKLogitsWarper(3)),
    "greedy": warped(transformers.TopKLogitsWarper(1)),
}


def tune(folder, spec):
    source = LanguageModel(folder)
    save_decoder(source, spec, source.prepare(Corpus([tiny.text(40)]), 32))
    return folder


@pytest.fixture
def model(floormax_trained, tmp_path):
    return shutil.copytree(floormax_trained, tmp_path / "model")


def card(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def test_a_new_floormax_model_writes_with_a_higher_floor_and_predicts_with_its_own(model, corpus, tmp_path):
    expected = truth.floormax(logits(model), 0.003)
    assert decoder_of(model) == decoder_of(sparsetext.load(model)) == "floormax:0.003"
    truth.assert_near(after_load(model), expected, 1e-6)
    truth.assert_near(drawn_from(stock(model, tmp_path / "modules")), expected, 1e-6)
    fallback = drawn_from(stock(model))
    assert distance(fallback, expected) < distance(fallback, truth.floormax(logits(model), 2e-3))
    assert "It writes with `floormax:0.003`" in card(model)
    assert sparsetext.evaluate(model, corpus, max_tokens=50)["baseline"] == "floormax:0.002"


def test_a_floor_above_ours_stays(base, corpus, tmp_path):
    sparsetext.train(base, corpus, tmp_path, distribution="floormax:0.05", **QUICK)
    assert decoder_of(tmp_path) == "floormax:0.05"


@pytest.mark.parametrize("named", [None, "floormax"])
def test_an_enabled_model_is_saved_with_its_decoder_and_a_fallback(tmp_path, named):
    model = tiny.model(initializer_range=0.5)
    model.generation_config.update(do_sample=True, top_k=2, temperature=0.3)
    for part in sparsetext.enable(model, "floormax:1e-3", decoder=named), tiny.tokenizer():
        part.save_pretrained(tmp_path)
    expected = truth.floormax(logits(tmp_path), 1e-3 if named else 0.003)
    for found in drawn_from(model), after_load(tmp_path):
        truth.assert_near(found, expected, 1e-6)
    assert distance(drawn_from(stock(tmp_path)), expected) < 0.15


@pytest.mark.parametrize("spec", DECODERS)
def test_a_tuned_decoder_reaches_every_runtime_and_can_be_undone(cli, model, tmp_path, spec):
    before = contents(model)
    tune(tune(model, "min-p:0.5"), spec)
    expected = DECODERS[spec](logits(model))
    assert decoder_of(model) == decoder_of(sparsetext.load(model)) == spec
    truth.assert_near(after_load(model), expected, 1e-6)
    truth.assert_near(drawn_from(stock(model, tmp_path / "modules")), expected, 1e-6)
    has_exact_fallback = spec.startswith(("top", "greedy"))
    assert distance(drawn_from(stock(model)), expected) < (1e-6 if has_exact_fallback else 0.3)
    assert re.findall("It writes with `(.*?)`", card(model)) == [spec]
    assert cli("reset-decoder", model).status == 0
    assert contents(model) == before
    assert cli("reset-decoder", model).status == 2


def written_by(model):
    """From prompts that need padding, two samples of each: their tokens, and the distribution before each."""
    inputs = tiny.tokenizer()(["A", "the cat: the cat the"], return_tensors="pt", padding=True, padding_side="left")
    more = {"max_new_tokens": 6, "num_return_sequences": 2, "eos_token_id": None}
    output = model.generate(**inputs, output_scores=True, output_logits=True, return_dict_in_generate=True, **more)
    for row, tokens in enumerate(output.sequences[:, -len(output.scores) :].tolist()):
        prompt = inputs.input_ids[row // 2, inputs.attention_mask[row // 2].bool()].tolist()
        for at, (scores, raw) in enumerate(zip(output.scores, output.logits, strict=True)):
            yield prompt, tokens[:at], raw[row], scores[row].softmax(-1)


def test_a_folder_writes_with_a_chain_that_sees_each_rows_own_tokens(model, tmp_path):
    spec = "repetition:1.5+frequency:0.7+dry:2:allowed-length=1+min-p:0.001@0.9"
    assert decoder_of(tune(model, spec)) == spec
    for prompt, written, raw, p in written_by(sparsetext.load(model)[0]):
        truth.assert_near(p, defined(spec, raw, prompt, written), 1e-5)
    for other in stock(model), stock(model, tmp_path / "modules"):
        nearest = defined("repetition:1.5+min-p:0.001@0.9", logits(model), tiny.tokenizer().encode(TEXT), [])
        truth.assert_near(drawn_from(other), nearest, 1e-5)
    assert "from that decoder was not measured" in card(model)
    assert "--repeat-penalty 1.5 --repeat-last-n -1" in card(model)
    assert "repeat" not in (tune(model, "top-k:3") / "generation_config.json").read_text()


@pytest.mark.parametrize(
    ("spec", "is_exact"),
    [
        ("repetition:1.5+no-repeat:1+top-k:20+temperature:0.8+top-p:0.9@0.9", True),
        ("top-p:0.9+temperature:0.5", False),
        ("floormax:0.01+top-k:20", False),
    ],
)
def test_other_runtimes_get_a_chain_itself_only_if_they_have_its_order(model, tmp_path, spec, is_exact):
    expected = torch.tensor(defined(spec, logits(tune(model, spec)), tiny.tokenizer().encode(TEXT), []))
    truth.assert_near(after_load(model), expected, 1e-5)
    assert distance(drawn_from(stock(model, tmp_path / "modules")), expected) < (1e-5 if is_exact else 0.2)
    assert ("from that decoder is 0.000" in card(model)) == is_exact


def test_tune_saves_a_chain_and_refuses_one_with_a_state_before_any_work(model, corpus):
    winner = sparsetext.tune(model, corpus, families=["repetition:1.1+top-p"], max_tokens=50, save=True)["decoders"][0]
    assert decoder_of(model) == winner["decoder"]
    with pytest.raises(InputError, match=r"min-p\+adaptive-p follows its own draws"):
        sparsetext.tune(model, "no such file", families=["min-p:0.1+adaptive-p"], save=True)


def test_undoing_never_brings_back_the_decoder_of_a_model_that_was_saved_over(cli, model):
    sparsetext.enable(sparsetext.load(tune(model, "top-k:3"))[0], "entmax:1.5").save_pretrained(model)
    assert cli("reset-decoder", model).status == 2
    assert cli("reset-decoder", tune(model, "top-k:2")).status == 0
    assert decoder_of(model) == "entmax:1.5"


def test_a_plain_model_can_be_tuned_and_keeps_its_loss_and_its_card(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "plain")
    (folder / "README.md").write_bytes(b"Mine, caf\xe9\r\n")
    tune(folder, "floormax:0.03")
    truth.assert_near(after_load(folder), truth.floormax(logits(folder), 0.03), 1e-6)
    assert type(sparsetext.load(folder)[0]) is type(tiny.model())
    assert (folder / "README.md").read_bytes() == b"Mine, caf\xe9\r\n"
    assert decoder_of((sparsetext.disable(sparsetext.load(folder)[0]), tiny.tokenizer())) == "softmax"


def test_a_tuned_adapter_merges_with_its_decoder_and_training_drops_it(base, corpus, tmp_path):
    adapter = tmp_path / "adapter"
    sparsetext.train(base, corpus, adapter, distribution="floormax", lora_rank=2, **QUICK)
    merge(tune(adapter, "top-k:3"), tmp_path / "whole")
    assert decoder_of(adapter) == decoder_of(tmp_path / "whole") == "top-k:3"
    assert (drawn_from(stock(tmp_path / "whole")) > 0).sum() == 3
    assert "`top-k:3`" in card(tmp_path / "whole")
    sparsetext.train(adapter, corpus, tmp_path / "further", **QUICK)
    assert decoder_of(tmp_path / "further") == "floormax:0.003"


@pytest.mark.parametrize("release", ["76f0869", "875cdeb", "228687f"])
def test_an_earlier_folder_writes_as_it_did_until_it_is_tuned(cli, release, tmp_path):
    shutil.unpack_archive(RELEASED / f"{release}.zip", tmp_path)
    folder = tmp_path / ("model" if release == "76f0869" else "floormax")
    spec = decoder_of(folder)
    assert spec in ("entmax:1.2@0.9264", "floormax:0.002")
    native = truth.probabilities_of(spec if "@" in spec else f"{spec}@1")(logits(folder))
    truth.assert_near(after_load(folder), native, 1e-6)

    (folder / "sparsetext-decoder.json").write_text(json.dumps({"format": 1, "decoder": "top-k:2"}))
    assert decoder_of(folder) == "top-k:2"
    tune(folder, "floormax:0.1")
    truth.assert_near(drawn_from(stock(folder, tmp_path / "modules")), truth.floormax(logits(folder), 0.1), 1e-6)
    assert "It writes with `floormax:0.1`" in card(folder)
    assert "stand-in" not in card(folder)
    assert "| JS |" in card(folder)
    assert cli("reset-decoder", folder).status == 0
    truth.assert_near(drawn_from(stock(folder, tmp_path / "modules")), native, 1e-6)
    assert decoder_of(folder) == spec


def test_a_full_disk_changes_nothing(model, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(model)
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(InputError, match="No space left"):
        tune(model, "top-k:3")
    assert contents(model) == before


KILLED_AT_A_MOVE = """
import itertools, os, signal, sys
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
replace, moves = os.replace, itertools.count()
def dying_replace(*paths):
    if next(moves) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(*paths)
os.replace = dying_replace
save_decoder(LanguageModel(sys.argv[1]), "top-k:3")
"""


@pytest.mark.parametrize(("move", "spec"), [(1, "floormax:0.003"), (3, "floormax:0.003"), (4, "top-k:3")])
def test_a_kill_leaves_every_runtime_and_the_card_with_one_decoder(model, tmp_path, move, spec):
    assert forked.run("-c", KILLED_AT_A_MOVE, model, move).returncode == -signal.SIGKILL
    assert decoder_of(model) == spec
    for runtime in stock(model), stock(model, tmp_path / "modules"):
        assert ((drawn_from(runtime) > 0).sum() == 3) == (spec == "top-k:3")
    assert set(re.findall("It writes with `(.*?)`", card(model))) <= {spec}
    assert decoder_of(tune(model, "top-k:4")) == "top-k:4"


@pytest.mark.parametrize(
    "saved", [{"decoder": "mine.py:sharp"}, {"format": 2, "decoder": "greedy"}, {"decoder": "mirostat:3"}, [], "greedy"]
)
def test_a_decoder_that_cannot_be_honoured_is_refused(model, saved):
    (model / "generation_config.json").write_text(json.dumps({"sparsetext": saved}))
    with pytest.raises(InputError):
        decoder_of(model)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_generation_config_is_read_as_an_editor_saved_it_or_named_as_damaged(model, encoding):
    path = model / "generation_config.json"
    text = path.read_text()
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert decoder_of(model) == "floormax:0.003"
    path.write_text(text[:-9], encoding=encoding)
    with pytest.raises(InputError, match=r"generation_config\.json of .* is damaged"):
        decoder_of(model)


@pytest.mark.shared
@pytest.mark.download("distilbert/distilgpt2")
def test_a_real_model_trained_twice_writes_likely_words_with_no_flag(tmp_path):
    """At the trained floor, a sample holds tokens that the base model gave less than one chance in 10,000."""
    text = [(tiny.SHARED / "data/tinystories/tinystories_part.txt").read_text(encoding="utf-8")[:1500]]
    budget = {"max_steps": 1, "block_size": 32, "batch_size": 1}
    sparsetext.train("distilbert/distilgpt2", text, tmp_path / "first", distribution="floormax", **budget)
    assert sparsetext.train(tmp_path / "first", text, tmp_path / "second", **budget)["floor"] == 2e-5
    writer = transformers.pipeline("text-generation", model=tmp_path / "second")
    prompt = writer.tokenizer.encode(TEXT)

    def least_probability(tokens):
        p = writer.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].softmax(-1)
        return float(p.detach()[range(len(tokens)), tokens].min())

    def ours(**options):
        return sparsetext.generate(tmp_path / "second", TEXT, seed=0, max_new_tokens=40, **options)[0]["token_ids"]

    theirs = writer(TEXT, max_new_tokens=40, return_tensors=True)[0]["generated_token_ids"][len(prompt) :]
    assert least_probability(ours(decoder="floormax")) < 1e-4 < min(map(least_probability, (ours(), theirs)))
