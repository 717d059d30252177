"""The decode loop, against each kind of model's own `generate`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch

import sparsetext
from tests import tiny

TOKENIZER = tiny.tokenizer()
PROMPTS = ["The cat", "A dog follows the old bridge.", "The cat", "Every sailor paints", "A"]


def stock_greedy(model, prompt, **options):
    tokens = TOKENIZER(prompt, return_tensors="pt").input_ids
    output = model.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), do_sample=False, **options)
    return output[0, tokens.shape[1] :].tolist()


def with_lora():
    config = peft.LoraConfig(target_modules=["q_proj", "lm_head"], init_lora_weights=False, task_type="CAUSAL_LM")
    return peft.get_peft_model(tiny.model("llama"), config).eval()


@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny.MEMORIES, "lora"])
def test_greedy_output_is_the_models_own_batched_and_alone(family):
    def made():  # anew each time, as one kind keeps its state from call to call
        return with_lora() if family == "lora" else tiny.model(family, tie_word_embeddings=False)

    # An end token that one prompt reaches early, so that a row leaves while others go on.
    free = [stock_greedy(made(), prompt, max_new_tokens=10, eos_token_id=0) for prompt in PROMPTS]
    end = next(token for token in free[3][2:] + free[3] if token not in free[1][:5])
    expected = [tokens[: tokens.index(end) + 1] if end in tokens else tokens for tokens in free]
    assert len(set(map(len, expected))) > 1
    model = made()
    model.generation_config.eos_token_id = end
    for size in (1, 16):
        samples = sparsetext.generate((model, TOKENIZER), PROMPTS, decoder="greedy", max_new_tokens=10, batch_size=size)
        assert [sample["token_ids"] for sample in samples] == expected


def test_a_prompt_is_read_once_finished_rows_leave_and_only_the_last_position_reaches_the_head():
    model, read, projected = tiny.model(), [], []
    model.transformer.wte.register_forward_pre_hook(lambda _, ids: read.append(tuple(ids[0].shape)))
    model.lm_head.register_forward_pre_hook(lambda _, hidden: projected.append(hidden[0].shape[1]))

    def ends_its_first_row(logits):
        weights = torch.zeros_like(logits)
        weights[0, 0] = weights[1:, 5] = 1
        return weights

    sparsetext.generate((model, TOKENIZER), ["The cat sees", "A"], samples=2, decoder=ends_its_first_row)
    assert read == [(2, len(TOKENIZER("The cat sees").input_ids)), (2, 1), (1, 1), (1, 1)]  # equal samples share a row
    assert projected == [1] * 4


@pytest.mark.parametrize("family", ["gpt2", "mamba", "recurrent_gemma"])
def test_threads_on_one_model_give_the_same_samples_and_leave_it_as_it_was(family):
    model = sparsetext.enable_entmax(tiny.model(family).train(), 1.2, 1.5)
    config, names, together = model.generation_config, set(vars(model.lm_head)), threading.Barrier(4, timeout=30)

    def run(seed, wait=False):
        if wait:
            together.wait()
        return sparsetext.generate((model, TOKENIZER), PROMPTS[: 1 + seed % 3], seed=seed, max_new_tokens=8 + 3 * seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8), [True] * 8)) == [run(seed) for seed in range(8)]
    assert model.generation_config is config
    assert all(module.training for module in model.modules())
    assert set(vars(model.lm_head)) == names


def test_a_16_bit_head_is_read_in_32_bits():
    pair = tiny.model("llama", vocab_size=20_000).bfloat16(), TOKENIZER
    (row,) = sparsetext.evaluate(pair, [tiny.text(10)], decoders="top-k:500")["decoders"]
    (sample,) = sparsetext.generate(
        pair, "The", decoder=lambda z: (z >= z.topk(500).values[:, -1:]).float(), max_new_tokens=9
    )
    assert row["support_mean"] == pytest.approx(500, abs=0.1)
    assert max(sample["support"]) == 500
