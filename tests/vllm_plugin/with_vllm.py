"""Run by `test_vllm.py`, in vLLM's environment. From a request's JSON to the logits that vLLM's sampler draws from."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
import vllm
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.exceptions import VLLMValidationError

from tests import tiny, truth

SIZE, SLOTS, CPU = tiny.VOCABULARY, 8, torch.device("cpu")
FALLBACK = {"do_sample": True, "temperature": 0.6, "min_p": 0.2, "top_k": 3, "max_new_tokens": 9}
SETTINGS = {
    "entmax:1.3@1.7": {"format": 1, "alpha": 1.3, "temperature": 1.7},
    "floormax:0.002@1": {"format": 2, "distribution": "floormax", "floor": 0.002, "temperature": 1.0},
}


class SlotRunner:
    """The runner of vLLM 0.32 and later, with the sampler that it has for CPUs without Triton."""

    def __init__(self, config):
        from vllm.v1.worker.cpu.sampler import CPUSampler
        from vllm.v1.worker.cpu.states import CPURequestState
        from vllm.v1.worker.gpu.sample import logits_processor

        self.states = CPURequestState(SLOTS, 64, 64, SIZE, CPU)
        self.sampler = CPUSampler(config, SLOTS, SIZE, CPU, self.states)
        # Where the GPU's sampler has them.
        custom = config.model_config.logits_processors or ()
        self.sampler.logits_processors += logits_processor.build_custom_logits_processors(
            config, self.states, False, custom
        )
        self.validate = logits_processor.build_custom_logits_processors_params_validator(None)
        self.order = []

    def add(self, name, params):
        self.states.add_request(name, 1, [1], 0, 8)
        self.sampler.add_request(self.states.req_id_to_index[name], params)
        self.order.append(name)

    def remove(self, name):
        self.states.remove_request(name)
        self.order.remove(name)

    def swap(self, one, other):
        self.order[one], self.order[other] = self.order[other], self.order[one]

    def distributions(self, logits):
        return self.scores(logits, [0] * len(logits)).softmax(-1)

    def scores(self, logits, positions):
        slots = torch.tensor([self.states.req_id_to_index[name] for name in self.order])
        zeros = torch.zeros_like(slots)
        layout = slots, slots, slots.numpy(), torch.tensor(positions), zeros + 1, zeros, zeros.numpy() + 1
        return self.sampler.apply_sampling_params(logits, *layout)


class RowRunner:
    """The runner of earlier versions, with its own batch and sampler."""

    def __init__(self, config):
        from vllm.v1.sample.logits_processor import build_logitsprocs, validate_logits_processors_parameters
        from vllm.v1.sample.sampler import Sampler
        from vllm.v1.worker.gpu_input_batch import InputBatch

        sizes = {"max_num_reqs": SLOTS, "max_model_len": 64, "max_num_batched_tokens": 64, "vocab_size": SIZE}
        blocks = {"block_sizes": [16], "kernel_block_sizes": [16], "max_num_blocks_per_req": [4]}
        self.batch = InputBatch(device=CPU, logitsprocs=build_logitsprocs(config, CPU, False, False), **sizes, **blocks)
        self.sampler = Sampler("processed_logprobs")
        self.validate = lambda params: validate_logits_processors_parameters(None, params)

    def add(self, name, params):
        from vllm.v1.worker.gpu_input_batch import CachedRequestState

        self.batch.add_request(CachedRequestState(name, [1], [], params, None, ([],), 0, []))

    def remove(self, name):
        self.batch.refresh_metadata()  # removals open a step
        self.batch.remove_request(name)

    def swap(self, one, other):
        self.batch.condense()
        self.batch.swap_states(one, other)

    @property
    def order(self):
        self.batch.condense()
        return list(self.batch.req_ids)

    def distributions(self, logits):
        self.batch.refresh_metadata()
        settings = self.batch.sampling_metadata
        return self.sampler.sample(self.sampler.apply_logits_processors(logits, settings, False), settings)[1].exp()


def start(folder, **flags):
    model_config = EngineArgs(str(folder), skip_tokenizer_init=True, **flags).create_model_config()
    # A whole VllmConfig asks for a device that this build can run on.
    config = SimpleNamespace(model_config=model_config, reasoning_config=None, speculative_config=None)
    config.scheduler_config = SimpleNamespace(max_num_seqs=SLOTS)
    runner = (RowRunner if vllm.__version_tuple__ < (0, 32) else SlotRunner)(config)

    def params(**fields):
        made = CompletionRequest(prompt="a", **fields).to_sampling_params(8, model_config.get_diff_sampling_param())
        runner.validate(made)
        return made

    return SimpleNamespace(runner=runner, params=params, defaults=model_config.get_diff_sampling_param())


def folder_with(path, settings):
    tiny.save(path, "llama", **({"sparsetext": settings} if settings else {}))
    (path / "generation_config.json").write_text(json.dumps(FALLBACK))
    return path


def kept(p, mask):
    return p * mask / (p * mask).sum()


def test_another_model_is_left_as_it_is(tmp_path):
    """It comes first, before any sparse model is opened in this process."""
    served = start(folder_with(tmp_path, None))
    assert vllm.config.ModelConfig.try_get_generation_config.__code__.co_filename == vllm.config.model.__file__
    assert served.defaults["min_p"] == 0.2
    served.runner.add("plain", served.params(top_k=0, min_p=0))
    logits = torch.randn(1, SIZE)
    truth.assert_near(served.runner.distributions(logits.clone()), (logits.double() / 0.6).softmax(-1), 1e-6)


@pytest.mark.parametrize("spec", SETTINGS)
def test_each_request_keeps_its_distribution_as_others_come_go_and_move(tmp_path, spec):
    served, native = start(folder_with(tmp_path, SETTINGS[spec])), truth.probabilities_of(spec)
    assert served.defaults == {"max_tokens": 9}
    requests = {
        "plain": ({}, native),
        "warm": ({"temperature": 0.6}, lambda z: native(z / 0.6)),
        "cut": ({"top_k": 4}, lambda z: kept(native(z), z >= z.topk(4).values[-1])),
        "biased": ({"logit_bias": {"5": 6.0}}, lambda z: native(z + 6 * (torch.arange(SIZE) == 5))),
        "other": ({"vllm_xargs": {"decoder": "floormax:0.01"}}, truth.probabilities_of("floormax:0.01")),
        "dense": ({"vllm_xargs": {"decoder": "softmax"}, "temperature": 2}, lambda z: (z.double() / 2).softmax(-1)),
        "chain": (
            {"vllm_xargs": {"decoder": "top-k:4+temperature:2"}, "temperature": 0.8},
            lambda z: kept((z.double() / 1.6).softmax(-1), z >= z.topk(4).values[-1]),
        ),
        "greedy": ({"temperature": 0}, None),
    }
    if isinstance(served.runner, SlotRunner):
        del requests["biased"]  # it takes a compiled kernel
    runner, random, checked = served.runner, torch.Generator().manual_seed(0), set()
    for _ in range(40):
        for name, coin in zip(requests, torch.rand(len(requests), generator=random), strict=True):
            if name != "plain" and coin < 0.3 and name in runner.order:
                runner.remove(name)
                check(runner, requests, random)
            elif (coin > 0.7 or name == "plain") and name not in runner.order:
                runner.add(name, served.params(**requests[name][0]))
        checked |= check(runner, requests, random)
        if len(runner.order) > 1:
            runner.swap(0, len(runner.order) - 1)
            check(runner, requests, random)
    assert checked == set(requests)


def check(runner, requests, random):
    order = runner.order
    if not order:
        return set()
    logits = 3 * torch.randn(len(order), SIZE, generator=random)
    for name, row, found in zip(order, logits, runner.distributions(logits.clone()), strict=True):
        if expected := requests[name][1]:
            truth.assert_near(found, expected(row), 2e-5)
            assert not found[expected(row) == 0].any()
        else:
            assert found.argmax() == row.argmax()
    return set(order)


def saved(path, spec):
    import sparsetext

    for part in sparsetext.enable(tiny.model("llama"), spec), tiny.tokenizer():
        part.save_pretrained(path)
    return path


def assert_samples(folder, expected):
    served, logits = start(folder), 3 * torch.randn(1, SIZE)
    served.runner.add("plain", served.params())
    truth.assert_near(served.runner.distributions(logits.clone()), expected(logits), 2e-5)


def test_a_folder_s_decoder_is_the_default(tmp_path):
    assert_samples(saved(tmp_path / "new", "floormax"), truth.probabilities_of("floormax:0.003"))
    plain = folder_with(tmp_path / "plain", None)
    tuned = {"format": 1, "decoder": "entmax:1.5@2", "tuned": True}
    (plain / "generation_config.json").write_text(json.dumps(FALLBACK | {"sparsetext": tuned}))
    assert_samples(plain, truth.probabilities_of("entmax:1.5@2"))


def test_a_folder_s_chain_that_reads_earlier_tokens_is_refused_at_the_start(tmp_path):
    tuned = {"format": 1, "decoder": "repetition:1.1+top-p:0.9", "tuned": True}
    (folder_with(tmp_path, None) / "generation_config.json").write_text(json.dumps(FALLBACK | {"sparsetext": tuned}))
    with pytest.raises(ValueError, match="repetition reads the earlier tokens"):
        start(tmp_path)


def test_settings_of_other_weights_are_dropped_with_their_fallback(tmp_path):
    folder = saved(tmp_path / "model", "entmax:1.5@2")
    (tiny.save(tmp_path / "other", "llama", seed=1) / "model.safetensors").replace(folder / "model.safetensors")
    assert_samples(folder, lambda logits: logits.double().softmax(-1))


def test_speculative_decoding_is_refused_where_it_skips_the_plugin(tmp_path, monkeypatch):
    from vllm.config import DeviceConfig, ParallelConfig, SpeculativeConfig, VllmConfig

    def configure(folder):
        model = EngineArgs(str(folder), skip_tokenizer_init=True).create_model_config()
        ngram = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}
        speculation = SpeculativeConfig(target_model_config=model, target_parallel_config=ParallelConfig(), **ngram)
        return VllmConfig(model_config=model, speculative_config=speculation, device_config=DeviceConfig("cpu"))

    if vllm.__version_tuple__ >= (0, 32):
        assert not hasattr(VllmConfig, "use_v2_model_runner")
        return
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "0")
    with pytest.raises(ValueError, match="skips the plugin"):
        configure(saved(tmp_path / "sparse", "floormax"))
    assert configure(folder_with(tmp_path / "plain", None)).speculative_config


def test_the_operator_s_defaults_count(tmp_path):
    folder = folder_with(tmp_path, SETTINGS["entmax:1.3@1.7"])
    assert start(folder, override_generation_config={"temperature": 0.5}).defaults == {
        "temperature": 0.5,
        "max_tokens": 9,
    }


@pytest.mark.parametrize("decoder", ["beam", "mirostat:3", "top-k:5+dry:0.8", "my_file.py:mine", 3])
def test_a_bad_decoder_fails_only_its_request(tmp_path, decoder):
    with pytest.raises(VLLMValidationError):
        start(folder_with(tmp_path, None)).params(vllm_xargs={"decoder": decoder})


def test_it_does_not_start_with_the_folder_s_defaults_in_force(tmp_path, monkeypatch):
    folder = folder_with(tmp_path, SETTINGS["entmax:1.3@1.7"])
    start(folder)
    from vllm.transformers_utils import config

    monkeypatch.setattr(config, "get_config_parser", lambda _: config.HFConfigParser())  # as without the plugin
    with pytest.raises(ValueError, match="VLLM_PLUGINS"):
        start(folder)
    assert start(folder, generation_config="vllm").defaults == {}


def test_the_rust_front_end_is_refused_for_a_sparse_model_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(ValueError, match="Unset VLLM_USE_RUST_FRONTEND"):
        start(folder_with(tmp_path / "sparse", SETTINGS["entmax:1.3@1.7"]))
    runner = start(folder_with(tmp_path / "plain", None)).runner
    runner.add("unchecked", vllm.SamplingParams(extra_args={"decoder": "beam"}))
    logits = torch.randn(1, SIZE)
    truth.assert_near(runner.distributions(logits.clone()), logits.double().softmax(-1), 1e-6)


@pytest.mark.skipif(vllm.__version_tuple__ < (0, 32), reason="the older runner is tested in the whole engine")
def test_a_study_s_samples_keep_their_state_through_prompts_read_in_parts_and_read_again(tmp_path):
    from sparsetext.common.user_code import pickled_with_user_code
    from sparsetext.decoding.decoders import resolve
    from sparsetext.decoding.history import History
    from sparsetext.generation.vllm_engine import ORDER, OUR_OPTIONS
    from sparsetext.integrations.vllm_worker import StudyWorker

    def counting(logits, *, state):
        state[0]["calls"] = state[0].get("calls", 0) + 1
        return (logits / state[0]["calls"] + torch.rand(logits.shape)).softmax(-1)

    runner = start(folder_with(tmp_path, SETTINGS["entmax:1.3@1.7"]), **OUR_OPTIONS).runner
    decoders = [resolve(each, None) for each in ("mirostat:3", "repetition:2+top-k:3", counting)]
    StudyWorker().sparsetext_take_decoders(pickled_with_user_code(decoders))
    prompt = [5, 6, 7]
    histories = {str(n): History(prompt, [], [], seed=2**64 - 1 - n) for n in range(6)}
    for step in range(12):
        is_partial = {}
        for name, history in histories.items():
            is_partial[name] = step == 0 or (step + int(name)) % 5 == 0
            if is_partial[name]:
                if step:
                    runner.remove(name)
                order = [int(name), int(name) % 3, prompt, history.seed]
                runner.add(name, vllm.SamplingParams(temperature=0, extra_args={ORDER: order}))
        positions = [len(histories[name].tokens) - 1 - is_partial[name] for name in runner.order]
        logits = 3 * torch.randn(6, SIZE)
        for name, row, scores in zip(runner.order, logits, runner.scores(logits.clone(), positions), strict=True):
            if not is_partial[name]:
                history = histories[name]
                _, draws = decoders[int(name) % 3].draw(row[None], [history], None)
                history.written.append(int(draws.tokens[0]))
                history.log_probs.append(math.log(draws.probabilities[0]))
                assert scores.isfinite().nonzero().tolist() == [history.written[-1:]]
                assert scores.max().item() == pytest.approx(history.log_probs[-1], abs=1e-5)
    assert min(len(history.written) for history in histories.values()) >= 8
