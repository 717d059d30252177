"""The sentence encoder gives each text its meaning as a vector, and its coherence with the prompt."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence

import numpy as np

from sparsetext.common.cache import Save, digest
from sparsetext.common.errors import naming
from sparsetext.common.text import is_empty, tidy
from sparsetext.data.examples import batched
from sparsetext.models.sentence_encoder import SentenceEncoder
from sparsetext.studies.context import Study
from sparsetext.studies.samples import Setting

_SAVED_AT_ONCE = 256


class EncoderScorer:
    def __init__(self, study: Study, settings: Sequence[Setting]) -> None:
        self.study = study
        self.settings = [study.reference, *settings] if study.reference.samples else settings
        name = str(study.config.encoder)
        snapshot = study.snapshots.get(name)
        with naming("The sentence encoder"):
            self.encoder = SentenceEncoder(str(snapshot or study.config.located(name)), study.config.device)
        self.revision = snapshot.name if snapshot else self.encoder.files.content_revision()
        study.other_revisions[name] = self.revision

    def score(self) -> None:
        self.study.switch_to(None)
        topics = [_in_one_spelling(prompt.topic) for prompt in self.study.prompts]
        written = [
            (topic, _in_one_spelling(sample.text), sample)
            for setting in self.settings
            if "encoder" not in setting.unreadable_by
            for topic, seeds in zip(topics, setting.samples, strict=True)
            for sample in seeds
            if not is_empty(sample.text)
        ]
        of_topics = self._vectors(topics, self.encoder.embed_ends)
        of_texts = self._vectors([text for _, text, _ in written], self.encoder.embed_passages)
        for topic, text, sample in written:
            sample.embedding = of_texts[text].mean(0)
            sample.coherence = _coherence(of_topics[topic][0], of_texts[text])

    def _vectors(
        self, texts: list[str], embed: Callable[[Sequence[str], int], list[np.ndarray]]
    ) -> dict[str, np.ndarray]:
        def compute(missing: list[str], save: Save[str]) -> None:
            for part in batched(sorted(missing, key=len), _SAVED_AT_ONCE):
                vectors = embed(part, self.study.config.texts_at_once)
                save({text: list(map(_packed, rows)) for text, rows in zip(part, vectors, strict=True)})

        keys = {text: digest("embedding", self.revision, embed.__name__, text) for text in texts}
        stored = self.study.cache.compute_missing("Embedding", keys, compute, lambda text: text)
        return {text: np.array(list(map(_unpacked, rows))) for text, rows in stored.items()}


def _coherence(topic: np.ndarray, passages: np.ndarray) -> float:
    """A good passage keeps to the prompt, and follows from what stands just before it. The two count alike."""
    passages = passages.astype(float)
    to_prompt = passages @ topic
    to_previous = (passages * np.vstack([topic, passages[:-1]])).sum(1)
    return float(np.mean([to_prompt, to_previous]))


def _packed(vector: np.ndarray) -> str:
    """In 16 bits, which moves a cosine by less than 0.001."""
    return b64encode(vector.astype("<f2").tobytes()).decode()


def _unpacked(packed: str) -> np.ndarray:
    return np.frombuffer(b64decode(packed), "<f2")


def _in_one_spelling(text: str) -> str:
    return tidy(text).strip()
