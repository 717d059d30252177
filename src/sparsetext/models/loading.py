"""Opening a hub name, a model folder or an adapter folder. Weights load last, after all cheap checks."""

import gc
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError, first_line
from sparsetext.common.internals.huggingface import find_file
from sparsetext.common.ranks import pick_device
from sparsetext.common.terminal import logger
from sparsetext.data.corpus import Corpus
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.decoding.families import DecoderLike
from sparsetext.models.adapters import check_adapter, check_adapters, import_peft, saved_vocabulary
from sparsetext.models.folders import ADAPTER_CONFIG, checkpoints, holds_model
from sparsetext.models.kinds import check_causal, core_model, input_device
from sparsetext.models.saved_decoder import FILE as DECODER_FILE
from sparsetext.models.saved_decoder import read_saved_decoder
from sparsetext.models.sparse_settings import ADAPTER_SETTINGS, SAMPLING_CODE, read_native
from sparsetext.models.weights import quietly
from sparsetext.ops.distribution import Distribution

# A hub name, a folder, or a (model, tokenizer) pair such as `load` returns.
ModelLike = str | Path | tuple[Any, Any]
DEFAULT_BLOCK_SIZE = 512


class LanguageModel:
    """A model's config and tokenizer at once, and its weights when `model` is first read."""

    def __init__(self, source: ModelLike, device: str | None = None, dtype: str | None = None) -> None:
        self.adapter_base: str | None = None
        self._adapter_vocabulary: int | None = None
        self.in_memory = isinstance(source, tuple)
        self.folder: Path | None = None
        if isinstance(source, tuple):
            self.model, self.tokenizer = source
            self.config = core_model(self.model).config
            self.name = self.config.name_or_path or type(self.model).__name__
            self.device = input_device(self.model)
            check_adapters(self.model)
            check_causal(self.config, self.name)
        elif isinstance(source, str | Path):
            self.name, self.device = str(source), pick_device(device)
            self._location = _locate(source)
            self.folder = Path(self._location) if Path(self._location).is_dir() else None
            self._open()
        else:
            raise InputError("Pass a model's name or folder, or a (model, tokenizer) pair.")
        self._dtype = dtype or (torch.float32 if self.device.type == "cpu" else "auto")
        self.native: Distribution | None = read_native(self.config)
        text_config = self.config.get_text_config()
        self.vocabulary: int = self._adapter_vocabulary or text_config.vocab_size
        limits = (getattr(text_config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
        self.context: int | None = next((limit for limit in limits if limit and limit > 0), None)

    def _open(self) -> None:
        with self._explained():
            if adapter := self._read_json(ADAPTER_CONFIG):
                check_adapter(adapter)
                self.adapter_base = adapter["base_model_name_or_path"]
                self._adapter_vocabulary = saved_vocabulary(find_file(self._location, "adapter_model.safetensors"))
            self.config = AutoConfig.from_pretrained(self.adapter_base or self._location, trust_remote_code=False)
            if adapter and (record := self._read_json(ADAPTER_SETTINGS)):
                self.config.sparsetext = record["sparsetext"]
            if not (adapter or read_native(self.config) is None or find_file(self._location, SAMPLING_CODE)):
                logger.warning(
                    "%s has a sparsetext record, but sparsetext did not save it. If another tool trained it further, "
                    "that was with cross-entropy, and the record no longer fits: calibrate or train it again.",
                    self.name,
                )
            check_causal(self.config, self.name)
            if type(self.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
                raise InputError(f"{self.name} is not a causal language model. Try openai-community/gpt2.")
            has_tokenizer = not adapter or self._read_json("tokenizer_config.json")
            home = self._location if has_tokenizer else self.adapter_base
            self.tokenizer = AutoTokenizer.from_pretrained(home, trust_remote_code=False)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer files. Save the tokenizer into the same folder.")

    @cached_property
    def saved_decoder(self) -> str | None:
        """A model in memory keeps the one it was loaded with, until it is given another distribution."""
        if self.in_memory:
            native, spec = getattr(core_model(self.model), "_saved_decoder", (None, None))
            return spec if native == self.native else None
        with self._explained():
            stored = self._read_json(DECODER_FILE)
        return None if stored is None else read_saved_decoder(stored, self.name)

    def decoder(self, given: DecoderLike | None) -> Decoder:
        """To write with."""
        return resolve(self.saved_decoder, self.native, hint=False) if given is None else resolve(given, self.native)

    def revision(self) -> str:
        """A hub model's commit, or the hash of a folder's files, with that of an adapter's base."""
        if self.folder:
            digest = hashlib.sha256()
            for path in sorted(self.folder.iterdir()):
                if path.is_file() and not path.name.startswith((".", "README", "sparsetext-")):
                    with path.open("rb") as file:
                        digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
            own = f"sha256:{digest.hexdigest()}"
        else:
            own = Path(find_file(self._location, ADAPTER_CONFIG if self.adapter_base else "config.json")).parent.name
        return f"{own} on {LanguageModel(self.adapter_base).revision()}" if self.adapter_base else own

    def unload(self) -> None:
        vars(self).pop("model", None)
        gc.collect()

    def _read_json(self, name: str) -> Any:
        path = find_file(self._location, name)
        return json.loads(Path(path).read_text(encoding="utf-8-sig")) if path else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, KeyError, RecursionError, SafetensorError) as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{self.name} needs to run code of its own, which sparsetext never does unasked. If you trust it, "
                    "load it in Python and pass (model, tokenizer)."
                ) from error
            raise InputError(
                f"Cannot load model {self.name!r}: {first_line(error)}. Give a model folder, or a hub name such as "
                "openai-community/gpt2 (private ones need `hf auth login`)."
            ) from error

    @cached_property
    def model(self) -> Any:
        return self.load_weights(self._dtype)

    def load_weights(self, dtype: torch.dtype | str) -> Any:
        with self._explained(), quietly():
            model = AutoModelForCausalLM.from_pretrained(
                self.adapter_base or self._location, config=self.config, dtype=dtype, trust_remote_code=False
            )
            self.config = model.config
            if self.adapter_base:
                if self._read_json("generation_config.json"):
                    model.generation_config = GenerationConfig.from_pretrained(self._location)
                if self.vocabulary != model.get_input_embeddings().num_embeddings:
                    model.resize_token_embeddings(self.vocabulary, mean_resizing=False)
                model = import_peft().PeftModel.from_pretrained(model, self._location, is_trainable=True)
        return model.to(self.device).eval()

    def prepare(
        self, corpus: Corpus, block_size: int | None, max_tokens: int | None = None, today: date | None = None
    ) -> Prepared:
        check_positive(max_tokens=max_tokens)
        examples = Prepared(corpus, self.tokenizer, self._block_size(block_size), max_tokens, today)
        self.check_token(examples.contents["highest_token"])
        return examples

    def check_token(self, token: int) -> None:
        if token >= self.vocabulary:
            raise InputError(
                f"The tokenizer of {self.name} gives token {token}, but the model has only {self.vocabulary}. "
                "Resize its embeddings, or use the tokenizer it was trained with."
            )

    def _block_size(self, asked: int | None) -> int:
        if asked is None:
            return min(DEFAULT_BLOCK_SIZE, self.context or DEFAULT_BLOCK_SIZE)
        if asked < 2:
            raise InputError("A block needs at least 2 tokens, as its first is not scored. Raise --block-size.")
        if self.context and asked > self.context:
            raise InputError(
                f"Block size {asked} is longer than the context of {self.name}, {self.context} tokens. "
                f"Use --block-size {self.context} or less."
            )
        return asked

    @property
    def stop_tokens(self) -> set[int]:
        configured = core_model(self.model).generation_config.eos_token_id
        listed = configured if isinstance(configured, list) else [configured]
        return {token for token in (*listed, self.tokenizer.eos_token_id) if token is not None}


def _locate(source: str | Path) -> str:
    path = Path(source).expanduser()
    if path.is_dir() and holds_model(path):
        return str(path.resolve())  # adapters record where their base model is
    if path.is_dir() and (saved := checkpoints(path)):
        logger.warning("Training in %s has not finished. Using its last checkpoint, at step %d.", path, max(saved))
        return str(saved[max(saved)].resolve())
    if path.is_file():
        raise InputError(f"{path} is a file. Give the folder that holds the model's config.json.")
    if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", str(source)) and not path.exists() and not isinstance(source, Path):
        return str(source)
    problem = "has no config.json" if path.exists() else "does not exist"
    raise InputError(f"Model folder {path} {problem}. Give a model folder, or a hub name like openai-community/gpt2.")
