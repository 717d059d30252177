"""Several runs of `evaluate` or `tune` as one Result, ranked together where they scored one text at one support."""

from collections.abc import Sequence

import numpy as np

from sparsetext.studies.result import Caveat, MetricInfo, Result, Score, SettingResult, Verdict
from sparsetext.studies.statistics.estimates import ratio
from sparsetext.studies.statistics.verdict import Candidate, decide, equal_support_group

_LEAD = "epsilon_perplexity"
_OTHER_TEXTS = "These runs differ in their text, their tokens or their ε, so their metrics do not compare."
_UNTESTED = "Settings of different runs are tested against each other only if all were saved with --per-block."
_TRAINING = "The intervals leave out the variation between training runs."


def combined(runs: Sequence[Result]) -> Result:
    """A setting is named by its model's folder or, where two runs share that, by its run."""
    models = [str(run.settings[0].model).rstrip("/").rpartition("/")[2] for run in runs]
    metrics = {key: metric for key, metric in runs[0].metrics.items() if metric.is_next_token}
    settings = []
    for number, (run, model) in enumerate(zip(runs, models, strict=True), 1):
        place = f"on {model}" if len(set(models)) == len(runs) else f"in run {number}"
        for setting in run.settings:
            scores = {key: Score(value=setting.value(key), interval=setting.scores[key].interval) for key in metrics}
            settings.append(setting.model_copy(update={"name": f"{setting.name} {place}", "scores": scores}))
    result = Result(kind="evaluate", data="different texts", settings=settings, metrics=metrics)
    texts = {(run.data, run.blocks.tokens, run.blocks.block_size, run.blocks.epsilon) for run in runs if run.blocks}
    if len(texts) > 1:
        result.verdict = Verdict(is_withheld=True, warnings=[Caveat(kind="other_texts", message=_OTHER_TEXTS)])
        return result
    result.data = runs[0].data
    result.blocks = runs[0].blocks
    result.baseline = settings[0].name
    names = equal_support_group(settings, result.baseline)
    if len(names) > 1:
        result.verdict = _verdict([setting for setting in settings if setting.name in names], metrics[_LEAD])
        result.verdict.warnings.append(Caveat(kind="training", message=_TRAINING))
    return result


def _verdict(settings: Sequence[SettingResult], metric: MetricInfo) -> Verdict:
    sums = {each.name: each.tokens.block_sums for each in settings if each.tokens and each.tokens.block_sums}
    blocks = {tuple(by_key["tokens"]) for by_key in sums.values()}
    if len(sums) < len(settings) or len(blocks) > 1:
        best = min(settings, key=lambda setting: setting.value(_LEAD) or np.inf)
        return Verdict(lead=_LEAD, best=best.name, warnings=[Caveat(kind="untested", message=_UNTESTED)])
    tokens = np.array(blocks.pop())
    candidates = {name: Candidate(ratio(np.array(by_key[_LEAD], float), tokens)) for name, by_key in sums.items()}
    return decide(_LEAD, metric, candidates, len(tokens), unit="blocks")
