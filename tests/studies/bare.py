"""Studies without their page, tables and plots, which take most of a tiny one's time; and their parts."""

import json
from pathlib import Path

import pytest

from sparsetext.common.settings import AsGiven
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import ReadOptions
from sparsetext.studies.config import Config, System
from sparsetext.studies.context import Study
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.prompts.picking import pick_prompts
from sparsetext.studies.prompts.records import PromptSource
from sparsetext.studies.providers.base import Provider, provider
from sparsetext.studies.providers.file import FileSystem
from sparsetext.studies.result import SettingResult
from sparsetext.studies.run import run
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.study import run_study
from sparsetext.studies.views import as_json
from sparsetext.studies.writing import Systems

# mauve-text passes this argument to its own model.
uses_mauve = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated:FutureWarning")


def study(config, out):
    return untimed(as_json(run_study(config, out, with_page=False)))


def untimed(result):
    """All that two runs must have in common."""
    return {key: value for key, value in result.items() if key != "timing"}


def read_result(folder):
    return json.loads(Path(folder, "result.json").read_bytes())


def read_samples(folder):
    return [json.loads(line) for line in Path(folder, "samples.jsonl").read_bytes().splitlines()]


def picked(data, count=10, max_new_tokens=4, prefix_words=2, chat=False, is_random=False):
    source = PromptSource(Corpus(data, ReadOptions(held_out=True)), max_new_tokens, prefix_words, chat)
    return pick_prompts(source, count, is_random).prompts


def sample_set(samples, prompts=(), reference=None, **counts):
    """Of [prompts][seeds] of samples."""
    return SampleSet(Setting(SettingResult(name="a", system="a"), samples=samples), prompts, reference, **counts)


class _TypedSystem(System):
    texts: AsGiven[list]


@provider(_TypedSystem)
class _TypedProvider(Provider):
    def __init__(self, study, system):
        self.location = str(id(system))

    def settings(self, name, system):
        seeds = ([texts] if isinstance(texts, str) else texts for texts in system.texts)
        samples = [[Sample(text, None, is_raw=False) for text in texts] for texts in seeds]
        return [Setting(SettingResult(name=name, system=name), samples=samples)]


def _on_prompts(prompts, systems, **keys):
    made = Study(Config(data=[{"prompt": "unused"}], systems=systems, **keys))
    made.pick_prompts = lambda answered: made.use_prompts(prompts)
    return made


def of_texts(prompts, systems, **keys):
    """The result for these very prompts. A system is a text for each prompt, or a list of them."""
    systems = {name: _TypedSystem(texts=texts) for name, texts in systems.items()}
    return as_json(run(_on_prompts(prompts, systems, **keys)))


def given_texts(path, prompts):
    """[prompts][seeds] of samples, as a study of these prompts reads the file."""
    made = _on_prompts(prompts, {"a": FileSystem(texts=path)})
    systems = Systems(made)
    made.use_prompts(prompts)
    return systems.list_settings()[0].samples
