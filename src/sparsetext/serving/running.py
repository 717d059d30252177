"""One request while it runs: pieces go from the engine's thread to the client."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from sparsetext.common.errors import first_line
from sparsetext.common.terminal import logger
from sparsetext.serving.choices import Piece
from sparsetext.serving.fields import ApiError
from sparsetext.serving.jobs import Engine, Job
from sparsetext.serving.log_probs import Echo
from sparsetext.serving.served_model import Plan
from sparsetext.serving.tool_calls import Message


class RunningRequest:
    def __init__(self, engine: Engine, plan: Plan, streams: bool) -> None:
        self._engine, self._plan, self._streams = engine, plan, streams
        self._held: dict[int, list[Piece]] = {choice.index: [] for choice in plan.answer.choices}
        self._loop, self._queue = asyncio.get_running_loop(), asyncio.Queue[list[Piece] | ApiError]()
        self._is_over = False
        for number, job in enumerate(plan.jobs):
            job.sampler.on_token, job.on_failure = self._on_token, self._on_failure
            if plan.echo:
                engine.run_for(job, partial(self._echo_first, plan.echo, number, job))
            else:
                engine.submit(job)

    async def pieces(self) -> AsyncIterator[Piece]:
        unfinished = len(self._held)
        while unfinished:
            if isinstance(arrived := await self._queue.get(), ApiError):
                raise arrived
            for piece in arrived:
                unfinished -= piece.finish is not None
                yield piece

    def interrupt(self, reason: ApiError) -> None:
        self.close()
        self._queue.put_nowait(reason)

    def close(self) -> None:
        if not self._is_over:
            self._is_over = True
            for job in self._plan.jobs:
                self._engine.drop(job)

    def _submit(self, job: Job) -> None:
        if not self._is_over:
            self._engine.submit(job)

    def _echo_first(self, echo: Echo, number: int, job: Job) -> None:
        """The batch keeps no logits of a prompt, so a plain forward pass scores it."""
        message, scores = Message(echo.texts[number]), echo.scores(number)
        finish = None if job.sampler.max_new_tokens else "length"
        for choice in self._plan.answer.choices_of(number):
            self._send(Piece(choice.index, message, scores, finish))
        if not finish:
            self._loop.call_soon_threadsafe(self._submit, job)

    def _on_token(self, choice: Any) -> bool:
        if self._is_over:
            return True
        piece = choice.next_piece()
        if any(piece.message) or piece.scores or piece.finish:
            self._send(piece)
        return piece.finish is not None

    def _send(self, piece: Piece) -> None:
        self._held[piece.choice].append(piece)
        if self._streams or piece.finish:
            pieces, self._held[piece.choice] = self._held[piece.choice], []
            self._loop.call_soon_threadsafe(self._queue.put_nowait, pieces)

    def _on_failure(self, error: Exception) -> None:
        if not self._is_over:
            logger.error("A request failed: %s", first_line(error))
            self._loop.call_soon_threadsafe(self.interrupt, ApiError(f"{first_line(error)}.", status=500))
