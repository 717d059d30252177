"""The finished folder: weights, sparse settings, generation defaults and a model card."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch.distributed.checkpoint import CheckpointException
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from sparsetext.common import ranks
from sparsetext.common.errors import TrainingStopped, first_line
from sparsetext.common.results import RESULT_FORMAT
from sparsetext.common.training_results import ModelMetrics, ModelSummary, Progress
from sparsetext.data.chat import ChatFormat
from sparsetext.data.examples import Example
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import resolve
from sparsetext.decoding.specs import format_number
from sparsetext.models.enabled_model import generation_config_to_save, note_sampling_defaults
from sparsetext.models.folders import checkpoints, quietly, staged
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import sample_logits
from sparsetext.models.saved_decoder import CARD, card_section
from sparsetext.models.softmax_fallback import fit_softmax_fallback, set_decoder
from sparsetext.models.sparse_settings import (
    SavedDecoder,
    enabled_native,
    read_decoder,
    read_native,
    recommended_decoder,
)
from sparsetext.studies.metrics.registry import next_token_metrics
from sparsetext.studies.scorers.tokens import score_blocks, sum_up

SUMMARY = "sparsetext-summary.json"
_MEASURED_TOKENS = 2048


def native_metrics(model: PreTrainedModel, examples: list[Example]) -> ModelMetrics:
    """The metrics of the distribution that the model is set to."""
    decoder = resolve(None, read_native(core_model(model).config))
    scores = sum_up(score_blocks(model, examples, [decoder])[0])
    return ModelMetrics(
        tokens=int(scores.tokens.sum()),
        sparsemax_score=scores.mean("sparsemax_score"),
        js=scores.mean("js"),
        epsilon_perplexity=math.exp(scores.mean("epsilon_perplexity")),
        coverage=scores.mean("coverage"),
        accuracy=scores.mean("accuracy"),
        support_mean=scores.mean("support_mean"),
        rep=scores.mean("rep"),
        wrep=scores.mean("wrep"),
    )


def learn_to_end_replies(model: PreTrainedModel, source: LanguageModel) -> None:
    """Whoever loads the model later needs the template it was trained with, and the token that ends a turn."""
    chat, config = ChatFormat(source.tokenizer), core_model(model).generation_config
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
    with saving(folder):
        if ranks.rank() == 0:
            write_folder(model, source.tokenizer, folder, summary)
    return summary


def write_folder(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path, summary: ModelSummary | None
) -> None:
    core = core_model(model)
    generation_config = generation_config_to_save(core)
    with staged(folder) as staging, quietly():
        model.save_pretrained(staging)
        tokenizer.save_pretrained(staging)
        generation_config.save_pretrained(staging)  # PEFT saves none for a plain adapter
        if summary:
            card = model_card(summary, read_decoder(generation_config.sparsetext), is_adapter=core is not model)
            (staging / SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
            (staging / CARD).write_text(card, encoding="utf-8")


def read_summary(folder: Path) -> ModelSummary | None:
    if not (folder / SUMMARY).is_file():
        return None
    summary: ModelSummary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
    summary.setdefault("distribution", "entmax")  # the first release knew no other
    return summary


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """A failure to write, on any rank, stops all ranks with one clear message."""
    cause = None
    try:
        yield
    # A full disk is a RuntimeError from torch.save, and a CheckpointException from a sharded model.
    except (OSError, RuntimeError, SafetensorError, CheckpointException) as error:
        cause = first_line(error)
    if cause := next(filter(None, ranks.gather(cause)), None):
        advice = f"Check that its disk has room. {how_to_resume(folder)}"
        raise TrainingStopped(f"Cannot write to {folder} ({cause}). {advice}")


def how_to_resume(folder: Path) -> str:
    saved = checkpoints(folder)
    return f"{saved[max(saved)]} is intact, and --resume goes on from it." if saved else "No checkpoint was saved."


def short_name(name: str) -> str:
    """A card gets published, so it does not give away where files lie."""
    return Path(name).resolve().name if Path(name).expanduser().exists() else name


def settings_in_words(summary: Mapping[str, Any]) -> str:
    names = [name for name in ("alpha", "floor", "temperature") if name in summary]
    return ", ".join(f"{name} {format_number(summary[name])}" for name in names)


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&#!])", r"\\\1", " ".join(text.split()))


def model_card(summary: ModelSummary, saved: SavedDecoder | None, is_adapter: bool) -> str:
    metrics: Mapping[str, Any] = summary["metrics"]
    name = summary["distribution"]
    how = f"Trained for {summary['steps']:,} steps" if summary["steps"] else "Calibrated, with no training,"
    data = ", ".join(map(_literal, summary["data"]))
    text = "held-out text" if summary["metrics_are_held_out"] else "that same data, not held out"
    usage = "`sparsetext.load` opens it, and `sparsetext serve` puts it behind OpenAI's HTTP interface."
    if is_adapter:
        usage += " It is a LoRA adapter, which `sparsetext merge` makes a whole model."
    table = "\n".join(
        f"| {metric.label} | {metric.show(metrics[key])} |" for key, metric in next_token_metrics().items()
    )
    return f"""---
tags: [sparsetext, {name}]
pipeline_tag: text-generation
---

# {_literal(summary["base_model"])} with {name}

{how} on {data}. Its distribution is {name} at {settings_in_words(summary)}.
{usage}

{card_section(saved)}## How it predicts

Measured with its distribution on {metrics["tokens"]:,} tokens of {text}:

| metric | value |
|---|---|
{table}
"""
