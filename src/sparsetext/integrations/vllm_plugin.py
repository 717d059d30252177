"""The logits processor that vLLM finds by its entry point."""

from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import vllm
import vllm.envs
from torch import Tensor

from sparsetext.common.terminal import logger
from sparsetext.decoding.adjusted import tempered
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.decoding.logits import Logits
from sparsetext.decoding.specs import parse_spec
from sparsetext.integrations.vllm_defaults import DECODER, needs_plugin, note_decoder
from sparsetext.models.sparse_settings import read_native

if TYPE_CHECKING:
    from vllm import SamplingParams
    from vllm.config import VllmConfig

# Each model runner has an interface of its own, and refuses to start with a plugin of the other.
_MODULES = "v1/worker/gpu/sample/logits_processor", "v1/sample/logits_processor"
INTERFACES = [
    import_module(f"vllm.{module.replace('/', '.')}").LogitsProcessor
    for module in _MODULES
    if (Path(vllm.__file__).parent / module / "interface.py").is_file()
]


class _Rule(NamedTuple):
    decoder: Decoder
    temperature: float  # the request's


def _named(params: "SamplingParams") -> str | None:
    return (params.extra_args or {}).get("decoder")


def _check_steps(spec: str, fix: str) -> None:
    """With asynchronous scheduling, vLLM's older runner hands a plugin placeholders for the newest tokens."""
    for family, _ in parse_spec(spec).steps:
        if family.reads_history:
            raise ValueError(f"The plugin cannot sample {spec}, as {family.name} reads the earlier tokens. {fix}")


class NativeSampling(*INTERFACES):  # type: ignore[misc]
    """A row's logits become its log-probabilities under the model's decoder, or the request's `decoder`."""

    def __init__(self, vllm_config: "VllmConfig", *_: object) -> None:
        config = vllm_config.model_config
        has_defaults = config.generation_config == "auto"
        if not hasattr(config.hf_config, DECODER):  # it is not ours, or the general plugin did not run
            is_ours = note_decoder(config.hf_config, config.model, config.revision)
            if is_ours and has_defaults:
                raise ValueError("Add sparsetext to VLLM_PLUGINS, or pass --generation-config vllm.")
        if hasattr(config.hf_config, DECODER) and vllm.envs.VLLM_USE_RUST_FRONTEND:
            raise ValueError(
                "vLLM's Rust front end would apply the folder's softmax fallback on top of the model's decoder. "
                "Unset VLLM_USE_RUST_FRONTEND."
            )
        self._native = read_native(config.hf_config)
        # A study brings a processor of its own, which runs its decoders.
        is_study = any(str(name).startswith("sparsetext.") for name in config.logits_processors or ())
        self._default = getattr(config.hf_config, DECODER) if needs_plugin(config) and not is_study else None
        if self._default:
            fix = "It is the folder's decoder. Use `sparsetext serve`, or undo it with `sparsetext reset-decoder`."
            _check_steps(self._default, fix)
        self._rules: dict[int, _Rule] = {}  # by a request's slot

    @classmethod
    def validate_params(cls, sampling_params: "SamplingParams") -> None:
        if (named := _named(sampling_params)) is not None:
            _check_steps(str(named), "Use vLLM's own penalty fields, or `sparsetext serve`.")

    def _rule(self, params: "SamplingParams", *_: object) -> _Rule | None:
        named = _named(params)
        try:
            self.validate_params(params)
        except ValueError as error:  # the Rust front end checks nothing, and an error here would stop the engine
            logger.warning("A request's decoder is left out: %s", error)
            named = None
        spec = self._default if named is None else named
        if params.temperature == 0 or spec is None:
            return None
        return _Rule(resolve(spec, self._native, hint=False), params.temperature)

    def add_request(self, req_idx: int, sampling_params: "SamplingParams") -> bool:
        self._rules.pop(req_idx, None)
        if rule := self._rule(sampling_params):
            self._rules[req_idx] = rule
        return rule is not None

    def apply(self, logits: Tensor, ctx: Any = None) -> Tensor:
        """The newer runner gives a `ctx`, and divides by the temperature afterwards. The older one has done so."""
        if not self._rules:
            return logits
        slots = ctx.expanded_idx_mapping.tolist() if ctx else range(len(logits))
        alike = defaultdict(list)
        for row, (slot, is_sound) in enumerate(zip(slots, logits.amax(-1).isfinite().tolist(), strict=True)):
            if is_sound and slot in self._rules:  # an error here would stop the engine
                alike[self._rules[slot]].append(row)
        for (decoder, temperature), rows in alike.items():
            pending = temperature if ctx else 1.0
            logits[rows] = tempered(decoder, pending)(Logits(logits[rows])).dense.log().mul_(pending).to(logits.dtype)
        return logits

    # The rest is for the older runner, whose slots are the rows.

    def is_argmax_invariant(self) -> bool:
        """It puts this after the penalties, and leaves greedy requests out."""
        return True

    def update_state(self, batch_update: object) -> None:
        from vllm.v1.sample.logits_processor.builtin import process_dict_updates

        process_dict_updates(self._rules, batch_update, self._rule)
