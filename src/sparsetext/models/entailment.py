"""A pretrained inference model, as a scorer: a new sentence should neither repeat nor contradict an earlier one."""

import functools
import math
import re
from collections.abc import Sequence

import torch
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from sparsetext.common.errors import InputError, first_line
from sparsetext.data.examples import batched

_NO_SENTENCE_YET = math.log(0.34)
_SENTENCE = re.compile(r"[^.!?。\uff01\uff1f]+[.!?。\uff01\uff1f]+")
_REMEMBERED = 100_000


class Entailment:
    def __init__(self, name: str, device: torch.device) -> None:
        self.name = name
        self.device = device
        self._known: dict[tuple[str, str], float] = {}
        try:
            labels = AutoConfig.from_pretrained(name, trust_remote_code=False).id2label
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the entailment model {name!r}: {first_line(error)}.") from error
        self._neutral = next((int(at) for at, label in labels.items() if label.lower() == "neutral"), None)
        if self._neutral is None:
            raise InputError(f"{name} has no label 'neutral'. Try cross-encoder/nli-MiniLM2-L6-H768.")

    @functools.cached_property
    def _loaded(self) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        model = AutoModelForSequenceClassification.from_pretrained(
            self.name, trust_remote_code=False, use_safetensors=True
        )
        return model.to(self.device).eval(), AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)

    @torch.no_grad()
    def scores(self, texts: Sequence[tuple[str, str]]) -> list[float]:
        """Of each prompt and continuation: the lowest ln P(neutral) of its last whole sentence after an earlier one."""
        pairs = [_pairs(*each) for each in texts]
        if len(self._known) > _REMEMBERED:
            self._known = {}
        for batch in batched(dict.fromkeys(pair for text in pairs for pair in text if pair not in self._known), 64):
            model, tokenizer = self._loaded
            inputs = tokenizer(*map(list, zip(*batch, strict=True)), padding=True, truncation=True, return_tensors="pt")
            logs = model(**inputs.to(self.device)).logits.float().log_softmax(-1)[:, self._neutral]
            self._known.update(zip(batch, logs.tolist(), strict=True))
        return [min((self._known[pair] for pair in text), default=_NO_SENTENCE_YET) for text in pairs]


def _pairs(prompt: str, continuation: str) -> list[tuple[str, str]]:
    sentences = list(_SENTENCE.finditer(prompt + continuation))
    if not sentences or sentences[-1].end() <= len(prompt):
        return []
    return [(earlier[0].strip(), sentences[-1][0].strip()) for earlier in sentences[:-1]]
