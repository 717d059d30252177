"""The finished folder: weights, sparse settings, generation defaults and a model card."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT
from sparsetext.common.training_results import ModelMetrics, ModelSummary, Progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.examples import Example
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.specs import format_number
from sparsetext.models.adapters import merged
from sparsetext.models.enable import generation_config_to_save, note_sampling_defaults, set_native
from sparsetext.models.folders import quietly, staged
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import sample_logits
from sparsetext.models.saved_decoder import CARD, card_section
from sparsetext.models.softmax_fallback import fit_softmax_fallback, set_decoder
from sparsetext.models.sparse_settings import (
    SavedDecoder,
    enabled_native,
    for_weights_of,
    read_decoder,
    read_native,
    recommended_decoder,
    write_decoder,
)
from sparsetext.studies.metrics.registry import next_token_metrics
from sparsetext.studies.scorers.tokens import score_blocks, sum_up
from sparsetext.training.run_folder import output_folder, saving

SUMMARY = "sparsetext-summary.json"
_MEASURED_TOKENS = 2048


def native_metrics(model: PreTrainedModel, examples: list[Example]) -> ModelMetrics:
    """The metrics of the distribution that the model is set to."""
    decoder = resolve(None, read_native(core_model(model).config))
    scores = sum_up(score_blocks(model, examples, [decoder])[0])
    metrics = {key: scores.mean(key) for key in ModelMetrics.__annotations__ if key != "tokens"}
    metrics["epsilon_perplexity"] = math.exp(metrics["epsilon_perplexity"])
    return cast(ModelMetrics, {"tokens": int(scores.tokens.sum()), **metrics})


def metrics_in_words(metrics: Mapping[str, Any]) -> dict[str, str]:
    """By label."""
    return {info.label: info.show(metrics[key]) for key, info in next_token_metrics().items() if key in metrics}


def learn_to_end_replies(model: PreTrainedModel, source: LanguageModel) -> None:
    """Whoever loads the model later needs the template it was trained with, and the token that ends a turn."""
    chat = ChatFormat(source.tokenizer)
    config = core_model(model).generation_config
    source.tokenizer.chat_template = source.tokenizer.chat_template or chat.template.plain
    listed = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    if missing := chat.end_tokens() - set(listed):
        config.eos_token_id = [token for token in (*listed, *sorted(missing)) if token is not None]


def publish(
    model: PreTrainedModel,
    source: LanguageModel,
    examples: Prepared,
    folder: Path,
    facts: Progress,
    held_out_metrics: ModelMetrics | None = None,
) -> ModelSummary:
    core = core_model(model)
    native = enabled_native(core.config)
    decoder = recommended_decoder(native)
    fallback = fit_softmax_fallback(sample_logits(model, examples), decoder)
    set_decoder(core.generation_config, SavedDecoder(decoder=decoder.spec), fallback)
    note_sampling_defaults(core)
    summary: ModelSummary = {
        "format": RESULT_FORMAT,
        "base_model": short_name(source.name),
        "data": [short_name(name) for name in examples.corpus.names],
        "distribution": native.name,
        **native.settings,
        "decoder": decoder.spec,
        **facts,
        "metrics_are_held_out": held_out_metrics is not None,
        "metrics": held_out_metrics or native_metrics(model, examples.spread(_MEASURED_TOKENS)),
        "stand_in": fallback,
    }
    _write_folder(model, source.tokenizer, folder, summary)
    return summary


def merge(adapter: str | Path, out: str | Path) -> None:
    """Fold a LoRA adapter into its base model."""
    with output_folder(out) as folder:
        source = LanguageModel(adapter, "cpu")  # in float32: a 16-bit sum would round small updates away
        if not source.adapter_base:
            raise InputError(f"{adapter} is a whole model already. Give the folder of a run with --lora-rank.")
        model = merged(source.model)
        saved = source.settings.saved
        summary = None  # a plain adapter's describes a distribution that its weights no longer have
        if source.native:
            set_native(model, source.native)
            summary = read_summary(Path(adapter).expanduser())
        if saved and saved.tuned:
            write_decoder(model.generation_config, for_weights_of(model, saved.model_copy(update={"weights": {}})))
        elif summary and not saved:  # an earlier release's, which writes with its own distribution
            set_decoder(model.generation_config, SavedDecoder(decoder=source.decoder(None).spec), summary["stand_in"])
        _write_folder(model, source.tokenizer, folder, summary)


def _write_folder(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path, summary: ModelSummary | None
) -> None:
    core = core_model(model)
    generation_config = generation_config_to_save(core)
    with saving(folder):
        if ranks.rank() > 0:
            return
        with staged(folder) as staging, quietly():
            model.save_pretrained(staging)
            tokenizer.save_pretrained(staging)
            generation_config.save_pretrained(staging)  # PEFT saves none for a plain adapter
            if summary:
                card = _card(summary, read_decoder(generation_config.sparsetext), is_adapter=core is not model)
                (staging / SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
                (staging / CARD).write_text(card, encoding="utf-8")


def read_summary(folder: Path) -> ModelSummary | None:
    if not (folder / SUMMARY).is_file():
        return None
    summary: ModelSummary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
    summary.setdefault("distribution", "entmax")  # the first release knew no other
    return summary


def short_name(name: str) -> str:
    """A card gets published, so it does not give away where files lie."""
    return Path(name).resolve().name if Path(name).expanduser().exists() else name


def settings_in_words(summary: Mapping[str, Any]) -> str:
    names = [name for name in ("alpha", "floor", "temperature") if name in summary]
    return ", ".join(f"{name} {format_number(summary[name])}" for name in names)


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&#!])", r"\\\1", " ".join(text.split()))


def _card(summary: ModelSummary, saved: SavedDecoder | None, is_adapter: bool) -> str:
    name = summary["distribution"]
    how = f"Trained for {summary['steps']:,} steps" if summary["steps"] else "Calibrated, with no training,"
    data = ", ".join(map(_literal, summary["data"]))
    text = "held-out text" if summary["metrics_are_held_out"] else "that same data, not held out"
    usage = "`sparsetext.load` opens it, and `sparsetext serve` puts it behind OpenAI's HTTP interface."
    if is_adapter:
        usage += " It is a LoRA adapter. Other runtimes sample it by its base's settings, so `sparsetext merge` it."
    table = "\n".join(f"| {label} | {shown} |" for label, shown in metrics_in_words(summary["metrics"]).items())
    return f"""---
tags: [sparsetext, {name}]
pipeline_tag: text-generation
---

# {_literal(summary["base_model"])} with {name}

{how} on {data}. Its distribution is {name} at {settings_in_words(summary)}.
{usage}

{card_section(saved)}## How it predicts

Measured with its distribution on {summary["metrics"]["tokens"]:,} tokens of {text}:

| metric | value |
|---|---|
{table}
"""
