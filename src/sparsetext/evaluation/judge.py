"""A second model's surprise at texts. It shows what overlap cannot: loops are too likely, and nonsense too unlikely."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from sparsetext.data.cases import Case
from sparsetext.data.examples import Example, batched, collate
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.generation.stepper import Stepper
from sparsetext.models.head import logits_at
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import read_batch


class Judge:
    def __init__(self, source: LanguageModel, batch_size: int = 16) -> None:
        self.source, self.reader, self.batch_size = source, CaseReader(source), batch_size

    def nats(self, case: Case, texts: Sequence[str]) -> list[float]:
        """The negative log-probability of each text after the prompt, without a token to end it."""
        totals = dict.fromkeys(texts, 0.0)
        parts = [(text, part) for text in totals if text for part in self._fitting(case, text)]
        for batch in batched(sorted(parts, key=lambda pair: len(pair[1].tokens)), self.batch_size):
            for (text, _), surprise in zip(batch, self._surprises([part for _, part in batch]), strict=True):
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
        stepper = Stepper(self.source.model)
        columns = zip(*(example.tokens for example in examples), strict=False)
        common = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        shared = min(common, min(example.spans[0][0] for example in examples) - 1)
        if len(examples) == 1 or shared < 1 or not stepper.reads_on:
            chunks = zip(examples, read_batch(self.source.model, examples), strict=True)
            return [sum(_surprise(example, *chunk) for chunk in own) for example, own in chunks]
        tails = collate(examples)["input_ids"][:, shared:-1]
        with stepper.running():
            stepper.prefill([examples[0].tokens[:shared]], tails.shape[1])
            stepper.reorder([0] * len(examples))
            logits = stepper.read_on(tails)
            places = [torch.tensor(example.scored_positions(), device=logits.device) for example in examples]
            return [
                sum(_surprise(example, at, logits_at(logits, row, at - 1 - shared)) for at in positions.split(256))
                for row, (example, positions) in enumerate(zip(examples, places, strict=True))
            ]


def _surprise(example: Example, positions: Tensor, logits: Tensor) -> float:
    true = torch.tensor(example.tokens, device=logits.device)[positions]
    return float(torch.nn.functional.cross_entropy(logits.float(), true, reduction="sum"))
