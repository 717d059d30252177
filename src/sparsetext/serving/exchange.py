"""One request while it runs: pieces from the engine's thread to the client."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from sparsetext.common.errors import first_line
from sparsetext.common.terminal import logger
from sparsetext.generation.sampler import Draft
from sparsetext.serving.fields import Refusal
from sparsetext.serving.orders import Choice, Engine, Order, Piece


class Exchange:
    def __init__(self, engine: Engine, orders: list[Order], choices: Sequence[Choice], streams: bool) -> None:
        self._engine, self._orders, self._streams = engine, orders, streams
        self._choices = {choice.draft: choice for choice in choices}
        self._held: dict[Draft, list[Piece]] = {draft: [] for draft in self._choices}
        self._loop, self._queue = asyncio.get_running_loop(), asyncio.Queue[list[Piece] | Refusal]()
        self._is_over = False
        for order in orders:
            order.sampler.on_token, order.on_failure = self._on_token, self._on_failure
            engine.submit(order)

    async def pieces(self) -> AsyncIterator[Piece]:
        unfinished = len(self._choices)
        while unfinished:
            if isinstance(arrived := await self._queue.get(), Refusal):
                raise arrived
            for piece in arrived:
                unfinished -= piece.finish is not None
                yield piece

    def interrupt(self, reason: Refusal) -> None:
        self.close()
        self._queue.put_nowait(reason)

    def close(self) -> None:
        self._is_over = True
        while self._orders:
            self._engine.drop(self._orders.pop())

    def _on_token(self, draft: Draft) -> bool:
        if self._is_over:
            return True
        piece = self._choices[draft].next_piece()
        if piece.text or piece.drawn or piece.finish:
            self._held[draft].append(piece)
            if self._streams or piece.finish:
                self._loop.call_soon_threadsafe(self._queue.put_nowait, self._held[draft])
                self._held[draft] = []
        return piece.finish is not None

    def _on_failure(self, error: Exception) -> None:
        if not self._is_over:
            logger.error("A request failed: %s", first_line(error))
            self._loop.call_soon_threadsafe(self.interrupt, Refusal(f"{first_line(error)}.", status=500))
