"""What the steps of one run share: its config, cache, prompts and models."""

from collections.abc import Mapping, Set
from functools import cache, cached_property, partial
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.cache import Cache, digest
from sparsetext.common.errors import InputError
from sparsetext.data.corpus import Corpus
from sparsetext.data.prepared import Prepared
from sparsetext.data.reading import ReadOptions
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.studies.config import Config
from sparsetext.studies.prompts.continuations import pick_continuations
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.picking import pick_prompts
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.prompts.records import PromptSource
from sparsetext.studies.prompts.task import read_task
from sparsetext.studies.result import REFERENCE, Caveat, Result, SettingResult
from sparsetext.studies.samples import Sample, Setting


class LocalModel(PromptReader):
    def __init__(self, name: str, source: LanguageModel, revision: str, first_dtype_key: str) -> None:
        super().__init__(source)
        self.name = name  # as it was typed
        self.revision = revision
        self.first_dtype_key = first_dtype_key


class Study:
    def __init__(self, config: Config, folder: Path | None = None, stored: Result | None = None) -> None:
        ranks.join()
        self.config = config
        self.folder = folder
        self.stored = stored  # the result of the last run into that folder
        self.cache = Cache(folder)
        self.task = read_task(config)
        self.stops = list(dict.fromkeys([*config.stop, *self.task.stops]))
        separator = config.running_text.separator if config.running_text else None
        options = ReadOptions(config.encoding, config.text_column, config.split, separator, held_out=True)
        takes_records = config.writes and config.kind != "evaluate"
        self.corpus = Corpus(config.sources(), self.task.reading(options) if takes_records else options)
        self.prompts: list[Prompt] = []
        self.available_prompts: int | None = None
        self.models: dict[str, LocalModel] = {}  # by where they lie, so that systems share one
        self._in_use: LocalModel | None = None
        self._open = cache(partial(LanguageModel, device=config.device, dtype=config.dtype))
        self.reference = Setting(SettingResult(name=REFERENCE, system=REFERENCE))
        self.default_judges: list[str] = []  # of "judge" and "encoder", those that the user left to us
        self.snapshots: dict[str, Path] = {}  # their folders in the hub's cache, which are named by their commits
        self.other_revisions: dict[str, str] = {}  # of models that are no language models
        self.warnings: list[Caveat] = []

    def open_model(self, given: ModelLike | LanguageModel) -> LocalModel:
        """Its weights load when they are first used."""
        config = self.config
        location = config.located(given) if isinstance(given, str) else given
        snapshot = self.snapshots.get(given) if isinstance(given, str) else None
        location = snapshot or location
        source = location if isinstance(location, LanguageModel) else self._open(location)
        if source.in_memory and self.folder:
            raise InputError("A study knows a model by its files. Call `save_pretrained`, and give that folder.")
        place = f"memory at {id(source.model)}" if source.in_memory else str(source.folder or source.name)
        if place not in self.models:
            # Hashing a folder takes a while, and only a cache that outlives the run needs it.
            revision = place
            if self.folder:
                revision = snapshot.name if snapshot else source.revision()
            # A bare revision stands for the type that this folder first ran the model in, on whichever device.
            key = digest("first dtype", revision)
            if config.dtype or self.cache.values.get(key, source.dtype) != source.dtype:
                revision += f" in {source.dtype}"
            name = given if isinstance(given, str) else source.name
            self.models[place] = LocalModel(name, source, revision, key)
        return self.models[place]

    def switch_to(self, model: LocalModel | None) -> None:
        """One model is in memory at a time, unless the caller holds it."""
        if self._in_use and self._in_use is not model and not self._in_use.source.in_memory:
            self._in_use.source.unload()
        self._in_use = model
        if model and not self.config.dtype and model.first_dtype_key not in self.cache.values:
            self.cache.put({model.first_dtype_key: model.source.dtype})

    def pick_prompts(self, answered: Mapping[str, Set[str]]) -> None:
        config = self.config
        if not config.writes:
            return
        if config.kind == "evaluate":
            prompts = pick_continuations(self._scored_model, self.blocks, config)
        else:
            source = PromptSource(self.corpus, config.cap, config.prefix_words, config.chat, self.task)
            count = config.prompts if isinstance(config.prompts, int) else None
            prompts, self.available_prompts = pick_prompts(source, count, config.order == "random", answered)
        self.use_prompts(prompts)

    def use_prompts(self, prompts: list[Prompt]) -> None:
        self.config.check_size(len(prompts))
        self.prompts = prompts
        if all(prompt.reference or prompt.tokens for prompt in prompts):
            self.reference.samples = [[_reference_sample(prompt)] for prompt in prompts]

    @property
    def _scored_model(self) -> LanguageModel:
        """The one system of `evaluate` and `tune`."""
        return next(iter(self.models.values())).source

    @cached_property
    def blocks(self) -> Prepared:
        """The running text. Where the data is no text by itself, it is the prompts with their references."""
        text = self.config.running_text
        assert text
        is_text = not (self.task.template or self.task.check) and (self.reference.samples or not self.prompts)
        corpus = self.corpus if is_text else Corpus(list(map(_as_record, self.prompts)), ReadOptions(held_out=True))
        return self._scored_model.prepare(corpus, text.block_size, text.max_tokens)


def _reference_sample(prompt: Prompt) -> Sample:
    token_ids = prompt.tokens.reference if prompt.tokens else ()
    return Sample(prompt.reference, prompt.is_whole, prompt.is_raw, token_ids=token_ids)


def _as_record(prompt: Prompt) -> dict[str, object]:
    if not prompt.reference:
        return {"text": prompt.text}
    completion = prompt.reference if prompt.is_chat else prompt.following(prompt.reference, prompt.is_raw)
    return {"prompt": prompt.shown, "completion": completion}
