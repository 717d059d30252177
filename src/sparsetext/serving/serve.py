"""Starting a server. What can be refused is refused before the weights load."""

from contextlib import closing

import torch

from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import DecoderLike
from sparsetext.generation.sampler import Sampler, new_drafts
from sparsetext.models.loading import LanguageModel
from sparsetext.serving import listening
from sparsetext.serving.app import Api
from sparsetext.serving.engines import start_engine
from sparsetext.serving.served_model import ServedModel
from sparsetext.serving.settings import ServerSettings


def serve(model: str, decoder: DecoderLike | None, host: str, port: int, settings: ServerSettings) -> None:
    with listening.listening(host, port) as socket:
        source = LanguageModel(model, settings.device, settings.dtype)
        served = ServedModel(source, source.decoder(decoder), settings)
        for rows in 1, settings.batch_size:  # compiles the decoder's kernels, and finds a faulty one now
            logits = torch.linspace(0, 9, source.vocabulary, device=source.device).repeat(rows, 1)
            Sampler(served.decoder, 1).draw(logits, new_drafts([[0]] * rows, 0))
        with closing(start_engine(source, settings.batch_size, served.context)) as engine:
            api = Api(served, engine)
            logger.info("Serving %s with %s at %s/v1", served.name, served.decoder.spec, listening.url_of(socket))
            listening.run(api.app, socket, api.interrupt_all)
