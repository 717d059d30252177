"""Changing the decoder that a folder writes with, and saying on its model card what that is.

Every runtime takes the decoder from `generation_config.json`, so replacing that one file changes all of them at once.
"""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparsetext.common.errors import InputError
from sparsetext.common.folders import sole_writer
from sparsetext.common.terminal import logger
from sparsetext.data.prepared import Prepared
from sparsetext.models.custom_generate import write_custom_generate
from sparsetext.models.fingerprint import fingerprint, weights_of
from sparsetext.models.folders import GENERATION_CONFIG, OLD_DECODER_FILE, SAMPLING_CODE, ModelFiles, flush, scratch
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import sample_logits
from sparsetext.models.softmax_fallback import fit_softmax_fallback, set_decoder
from sparsetext.models.sparse_settings import SavedDecoder, read_decoder, write_decoder

CARD = "README.md"
_UNTUNED = "sparsetext-untuned.json"  # the generation config from before the first tuning
# Earlier releases' cards have no headings.
_CARD_SECTION = re.compile(
    r"^(## How it writes|`sparsetext\.load` samples that|Runtimes that know only softmax).*?(?=^## |^Measured on |\Z)",
    re.DOTALL | re.MULTILINE,
)


def writable_folder(source: LanguageModel) -> Path:
    if source.folder is None or not os.access(source.folder, os.W_OK):
        raise InputError(f"--save writes into the model's folder, and {source.name} is not a writable folder.")
    return source.folder


def save_decoder(source: LanguageModel, spec: str, examples: Prepared | None = None) -> None:
    """Make `spec` the decoder of the model's folder. Its softmax fallback is fitted on `examples`."""
    folder = writable_folder(source)
    read_decoder({"decoder": spec})
    decoder = source.decoder(spec)
    core = core_model(source.model)
    weights = fingerprint(weights_of(core), ModelFiles(str(folder)).weights())
    saved = SavedDecoder(decoder=decoder.spec, tuned=True, weights=weights)
    logits = None if examples is None else sample_logits(source.model, examples)
    config = copy.deepcopy(core.generation_config)
    set_decoder(config, saved, fit_softmax_fallback(logits, decoder))
    with _changing(folder) as staging:
        config.to_json_file(staging / GENERATION_CONFIG, keys_to_pop=["compile_config"])
        if not _can_be_reset(folder):
            (staging / _UNTUNED).write_bytes(_untuned_config(source, folder))
        code = folder / SAMPLING_CODE
        if code.is_file() and b"applies_entmax" in code.read_bytes():  # ours, and an earlier release's is fixed
            write_custom_generate(staging)
        _commit(folder, staging, staging / GENERATION_CONFIG)
        (folder / OLD_DECODER_FILE).unlink(missing_ok=True)
    logger.info("%s now writes with %s. `sparsetext reset-decoder` undoes that.", source.name, decoder.spec)


def _untuned_config(source: LanguageModel, folder: Path) -> bytes:
    if (folder / GENERATION_CONFIG).is_file():
        return (folder / GENERATION_CONFIG).read_bytes()
    config = copy.deepcopy(core_model(source.model).generation_config)
    write_decoder(config, None)
    return str(config.to_json_string()).encode()


def reset_decoder(folder: Path) -> None:
    """Undo every `save_decoder`."""
    if not (_can_be_reset(folder) or (folder / OLD_DECODER_FILE).is_file()):
        raise InputError(f"{folder} has nothing to go back to. Give a folder that `tune --save` changed.")
    with _changing(folder) as staging:
        (folder / OLD_DECODER_FILE).unlink(missing_ok=True)
        if _can_be_reset(folder):
            _commit(folder, staging, folder / _UNTUNED)


def _can_be_reset(folder: Path) -> bool:
    """Once another model has been saved over a tuned one, the config that was kept is not that model's."""
    saved = _decoder_in(folder / GENERATION_CONFIG)
    return saved is not None and saved.tuned and (folder / _UNTUNED).is_file()


def _decoder_in(config: Path) -> SavedDecoder | None:
    return read_decoder(ModelFiles(str(config.parent)).read_json(config.name).get("sparsetext"))


@contextmanager
def _changing(folder: Path) -> Iterator[Path]:
    try:
        with sole_writer(folder, "Wait for it."), scratch(folder) as staging:
            yield staging
    except OSError as error:
        raise InputError(f"Cannot change the decoder of {folder}: {error.strerror}. Check its disk.") from error


def _commit(folder: Path, staging: Path, new_config: Path) -> None:
    """Everything is written before anything moves. Each move but that of the config keeps how the folder writes."""
    interim_card = staging / "interim.md"
    if (folder / CARD).is_file():
        card = (folder / CARD).read_bytes().decode(errors="surrogateescape")
        saved = _decoder_in(new_config)
        for path, section in (interim_card, card_section(None)), (staging / CARD, card_section(saved)):
            path.write_bytes(_CARD_SECTION.sub(section, card, count=1).encode(errors="surrogateescape"))
    flush(staging)
    moves = [
        (staging / _UNTUNED, _UNTUNED),
        (staging / SAMPLING_CODE, SAMPLING_CODE),
        (interim_card, CARD),
        (new_config, GENERATION_CONFIG),
        (staging / CARD, CARD),
    ]
    for path, name in moves:
        if path.exists():
            path.replace(folder / name)


def card_section(saved: SavedDecoder | None) -> str:
    if saved is None or saved.defaults is None:
        return f"## How it writes\n\n`{GENERATION_CONFIG}` has its sampling settings.\n\n"
    temperature, top_k, top_p, min_p = (saved.defaults[key] for key in ("temperature", "top_k", "top_p", "min_p"))
    llama_cpp = f"--temp {temperature} --top-k {top_k} --top-p {top_p} --min-p {min_p}"
    ollama = f"`temperature {temperature}`, `top_k {top_k}`, `top_p {top_p}`, `min_p {min_p}`"
    samplers = "temperature;top_k;top_p;min_p"
    if (penalty := saved.defaults.get("repetition_penalty", 1)) == 1:
        ollama += ", `repeat_penalty 1`"
    else:
        samplers = f"penalties;{samplers}"
        llama_cpp += f" --repeat-penalty {penalty} --repeat-last-n -1"
        ollama += f", `repeat_penalty {penalty}`, `repeat_last_n -1`"
    lacking = " It has no ban on repeated n-grams." if saved.defaults.get("no_repeat_ngram_size") else ""
    distance = "was not measured" if saved.total_variation is None else f"is {saved.total_variation:.3f}"
    return f"""## How it writes

It writes with `{saved.decoder}`, in sparsetext's commands, after `sparsetext.load`, and in vLLM beside sparsetext.
Other runtimes get the nearest softmax sampler from `{GENERATION_CONFIG}`. Its mean total-variation distance
from that decoder {distance}, and quantising adds to it. With `trust_remote_code=True`, `transformers` alone
samples a whole model's entmax or floormax exactly.

llama.cpp's converter copies these settings, and their order, from a whole model's folder into a GGUF.{lacking}

| runtime | settings |
|---|---|
| llama.cpp | none for that GGUF. For another: `--samplers '{samplers}' {llama_cpp}` |
| Ollama 0.30 or later | for that GGUF: {ollama}. Over `/v1`, also send the temperature and top-p with each request |

"""
