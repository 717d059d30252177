"""A LoRA adapter folded into its base model."""

from pathlib import Path

from torch import nn

from sparsetext.common.errors import InputError
from sparsetext.models.enabled_model import set_native
from sparsetext.models.fingerprint import fingerprint, weights_of
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.softmax_fallback import set_decoder
from sparsetext.models.sparse_settings import SavedDecoder, write_decoder
from sparsetext.training.publish import read_summary, saving, write_folder
from sparsetext.training.run_folder import output_folder


def merge(adapter: str | Path, out: str | Path) -> None:
    with output_folder(out) as folder:
        _merge(adapter, folder)


def _merge(adapter: str | Path, folder: Path) -> None:
    source = LanguageModel(adapter, "cpu")  # in float32: a 16-bit sum would round small updates away
    if not source.adapter_base:
        raise InputError(f"{adapter} is a whole model already. Give the folder of a run with --lora-rank.")
    core = core_model(source.model)
    layers = core.get_input_embeddings(), core.get_output_embeddings()
    if layers[0].weight is layers[1].weight and any(hasattr(layer, "base_layer") for layer in layers):
        # Merging into a tied weight would change the other layer too.
        head = getattr(layers[1], "base_layer", layers[1])
        head.weight = nn.Parameter(head.weight.detach().clone())
        core.config.tie_word_embeddings = False
        core.all_tied_weights_keys = {}
    model = source.model.merge_and_unload()
    if source.native:
        set_native(model, source.native)
    summary, saved = read_summary(Path(adapter).expanduser()), source.settings.saved
    if source.native is None:
        summary = None  # it describes a distribution that these weights no longer have
    if saved and saved.tuned:
        saved = saved.model_copy(update={"weights": fingerprint(weights_of(model))})
        write_decoder(model.generation_config, saved)
    elif summary and not saved:  # an earlier release's, which writes with its own distribution
        set_decoder(model.generation_config, SavedDecoder(decoder=source.decoder(None).spec), summary["stand_in"])
    with saving(folder):
        write_folder(model, source.tokenizer, folder, summary)
