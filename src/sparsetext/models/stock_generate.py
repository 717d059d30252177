"""Making `transformers`' generate sample one distribution and nothing else."""

# Model folders carry a copy of this file, so it imports nothing of sparsetext.
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, PreTrainedModel
from transformers.utils import ModelOutput

# `transformers` applies these after any processor of ours, with a hidden top_k of 50. None switches each off, but
# only as a keyword: in a GenerationConfig it means "inherit".
_SHAPING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_PENALTIES = (
    *("repetition_penalty", "no_repeat_ngram_size", "encoder_repetition_penalty", "encoder_no_repeat_ngram_size"),
    *("bad_words_ids", "sequence_bias", "suppress_tokens", "begin_suppress_tokens", "guidance_scale"),
    *("min_length", "min_new_tokens", "exponential_decay_length_penalty", "forced_bos_token_id", "forced_eos_token_id"),
)
_SETTINGS = (*_SHAPING, *_PENALTIES, "do_sample", "num_beams")


def sampling_settings(config: GenerationConfig) -> dict[str, Any]:
    return {key: getattr(config, key, None) for key in _SETTINGS}


def chosen_settings(
    defaults: Mapping[str, object],
    model_config: GenerationConfig,
    config: GenerationConfig | None,
    keywords: Mapping[str, object],
) -> dict[str, Any]:
    """The rule: a default that nobody chose never changes the distribution, and what the caller chose always does.

    `defaults` came with the model, and `model_config` is its generation config now. A caller chooses by changing
    that, by passing a `config`, or by `keywords`, each overriding the one before. A copy of the model's config, which
    servers pass on as keywords, chooses only where it differs.
    """
    current = sampling_settings(model_config)
    chosen = {key: value for key, value in current.items() if value not in (None, defaults.get(key))}

    def same(given: Mapping[str, object], *keys: str) -> bool:
        return all(given.get(key) == getattr(model_config, key, None) for key in keys)

    passed = vars(config) if config else {}
    is_copy = config is model_config or (
        same(passed, "eos_token_id", "bos_token_id") and model_config.eos_token_id is not None
    )
    hidden = GenerationConfig._get_default_generation_params()
    # An older pipeline passes a copy with every gap filled in.
    if all(passed.get(key) is not None for key, value in hidden.items() if value is not None):
        is_copy = True
        current |= {key: hidden.get(key) for key, value in current.items() if value is None}
    is_passed_on = "tokenizer" in keywords and "do_sample" in keywords and same(keywords, "eos_token_id")
    for given, repeats_the_model in ((passed, is_copy), (keywords, is_passed_on)):
        for key in _SETTINGS:
            if given.get(key) is not None and not (repeats_the_model and given[key] == current[key]):
                chosen[key] = given[key]
    return chosen


def generate_exactly(
    model: PreTrainedModel,
    stock_generate: Callable[..., Tensor | ModelOutput],
    processor_for: Callable[[float], LogitsProcessor],
    defaults: Mapping[str, object],
    /,
    *args: object,
    **kwargs: Any,
) -> Tensor | ModelOutput:
    """Call `stock_generate`, sampling from `processor_for(the caller's temperature)` after bans and penalties."""
    kwargs.update(zip(("inputs", "generation_config", "logits_processor", "stopping_criteria"), args, strict=False))
    model_config = model.generation_config
    config = kwargs.pop("generation_config", None)
    chosen = chosen_settings(defaults, model_config, config, kwargs)
    switched_off = {key: None for key in _SETTINGS if key in kwargs and kwargs[key] is None and key != "do_sample"}
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    for key in vars(GenerationConfig()) if config else ():
        value = getattr(config, key, None)
        private = key.startswith("_") or key == "transformers_version"
        if value is not None and not private and value != getattr(model_config, key, None):
            kwargs.setdefault(key, value)
    if not chosen.get("do_sample", True):  # a search has no distribution to keep, and stays as the model has it
        return stock_generate(**{**dict.fromkeys(_SHAPING), **kwargs})

    kwargs.update({**dict.fromkeys(_SETTINGS), **chosen, **switched_off, "do_sample": True})
    kwargs["num_beams"] = kwargs["num_beams"] or 1
    if kwargs["num_beams"] > 1:
        raise ValueError("Sparse sampling can leave fewer tokens than beams. Use num_beams=1, or do_sample=False.")
    if kwargs.get("cache_implementation", model_config.cache_implementation) == "paged":
        raise ValueError("A paged cache drops the sparse step. Use another cache_implementation.")
    temperature = kwargs["temperature"]
    kwargs["temperature"] = None
    if temperature is not None and not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}. For greedy, pass do_sample=False.")
    processors = LogitsProcessorList(kwargs.get("logits_processor", ()))
    if not any(getattr(processor, "applies_entmax", False) for processor in processors):
        processors.append(processor_for(1.0 if temperature is None else temperature))
    elif temperature not in (None, 1):
        raise ValueError("Temperature comes before entmax: pass it to your EntmaxLogitsProcessor instead.")
    return stock_generate(**{**kwargs, "logits_processor": processors})


class SparseStep(LogitsProcessor):
    """Turns scores into the log of their probabilities under a sparse distribution."""

    applies_entmax = True  # the copies in saved folders look for this name

    def __init__(self, probabilities: Callable[[Tensor], Tensor]) -> None:
        self.probabilities = probabilities

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.probabilities(scores.float()).log()
