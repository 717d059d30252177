"""The model card."""

import re
from collections.abc import Mapping
from typing import Any

from sparsetext.common.training_results import ModelSummary
from sparsetext.decoding.specs import format_number
from sparsetext.metrics.catalogue import REAL_TEXT


def settings_in_words(summary: Mapping[str, Any]) -> str:
    names = [name for name in ("alpha", "floor", "temperature") if name in summary]
    return ", ".join(f"{name} {format_number(summary[name])}" for name in names)


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&#!])", r"\\\1", " ".join(text.split()))


def model_card(summary: ModelSummary, is_adapter: bool) -> str:
    metrics: Mapping[str, Any] = summary["metrics"]
    name, stand_in = summary["distribution"], summary["stand_in"]
    how = f"Trained for {summary['steps']:,} steps" if summary["steps"] else "Calibrated, with no training,"
    data = ", ".join(map(_literal, summary["data"]))
    text = "held-out text" if summary["metrics_are_held_out"] else "that same data, not held out"
    exact = (
        "This is a LoRA adapter: `sparsetext.load` opens it, and `sparsetext merge` makes it a whole model."
        if is_adapter
        else "`sparsetext.load` samples that distribution exactly. So does `transformers` alone, when the model is "
        "loaded with `trust_remote_code=True`, which runs `custom_generate/generate.py`."
    )
    temperature, min_p = stand_in["temperature"], stand_in["min_p"]
    cut_first = f"{min_p**temperature:.3g}"  # keeps the same tokens when it is applied before the temperature
    llama_cpp = f"--samplers 'temperature;min_p' --temp {temperature:g} --min-p {min_p:g}"
    ollama = f"`temperature {temperature:g}`, `min_p {cut_first}`, `top_k 0`, `top_p 1`, `repeat_penalty 1`"
    table = "\n".join(f"| {metric.label} | {metric.show(metrics[key])} |" for key, metric in REAL_TEXT.items())
    return f"""---
tags: [sparsetext, {name}]
pipeline_tag: text-generation
---

# {_literal(summary["base_model"])} with {name}

{how} on {data}. Its distribution is {name} at {settings_in_words(summary)}.

{exact}
`sparsetext serve` puts it behind OpenAI's HTTP interface.

Runtimes that know only softmax get the closest stand-in from `generation_config.json`: temperature
{temperature:g} and min-p {min_p:g}. Its mean total-variation distance from the exact
distribution is {stand_in["total_variation"]:.3f}, on positions of the data that the fit did not use. Quantising adds a
distance of its own. A GGUF that is converted from a whole model's folder holds the settings for llama.cpp.

| runtime | settings |
|---|---|
| llama.cpp | `{llama_cpp}` |
| Ollama 0.30 or later, which cuts first | {ollama}. Over its `/v1`, also send the temperature with each request |

Measured on {metrics["tokens"]:,} tokens of {text}:

| metric | value |
|---|---|
{table}
"""
