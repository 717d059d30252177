"""Work for the model, and the plain engine that runs it one job at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from sparsetext.generation.sampler import Generation, Sampler
from sparsetext.generation.stepper import Stepper


@dataclass(eq=False)
class Job:
    """The samples of one prompt. The sampler's `on_token` says when one is over."""

    sampler: Sampler
    drafts: list[Generation]
    on_failure: Callable[[Exception], None] = field(default=lambda error: None)
    is_dropped: bool = False


class Engine:
    """On our own decode loop, in one thread. Only the samples of one prompt share a batch."""

    def __init__(self, model: Any) -> None:
        self._model, self._worker = model, ThreadPoolExecutor(1)

    def submit(self, job: Job) -> None:
        self.run_for(job, lambda: job.sampler.run(self._model, job.drafts))

    def drop(self, job: Job) -> None:
        """One that has begun is ended by its `on_token`."""
        job.is_dropped = True

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def run_for(self, job: Job, work: Callable[[], object]) -> None:
        """Do some work in the engine's thread, unless the job is dropped first. An error fails the job."""

        def run() -> None:
            try:
                if not job.is_dropped:
                    work()
            except Exception as error:  # it would be lost in the future
                job.on_failure(error)

        self._worker.submit(run)

    def finish_alone(self, job: Job, draft: Generation) -> None:
        """Go on with a draft that has begun elsewhere."""

        def work() -> None:
            sampler, stepper = job.sampler, Stepper(self._model)
            with stepper.running():
                logits = stepper.prefill([draft.prompt + draft.tokens], sampler.max_new_tokens - len(draft.tokens))
                token = sampler.draw(logits, [draft])
                while not sampler.on_token(draft):
                    token = sampler.draw(stepper.step(token), [draft])

        self.run_for(job, work)
