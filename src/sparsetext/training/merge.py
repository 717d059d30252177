"""A LoRA adapter folded into its base model."""

from pathlib import Path

from torch import nn

from sparsetext.common.errors import InputError
from sparsetext.models.enabled_model import set_native
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.saved_decoder import save_decoder
from sparsetext.models.softmax_fallback import set_generation_defaults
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
    if summary := read_summary(Path(adapter).expanduser()):  # the new card must be true of an older adapter too
        stand_in = summary["stand_in"]
        set_generation_defaults(model.generation_config, stand_in["temperature"], stand_in["min_p"])
    with saving(folder):
        write_folder(model, source.tokenizer, folder, summary)
    if source.saved_decoder:
        save_decoder(folder, source.saved_decoder)
