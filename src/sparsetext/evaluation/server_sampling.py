"""The fields that make a server sample with a decoder. Servers ignore what they do not know, so the rest is refused."""

from dataclasses import replace
from typing import Any, NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder, decoder_of
from sparsetext.decoding.specs import parse_spec
from sparsetext.evaluation.server import LLAMA_CPP, OURS, VLLM, RequestFailed, Server

_COMMON = {"top-k": "top_k", "top-p": "top_p", "min-p": "min_p"}  # by family, its field
_LLAMA_CPP = _COMMON | {"top-n-sigma": "top_n_sigma"}
# vLLM fills what a request leaves out from the model's own folder.
_VLLM_OFF = {"top_k": -1, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
_PROBE = "Here is a list of random words:"


class Sampling(NamedTuple):
    spec: str  # as resolved
    fields: dict[str, Any]


def sampling_for(server: Server, typed: str | None, is_chat: bool) -> Sampling:
    """With no decoder, our server samples its model's own distribution, and any other samples softmax."""
    if server.kind == OURS:
        named = {} if typed is None else {"decoder": typed}
        spec = str(server.complete(_PROBE, {**named, "max_tokens": 1}).decoder)
        return Sampling(spec, {"decoder": spec})
    decoder = decoder_of(parse_spec(typed or "softmax"), None)
    if server.kind == LLAMA_CPP:
        return Sampling(decoder.spec, _for_llama_cpp(server, decoder))
    if server.kind == VLLM:
        return Sampling(decoder.spec, _VLLM_OFF | _for_vllm(server, decoder))
    return Sampling(decoder.spec, {"top_p": 1.0} | _for_unknown(server, decoder, is_chat))


def _fields(server: Server, decoder: Decoder, known: dict[str, str]) -> dict[str, Any]:
    name = decoder.family.name
    if name not in ("greedy", "softmax", *known):
        raise InputError(
            f"The server at {server.url} cannot be shown to sample with {name}. Choose greedy, softmax, "
            f"{', '.join(known)}; or serve the model with `sparsetext serve`, which takes every decoder."
        )
    cut = {known[name]: int(decoder.value) if name == "top-k" else decoder.value} if name in known else {}
    return {"temperature": 0.0 if name == "greedy" else decoder.temperature, **cut}


def _for_llama_cpp(server: Server, decoder: Decoder) -> dict[str, Any]:
    """By default it cuts first. The list puts the temperature first, and turns off every other sampler."""
    fields = _fields(server, decoder, _LLAMA_CPP)
    if fields.get("top_n_sigma") == 0:
        raise InputError("llama.cpp takes top-n-sigma:0 for no cut at all. Use greedy.")
    return fields | {"samplers": list(fields), "mirostat": 0, "dynatemp_range": 0.0}


def _for_vllm(server: Server, decoder: Decoder) -> dict[str, Any]:
    """With our plugin, vLLM's own cuts would come on top of a model's native distribution."""
    if decoder.family.name == "greedy" or decoder.family.feedback or not _has_our_plugin(server):
        return _fields(server, decoder, _COMMON)
    return {"temperature": 1.0, "vllm_xargs": {"decoder": replace(decoder, implies_unit_temperature=False).spec}}


def _has_our_plugin(server: Server) -> bool:
    try:
        server.complete(_PROBE, {"max_tokens": 1, "vllm_xargs": {"decoder": "probe"}})
    except RequestFailed as error:
        if "Unknown decoder 'probe'" in str(error):
            return True
        raise
    return False


def _for_unknown(server: Server, decoder: Decoder, is_chat: bool) -> dict[str, Any]:
    """`temperature` and `top_p` are part of the API. Another cut must be seen to work."""
    fields = _fields(server, decoder, _COMMON)
    for field in fields.keys() - {"temperature", "top_p"}:
        if not _cuts_to_the_best(server, field, is_chat):
            raise InputError(
                f"The server at {server.url} cannot be shown to sample with {decoder.family.name}: with `{field}` at "
                "1 it should write the greedy text, and only then. Choose greedy, softmax or top-p."
            )
    if len(fields) > 1 and decoder.temperature != 1:
        logger.warning(
            "%s: the server at %s may cut before the temperature, and we do after.", decoder.spec, server.url
        )
    return fields


def _cuts_to_the_best(server: Server, field: str, is_chat: bool) -> bool:
    prompt = [{"role": "user", "content": _PROBE}] if is_chat else _PROBE

    def text(**fields: float) -> str:
        return server.complete(prompt, {"max_tokens": 12, "seed": 1, **fields}).text

    return text(temperature=2, **{field: 1}) == text(temperature=0) != text(temperature=2)
