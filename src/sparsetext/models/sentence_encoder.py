"""A sentence encoder of the sentence-transformers kind, run with `transformers` alone."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.ranks import pick_device
from sparsetext.data.examples import batched
from sparsetext.models.folders import ModelFiles, quietly

_MOST_TOKENS = 256  # encoders are trained on short passages, whatever their context holds
_MOST_CHARACTERS = 16 * _MOST_TOKENS  # so that a long text is not tokenised whole
_PASSAGE_TOKENS = 64  # a few sentences
_POOLING = "1_Pooling/config.json"


class SentenceEncoder:
    def __init__(self, name: str, device: str | None = None) -> None:
        self.name = name
        self.device = pick_device(device)
        self.files = ModelFiles(name)
        try:
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {name!r}: {first_line(error)}. Give a folder or a hub name.") from error
        pooling = self.files.read_json(_POOLING)
        self._takes_first = bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"
        takes_mean = pooling.get("pooling_mode_mean_tokens") or pooling.get("pooling_mode") == "mean"
        if not self._takes_first and not takes_mean:
            raise InputError(
                f"{name} is no sentence encoder that pools by the mean or the first token, as its {_POOLING} would "
                "say. Try sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
            )
        self._marks = self.tokenizer("").input_ids  # those that open a text, and the one that closes it
        context = min(_MOST_TOKENS, self.tokenizer.model_max_length, config.max_position_embeddings)
        self._limit = context - len(self._marks)

    @cached_property
    def _model(self) -> PreTrainedModel:
        with quietly():
            model = AutoModel.from_pretrained(self.name, dtype=torch.float32, trust_remote_code=False)
        return model.to(self.device).eval()

    def embed_ends(self, texts: Sequence[str], batch_size: int) -> list[np.ndarray]:
        """One unit vector for each text, as [1, dimensions]. A long text is known by its end."""
        tokenised = self._tokenised([text[-_MOST_CHARACTERS:] for text in texts])
        return list(self._unit_vectors([tokens[-self._limit :] for tokens in tokenised], batch_size)[:, None])

    def embed_passages(self, texts: Sequence[str], batch_size: int) -> list[np.ndarray]:
        """Each text's unit vectors, as [passages, dimensions], so that all of a text counts, however long it is."""
        size = min(_PASSAGE_TOKENS, self._limit)
        passages = [np.array_split(tokens, math.ceil(len(tokens) / size) or 1) for tokens in self._tokenised(texts)]
        vectors = self._unit_vectors([passage.tolist() for each in passages for passage in each], batch_size)
        ends = np.cumsum([len(each) for each in passages])
        return np.split(vectors, ends[:-1])

    def _tokenised(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids

    @torch.no_grad()
    def _unit_vectors(self, passages: list[list[int]], batch_size: int) -> np.ndarray:
        vectors: dict[int, np.ndarray] = {}
        for places in batched(sorted(range(len(passages)), key=lambda place: len(passages[place])), batch_size):
            rows = [self._marks[:-1] + passages[place] + self._marks[-1:] for place in places]
            inputs = self.tokenizer.pad({"input_ids": rows}, padding_side="right", return_tensors="pt")
            hidden = self._model(**inputs.to(self.device)).last_hidden_state
            pooled = hidden[:, 0] if self._takes_first else (hidden * inputs.attention_mask[..., None]).sum(1)
            vectors.update(zip(places, torch.nn.functional.normalize(pooled).cpu().numpy(), strict=True))
        return np.array([vectors[place] for place in range(len(passages))])
