"""`evaluate`: several decoders on one model and one text."""

from collections.abc import Mapping, Sequence

from sparsetext.common.errors import InputError
from sparsetext.common.settings import AsGiven, takes
from sparsetext.data.corpus import DataLike
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list, check_scorable, resolve
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.studies.config import Config, RunningText
from sparsetext.studies.context import Study
from sparsetext.studies.providers.base import provider
from sparsetext.studies.providers.local import LocalProvider, LocalSystem
from sparsetext.studies.result import Result
from sparsetext.studies.run import run
from sparsetext.studies.samples import Setting
from sparsetext.studies.scorers.per_token import check_per_token_path
from sparsetext.studies.settings import EvaluateSettings
from sparsetext.studies.tuning.sweeps import report_sweep
from sparsetext.studies.views import Json, as_json

_CONTINUATIONS_FOR_A_REPORT = 4


class ScoredSystem(LocalSystem):
    named: AsGiven[Mapping[str, Decoder]]
    curves: AsGiven[Sequence[Decoder]] = ()


@provider(ScoredSystem)
class _ScoredProvider(LocalProvider):
    def settings(self, name: str, system: LocalSystem) -> list[Setting]:
        assert isinstance(system, ScoredSystem)
        curves = [self.setting(decoder.spec, decoder) for decoder in system.curves]
        for setting in curves:
            setting.competes = False
        return [self.setting(name, decoder) for name, decoder in system.named.items()] + curves


@takes(EvaluateSettings)
def evaluate(model: ModelLike, data: DataLike, settings: EvaluateSettings) -> Json:
    """Score decoders on real text in one pass over the model. The result is what `evaluate --json` prints.

    A decoder is a spec such as "top-p:0.9", a function from logits [rows, vocabulary] to probabilities, a logits
    processor, or a member of a `family`.
    Differences are paired against `baseline`, by default the first decoder. `mauve` names the model whose features
    MAUVE compares. `for_report` adds a sweep of every family and, if none were asked for, a few continuations.
    `per_block` adds each block's sums, with which runs on the same text can be paired. `per_token` names a
    Parquet file for each token's probability and support.
    """
    return as_json(run_evaluation(model, data, settings))


def run_evaluation(model: ModelLike, data: DataLike, settings: EvaluateSettings) -> Result:
    per_token = settings.per_token and settings.per_token.expanduser()
    if per_token:
        check_per_token_path(per_token)
    if settings.mauve and (settings.continuations or 0) < 2:
        raise InputError(
            "MAUVE compares generated text with references. Raise --continuations, ideally to 1000 or more."
        )
    source = LanguageModel(model, settings.device)
    *given, given_baseline = with_distinct_names([*(as_list(settings.decoders) or [None]), settings.baseline])
    decoders = [resolve(decoder, source.native) for decoder in given]
    baseline = decoders[0] if given_baseline is None else resolve(given_baseline, source.native, hint=False)
    named = {decoder.spec: decoder for decoder in (*decoders, baseline)}
    for decoder in named.values():
        check_scorable(decoder.family)
    curves = report_sweep(source.native, list(named.values())) if settings.for_report else []
    running_text = RunningText(
        **settings.model_dump(include=set(RunningText._fields) - {"per_token"}),
        per_token=per_token,
        needs_prompts=settings.continuations is not None,
    )
    config = Config(
        **settings.model_dump(include={"encoding", "text_column", "split", "device", "max_new_tokens", "mauve"}),
        kind="evaluate",
        data=data,
        systems={"": ScoredSystem(model=source, named=named, curves=curves)},
        baseline=baseline.spec,
        writes=bool(settings.continuations or settings.for_report),
        prompts=settings.continuations or _CONTINUATIONS_FOR_A_REPORT,
        order="file",
        first_seed=settings.seed,
        running_text=running_text,
    )
    return run(Study(config))
