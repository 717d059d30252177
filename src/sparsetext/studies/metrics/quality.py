"""The quality of one text, which needs no reference. People want a text to be on topic, fluent and free of loops."""

import math
from collections.abc import Hashable, Sequence, Set
from functools import partial

from sparsetext.common.text import is_empty, ngrams, tidy, words
from sparsetext.studies.metrics.registry import metric
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.statistics.estimates import Estimate

QUALITY_PARTS = "coherence", "fluency", "repeated"
# In nats a byte. Prose holds about a bit a letter, and a text with less is stock or learned by heart.
_PROSE = math.log(2)
_WORDS = 3
_CHARACTERS = 16  # about as long as those words


def add_quality(prompts: Sequence[Prompt], settings: Sequence[Setting]) -> None:
    """To samples that the judge and the encoder have read. In a product, no part makes up for the lack of another."""
    for place, prompt in enumerate(prompts):
        in_prompt = set(_stretches(prompt.text))
        for setting in settings:
            for sample in setting.samples[place]:
                sample.repeated = repeated_share(sample.text, in_prompt)
                on_topic = math.sqrt(max(sample.coherence, 0))
                sample.quality = on_topic * _fluency(sample) * (1 - sample.repeated) ** 2


def repeated_share(text: str, in_prompt: Set[str]) -> float:
    """Words show a loop whatever its punctuation. Characters show copies of the prompt, and padding with signs."""
    its_words = words(text)
    if not its_words:
        return 1.0
    return max(_share_seen_before(ngrams(its_words, _WORDS)), _share_seen_before(_stretches(text), in_prompt))


def _stretches(text: str) -> list[str]:
    plain = tidy(text).lower().strip()
    return [plain[start : start + _CHARACTERS] for start in range(len(plain) - _CHARACTERS + 1)]


def _share_seen_before(items: Sequence[Hashable], known: Set[Hashable] = frozenset()) -> float:
    new = sum(item not in known for item in set(items))
    return 1 - new / len(items) if items else 0.0


def _fluency(sample: Sample) -> float:
    if is_empty(sample.text):
        return 0.0
    return math.exp(min(_PROSE - sample.judge_surprise / sample.judge_bytes, 0))


_part = partial(metric, group="quality", most=1, requires=["judge", "encoder"], charges_empty=True)


@_part("quality", "From 0 to 1, by coherence, fluency and repeats. It favours careful text.", better=1)
def quality(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: sample.quality or 0)


@_part("coherence", "How well it keeps to the prompt and to itself.", better=1, least=-1)
def coherence(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: sample.coherence)


@_part("fluency", "How likely the judge finds it. Nonsense gets about 0.3.", better=1)
def fluency(samples: SampleSet) -> Estimate | None:
    return samples.mean(_fluency)


@_part("repeated", "The share that repeats itself or the prompt.", better=-1)
def repeated(samples: SampleSet) -> Estimate | None:
    return samples.mean(lambda sample: sample.repeated)
