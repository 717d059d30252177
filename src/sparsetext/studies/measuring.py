"""Which metrics a study has, and their estimates for each setting."""

from collections.abc import Sequence, Set

from sparsetext.common.errors import InputError
from sparsetext.studies.context import Study
from sparsetext.studies.custom import custom_metrics
from sparsetext.studies.metrics.defects import DefectFinder
from sparsetext.studies.metrics.diversity import equal_word_count
from sparsetext.studies.metrics.registry import REQUIREMENTS, Metric, all_metrics, metric_key
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.metrics.task import pass_at_k, pass_sizes
from sparsetext.studies.result import Caveat, MetricInfo
from sparsetext.studies.samples import Setting
from sparsetext.studies.statistics.estimates import Estimate
from sparsetext.studies.statistics.verdict import Candidate

# By default, the first that the study has.
_LEADS = "correct", "quality", "judge_distance", "chrf", "referee_win_rate"
# How far above the lowest a setting's share of empty texts may be, if it is to lead.
_EMPTY_MARGIN = 0.05
_EMPTY_MARGIN_IF_CHARGED = 0.5


class Measurements:
    def __init__(self, study: Study, settings: Sequence[Setting]) -> None:
        """It refuses a `lead` that the study could not give, before any work starts."""
        config = study.config
        self.study = study
        self.settings = settings
        seeds = max(len(setting.samples[0]) if setting.samples else config.seeds for setting in settings)
        if seeds < config.seeds:
            raise InputError(
                f"`seeds` is {config.seeds}, but the files of texts have {seeds} for each prompt. Drop it."
            )
        has_local_model = any(setting.decoder and not setting.info.engine for setting in settings)
        has = {
            "samples": study.prompts,
            "reference": study.reference.samples,
            "judge": config.judge,
            "encoder": config.encoder,
            "mauve": config.mauve,
            "check": config.check,
            "referee": config.referee,
            "seeds": seeds > 1,
            "token_ids": config.kind == "evaluate",
            "next_tokens": config.running_text or (study.reference.samples and has_local_model),
        }
        self._available = {requirement for requirement, is_there in has.items() if is_there}
        custom = custom_metrics(config.figures, config.home)
        self.metrics: dict[str, Metric] = {}
        for key, metric in (dict(all_metrics()) | custom).items():
            self.metrics[key] = metric
            if key == "majority":
                self.metrics |= {f"pass_at_{k}": pass_at_k(k) for k in pass_sizes(seeds)[1:]}
        usable = [key for key in (*_LEADS, *custom) if not self._lacking(self.metrics[key])]
        self.lead = self._checked_lead(config.lead) if config.lead else next(iter(usable), None)

        self.estimates: dict[Setting, dict[str, Estimate | None]] = {}
        self.warnings: dict[Setting, list[Caveat]] = {}
        self.equal_words = 0
        self._extremes: dict[Setting, tuple[Estimate, Estimate] | None] = {}
        self.degenerate: set[Setting] = set()
        self._empty_shares: dict[Setting, float] = {}

    def _lacking(self, metric: Metric) -> Set[str]:
        """What it would need to rank the settings."""
        aims_at_reference = not metric.info.better
        return (metric.requires | ({"reference"} if aims_at_reference else set())) - self._available

    def _checked_lead(self, typed: str) -> str:
        key = metric_key(typed, self.metrics)
        if key in self.metrics and not self._lacking(self.metrics[key]):
            return key
        cause = f"It needs {REQUIREMENTS[min(self._lacking(self.metrics[key]))]}. " if key in self.metrics else ""
        usable = ", ".join(key for key, metric in self.metrics.items() if not self._lacking(metric))
        raise InputError(f"The metric {key!r} cannot give the verdict. {cause}These can: {usable}.")

    def measure(self) -> None:
        study = self.study
        reference = SampleSet(study.reference, study.prompts)
        sets = [
            SampleSet(setting, study.prompts, reference if study.reference.samples else None)
            for setting in self.settings
        ]
        written = [samples for samples in (reference, *sets) if samples.samples]
        if written:
            self.equal_words = equal_word_count(written)
            equal_seeds = min(len(samples.samples[0]) for samples in sets if samples.samples)
            for samples in written:
                samples.equal_words = self.equal_words
                samples.equal_seeds = equal_seeds
        if any(sample.failure for samples in written for seeds in samples.samples for sample in seeds):
            self._available.add("failures")
        del written
        finder = DefectFinder(study.prompts, reference if study.reference.samples else None, sets)

        is_task = self.lead is not None and self.metrics[self.lead].info.group == "task"
        self._measure(reference)
        while sets:  # each takes its counts of n-grams with it
            samples = sets.pop(0)
            setting = samples.setting
            self._measure(samples)
            if samples.samples:
                self.warnings[setting], is_degenerate = finder.examine(samples, is_task)
                if is_degenerate:
                    self.degenerate.add(setting)
                self._empty_shares[setting] = float(samples.is_empty.mean())
            if samples.samples and self.lead and (extremes := self.metrics[self.lead].extremes):
                self._extremes[setting] = extremes(samples)

    def _measure(self, samples: SampleSet) -> None:
        setting = samples.setting
        has = {
            "samples": setting.samples,
            "seeds": setting.samples and setting.samples[0][1:],
            "next_tokens": setting.tokens,
        }
        available = self._available - {requirement for requirement, is_there in has.items() if not is_there}
        available -= set(setting.unreadable_by)
        is_reference = setting is self.study.reference
        self.estimates[setting] = {
            key: metric.compute(samples)
            for key, metric in self.metrics.items()
            if metric.requires <= available and (metric.for_reference or not is_reference)
        }

    def candidates(self, key: str, settings: Sequence[Setting]) -> tuple[MetricInfo, dict[str, Candidate]]:
        """Where neither more nor less is better, they compete by their distance from the references."""
        metric = self.metrics[key]
        info = metric.info
        estimates = {setting: self.estimates[setting].get(key) for setting in settings}
        if info.group == "referee" and sum(map(bool, estimates.values())) < 2:
            estimates = dict.fromkeys(estimates)  # no reply was read, and the baseline's half says nothing
        if not info.better:
            aim = self.estimates[self.study.reference].get(key)
            estimates = {setting: estimate and aim and estimate.minus(aim) for setting, estimate in estimates.items()}
            info = info.model_copy(update={"better": -1, "scale": "absolute"})
        if not self.is_about_samples(key):
            return info, {setting.name: Candidate(estimate) for setting, estimate in estimates.items()}
        margin = _EMPTY_MARGIN_IF_CHARGED if metric.charges_empty else _EMPTY_MARGIN
        limit = min(min(self._empty_shares.values()) + margin, 1)

        def is_barred(setting: Setting) -> bool:
            is_unreadable = not metric.requires.isdisjoint(setting.unreadable_by)
            return is_unreadable or setting in self.degenerate or self._empty_shares[setting] >= limit

        return info, {
            setting.name: Candidate(estimate, is_barred(setting), self._extremes.get(setting))
            for setting, estimate in estimates.items()
        }

    def is_about_samples(self, key: str) -> bool:
        """Or else the metric is of the running text alone."""
        return not (self.study.config.running_text and self.metrics[key].info.is_next_token)
