"""`tune`: the best setting of each decoder family, freely or at one mean support."""

from collections.abc import Sequence
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.settings import AsGiven, flag_of, takes
from sparsetext.data.corpus import DataLike
from sparsetext.decoding.decoders import Decoder, sparse_value
from sparsetext.decoding.families import FAMILIES
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.saved_decoder import save_decoder, writable_folder
from sparsetext.models.sparse_settings import check_savable
from sparsetext.studies.config import AUTO, TASK, Config, RunningText, TaskSettings
from sparsetext.studies.context import Study
from sparsetext.studies.custom import custom_metrics, is_custom
from sparsetext.studies.metrics.registry import Metric, all_metrics, ranking_key
from sparsetext.studies.providers.base import provider
from sparsetext.studies.providers.local import LocalProvider, LocalSystem
from sparsetext.studies.result import Result
from sparsetext.studies.run import run
from sparsetext.studies.samples import Setting
from sparsetext.studies.scorers.tokens import score_next_tokens
from sparsetext.studies.settings import GENERATED, TuneSettings
from sparsetext.studies.tuning.matching import match_support
from sparsetext.studies.tuning.sweeps import Sweep, check_families, equal_settings
from sparsetext.studies.views import Json, as_json

_OPEN_ENDED_PROMPTS = 32
_SCORED_TOKENS = 4096  # beside the texts, for each setting's support
_TEXT_FAMILIES = "min-p", "top-p"


class _SweptSystem(LocalSystem):
    sweeps: AsGiven[dict[Sweep, list[Decoder]]]


@provider(_SweptSystem)
class _SweepProvider(LocalProvider):
    def settings(self, name: str, system: LocalSystem) -> list[Setting]:
        """Each family is a system. With a support to match, only the settings that have it compete."""
        assert isinstance(system, _SweptSystem)
        tried: dict[Decoder, Setting] = {}

        def supports(decoders: Sequence[Decoder]) -> list[float]:
            tried.update({decoder: self.setting(name, decoder) for decoder in decoders if decoder not in tried})
            score_next_tokens(self.study, self.model, list(tried.values()))
            return [scores.mean("support_mean") for decoder in decoders if (scores := tried[decoder].tokens)]

        sweeps = competing = system.sweeps
        unmatched: list[Sweep] = []
        if target := self.study.config.match_support:
            competing, unmatched = match_support(sweeps, target, self.model.source.native, supports)
        for sweep, decoders in sweeps.items():
            for decoder in decoders:
                setting = tried.setdefault(decoder, self.setting(name, decoder))
                setting.info.name = decoder.spec
                setting.info.system = setting.info.family = sweep.name
                setting.competes = decoder in competing[sweep]
                setting.is_unmatched = sweep in unmatched
        return list(tried.values())


@takes(TuneSettings)
def tune(model: ModelLike, data: DataLike, settings: TuneSettings) -> Json:
    """Sweep every family in one pass. `decoders` holds each family's best setting, best first, and `sweep` all.

    Built-in families get eight settings each, unless `alphas` gives entmax more. With `match_support`, a few more
    passes bring each family to within 1% of that mean support. Tune on validation text, and report on other text.

    A metric of generated text, such as "quality" or "chrf", chooses by what each setting writes after `prompts`
    prompts of the data. So does a function from a text and its prompt's record to a number, of which more is better.
    "correct" chooses by a task's accuracy, for which `template`, `check` and their like are as a study's keys.
    `save` makes the winner the decoder that the model's folder writes with.
    """
    return as_json(run_tuning(model, data, settings))


def run_tuning(model: ModelLike, data: DataLike, settings: TuneSettings) -> Result:
    key, metric = _metric(settings)
    by_text = not metric.info.is_next_token
    source = LanguageModel(model, settings.device)
    sweeps = _sweeps(settings, source, by_text)
    if settings.save:
        for sweep in sweeps:
            check_savable(sweep.family)
        writable_folder(source)
    max_tokens = settings.max_tokens or (_SCORED_TOKENS if by_text else None)
    shared = *TaskSettings.model_fields, "encoding", "text_column", "split", "device", "match_support"
    judges = {name: getattr(settings, name) for name in ("judge", "encoder")}
    judges |= {name: AUTO for name in judges if name in metric.requires and judges[name] is None}
    config = Config(
        **{name: getattr(settings, name) for name in (*shared, "mauve", "max_new_tokens", "stop")},
        **judges,
        kind="tune",
        data=data,
        systems={"": _SweptSystem(model=source, sweeps=sweeps)},
        lead=key,
        figures=[settings.metric] if is_custom(settings.metric) else [],
        writes=by_text,
        prompts=settings.prompts or (None if settings.check else _OPEN_ENDED_PROMPTS),
        order=settings.order or "random",
        first_seed=settings.seed or 0,
        seeds=2 if "seeds" in metric.requires else 1,
        running_text=RunningText(settings.block_size, max_tokens, settings.batch_size, settings.separator),
    )
    study = Study(config)
    result = run(study)
    if settings.save:
        _save_winner(study, source, result)
    return result


def _metric(settings: TuneSettings) -> tuple[str, Metric]:
    if is_custom(settings.metric):
        return custom_metrics([settings.metric], Path()).popitem()
    key = ranking_key(str(settings.metric), with_text=True)
    metric = all_metrics()[key]
    for name, field in TuneSettings.model_fields.items():
        flag = flag_of(field)
        is_about_text = flag is not None and flag.group in (GENERATED, TASK)
        if metric.info.is_next_token and is_about_text and getattr(settings, name) is not field.default:
            raise InputError(
                "--judge, --prompts, --check and the other flags of generated text need --metric with a metric of "
                "that: correct for a task, or else one such as quality or chrf."
            )
    if "referee" in metric.requires:
        raise InputError("Only a study has a referee. List the settings to try as its systems' decoders.")
    for requirement, flag_needed in (
        ("check", "--check, such as number, and the field of the right --answer"),
        ("mauve", "--mauve-model, such as openai-community/gpt2-large"),
    ):
        if requirement in metric.requires and getattr(settings, requirement) is None:
            raise InputError(f"{key} needs {flag_needed}.")
    return key, metric


def _sweeps(settings: TuneSettings, source: LanguageModel, by_text: bool) -> dict[Sweep, list[Decoder]]:
    families = settings.families
    alphas = settings.alphas or []
    if by_text:  # each setting costs a round of generation
        families = families or [source.native.name if source.native else "floormax", *_TEXT_FAMILIES]
        alphas = alphas or [sparse_value(FAMILIES["entmax"], source.native)]
    sweeps = check_families(families)
    if settings.match_support is not None:
        for sweep in sweeps:
            if sweep.family.has_fixed_support and sweep.family.name not in FAMILIES:
                raise InputError(f"{sweep.name} cannot be brought to a support. Vary a cut, as in dry:0.8+min-p.")
        sweeps = [sweep for sweep in sweeps if not sweep.family.has_fixed_support]
        if not sweeps or not 1 <= settings.match_support <= source.vocabulary:
            raise InputError(f"Matching needs a family that truncates, and a support from 1 to {source.vocabulary}.")
    return equal_settings(sweeps, source.native, alphas)


def _save_winner(study: Study, source: LanguageModel, result: Result) -> None:
    verdict = result.verdict
    assert verdict
    if verdict.best is None or any(warning.kind == "none_right" for warning in verdict.warnings):
        raise InputError(f"No setting won by {verdict.lead}, so none was saved. Read their texts with --report.")
    if ranks.rank() == 0:
        save_decoder(source, verdict.best, study.blocks)
