"""Fine-tuning with a native distribution's own loss."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, TrainerState, set_seed
from transformers.integrations import get_available_reporting_integrations

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger, progress
from sparsetext.common.training_results import ModelSummary, Progress
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.prepared import Prepared
from sparsetext.data.reading import ReadOptions
from sparsetext.decoding.decoders import distribution_of, sparse_value
from sparsetext.decoding.families import NATIVE
from sparsetext.decoding.specs import parse_native_spec
from sparsetext.models.adapters import import_peft, with_lora
from sparsetext.models.enable import load, set_native
from sparsetext.models.folders import checkpoints, discard, holds_model
from sparsetext.models.kinds import core_model
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.sparse_settings import set_distribution
from sparsetext.ops.distribution import Distribution
from sparsetext.training.calibrate import calibrated
from sparsetext.training.objectives import dropout_rates
from sparsetext.training.publish import learn_to_end_replies, publish, read_summary
from sparsetext.training.run_folder import Identity, RunFolder, output_folder
from sparsetext.training.settings import TrainSettings
from sparsetext.training.trainer import SparseTrainer, restore, rows_per_step, trainer_arguments

_FULL_RATE = 6.25e-5
_NEW_WEIGHTS_RATE = 3e-4


def train(model: ModelLike, data: DataLike, out: str | Path, **settings: Any) -> ModelSummary:
    """Fine-tune `model` on `data` and write an ordinary model folder to `out`. Returns what its model card says.

    The keywords are the flags of `sparsetext train`, such as `distribution="floormax", max_steps=100`. A
    (model, tokenizer) pair is trained in place. Ctrl-C saves a checkpoint before it raises KeyboardInterrupt.
    """
    chosen = TrainSettings(**settings)
    ranks.join()
    with output_folder(out, chosen.resume) as folder:
        return _train(model, data, RunFolder(folder), chosen)


def _train(model: ModelLike, data: DataLike, run: RunFolder, chosen: TrainSettings) -> ModelSummary:
    folder = run.path
    options = ReadOptions(chosen.encoding, chosen.text_column, chosen.split, chosen.separator)
    corpus = Corpus(data, options)
    held_options = replace(options, split=None, held_out=True)
    held_corpus = None if chosen.eval_data is None else Corpus(chosen.eval_data, held_options, second=True)
    source = LanguageModel(model, chosen.device)
    _check_against_machine(chosen, source)
    examples = source.prepare(corpus, chosen.block_size, today=run.started)
    held_out = source.prepare(held_corpus, chosen.block_size, today=run.started) if held_corpus else None
    native = _distribution(chosen, source, run)
    _fill_in(chosen, source, examples, native)
    identity: Identity = {
        "model": source.name,
        "data": examples.contents.fingerprint,
        "eval_data": held_out.contents.fingerprint if held_out else None,
        "rows_per_step": rows_per_step(chosen),
        **chosen.binding(),
        "distribution": native.name,
        native.parameter: native.value,
    }
    run.check(identity)
    if holds_model(folder) and (summary := read_summary(folder)):
        logger.info("The run in %s has already finished.", folder)
        return summary

    last = max(checkpoints(folder).items(), default=None)
    trainable = _trainable_model(source, chosen, examples, native, resuming=last is not None)
    run.claim(identity)
    trainer = SparseTrainer(
        source,
        chosen,
        held_out.spread(chosen.eval_tokens) if held_out else None,
        model=trainable,
        args=trainer_arguments(chosen, source, folder, examples),
        train_dataset=examples,
    )
    _run(trainer, last)
    return _finish(trainer, examples)


def _check_against_machine(settings: TrainSettings, source: LanguageModel) -> None:
    on_cpu = source.device.type == "cpu"
    if settings.precision == "fp16" and on_cpu:
        raise InputError("fp16 training needs a GPU. On a CPU, use --precision bf16.")
    if settings.fsdp and (on_cpu or ranks.count() == 1):
        raise InputError(
            "--fsdp needs several GPUs and a launcher: torchrun --nproc-per-node N -m sparsetext train ..."
        )
    if ranks.count() > 1 and ":" in (settings.device or ""):
        raise InputError("Under a launcher each process has a device of its own. Drop the number from --device.")
    if source.adapter_base and (settings.lora_rank or settings.from_scratch):
        raise InputError(f"{source.name} is an adapter. To train it further, drop --lora-rank and --from-scratch.")
    if source.in_memory and settings.from_scratch:
        raise InputError("from_scratch builds a new model. Pass the name or folder of its config, not a loaded one.")
    if settings.lora_rank:
        import_peft()
    installed = get_available_reporting_integrations()
    for name in set(settings.loggers) - set(installed):
        raise InputError(f"Cannot report to {name!r}. Install it, or choose among: {', '.join(installed) or 'none'}.")


def _distribution(settings: TrainSettings, source: LanguageModel, run: RunFolder) -> Distribution:
    """What the settings name, or else the run's, or else the model's own, or else entmax."""
    spec = settings.spec()
    if settings.distribution is None and settings.alpha is None:
        if run.distribution:
            spec = parse_native_spec(run.distribution)
        elif source.native:
            spec = NATIVE[source.native.name](source.native.value)
    if spec.value is None:
        spec = spec._replace(value=sparse_value(spec.family, source.native))
    return distribution_of(spec, None if settings.from_scratch else source.native)


def _fill_in(settings: TrainSettings, source: LanguageModel, examples: Prepared, native: Distribution) -> None:
    new_weights = settings.lora_rank or settings.from_scratch or source.adapter_base
    settings.calibrate = native.needs_calibration if settings.calibrate is None else settings.calibrate
    settings.lr = settings.lr or (_NEW_WEIGHTS_RATE if new_weights else _FULL_RATE)
    settings.block_size = examples.block_size
    settings.epochs = None if settings.max_steps else settings.epochs or 1.0


def _trainable_model(
    source: LanguageModel, settings: TrainSettings, examples: Prepared, native: Distribution, resuming: bool
) -> PreTrainedModel:
    set_seed(settings.seed)
    if settings.from_scratch:
        source.model = AutoModelForCausalLM.from_config(source.config, dtype=torch.float32, trust_remote_code=False)
    elif not source.in_memory:
        # Updates need float32, but weights that stay frozen can be as narrow as the arithmetic.
        frozen = (settings.lora_rank or source.adapter_base) and source.device.type != "cpu"
        narrow = frozen and settings.precision == "bf16"
        source.model = source.load_weights(torch.bfloat16 if narrow else torch.float32)
    model = source.model
    has_temperature = native.same_but_for_temperature(source.native)
    if not settings.dropout:  # the config, and so the saved model, keeps every rate
        for module in model.modules():
            vars(module).update(dict.fromkeys(dropout_rates(module), 0.0))
    if rank := settings.lora_rank:
        model = with_lora(model, rank, settings.lora_alpha, settings.lora_dropout, settings.lora_target_modules)
    if settings.calibrate and native.is_sparse and not (has_temperature or settings.from_scratch or resuming):
        native = calibrated(model, examples, native)
    set_native(model, native)
    set_distribution(core_model(model), native)  # a tuned decoder was for the old weights
    if examples.has_replies:
        learn_to_end_replies(model, source)
    if settings.gradient_checkpointing:
        core = core_model(model)
        if not core.supports_gradient_checkpointing and not getattr(core, "supports_activation_checkpointing", False):
            raise InputError(f"{type(core).__name__} cannot recompute activations. Drop --gradient-checkpointing.")
        # `transformers` renamed this within the versions we support.
        (getattr(core, "activation_checkpointing_enable", None) or core.gradient_checkpointing_enable)()
    return model


def _run(trainer: SparseTrainer, last: tuple[int, Path] | None) -> None:
    done, checkpoint = last or (0, None)
    if checkpoint and done >= trainer.args.max_steps:
        trainer.state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
        restore(trainer.model, checkpoint)
        return
    if checkpoint:
        logger.info("Resuming from step %d.", done)
    with progress("Training", trainer.args.max_steps, done) as trainer.on_step, _stopping_gently(trainer):
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        if trainer.stopped:
            raise trainer.interruption()


@contextmanager
def _stopping_gently(trainer: SparseTrainer) -> Iterator[None]:
    """Ctrl-C, or a scheduler's SIGTERM, lets the step end and saves. A second Ctrl-C does not wait."""

    def ask(number: int, frame: FrameType | None) -> None:
        if trainer.asked_to_stop and number == signal.SIGINT:
            raise trainer.interruption()
        trainer.asked_to_stop = True
        logger.warning("Saving after this step. Ctrl-C again stops at once.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _finish(trainer: SparseTrainer, examples: Prepared) -> ModelSummary:
    steps = trainer.state.global_step
    kept, metrics = trainer.best_evaluation() or (steps, None)
    saved = checkpoints(trainer.folder)
    trainer.optimizer = trainer.lr_scheduler = None
    trainer.accelerator.free_memory()
    if trainer.is_fsdp_enabled:
        model = load(saved[kept], device=str(trainer.source.device))[0]
    else:
        model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        if kept != steps:
            logger.info("Step %d was the best. The last one stays in %s.", kept, saved[steps])
            restore(model, saved[kept])
    facts: Progress = {"steps": steps, "kept_step": kept, "history": trainer.state.log_history}
    summary = publish(model.eval(), trainer.source, examples, trainer.folder, facts, metrics)
    if ranks.rank() == 0:
        discard(saved[kept])
    return summary
