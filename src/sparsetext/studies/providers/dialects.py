"""The fields that make a server sample with a decoder. Servers ignore what they do not know, so the rest is refused."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from pydantic import JsonValue

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder, decoder_of
from sparsetext.decoding.specs import parse_spec
from sparsetext.studies.providers import client as kinds
from sparsetext.studies.providers.client import PROBES, Fields, RequestFailed, Server

_CUTS = {"top-k": "top_k", "top-p": "top_p", "min-p": "min_p"}  # by family, its field
_TEMPERATURE_FIRST = kinds.LLAMA_CPP, kinds.VLLM, kinds.SGLANG, kinds.TGI
# Servers fill what a request leaves out from the model's own files.
_NEUTRAL: Fields = {"temperature": 1.0, "top_k": -1, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
_NO_PENALTIES: Fields = {"presence_penalty": 0.0, "frequency_penalty": 0.0}  # not for TGI, where 0 is a strong one
_OLLAMA_NEUTRAL: Fields = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repeat_penalty": 1.0, **_NO_PENALTIES}
_RESERVED = re.compile(
    "model|prompt|messages|n|best_of|echo|raw|seed|stop.*|stream.*|(max|min)_.*tokens|n(um)?_predict|ignore_eos|"
    "decoder|vllm_xargs|extra_body|generation_config|.*(sampl|temperature|penal|logit|beam).*|top_[kpan](_sigma)?|min_p|"
    "(typical|tfs|repeat|mirostat|dry|xtc|dynatemp|adaptive|epsilon|eta)(_.*)?"
)
# As the name of a field at any depth.
_CREDENTIAL = re.compile(
    r'"(token|[^"]*(api.?key|(access|auth|api|hf).?token|authorization|password|secret)[^"]*)":', re.I
)


class Sampling(NamedTuple):
    spec: str  # as resolved
    fields: dict[str, JsonValue]


def sampling_for(server: Server, spec: str | None, is_chat: bool, user_fields: Fields) -> Sampling:
    """With no decoder, our server samples its model's own distribution, and any other samples softmax."""
    if secret := _CREDENTIAL.search(json.dumps(user_fields)):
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


def _fields(server: Server, decoder: Decoder, cuts: dict[str, str]) -> Fields:
    name = decoder.family.name
    if name not in ("greedy", "softmax", *cuts):
        raise _refusal(server, name, f"Choose greedy, softmax, {', '.join(cuts)}")
    if name in ("top-p", "min-p") and decoder.temperature != 1 and server.kind not in _TEMPERATURE_FIRST:
        raise _refusal(server, decoder.spec, "It may cut before the temperature. Use temperature 1")
    if name == "greedy":
        return {"temperature": 0.0}
    if name == "softmax":
        return {"temperature": decoder.temperature}
    return {"temperature": decoder.temperature, cuts[name]: int(decoder.value) if name == "top-k" else decoder.value}


def _refusal(server: Server, spec: str, advice: str) -> InputError:
    problem = f"The server at {server.url} cannot be shown to sample with {spec}"
    return InputError(f"{problem}. {advice}; or serve the model with `sparsetext serve`, which takes every decoder.")


def _for_llama_cpp(server: Server, decoder: Decoder) -> Fields:
    """By default it cuts first. The list puts the temperature first, and turns off every other sampler."""
    fields = _fields(server, decoder, _CUTS | {"top-n-sigma": "top_n_sigma"})
    if fields.get("top_n_sigma") == 0:
        raise InputError("llama.cpp takes top-n-sigma:0 for no cut at all. Use greedy.")
    return {**fields, "samplers": list(fields), "mirostat": 0, "dynatemp_range": 0.0}


def _for_vllm(server: Server, decoder: Decoder) -> Fields:
    """With our plugin, vLLM's own cuts would come on top of a model's native distribution."""
    neutral = {**_NEUTRAL, **_NO_PENALTIES}
    if decoder.family.name == "greedy" or decoder.family.reads_history or not _has_our_plugin(server):
        return {**neutral, **_fields(server, decoder, _CUTS)}
    return {**neutral, "vllm_xargs": {"decoder": replace(decoder, implies_unit_temperature=False).spec}}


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
