"""A model's sparse settings: the distribution that it was trained for, and the decoder that it writes with.

The first is under the key `sparsetext` of its config, and the second under that key of its generation config.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from sparsetext.common.checks import check_finite_value
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.decoding.families import NATIVE, Family
from sparsetext.decoding.specs import parse_spec
from sparsetext.models.fingerprint import Fingerprint, fingerprint, fits, matches, weights_of
from sparsetext.models.folders import GENERATION_CONFIG, OLD_DECODER_FILE, SAMPLING_CODE, ModelFiles
from sparsetext.ops.distribution import Distribution

FORMAT = 2  # format 1 names no distribution, and means entmax
WRITING_FLOOR = 0.003  # docs/training.md gives the evidence
_FINGERPRINT = TypeAdapter(Fingerprint)


class SavedDecoder(BaseModel):
    format: Literal[1] = 1
    decoder: str
    tuned: bool = False
    weights: Fingerprint = {}  # that it was tuned on
    defaults: dict[str, JsonValue] | None = None  # the softmax fallback's sampling settings, once they are set
    total_variation: float | None = None  # of the fallback from the decoder, if it is known


class SparseSettings(NamedTuple):
    native: Distribution | None
    saved: SavedDecoder | None
    are_stale: bool  # some were dropped, as they were saved for other weights

    @property
    def decoder(self) -> Decoder:
        """A folder of an earlier release names none, and writes with its own distribution."""
        return resolve(self.saved.decoder if self.saved else None, self.native, hint=False)


def recommended_decoder(native: Distribution) -> Decoder:
    decoder = resolve(None, native)
    if decoder.family.name == "floormax":
        return replace(decoder, value=max(native.value, WRITING_FLOOR))
    return decoder


def settings_of_model(model: PreTrainedModel) -> SparseSettings:
    saved = read_decoder(getattr(model.generation_config, "sparsetext", None))
    return _still_fitting(model.config, saved, lambda weights: fits(weights, model))


def settings_of_folder(config: PreTrainedConfig, files: ModelFiles) -> SparseSettings:
    saved = read_decoder(files.read_json(GENERATION_CONFIG).get("sparsetext"))
    if saved is None and files.find(OLD_DECODER_FILE):
        saved = read_decoder({"format": None, **files.read_json(OLD_DECODER_FILE), "tuned": True})
    if read_native(config) and "weights" not in config.sparsetext and _was_trained_elsewhere(files):
        return SparseSettings(None, None, are_stale=True)
    return _still_fitting(config, saved, lambda weights: not weights or matches(weights, files.weights()))


def _was_trained_elsewhere(files: ModelFiles) -> bool:
    """For settings from before fingerprints. Only sparsetext saves its sampling code, and a Trainer signs its work."""
    if files.is_adapter or files.find(SAMPLING_CODE):
        return False
    if files.find("training_args.bin"):
        return True
    logger.warning(
        "Another tool saved %s, and its sparse settings are too old to check against its weights. If that tool "
        "trained it, remove the key `sparsetext` from its config.json.",
        files.location,
    )
    return False


def _still_fitting(
    config: PreTrainedConfig, saved: SavedDecoder | None, fit: Callable[[Fingerprint], bool]
) -> SparseSettings:
    named = read_native(config)
    native = named if named and fit(_fingerprint_in(config)) else None
    if saved is None or (fit(saved.weights) if saved.tuned else native):
        return SparseSettings(native, saved, are_stale=native != named)
    replacement = SavedDecoder(decoder=recommended_decoder(native).spec) if native else None
    return SparseSettings(native, replacement, are_stale=True)


def for_weights_of(model: PreTrainedModel, saved: SavedDecoder | None) -> SavedDecoder | None:
    """A tuned decoder with no fingerprint, such as an earlier release's, gets one. Or it would outlive any training."""
    if saved and saved.tuned and not saved.weights:
        return saved.model_copy(update={"weights": fingerprint(weights_of(model))})
    return saved


def _fingerprint_in(config: PreTrainedConfig) -> Fingerprint:
    try:
        return _FINGERPRINT.validate_python(config.sparsetext.get("weights", {}))
    except ValidationError as error:
        raise InputError("The `weights` of the model's sparse settings are damaged. Remove that key.") from error


def read_native(config: PreTrainedConfig) -> Distribution | None:
    """The distribution that a config names, whether or not it still fits the weights."""
    stored = getattr(config, "sparsetext", None)
    if stored is None:
        return None
    try:
        if stored["format"] > FORMAT:
            raise InputError(f"they have format {stored['format']}, from a newer sparsetext. Upgrade sparsetext.")
        name = stored["distribution"] if stored["format"] > 1 else "entmax"
        kind = NATIVE[name].distribution if name in NATIVE else None
        if kind is None:
            raise InputError(f"they name the distribution {name!r}, which this version lacks. Upgrade sparsetext.")
        return kind(check_finite_value(stored[kind.parameter]), float(stored["temperature"]))
    except InputError as error:
        raise InputError(f"Cannot use the model's sparse settings: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The key `sparsetext` of the model's config, {stored!r}, needs numbers for format, temperature, and alpha "
            "or floor; format 2 also names its distribution. Correct it, or remove it and run `sparsetext calibrate`."
        ) from error


def enabled_native(config: PreTrainedConfig) -> Distribution:
    """Of a model that has been through `enable`."""
    native = read_native(config)
    assert native is not None
    return native


def write_native(config: PreTrainedConfig, native: Distribution | None) -> None:
    vars(config).pop("sparsetext", None)
    if native:
        named = {"distribution": native.name} if native.record_format > 1 else {}
        config.sparsetext = {"format": native.record_format, **named, **native.settings}


def read_decoder(stored: JsonValue) -> SavedDecoder | None:
    if stored is None:
        return None
    try:
        saved = SavedDecoder.model_validate(stored)
    except ValidationError as error:
        raise InputError(
            "The model's saved decoder is damaged, or from a newer sparsetext. Upgrade sparsetext, or remove the key "
            f"`sparsetext` from its {GENERATION_CONFIG}, and any {OLD_DECODER_FILE}."
        ) from error
    check_savable(parse_spec(saved.decoder).family)  # only a built-in one parses: a folder never loads code
    return saved


def check_savable(family: Family) -> None:
    if family.is_custom:
        raise InputError("A checkpoint cannot name a sampler of your own, as it would load code. Drop --save.")
    if family.has_state:
        raise InputError(f"{family.name} follows its own draws, so a model cannot have it as its default.")


def write_decoder(config: GenerationConfig, saved: SavedDecoder | None) -> None:
    vars(config).pop("sparsetext", None)
    if saved:
        config.sparsetext = {"format": saved.format, **saved.model_dump(exclude_defaults=True)}


def set_distribution(model: PreTrainedModel, native: Distribution) -> None:
    """With the decoder that we recommend for it."""
    write_native(model.config, native)
    write_decoder(model.generation_config, SavedDecoder(decoder=recommended_decoder(native).spec))
