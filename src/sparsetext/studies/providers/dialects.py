"""The fields that make a server sample with a decoder. Servers ignore what they do not know, so the rest is refused."""

import json
import math
import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder, decoder_of
from sparsetext.decoding.families import Step
from sparsetext.decoding.specs import parse_spec
from sparsetext.decoding.steps import STEPS
from sparsetext.studies.providers import client as kinds
from sparsetext.studies.providers.client import PROBES, Fields, RequestFailed, Server

_CUTS = "top-k", "top-p", "min-p"
_PENALTIES = "repetition", "frequency", "presence"
_TEMPERATURES = "greedy", "temperature", "dynamic-temperature"  # they share one field
# Either order of these gives the same distribution.
_COMMUTING = [{"temperature", "top-k"}, {"temperature", "repetition"}, {"top-k", "min-p"}, {"presence", "frequency"}]
# The pairs of steps that a server is known to apply in this order. SGLang's cuts all read the uncut distribution.
_ORDERS = {
    kinds.VLLM: set(combinations([*_PENALTIES, "greedy", "temperature", "min-p", "top-k", "top-p"], 2)),
    kinds.SGLANG: {("temperature", cut) for cut in _CUTS},
    kinds.TGI: {("temperature", cut) for cut in _CUTS},
}
_LLAMA_CPP_STEPS = *_CUTS, "top-n-sigma", "repetition", "dry", "xtc", "adaptive-p", "dynamic-temperature"
# Servers fill what a request leaves out from the model's own files.
_NEUTRAL: Fields = {"temperature": 1.0, "top_k": -1, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
_NO_PENALTIES: Fields = {"presence_penalty": 0.0, "frequency_penalty": 0.0}  # not for TGI, where 0 is a strong one
_OLLAMA_NEUTRAL: Fields = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repeat_penalty": 1.0, **_NO_PENALTIES}
_RESERVED = re.compile(
    "model|prompt|messages|n|best_of|echo|raw|seed|stop.*|stream.*|(max|min)_.*tokens|n(um)?_predict|ignore_eos|"
    "decoder|vllm_xargs|extra_body|generation_config|.*(sampl|temperature|penal|logit|beam).*|top_[kpan](_sigma)?|min_p|"
    "min_keep|(typical|tfs|repeat|mirostat|dry|xtc|dynatemp|adaptive|epsilon|eta)(_.*)?"
)
# As the name of a field at any depth.
CREDENTIAL = re.compile(
    r'"(token|[^"]*(api.?key|(access|auth|api|hf).?token|authorization|password|secret)[^"]*)":', re.I
)


class Sampling(NamedTuple):
    spec: str  # as resolved
    fields: dict[str, JsonValue]


def sampling_for(server: Server, spec: str | None, is_chat: bool, user_fields: Fields) -> Sampling:
    """With no decoder, our server samples its model's own distribution, and any other samples softmax."""
    if secret := CREDENTIAL.search(json.dumps(user_fields)):
        raise InputError(f"`fields` cannot set {secret[1]!r}. They are stored, and take no secret: use `key-variable`.")
    user_options = user_fields.get("options")
    user_options = user_options if isinstance(user_options, dict) else {}
    for name in filter(_RESERVED.fullmatch, [*user_fields, *user_options]):
        raise InputError(f"`fields` cannot set {name!r}. The decoder and the study's own settings decide that.")
    if server.kind == kinds.OURS:
        spec = str(server.probe(PROBES[0], False, {"decoder": spec}).decoder)
        return Sampling(spec, {**user_fields, "decoder": spec})
    decoder = decoder_of(parse_spec(spec or "softmax"), None)
    if server.kind == kinds.OLLAMA:
        for name in user_fields.keys() - {"think", "format", "keep_alive", "options"}:
            raise InputError(f"Ollama would ignore {name!r}. Its `fields` are think, format, keep_alive and options.")
        options = {**user_options, **_OLLAMA_NEUTRAL, **_fields(server, decoder, _CUTS)}
        return Sampling(decoder.spec, {**user_fields, "options": options})
    by_kind = {kinds.LLAMA_CPP: _for_llama_cpp, kinds.VLLM: _for_vllm}
    fields = by_kind[server.kind](server, decoder) if server.kind in by_kind else _by_trial(server, decoder, is_chat)
    return Sampling(decoder.spec, {**user_fields, **fields})


def _steps(server: Server, decoder: Decoder, offered: Collection[str]) -> list[Step]:
    """With the temperature as a step, which the server must be told even if it is 1."""
    steps = [step for step in decoder.steps if step.family.name != "softmax"]
    names = [step.family.name for step in steps]
    for name in names:
        if name not in ("greedy", "temperature", *offered):
            raise _refusal(server, name, f"Choose greedy, softmax, {', '.join(offered)}")
    if names != ["greedy"] and (decoder.temperature != 1 or set(names).isdisjoint(_TEMPERATURES)):
        steps.insert(0, Step(STEPS["temperature"], decoder.temperature))
        names.insert(0, "temperature")
    if len(set(names)) < len(names) or sum(name in _TEMPERATURES for name in names) > 1:
        raise _refusal(server, decoder.spec, f"It takes each step once, and one of {', '.join(_TEMPERATURES)}")
    return steps


def _fields(server: Server, decoder: Decoder, offered: Collection[str]) -> Fields:
    """For a server whose order of steps is fixed."""
    steps = _steps(server, decoder, offered)
    names = [family.name for family, value in steps if (family.name, value) != ("temperature", 1)]
    known = _ORDERS.get(server.kind, set())
    for first, second in combinations(names, 2):
        if (first, second) in known or {first, second} in _COMMUTING:
            continue
        if (second, first) in known:
            cause = f"It applies {second} before {first}. Write them in that order, with the temperature as a step"
        elif first == "temperature":
            cause = "It may cut before the temperature. Use temperature 1"
        else:
            cause = f"It may not apply {first} before {second}. Keep one of them"
        raise _refusal(server, decoder.spec, cause)
    return {field: value for step in steps for field, value in _fields_of(step).items()}


def _fields_of(step: Step) -> Fields:
    name = step.family.name
    if name == "greedy":
        return {"temperature": 0.0}
    if name == "top-k":
        return {"top_k": int(step.value or 0)}
    return {f"{name}_penalty" if name in _PENALTIES else name.replace("-", "_"): step.value}


def _refusal(server: Server, spec: str, advice: str) -> InputError:
    problem = f"The server at {server.url} cannot be shown to sample with {spec}"
    return InputError(f"{problem}. {advice}; or serve the model with `sparsetext serve`, which takes every decoder.")


def _for_llama_cpp(server: Server, decoder: Decoder) -> Fields:
    """The list of samplers gives their order, and turns off every other."""
    for name in {step.family.name for step in decoder.steps} & {"presence", "frequency"}:
        raise _refusal(server, name, "Its penalty counts the prompt too, and ours does not. Choose repetition")
    steps = _steps(server, decoder, _LLAMA_CPP_STEPS)
    for first, second in combinations([step.family.name for step in steps], 2):
        if first == "adaptive-p":
            raise _refusal(server, decoder.spec, "It applies adaptive-p last. Move that to the end")
        if second == "top-n-sigma" and first in _CUTS:
            raise _refusal(server, decoder.spec, "Among few tokens its σ is smaller than ours. Move top-n-sigma first")
        if (first, second) == ("top-n-sigma", "dynamic-temperature"):
            raise _refusal(server, decoder.spec, "Its entropy would count the tokens that top-n-sigma cut. Swap them")
    samplers = dict(map(_llama_cpp_sampler, steps))
    fields = {field: value for its_fields in samplers.values() for field, value in its_fields.items()}
    if fields.get("top_n_sigma") == 0:
        raise InputError("llama.cpp takes top-n-sigma:0 for no cut at all. Use greedy.")
    recent = sorted(samplers.keys() & {"penalties", "dry", "xtc", "adaptive_p"})
    for name in server.unknown_samplers(recent) if recent else ():
        raise _refusal(server, decoder.spec, f"Its build has no sampler called {name}. Upgrade llama.cpp")
    return {**fields, "samplers": list(samplers), "mirostat": 0, "dynatemp_range": fields.get("dynatemp_range", 0.0)}


def _llama_cpp_sampler(step: Step) -> tuple[str, Fields]:
    """Its name, and all of its fields. A window of -1 is the whole context."""
    value, options = step.value, step.family.settings
    match step.family.name:
        case "repetition":
            return "penalties", {"repeat_penalty": value, "repeat_last_n": -1, **_NO_PENALTIES}
        case "dry":
            return "dry", {
                "dry_multiplier": value,
                "dry_base": options["base"],
                "dry_allowed_length": int(options["allowed-length"]),
                "dry_penalty_last_n": -1 if options["last-n"] == math.inf else int(options["last-n"]),
                "dry_sequence_breakers": [*str(options["breakers"])] or [""],  # it refuses an empty list
            }
        case "xtc":
            return "xtc", {"xtc_threshold": value, "xtc_probability": options["probability"]}
        case "adaptive-p":
            return "adaptive_p", {"adaptive_target": value, "adaptive_decay": options["decay"]}
        case "dynamic-temperature":
            return "temperature", {
                "temperature": options["temperature"],
                "dynatemp_range": value,
                "dynatemp_exponent": options["exponent"],
            }
    (field,) = fields = _fields_of(step)
    return field, fields


def _for_vllm(server: Server, decoder: Decoder) -> Fields:
    """Our plugin takes the steps that read no earlier tokens. Unless told, it samples the folder's decoder."""
    neutral = {**_NEUTRAL, **_NO_PENALTIES}
    has_plugin = decoder.family.name != "greedy" and _has_our_plugin(server)
    if has_plugin and not decoder.family.reads_history:
        return {**neutral, "vllm_xargs": {"decoder": replace(decoder, implies_unit_temperature=False).spec}}
    fields = {**neutral, **_fields(server, decoder, (*_CUTS, *_PENALTIES))}
    return {**fields, "vllm_xargs": {"decoder": "softmax"}} if has_plugin else fields


def _has_our_plugin(server: Server) -> bool:
    try:
        server.probe(PROBES[0], False, {"vllm_xargs": {"decoder": "probe"}})
    except RequestFailed as error:
        if "Unknown decoder 'probe'" in str(error):
            return True
        raise
    return False


def _by_trial(server: Server, decoder: Decoder, is_chat: bool) -> Fields:
    """`temperature` and `top_p` are part of the API. Another cut must be seen to work."""
    wanted = {name: value for name, value in _fields(server, decoder, _CUTS).items() if value != _NEUTRAL[name]}
    neutral = _neutral_fields(server, is_chat)

    def text(fields: Fields) -> str | None:
        answer = server.try_probe(PROBES[1], is_chat, {**neutral, "seed": 1, **fields}, 12)
        return answer.text if answer else None

    for name in wanted.keys() & {"top_k", "min_p"} if server.kind != kinds.SGLANG else ():
        if not text({"temperature": 2, name: 1}) == text({"temperature": 0}) != text({"temperature": 2}):
            raise _refusal(server, decoder.spec, f"`{name}: 1` does not make it greedy. Choose softmax or top-p")
    return {**neutral, **wanted}


@lru_cache(16)
def _neutral_fields(server: Server, is_chat: bool) -> Fields:
    """All that the server takes: TGI rejects a `top_p` of 1, and OpenAI's reasoning models even a temperature."""
    if not is_chat and (server.probe(PROBES[0], False, {}).prompt_tokens or 0) > 3:  # one letter, and start tokens
        raise InputError(f"The server at {server.url} wraps a prompt in a chat template. Use `chat: true`.")
    if server.try_probe(PROBES[0], is_chat, _NEUTRAL):
        return _NEUTRAL
    server.probe(PROBES[0], is_chat, {})  # it may reject every request
    return {name: value for name, value in _NEUTRAL.items() if server.try_probe(PROBES[0], is_chat, {name: value})}
