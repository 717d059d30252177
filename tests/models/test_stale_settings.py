"""Settings are never used with weights that another tool has trained since, and survive all that is harmless."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

import sparsetext
from sparsetext.models.folders import ModelFiles
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from sparsetext.models.sparse_settings import settings_of_folder, settings_of_model
from tests import tiny, truth
from tests.models.runtimes import TOKENS, after_load, decoder_of, drawn_from, logits, stock


def train_elsewhere(model, folder):
    """One step of a plain Trainer at its default rate, which moves the weights very little."""
    arguments = transformers.TrainingArguments(str(folder), max_steps=1, use_cpu=True, save_strategy="no")
    rows = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, processing_class=tiny.tokenizer())
    trainer.train()
    trainer.save_model()
    return folder


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("in_place", [False, True])
def test_a_folder_that_a_plain_trainer_wrote_is_a_plain_model(native_model, tmp_path, in_place, caplog):
    folder = tmp_path / "further"
    if in_place:
        shutil.copytree(native_model[0], folder)
    model = stock(native_model[0], tmp_path / "modules")
    train_elsewhere(model, folder)
    softmax = logits(folder).softmax(-1)
    assert decoder_of(folder) == decoder_of((model, tiny.tokenizer())) == "softmax"
    assert "trained further" in caplog.text
    assert sparsetext.evaluate(folder, [tiny.text(3)])["baseline"] == "softmax"
    truth.assert_near(after_load(folder), softmax, 1e-6)
    truth.assert_near(drawn_from(model.eval()), softmax, 1e-6)
    if in_place:
        truth.assert_near(drawn_from(stock(folder, tmp_path / "modules")), softmax, 1e-6)
    cleaned = save(sparsetext.load(folder)[0], tmp_path / "cleaned")
    truth.assert_near(drawn_from(stock(cleaned)), softmax, 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_copy_and_a_stock_load_and_save_keep_everything(native_model, tmp_path, dtype, caplog):
    folder = shutil.copytree(native_model[0], tmp_path / "copy", copy_function=shutil.copyfile)
    model = stock(folder).to(dtype)
    saved = save(model, tmp_path / "saved", max_shard_size="20KB")
    assert (saved / "model.safetensors.index.json").is_file()
    assert {decoder_of(each) for each in (folder, saved, (model, tiny.tokenizer()))} == {decoder_of(native_model[0])}
    assert not caplog.text
    assert decoder_of(train_elsewhere(stock(saved).float(), tmp_path / "further")) == "softmax"


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "mamba", "jamba"])
def test_every_family_recognises_its_weights_and_a_change_to_any_one_tensor(family, tmp_path):
    """A mixture's files hold its experts under other names, and in other shapes, than the model does."""
    sizes = {"n_layer" if family == "gpt2" else "num_hidden_layers": 2}
    folder = save(sparsetext.enable(tiny.model(family, **sizes), "entmax:1.5@2"), tmp_path)
    model = stock(folder)
    assert LanguageModel(folder).native == settings_of_model(model).native is not None
    for name, weight in model.named_parameters():
        before = weight.data
        weight.data = before + 0.02
        assert settings_of_model(model).native is None, name
        weight.data = before
    stored = {name: weight.clone() for name, weight in tiny.weights(folder).items()}
    for name, weight in stored.items():
        save_file({**stored, name: weight + 0.02}, folder / "model.safetensors")
        assert settings_of_folder(model.config, ModelFiles(str(folder))).native is None, name


@pytest.mark.parametrize("part", [".bias", ".h.0.mlp.", ".ln_", ".wte."])
def test_training_a_part_of_the_model_is_noticed(part, tmp_path):
    untied = tiny.model(n_layer=2, tie_word_embeddings=False)
    model = stock(save(sparsetext.enable(untied, "floormax"), tmp_path / "ours"))
    for name, weight in model.named_parameters():
        weight.requires_grad_(part in name)
    assert decoder_of(train_elsewhere(model, tmp_path / "further")) == "softmax"


@pytest.mark.parametrize("dtypes", [(torch.bfloat16, torch.float16), (torch.float16, torch.bfloat16)])
def test_a_copy_that_went_through_both_16_bit_types_keeps_its_settings(dtypes, tmp_path):
    folder = save(sparsetext.enable(tiny.model(initializer_range=1e-3), "floormax"), tmp_path / "ours")
    assert decoder_of(save(stock(folder).to(dtypes[0]).to(dtypes[1]), tmp_path / "copy")) == "floormax:0.003"


def test_a_quantised_copy_keeps_its_settings_though_its_norms_were_rescaled(floormax_trained, tmp_path):
    folder = shutil.copytree(floormax_trained, tmp_path / "quantised")
    weights = tiny.weights(floormax_trained)
    weights["transformer.h.0.ln_2.weight"] = weights["transformer.h.0.ln_2.weight"] * 2
    weights["transformer.h.0.mlp.c_fc.weight"] = (weights["transformer.h.0.mlp.c_fc.weight"] * 64).to(torch.int8)
    save_file(weights, folder / "model.safetensors")
    assert LanguageModel(folder).settings.decoder.spec == "floormax:0.003"


def test_a_decoder_that_an_earlier_release_tuned_does_not_outlive_training(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "old")
    (folder / "sparsetext-decoder.json").write_text(json.dumps({"format": 1, "decoder": "top-k:2"}))
    model = sparsetext.load(folder)[0]
    assert decoder_of(save(model, tmp_path / "saved")) == "top-k:2"
    assert decoder_of(train_elsewhere(model, tmp_path / "further")) == "softmax"


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_with_a_name_of_its_own_counts_as_other_weights_too(floormax_trained, tmp_path):
    def adapted(model):
        return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"), adapter_name="mine")

    folder = shutil.copytree(floormax_trained, tmp_path / "tuned")
    save_decoder(LanguageModel(folder), "top-k:3")
    assert decoder_of((adapted(stock(folder)), tiny.tokenizer())) == "softmax"
    assert decoder_of(save(adapted(sparsetext.load(folder)[0]), tmp_path / "saved") / "mine") == "floormax:0.003"


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_of_another_tool_does_not_inherit_its_bases_settings(floormax_trained, tmp_path):
    model = peft.get_peft_model(stock(floormax_trained), peft.LoraConfig(task_type="CAUSAL_LM"))
    adapter = train_elsewhere(model, tmp_path / "adapter")
    assert decoder_of(adapter) == decoder_of((model, tiny.tokenizer())) == "softmax"
    truth.assert_near(after_load(adapter), logits(adapter).softmax(-1), 1e-6)
    assert decoder_of(save(model.merge_and_unload(), tmp_path / "merged")) == "softmax"


def test_our_adapter_is_plain_once_another_tool_has_trained_it_in_place(base, corpus, tmp_path):
    sparsetext.train(base, corpus, tmp_path, distribution="floormax", lora_rank=2, max_steps=2, block_size=16)
    peft.PeftModel.from_pretrained(stock(base), tmp_path).save_pretrained(tmp_path)
    assert decoder_of(tmp_path) == "floormax:0.003"
    train_elsewhere(peft.PeftModel.from_pretrained(stock(base), tmp_path, is_trainable=True), tmp_path)
    assert decoder_of(tmp_path) == "softmax"


def test_training_a_loaded_model_keeps_its_distribution_and_drops_a_tuned_decoder(floormax_trained, tmp_path):
    folder = shutil.copytree(floormax_trained, tmp_path / "tuned")
    save_decoder(LanguageModel(folder), "top-k:3")
    model = sparsetext.load(folder)[0]
    assert decoder_of(save(model, tmp_path / "saved")) == "top-k:3"
    further = train_elsewhere(model, tmp_path / "further")
    assert decoder_of(further) == "floormax:0.003"
    assert (drawn_from(stock(further)) > 0).sum() > 3


def test_settings_from_before_fingerprints_are_stale_where_a_trainer_saved_them(trained, tmp_path, caplog):
    old = shutil.copytree(trained, tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    del config["sparsetext"]["weights"]
    (old / "config.json").write_text(json.dumps(config))
    assert decoder_of(old) == decoder_of(trained)
    assert not caplog.text
    assert decoder_of(save(stock(old), tmp_path / "saved")) == decoder_of(trained)
    assert "too old to check" in caplog.text
    assert decoder_of(train_elsewhere(stock(old), tmp_path / "further")) == "softmax"
