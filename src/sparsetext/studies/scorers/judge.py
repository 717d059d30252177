"""The judge is a scoring model. Its surprise shows what overlap cannot: loops are too likely, nonsense too unlikely."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sparsetext.common.cache import Save, digest
from sparsetext.common.errors import naming
from sparsetext.common.text import tidy
from sparsetext.data.examples import Example, collate
from sparsetext.generation.reading import common_length
from sparsetext.generation.stepper import Stepper
from sparsetext.models.head import logits_at
from sparsetext.models.reading import read_batch
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.samples import Sample, Setting

_MOST_PADDING = 64  # tokens of a batch, which cost about what one more pass would


class JudgeScorer:
    def __init__(self, study: Study, settings: Sequence[Setting]) -> None:
        self.study = study
        self.settings = [study.reference, *settings] if study.reference.samples else settings
        assert study.config.judge
        with naming("The judge"):
            self.model = study.open_model(study.config.judge)
        self.prompts = [_in_one_spelling(prompt) for prompt in study.prompts]
        for prompt in study.prompts:
            self.model.reference(prompt)  # its chat template may refuse one

    def key(self, place: int, text: str) -> str:
        return digest("judge", self.model.revision, self.prompts[place].digest, text)

    def as_read(self, place: int, sample: Sample) -> str:
        """A prompt's last spaces go to the text, as tokenizers join a space to the word after it."""
        prompt = self.study.prompts[place]
        text = prompt.following(tidy(sample.text), sample.is_raw)
        opening = "" if prompt.is_chat else tidy(prompt.text)
        return text and opening[len(opening.rstrip(" ")) :] + text

    def score(self) -> None:
        """Equal texts of a prompt are read once."""
        self.study.switch_to(self.model)
        readable = [setting for setting in self.settings if "judge" not in setting.unreadable_by]
        samples = defaultdict(list)
        for place in range(len(self.prompts)):
            for setting in readable:
                for sample in setting.samples[place]:
                    samples[place, self.as_read(place, sample)].append(sample)

        def compute(missing: list[tuple[int, str]], save: Save[tuple[int, str]]) -> None:
            by_prompt = defaultdict(list)
            for place, text in missing:
                by_prompt[place].append(text)
            for place, texts in by_prompt.items():
                nats = surprises(self.model, self.prompts[place], texts, self.study.config.texts_at_once)
                kept = nats if for_quality else nats[:, 0]
                save({(place, text): each for text, each in zip(texts, kept.tolist(), strict=True)})

        # Only quality needs the second sum, which the scores of a stored study may lack.
        for_quality = bool(self.study.config.encoder)
        keys = {(place, text): self.key(place, text) for place, text in samples}
        if for_quality:
            keys = {item: digest(key, "with surprise") for item, key in keys.items()}
        scores = self.study.cache.compute_missing("Judging", keys, compute, lambda item: item[0])
        for (place, text), nats in scores.items():
            for sample in samples[place, text]:
                sample.judge_nats, sample.judge_surprise = nats if for_quality else (nats, 0.0)
                sample.judge_bytes = len(text.encode())


def _in_one_spelling(prompt: Prompt) -> Prompt:
    if isinstance(prompt.content, str):
        return replace(prompt, content=tidy(prompt.content).rstrip(" "))
    turns = [replace(turn, content=tidy(turn.content)) for turn in prompt.content.turns]
    return replace(prompt, content=prompt.content.with_turns(turns))


def surprises(judge: PromptReader, prompt: Prompt, texts: Sequence[str], batch_size: int = 16) -> np.ndarray:
    """[texts, 2]: the sums of `_nats` for each text after the prompt, without a token to end it."""
    totals = {text: np.zeros(2) for text in texts}
    parts = [(text, part) for text in totals if text for part in _fitting_parts(judge, prompt, text)]
    parts.sort(key=lambda pair: len(pair[1].tokens))
    for (text, _), nats in zip(parts, _read(judge, [part for _, part in parts], batch_size), strict=True):
        totals[text] += nats
    return np.array([totals[text] for text in texts])


def _fitting_parts(judge: PromptReader, prompt: Prompt, text: str) -> Iterator[Example]:
    """Past the judge's context, the text is read in parts, each after as much as fits."""
    tokens, ((first, last),), _ = judge.example(prompt, text, with_end=False)
    context = judge.source.context or last
    step = context if last <= context else context // 2
    for start in range(first, last, step):
        end = min(start + step, last)
        skipped = max(end - context, 0)
        yield Example(tokens[skipped:end], [[start - skipped, end - skipped]])


def _read(judge: PromptReader, examples: list[Example], batch_size: int) -> list[np.ndarray]:
    """Texts of one prompt share its reading, where the model allows that."""
    model = judge.source.model
    batches = list(_of_like_length(examples, batch_size))
    stepper = Stepper(model)
    common = common_length([example.tokens for example in examples])
    shared = min([common, *(example.spans[0][0] - 1 for example in examples)])
    if len(examples) == 1 or shared < 1 or not stepper.can_fork:
        read = (pair for batch in batches for pair in zip(batch, read_batch(model, batch), strict=True))
        return [np.sum([_nats(example, *chunk) for chunk in chunks], 0) for example, chunks in read]
    with stepper.running():
        stepper.prefill([examples[0].tokens[:shared]], len(examples[-1].tokens) - shared)
        return [nats for batch in batches for nats in _read_after(stepper.fork(), batch, shared)]


def _of_like_length(examples: list[Example], batch_size: int) -> Iterator[list[Example]]:
    """Batches of examples that come shortest first."""
    batch: list[Example] = []
    for example in examples:
        padding = sum(len(example.tokens) - len(each.tokens) for each in batch)
        if len(batch) == batch_size or padding > _MOST_PADDING:
            yield batch
            batch = []
        batch.append(example)
    if batch:
        yield batch


def _read_after(stepper: Stepper, examples: list[Example], shared: int) -> Iterator[np.ndarray]:
    stepper.reorder([0] * len(examples))
    logits = stepper.read_many(collate(examples)["input_ids"][:, shared:-1])
    for row, example in enumerate(examples):
        chunks = torch.tensor(example.scored_positions(), device=logits.device).split(256)
        sums = [_nats(example, positions, logits_at(logits, row, positions - 1 - shared)) for positions in chunks]
        yield np.sum(sums, 0)


def _nats(example: Example, positions: Tensor, logits: Tensor) -> np.ndarray:
    """The tokens' negative log-probability, and the same with each raised to the judge's entropy at its place.

    In the second, a token earns nothing by being likelier than the judge expected. So dull text does not pass for good.
    """
    tokens = torch.tensor(example.tokens, device=logits.device)[positions]
    # A masked token's infinity must not meet its probability of zero.
    log_probs = logits.float().log_softmax(-1).nan_to_num_(nan=math.nan)
    nats = -log_probs.gather(1, tokens[:, None])[:, 0]
    entropy = -log_probs.exp().mul_(log_probs).sum(-1)
    return np.array([float(nats.sum()), float(torch.maximum(nats, entropy).sum())])
