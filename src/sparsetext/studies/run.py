"""The one flow behind `study`, `evaluate`, `tune` and the demo."""

from collections.abc import Sequence

from sparsetext.common.errors import InputError
from sparsetext.studies.context import Study
from sparsetext.studies.default_judges import choose_default_judges, download_default_judges, mark_unreadable
from sparsetext.studies.measuring import Measurements
from sparsetext.studies.metrics.quality import add_quality
from sparsetext.studies.result import Result
from sparsetext.studies.samples import Setting
from sparsetext.studies.scorers.check import grade_samples
from sparsetext.studies.scorers.encoder import EncoderScorer
from sparsetext.studies.scorers.judge import JudgeScorer
from sparsetext.studies.scorers.mauve import MauveScorer
from sparsetext.studies.scorers.referee import RefereeScorer
from sparsetext.studies.summary import Summary
from sparsetext.studies.upgrade import EarlierCache
from sparsetext.studies.writing import Systems


def run(study: Study) -> Result:
    config = study.config
    earlier = EarlierCache(study)

    # Prompts and settings. All that can be refused is refused here, before any long work.
    systems = Systems(study)
    study.pick_prompts(systems.answered_ids())
    settings = systems.list_settings()
    competing = [setting for setting in settings if setting.competes]
    baseline = find_baseline(config.baseline, competing)
    choose_default_judges(study)
    measurements = Measurements(study, settings)
    download_default_judges(study)
    judge = JudgeScorer(study, competing) if config.judge else None
    encoder = EncoderScorer(study, competing) if config.encoder else None
    mauve = MauveScorer(study, competing) if config.mauve else None
    referee = RefereeScorer(study, competing, baseline) if config.referee else None

    # Providers write what the cache lacks. A local model first scores next tokens.
    earlier.adopt(competing, judge)
    systems.write_samples()

    # Scorers add their columns to the samples.
    if study.task.check:
        grade_samples(study.task.check, study.prompts, competing)
    mark_unreadable(study, competing)
    for scorer in judge, encoder, mauve, referee:
        if scorer:
            scorer.score()
    if judge and encoder:
        add_quality(study.prompts, [setting for setting in judge.settings if not setting.unreadable_by])

    # Metrics, their intervals, and the verdict.
    measurements.measure()
    return Summary(measurements, baseline).result()


def find_baseline(name: str | None, settings: Sequence[Setting]) -> Setting:
    """By default it is the system called baseline, or else the first."""
    wanted = name or "baseline"
    matches = [setting for setting in settings if setting.name == wanted]
    matches = matches or [setting for setting in settings if setting.info.system == wanted]
    if name and len(matches) != 1:
        raise InputError(f"`baseline` must name one setting: {', '.join(repr(s.name) for s in matches or settings)}.")
    return (matches or settings)[0]
