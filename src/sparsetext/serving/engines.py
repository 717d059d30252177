"""Choosing how a model is served: in a running batch if that gives the right logits, or else one job at a time."""

import logging
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from sparsetext.common.errors import first_line
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder
from sparsetext.decoding.families import Family
from sparsetext.decoding.logits import Logits
from sparsetext.generation.sampler import Generation, Sampler, new_generations
from sparsetext.models.loading import LanguageModel
from sparsetext.serving.batching import Batching
from sparsetext.serving.jobs import Engine, Job

_TRIAL_LENGTHS, _TRIAL_STEPS = (3, 11), 3


def start_engine(source: LanguageModel, batch_size: int, context: int) -> Engine:
    plain, batching = Engine(source.model), None
    expected = _trial(plain, source.vocabulary, context)
    theirs = logging.getLogger("ContinuousBatchingLogger")
    theirs.disabled = True  # a failure here is an answer, and needs no traceback
    try:
        _check_positions(source.config.get_text_config(), context)
        batching = Batching(source.model, batch_size, context)
        found = _trial(batching, source.vocabulary, context)
        tolerance = 0.1 if torch.finfo(source.model.dtype).bits < 32 else 1e-3
        if not (found - expected).square().mean().sqrt() <= tolerance * expected.std(-1).mean():
            raise ValueError("its logits differ from the model's own")
    except BaseException as error:
        if batching:
            batching.close()
        if not isinstance(error, Exception):
            raise
        logger.warning(
            "Continuous batching cannot run this model (%s), so requests are served one at a time.", first_line(error)
        )
        return plain
    finally:
        theirs.disabled = False
    plain.close()
    return batching


def _check_positions(config: Any, context: int) -> None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and context > (short := rope["original_max_position_embeddings"]):
        raise ValueError(f"one long request would change the positions of all; --max-context {short} avoids that")


def _trial(engine: Engine, vocabulary: int, context: int) -> Tensor:
    """The logits of a few steps after two made-up prompts."""
    seen, ends = dict[tuple[int, ...], Tensor](), SimpleQueue[Exception | None]()

    def noting(logits: Logits, *_: Any) -> Tensor:
        seen.update({tuple(logits.context_of(row)): values.clone() for row, values in enumerate(logits.values)})
        return torch.zeros_like(logits.values).index_fill_(1, torch.tensor(1, device=logits.values.device), 1)

    def on_token(draft: Generation) -> bool:
        if is_over := len(draft.tokens) == steps:
            ends.put(None)
        return is_over

    steps = min(_TRIAL_STEPS, context - 1)
    prompts = [[(7 * n + size) % vocabulary for n in range(min(size, context - steps))] for size in _TRIAL_LENGTHS]
    sampler = Sampler(Decoder(Family("trial", noting)), steps, on_token=on_token)
    engine.submit(job := Job(sampler, new_generations(prompts, 0), ends.put))
    for _ in prompts:
        if error := ends.get():
            raise error
    engine.drop(job)
    return torch.stack([seen[key] for key in sorted(seen)])
