"""Making `transformers`' generate sample one distribution and nothing else."""

# Checkpoints carry a copy of this file, so it imports nothing of sparsetext.
from collections.abc import Callable
from typing import Any

from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

# `transformers` applies these after any processor of ours, with a hidden top_k of 50. None switches each off, but
# only as a keyword: in a GenerationConfig it means "inherit".
_SHAPING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_PENALTIES = ("repetition_penalty", "no_repeat_ngram_size")


def generate_exactly(
    model: Any, stock_generate: Callable[..., Any], processor_for: Callable[[float], Any], *args: Any, **kwargs: Any
) -> Any:
    """Call `stock_generate`, sampling from `processor_for(the caller's temperature)` after bans and penalties.

    Truncation and temperature count only as keywords: in a config they are stand-ins for runtimes without it,
    or the pipeline's own defaults.
    """
    kwargs.update(zip(("inputs", "generation_config", "logits_processor", "stopping_criteria"), args, strict=False))
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    inherited, config = model.generation_config, kwargs.pop("generation_config", None)
    for key in vars(GenerationConfig()) if config else ():
        value = getattr(config, key, None)
        private = key.startswith("_") or key == "transformers_version"
        if value is not None and not private and key not in _SHAPING and value != getattr(inherited, key, None):
            kwargs.setdefault(key, value)
    for key in (*_SHAPING, *_PENALTIES):
        kwargs.setdefault(key, None)
    if not kwargs.setdefault("do_sample", getattr(config, "do_sample", None) is not False):
        return stock_generate(**kwargs)

    if kwargs.get("num_beams", inherited.num_beams or 1) > 1:
        raise ValueError("Sparse sampling can leave fewer tokens than beams. Use num_beams=1, or do_sample=False.")
    if kwargs.get("cache_implementation", inherited.cache_implementation) == "paged":
        raise ValueError("A paged cache drops the sparse step. Use another cache_implementation.")
    temperature, kwargs["temperature"] = kwargs["temperature"], None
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

    def __init__(self, probabilities: Callable[[Any], Any]) -> None:
        self._probabilities = probabilities

    def probabilities(self, scores: Any) -> Any:
        return self._probabilities(scores)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        return self.probabilities(scores.float()).log()
