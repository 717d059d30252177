"""The model card."""

import re
from collections.abc import Mapping
from typing import Any

from sparsetext.common.training_results import ModelSummary
from sparsetext.decoding.specs import format_number
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.models.saved_decoder import card_section
from sparsetext.models.sparse_settings import SavedDecoder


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
    table = "\n".join(f"| {metric.label} | {metric.show(metrics[key])} |" for key, metric in REAL_TEXT.items())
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
