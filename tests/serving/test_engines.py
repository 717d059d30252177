"""Every kind of model gets its own text, whichever engine it is given."""

from contextlib import closing
from queue import SimpleQueue

import pytest
import torch

import sparsetext
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.generation.sample import new_generations
from sparsetext.generation.sampler import Sampler
from sparsetext.models.loading import LanguageModel
from sparsetext.serving import engines
from sparsetext.serving.engines import Engine, PromptGroup, start_engine
from tests import tiny

PROMPTS = ["The cat sees the moon.", "A dog", "Every sailor paints three apples. My aunt follows a red boat."]


def engine_of(model, batch_size=4, context=128):
    return closing(start_engine(LanguageModel((model, tiny.tokenizer())), batch_size, context))


def run(engine, prompts, decoders, length=12):
    """For each prompt, its tokens or its error."""
    groups, ends, errors = [], SimpleQueue(), {}

    def on_token(draft):
        if len(draft.tokens) == length:
            ends.put(None)
        return len(draft.tokens) == length

    for number, (prompt, decoder) in enumerate(zip(prompts, decoders, strict=True)):
        sampler = Sampler(
            decoder if isinstance(decoder, Decoder) else resolve(decoder, None), length, on_token=on_token
        )
        drafts = new_generations([tiny.tokenizer().encode(prompt)], 0)
        groups.append(
            PromptGroup(sampler, drafts, lambda error, number=number: ends.put(errors.setdefault(number, error)))
        )
    for group in groups:
        engine.submit(group)
    for _ in groups:
        ends.get(timeout=60)
    return [errors.get(number, group.generations[0].tokens) for number, group in enumerate(groups)]


def alone(model, prompts, length=12):
    drafts = new_generations([tiny.tokenizer().encode(prompt) for prompt in prompts], 0)
    Sampler(resolve("greedy", None), length, batch_size=1).run(model, drafts)
    return [draft.tokens for draft in drafts]


@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny.MEMORIES])
def test_each_family_writes_what_it_writes_alone(family, caplog):
    expected = alone(tiny.model(family), PROMPTS)
    with engine_of(tiny.model(family)) as engine:
        assert run(engine, PROMPTS, ["greedy"] * 3) == expected
    assert (type(engine) is Engine) == ("served one at a time" in caplog.text)
    if family in ("gpt2", "llama", "qwen2", "gemma2", "mistral", "mamba", "jamba"):
        assert (type(engine) is Engine) == (family in ("mamba", "jamba"))


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_each_request_has_its_own_state_and_dice_in_both_engines(family):
    def restless(logits, state):
        state[0]["steps"] = state[0].get("steps", 0) + 1
        return (logits * state[0]["steps"] * torch.rand(())).softmax(-1)

    pair = tiny.model(family, eos_token_id=None), tiny.tokenizer()
    chain = sparsetext.chain("dry:0.8+top-k:30+xtc:0.05", restless, "adaptive-p:0.3")
    expected = [sparsetext.generate(pair, each, decoder=chain, max_new_tokens=12, seed=0)[0] for each in PROMPTS]
    with engine_of(pair[0]) as engine:
        assert (type(engine) is Engine) == (family == "mamba")
        written = run(engine, PROMPTS * 2, [LanguageModel(pair).decoder(chain)] * 6)
    assert written == [sample["token_ids"] for sample in expected] * 2


def test_a_16_bit_model_is_batched():
    with engine_of(tiny.model("llama").bfloat16()) as engine:
        assert isinstance(engine, engines.Batching)


def test_positions_that_depend_on_the_longest_request_are_not_batched():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32, "factor": 4.0}
    model = tiny.model("llama", rope_parameters=rope | {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8})
    for context, kind in (128, Engine), (32, engines.Batching):
        with engine_of(model, context=context) as engine:
            assert type(engine) is kind


def test_requests_share_steps_and_a_failing_one_leaves_the_others_alone():
    model, sizes = tiny.model("llama"), []
    expected = alone(model, PROMPTS, 40)
    model.register_forward_hook(lambda _, __, output: sizes.append(output.logits.shape[1]))
    with engine_of(model) as engine:
        first, broken, last = run(engine, PROMPTS, ["greedy", torch.zeros_like, "top-k:1"], 40)
    assert [first, last] == expected[::2]
    assert "only zeros" in str(broken)
    assert sizes.count(2) > 20


def test_an_own_sampler_that_fails_for_one_request_fails_only_that():
    model, secret = tiny.model("llama"), tiny.tokenizer().encode(PROMPTS[1])
    expected = alone(model, PROMPTS)

    def picky(input_ids, scores):
        if any(row[: len(secret)] == secret for row in input_ids.tolist()):
            raise ValueError("no dogs")
        return scores.masked_fill(scores < scores.amax(-1, keepdim=True), -torch.inf)

    with engine_of(model) as engine:
        first, broken, last = run(engine, PROMPTS, [resolve(picky, None)] * 3)
    assert [first, last] == expected[::2]
    assert "no dogs" in str(broken)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_prompt_that_makes_nan_fails_alone_and_leaves_nothing_in_the_cache(attention):
    model = tiny.model("llama", num_hidden_layers=2)
    model.set_attn_implementation(attention)
    prompts = [tiny.text(5, 1), "A dog ~", tiny.text(6, 2)]
    model.get_input_embeddings().weight.data[tiny.tokenizer().encode("~")] = torch.nan
    expected = alone(model, prompts[::2])
    with engine_of(model) as engine:
        assert isinstance(engine, engines.Batching)
        first, broken, last = run(engine, prompts, ["greedy"] * 3)
        engine.finish_alone = lambda *_: pytest.fail("The batch gave NaN again.")
        assert run(engine, prompts[::2], ["greedy"] * 2) == expected
    assert [first, last] == expected
    assert "NaN" in str(broken)


def test_a_cache_too_small_for_all_changes_no_text(monkeypatch):
    monkeypatch.setattr(engines, "_CACHED_TOKENS_PER_ROW", 1)
    model, prompts = tiny.model("llama", max_position_embeddings=320), [tiny.text(2, seed) for seed in range(5)]
    expected = alone(model, prompts, 250)
    with engine_of(model, context=320) as engine:
        assert run(engine, prompts, ["greedy"] * 5, 250) == expected


def test_it_starts_again_after_the_model_fails():
    model = tiny.model("llama")
    expected = alone(model, PROMPTS[:1])
    divisor = [1]
    model.register_forward_hook(lambda *_: 0 // divisor[0] or None)
    with engine_of(model) as engine:
        divisor[0] = 0
        assert "division" in str(run(engine, PROMPTS[:1], ["greedy"])[0])
        divisor[0] = 1
        assert run(engine, PROMPTS[:1], ["greedy"]) == expected
