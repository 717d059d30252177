"""The finished folder: weights, the record, generation defaults and a model card."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch.distributed.checkpoint import CheckpointException

from sparsetext.common import ranks
from sparsetext.common.errors import TrainingStopped, first_line
from sparsetext.common.results import RESULT_FORMAT
from sparsetext.common.training_results import ModelMetrics, ModelSummary, Progress, model_metrics
from sparsetext.data.chat import ChatFormat
from sparsetext.data.examples import Example
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import resolve
from sparsetext.evaluation.scoring import score
from sparsetext.evaluation.summary import summarise
from sparsetext.models.folders import checkpoints, staged
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch
from sparsetext.models.softmax_fallback import fit_softmax_fallback, set_generation_defaults
from sparsetext.models.sparse_settings import enabled_native, read_native
from sparsetext.models.weights import save_model
from sparsetext.training.card import model_card

SUMMARY = "sparsetext-summary.json"
_MEASURED_TOKENS = 2048
_STAND_IN_TOKENS, _STAND_IN_ROWS = 1024, 256


def native_metrics(model: Any, examples: list[Example]) -> ModelMetrics:
    """The figures of the distribution that the model is set to."""
    decoder = resolve(None, read_native(core_model(model).config))
    tokens = sum(example.scored_count() for example in examples)
    return model_metrics({**summarise(score(model, examples, [decoder]))[0], "tokens": tokens})


def learn_to_end_replies(model: Any, source: LanguageModel) -> None:
    """Whoever loads the model later needs the template it was trained with, and the token that ends a turn."""
    chat, config = ChatFormat(source.tokenizer), core_model(model).generation_config
    source.tokenizer.chat_template = source.tokenizer.chat_template or chat.template.plain
    listed = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    if missing := chat.end_tokens() - set(listed):
        config.eos_token_id = [token for token in (*listed, *sorted(missing)) if token is not None]


def publish(
    model: Any,
    source: LanguageModel,
    examples: Prepared,
    folder: Path,
    facts: Progress,
    held_out_metrics: ModelMetrics | None = None,
) -> ModelSummary:
    core = core_model(model)
    native = enabled_native(core.config)
    stand_in = fit_softmax_fallback(_some_logits(model, examples), native)
    set_generation_defaults(core.generation_config, stand_in["temperature"], stand_in["min_p"])
    core.note_sampling_defaults()
    summary: ModelSummary = {
        "format": RESULT_FORMAT,
        "base_model": short_name(source.name),
        "data": [short_name(name) for name in examples.corpus.names],
        "distribution": native.name,
        **native.settings,
        **facts,
        "metrics_are_held_out": held_out_metrics is not None,
        "metrics": held_out_metrics or native_metrics(model, examples.spread(_MEASURED_TOKENS)),
        "stand_in": stand_in,
    }
    with saving(folder):
        if ranks.rank() == 0:
            write_folder(model, source.tokenizer, folder, summary)
    return summary


def write_folder(model: Any, tokenizer: Any, folder: Path, summary: ModelSummary | None) -> None:
    core = core_model(model)
    with staged(folder) as staging:
        save_model(model, tokenizer, staging)
        core.generation_config.save_pretrained(staging)
        if summary:
            (staging / SUMMARY).write_text(json.dumps(summary, indent=2), encoding="utf-8")
            (staging / "README.md").write_text(model_card(summary, is_adapter=core is not model), encoding="utf-8")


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


def _some_logits(model: Any, examples: Prepared) -> torch.Tensor:
    sample = examples.spread(_STAND_IN_TOKENS)
    stride = -(-sum(example.scored_count() for example in sample) // _STAND_IN_ROWS)
    thinned = [e._replace(spans=[[at, at + 1] for at in e.scored_positions()[::stride]]) for e in sample]
    return torch.cat([logits for example in thinned for _, logits in read_batch(model, [example])[0]])


def short_name(name: str) -> str:
    """A card gets published, so it does not give away where files lie."""
    return Path(name).resolve().name if Path(name).expanduser().exists() else name
