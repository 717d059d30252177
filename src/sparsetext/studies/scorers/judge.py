"""A second model's surprise at texts. It shows what overlap cannot: loops are too likely, and nonsense too unlikely."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import itemgetter

import torch
from torch import Tensor

from sparsetext.common.cache import digest, my_share
from sparsetext.common.terminal import progress
from sparsetext.data.cases import Case
from sparsetext.data.examples import Example, batched, collate
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.evaluation.rows import Job, Row, content_hash
from sparsetext.generation.stepper import Stepper
from sparsetext.common.text import tidy
from sparsetext.metrics.texts import Text
from sparsetext.models.head import logits_at
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch


class Judge:
    def __init__(self, source: LanguageModel, batch_size: int = 16, revision: str = "") -> None:
        self.source, self.reader, self.batch_size, self.revision = source, CaseReader(source), batch_size, revision

    def score(self, job: Job, rows: Sequence[Row]) -> None:
        """Give each text its surprise. Equal texts of a prompt are read once."""
        cases = list(map(_as_read, job.cases))

        def texts(row: Row, at: int) -> list[str]:
            return [_after_prompt(job.cases[at], each) for each in row.texts[at]]

        keys = {
            (number, row): digest("judge", self.revision, data, [texts(row, at) for at in job.parts[number]])
            for number, data in enumerate(content_hash([cases[at] for at in part]) for part in job.parts)
            for row in rows
        }
        missing = {number: [row for _, row in own] for number, own in groupby(job.store.missing(keys), itemgetter(0))}
        mine = my_share(list(missing))
        with progress("Judging", sum(len(job.parts[number]) for number in mine)) as advance:
            for number in mine:
                nats: dict[Row, list[list[float]]] = {row: [] for row in missing[number]}
                # Until the part is stored, each prompt's scores are kept for a resume.
                steps = {at: digest([keys[number, row] for row in nats], at) for at in job.parts[number]}
                for at, step in steps.items():
                    if (found := job.store.get(step)) is None:
                        found = self.nats(cases[at], [text for row in nats for text in texts(row, at)])
                        job.store.put(step, found)
                    in_turn = iter(found)
                    for row, own in nats.items():
                        own.append([next(in_turn) for _ in row.texts[at]])
                    advance()
                for row, own in nats.items():
                    job.store.put(keys[number, row], own)
                for step in steps.values():
                    job.store.drop(step)
        job.store.share()
        for (number, row), key in keys.items():
            for at, seeds in zip(job.parts[number], job.store.get(key), strict=True):
                for each, read, surprise in zip(row.texts[at], texts(row, at), seeds, strict=True):
                    each.nats, each.judged_bytes = surprise, len(read.encode())
        if not self.source.in_memory:
            self.source.unload()

    def nats(self, case: Case, texts: Sequence[str]) -> list[float]:
        """The negative log-probability of each text after the prompt, without a token to end it."""
        totals = dict.fromkeys(texts, 0.0)
        parts = [(text, part) for text in totals if text for part in self._fitting(case, text)]
        parts.sort(key=lambda pair: len(pair[1].tokens))
        for (text, _), surprise in zip(parts, self._surprises([part for _, part in parts]), strict=True):
            totals[text] += surprise
        return [totals[text] for text in texts]

    def _fitting(self, case: Case, text: str) -> Iterator[Example]:
        """Past the judge's context, the text is read in parts, each after as much as fits."""
        tokens, ((first, last),), _ = self.reader.example(case, text, with_end=False)
        context = self.source.context or last
        step = context if last <= context else context // 2
        for start in range(first, last, step):
            end = min(start + step, last)
            skipped = max(end - context, 0)
            yield Example(tokens[skipped:end], [[start - skipped, end - skipped]])

    def _surprises(self, examples: list[Example]) -> list[float]:
        """Texts of one prompt share its reading, where the model allows that."""
        model, batches = self.source.model, list(batched(examples, self.batch_size))
        stepper = Stepper(model)
        columns = zip(*(example.tokens for example in examples), strict=False)
        common = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        shared = min([common, *(example.spans[0][0] - 1 for example in examples)])
        if len(examples) == 1 or shared < 1 or not stepper.can_fork:
            chunks = (pair for batch in batches for pair in zip(batch, read_batch(model, batch), strict=True))
            return [sum(_surprise(example, *chunk) for chunk in own) for example, own in chunks]
        with stepper.running():
            stepper.prefill([examples[0].tokens[:shared]], len(examples[-1].tokens) - shared)
            return [surprise for batch in batches for surprise in _from_fork(stepper.fork(), batch, shared)]


def _from_fork(stepper: Stepper, examples: list[Example], shared: int) -> Iterator[float]:
    stepper.reorder([0] * len(examples))
    logits = stepper.read_many(collate(examples)["input_ids"][:, shared:-1])
    for row, example in enumerate(examples):
        places = torch.tensor(example.scored_positions(), device=logits.device).split(256)
        yield sum(_surprise(example, at, logits_at(logits, row, at - 1 - shared)) for at in places)


def _as_read(case: Case) -> Case:
    """In one spelling. A prompt's last spaces go to the text, as tokenizers join a space to the word after it."""
    prompt = case.prompt
    if isinstance(prompt, str):
        return replace(case, prompt=tidy(prompt).rstrip(" "))
    return replace(case, prompt=prompt.with_turns([replace(turn, content=tidy(turn.content)) for turn in prompt.turns]))


def _after_prompt(case: Case, sample: Text) -> str:
    text = case.following(tidy(sample.text), sample.is_raw)
    prompt = tidy(case.prompt) if isinstance(case.prompt, str) else ""
    return text and prompt[len(prompt.rstrip(" ")) :] + text


def _surprise(example: Example, positions: Tensor, logits: Tensor) -> float:
    true = torch.tensor(example.tokens, device=logits.device)[positions]
    return float(torch.nn.functional.cross_entropy(logits.float(), true, reduction="sum"))
