"""Starting a server. What can be refused is refused before the weights load."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import torch

from sparsetext.common.terminal import logger
from sparsetext.decoding.families import DecoderLike
from sparsetext.generation.sampler import Sampler, new_generations
from sparsetext.models.loading import LanguageModel
from sparsetext.serving import listening
from sparsetext.serving.app import Api
from sparsetext.serving.engines import start_engine
from sparsetext.serving.jobs import Engine
from sparsetext.serving.served_model import ServedModel
from sparsetext.serving.settings import ServerSettings


def serve(model: str, decoder: DecoderLike | None, host: str, port: int, settings: ServerSettings) -> None:
    with listening.listening(host, port) as socket:
        served, engine = _in_a_passing_thread(lambda: _prepared(model, decoder, settings))
        with closing(engine):
            api = Api(served, engine)
            logger.info("Serving %s with %s at %s/v1", served.name, served.decoder.spec, listening.url_of(socket))
            listening.run(api.app, socket, api.interrupt_all)


def _prepared(model: str, decoder: DecoderLike | None, settings: ServerSettings) -> tuple[ServedModel, Engine]:
    source = LanguageModel(model, settings.device, settings.dtype)
    served = ServedModel(source, source.decoder(decoder), settings)
    for rows in 1, settings.batch_size:  # compiles the decoder's kernels, and finds a faulty one now
        logits = torch.linspace(0, 9, source.vocabulary, device=source.device).repeat(rows, 1)
        Sampler(served.decoder, 1).draw(logits, new_generations([[0]] * rows, 0))
    return served, start_engine(source, settings.batch_size, served.context)


def _in_a_passing_thread(work: Callable[[], Any]) -> Any:
    """A thread keeps its OpenMP workers until it ends. With more workers than cores, all sleep between operations."""
    result = Future[Any]()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # so that Ctrl-C does not wait for a download
    return result.result()
