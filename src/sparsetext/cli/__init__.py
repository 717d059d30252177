"""Flags in, tables out. Each command imports what it needs when it runs, so help and bad flags answer at once."""

import gc
import io
import logging
import os
import sys
from typing import NoReturn

import typer

from sparsetext.cli import decoding, demo, environment, measuring, serving, training
from sparsetext.common.errors import InputError, TrainingStopped
from sparsetext.common.terminal import is_first_rank, logger, printable

_OUT_OF_MEMORY = "out of memory", "can't allocate memory"  # as PyTorch says it, on an accelerator and on the CPU

app = typer.Typer(
    help="Natively sparse language models: train with a sparse distribution, sample from it, measure it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    training.train,
    training.calibrate,
    training.merge,
    training.reset_decoder,
    training.discriminators,
    decoding.generate,
    decoding.inspect,
    decoding.chat,
    decoding.self_play,
    serving.serve,
    measuring.evaluate,
    measuring.tune,
    measuring.compare,
    measuring.study,
    serving.rate,
    measuring.report,
    environment.env,
):
    app.command()(command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)  # looked up each time: a progress bar replaces it


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is ours
        # A full collection walks all that PyTorch and `transformers` define, and a command's imports would cause many.
        gc.set_threshold(*gc.get_threshold()[:2], 200)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.handlers = [_Notices()]
    logger.propagate = False
    logger.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    try:
        app(arguments, prog_name="sparsetext")
    except InputError as error:
        _fail(error, 2)
    except TrainingStopped as error:
        _fail(error, 1)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise
        fix = "Lower --batch-size (in training, raise --grad-accum to match) or --block-size, or take a smaller model."
        _fail(f"This does not fit in memory. {fix}", 2)


def _fail(cause: Exception | str, status: int) -> NoReturn:
    print(f"Error: {printable(str(cause))}", file=sys.stderr)
    sys.exit(status)
