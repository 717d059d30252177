import copy

import peft
import pytest
import torch
import transformers

import sparsetext
from sparsetext import InputError
from tests import tiny, truth

PROBE = torch.tensor([[5, 6, 7]])


@pytest.fixture
def llama(tmp_path):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny.save(tmp_path / "base", "llama"))


def decoder_of(model):
    return sparsetext.generate(model, "The", max_new_tokens=1)[0]["decoder"]


@pytest.mark.parametrize("enabled_first", [True, False])
def test_a_wrappers_save_pretrained_keeps_the_record(llama, tmp_path, enabled_first):
    config, plain = peft.LoraConfig(task_type="CAUSAL_LM"), copy.deepcopy(llama)
    wrapped = peft.get_peft_model(sparsetext.enable_entmax(llama, 1.5, 2) if enabled_first else llama, config)
    if not enabled_first:
        sparsetext.enable_entmax(wrapped, 1.5, 2)
    copy.deepcopy(wrapped).save_pretrained(tmp_path / "sparse")
    peft.get_peft_model(plain, config).save_pretrained(tmp_path / "plain")
    assert [decoder_of(tmp_path / name) for name in ("sparse", "plain")] == ["entmax:1.5@2", "softmax"]


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_adapters_that_need_pefts_wrapper_are_refused(llama, tmp_path, kind):
    wrapped = peft.get_peft_model(llama, kind(task_type="CAUSAL_LM", num_virtual_tokens=3))
    wrapped.save_pretrained(tmp_path / "adapter")
    for model in (tmp_path / "adapter", (wrapped, tiny.tokenizer())):
        with pytest.raises(InputError, match="TUNING adapter"):
            decoder_of(model)


@pytest.mark.filterwarnings("ignore:.*save_embedding_layers")
@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")  # PEFT saves such a layer twice
@pytest.mark.parametrize("settings", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}])
def test_an_adapter_with_added_tokens_loads(llama, tmp_path, settings):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["novel"])
    llama.resize_token_embeddings(len(tokenizer) + 7, mean_resizing=False)
    wrapped = peft.get_peft_model(llama, peft.LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM", **settings))
    for part in (wrapped, tokenizer):
        part.save_pretrained(tmp_path / "adapter")
    tokens = tokenizer("A novel", return_tensors="pt").input_ids
    truth.assert_near(sparsetext.load(tmp_path / "adapter")[0](tokens).logits, wrapped(tokens).logits, 1e-6)
    assert sparsetext.evaluate(tmp_path / "adapter", ["A novel"])["tokens"] == tokens.shape[1] - 1


@pytest.mark.parametrize("family", ["mamba", "jamba"])
def test_lora_on_a_state_space_model_trains_every_adapter_that_it_adds(family, corpus, tmp_path):
    base = tiny.save(tmp_path / "base", family)
    sparsetext.train(base, corpus, tmp_path / "out", lora_rank=2, max_steps=2, block_size=16, calibrate=False)
    learned = {name: weight for name, weight in tiny.weights(tmp_path / "out").items() if "lora_B" in name}
    assert any("in_proj" in name for name in learned)
    assert all(weight.any() for weight in learned.values())
