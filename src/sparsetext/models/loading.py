"""Opening a hub name, a model folder or an adapter folder. Weights load last, after all cheap checks."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError, first_line
from sparsetext.common.ranks import pick_device
from sparsetext.common.terminal import logger
from sparsetext.data.corpus import Corpus
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.decoders import Decoder, resolve
from sparsetext.decoding.families import DecoderLike
from sparsetext.models.adapters import check_adapter, check_adapters, import_peft, saved_vocabulary
from sparsetext.models.folders import (
    ADAPTER_CONFIG,
    ADAPTER_SETTINGS,
    GENERATION_CONFIG,
    ModelFiles,
    checkpoints,
    holds_model,
    quietly,
)
from sparsetext.models.kinds import check_causal, core_model, input_device
from sparsetext.models.softmax_fallback import clear_decoder
from sparsetext.models.sparse_settings import (
    SparseSettings,
    for_weights_of,
    settings_of_folder,
    settings_of_model,
    write_decoder,
    write_native,
)

# A hub name, a folder, or a (model, tokenizer) pair such as `load` returns.
ModelLike = str | Path | tuple[PreTrainedModel, PreTrainedTokenizerBase]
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
            core = core_model(self.model)
            self.config = core.config
            self.name = self.config.name_or_path or type(self.model).__name__
            self.device = input_device(self.model)
            check_adapters(self.model)
            check_causal(self.config, self.name)
            self.settings = settings_of_model(core)
        elif isinstance(source, str | Path):
            self.name = str(source)
            self.device = pick_device(device)
            self._files = ModelFiles(_locate(source))
            if Path(self._files.location).is_dir():
                self.folder = Path(self._files.location)
            with self._explained():
                self._open()
        else:
            raise InputError("Pass a model's name or folder, or a (model, tokenizer) pair.")
        saved_dtype = None if self.device.type == "cpu" else self.config.dtype
        self.dtype = dtype or str(saved_dtype or torch.float32).removeprefix("torch.")
        self.native = self.settings.native
        if self.settings.are_stale:
            message = "%s was trained further after its sampling settings were saved, so sparsetext writes with %s."
            logger.warning(message, self.name, self.settings.decoder.spec)
        text_config = self.config.get_text_config()
        self.vocabulary: int = self._adapter_vocabulary or text_config.vocab_size
        limits = (getattr(text_config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
        self.context: int | None = next((limit for limit in limits if limit and limit > 0), None)

    def _open(self) -> None:
        files = self._files
        if adapter := files.read_json(ADAPTER_CONFIG):
            check_adapter(adapter)
            self.adapter_base = adapter["base_model_name_or_path"]
            self._adapter_vocabulary = saved_vocabulary(files.weights())
        self.config = AutoConfig.from_pretrained(self.adapter_base or files.location, trust_remote_code=False)
        check_causal(self.config, self.name)
        if type(self.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise InputError(f"{self.name} is not a causal language model. Try openai-community/gpt2.")
        inherits = bool(adapter) and hasattr(self.config, "sparsetext")
        if adapter:  # its base's settings are not for its weights
            self.config.sparsetext = files.read_json(ADAPTER_SETTINGS).get("sparsetext")
        self.settings = settings_of_folder(self.config, files)
        if inherits and not (self.settings.native or self.settings.saved):
            self.settings = SparseSettings(None, None, are_stale=True)
        write_native(self.config, self.settings.native)
        has_tokenizer = not adapter or files.find("tokenizer_config.json")
        location = files.location if has_tokenizer else self.adapter_base
        self.tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer files. Save the tokenizer into the same folder.")

    def decoder(self, given: DecoderLike | None) -> Decoder:
        """To write with. Next tokens are scored with `native`."""
        return replace(
            self.settings.decoder if given is None else resolve(given, self.native), tokenizer=self.tokenizer
        )

    @property
    def location(self) -> str:
        """Its folder, or its name on the hub."""
        return self._files.location

    def revision(self) -> str:
        """With that of an adapter's base."""
        revision = self._files.content_revision()
        return f"{revision} on {LanguageModel(self.adapter_base).revision()}" if self.adapter_base else revision

    def unload(self) -> None:
        vars(self).pop("model", None)
        gc.collect()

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
    def model(self) -> PreTrainedModel:
        return self.load_weights(self.dtype)

    def load_weights(self, dtype: torch.dtype | str) -> PreTrainedModel:
        location = self._files.location
        with self._explained(), quietly():
            model = AutoModelForCausalLM.from_pretrained(
                self.adapter_base or location, config=self.config, dtype=dtype, trust_remote_code=False
            )
            self.config = model.config
            if self.adapter_base and self._files.find(GENERATION_CONFIG):
                model.generation_config = GenerationConfig.from_pretrained(location)
            has_lost_decoder = self.settings.are_stale or hasattr(model.generation_config, "sparsetext")
            if has_lost_decoder and self.settings.saved is None:
                clear_decoder(model.generation_config)
            if self.adapter_base:
                if self.vocabulary != model.get_input_embeddings().num_embeddings:
                    model.resize_token_embeddings(self.vocabulary, mean_resizing=False)
                model = import_peft().PeftModel.from_pretrained(model, location, is_trainable=True)
        write_decoder(core_model(model).generation_config, for_weights_of(model, self.settings.saved))
        return model.to(self.device).eval()

    def prepare(
        self, corpus: Corpus, block_size: int | None, max_tokens: int | None = None, today: date | None = None
    ) -> Prepared:
        check_positive(max_tokens=max_tokens)
        examples = Prepared(corpus, self.tokenizer, self._block_size(block_size), max_tokens, today)
        self.check_token(examples.contents.highest_token)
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

    @cached_property
    def _saved_end_tokens(self) -> int | list[int] | None:
        for files in self._files, ModelFiles(self.adapter_base or self._files.location):
            if saved := files.read_json(GENERATION_CONFIG):
                return saved.get("eos_token_id")
        return GenerationConfig.from_model_config(self.config).eos_token_id

    @property
    def stop_tokens(self) -> set[int]:
        """The weights need not load for this."""
        if "model" in vars(self):
            configured = core_model(self.model).generation_config.eos_token_id
        else:
            configured = self._saved_end_tokens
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
