"""From a study's measurements to its Result: scores, differences from the baseline, and verdicts."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import JsonValue

from sparsetext.common.cache import digest
from sparsetext.common.results import versions
from sparsetext.common.terminal import logger
from sparsetext.studies import result as parts
from sparsetext.studies.config import RefereeConfig
from sparsetext.studies.context import Study
from sparsetext.studies.measuring import Measurements
from sparsetext.studies.metrics.cost import setting_time
from sparsetext.studies.prompts.prompt import content_hash
from sparsetext.studies.result import Caveat, Result, SampleRecord, SettingResult, Verdict
from sparsetext.studies.samples import Setting
from sparsetext.studies.statistics.budget import equal_budget
from sparsetext.studies.statistics.equal_diversity import CurvePoint, equal_diversity
from sparsetext.studies.statistics.estimates import ALPHA
from sparsetext.studies.statistics.perplexity import surprisals
from sparsetext.studies.statistics.verdict import (
    decide,
    difference,
    equal_support_group,
    lead_difference,
    ranked,
    score,
)


class Summary:
    def __init__(self, measured: Measurements, baseline: Setting) -> None:
        self.measured = measured
        self.study = measured.study
        self.competing = [setting for setting in measured.settings if setting.competes]
        self.shown = self._best_of_each_system() if self.study.config.kind == "tune" else self.competing
        self.baseline = self.shown[0] if self.study.config.kind == "tune" else baseline
        self._tested_among: dict[str, int] = {}  # by each metric that decides a verdict, the number of settings

    def result(self) -> Result:
        study = self.study
        measured = self.measured
        config = study.config
        for setting, estimates in measured.estimates.items():
            setting.info.scores = {key: score(measured.metrics[key].info, each) for key, each in estimates.items()}
            setting.info.seeds = len(setting.samples[0]) if setting.samples else 0
            setting.info.tokens = setting.tokens.details if setting.tokens else None
        keys = {key for estimates in measured.estimates.values() for key in estimates}
        result = Result(
            kind=config.kind,
            data=", ".join(config.data_files()) or study.corpus.name,
            settings=[setting.info for setting in self.shown],
            sweep=[setting.info for setting in measured.settings if config.kind == "tune" or not setting.competes],
            reference=study.reference.info if study.reference.info.scores else None,
            baseline=self.baseline.name,
            metrics={key: metric.info for key, metric in measured.metrics.items() if key in keys},
            blocks=parts.Blocks.of(study.blocks, config.running_text.epsilon) if config.running_text else None,
            generation=_generation(study, measured.equal_words) if study.prompts else None,
            samples=[record for setting in self.competing for record in _sample_records(study, setting)],
            versions=versions(),
        )
        if config.kind == "evaluate":
            result.verdict = self._verdict_at_equal_support()
            result.text_verdict = self._verdict(measured.lead, self.shown) if study.prompts else None
        else:
            matched = [setting for setting in self.shown if not setting.is_unmatched]
            result.verdict = self._verdict(measured.lead, matched, tried=len(self.competing))
            result.equal_budget = self._equal_budget()
        if config.kind == "tune":
            self._add_tuning(result)
        if config.kind == "study":
            result.equal_diversity = self._equal_diversity()
            result.config = _stored_config(study, result)
            result.revisions = {model.name: model.revision for model in study.models.values()} | study.other_revisions
            result.dtypes = {model.name: model.source.dtype for model in study.models.values()}
            result.timing = dict(self._timing())
        result.comparisons = self._add_differences()
        return result

    def _timing(self) -> Iterator[tuple[str, parts.DecoderTime]]:
        for setting in self.competing:
            times = [sample.decoder_time for seeds in setting.samples for sample in seeds if sample.decoder_time]
            if time := setting_time(times):
                yield setting.name, time

    def _best_of_each_system(self) -> list[Setting]:
        by_name = {setting.name: setting for setting in self.competing}
        best: dict[str, Setting] = {}
        for name in ranked(*self.measured.candidates(str(self.measured.lead), self.competing)):
            best.setdefault(by_name[name].info.system, by_name[name])
        return sorted(best.values(), key=lambda setting: setting.is_unmatched)

    def _verdict(self, lead: str | None, settings: Sequence[Setting], tried: int = 0) -> Verdict:
        measured = self.measured
        if lead and measured.metrics[lead].info.better:
            self._tested_among[lead] = max(len(settings), tried)
        if lead and not measured.is_about_samples(lead):
            return decide(lead, *measured.candidates(lead, settings), len(self.study.blocks), tried, unit="blocks")
        prompts = len(self.study.prompts)
        verdict = decide(lead, *measured.candidates(lead, settings), prompts, tried) if lead else Verdict()
        verdict.warnings += self.study.warnings
        verdict.warnings += [warning for setting in settings for warning in measured.warnings[setting]]
        verdict.warnings += self._warnings_about_the_judge(lead)
        verdict.warnings += self._notes_on_unscored(settings)
        return verdict

    def _notes_on_unscored(self, settings: Sequence[Setting]) -> Iterator[Caveat]:
        for setting in settings if self.study.reference.samples else ():
            if setting.why_unscored:
                message = f"{setting.name} has no next-token metrics, as its decoder {setting.why_unscored}."
                yield Caveat(kind="no_next_tokens", message=message)

    def _warnings_about_the_judge(self, lead: str | None) -> Iterator[Caveat]:
        judge = self.study.config.judge
        if not judge and not self.study.warnings and lead in ("chrf", "f1"):
            message = "Overlap with the references rewards safe text. A judge would catch more of what is wrong."
            yield Caveat(kind="no_judge", message=message)
        if judge and any(s.decoder and s.info.model == self.study.open_model(judge).name for s in self.competing):
            message = "The judge is one of the systems' models, and will favour that one's texts."
            yield Caveat(kind="judge_is_a_system", message=message)

    def _verdict_at_equal_support(self) -> Verdict | None:
        names = equal_support_group([setting.info for setting in self.shown], self.baseline.name)
        group = [setting for setting in self.shown if setting.name in names]
        return self._verdict("epsilon_perplexity", group) if len(group) > 1 else None

    def _equal_budget(self) -> parts.EqualBudget | None:
        lead = self.measured.lead
        if not lead or not self.measured.is_about_samples(lead):
            return None
        families = _families([setting for setting in self.competing if not setting.is_unmatched])
        return equal_budget(lead, *self.measured.candidates(lead, self.competing), families, len(self.study.prompts))

    def _equal_diversity(self) -> parts.EqualDiversity | None:
        """Diversity is that of one prompt's samples or, with one seed, that across the prompts."""
        if self.measured.lead != "quality":
            return None
        has_seeds = all(setting.info.seeds > 1 for setting in self.competing)
        key = "seed_overlap" if has_seeds else "self_bleu"
        metric, candidates = self.measured.candidates("quality", self.competing)
        points = {}
        for setting in self.competing:
            quality, is_barred, _ = candidates[setting.name]
            diversity = self.measured.estimates[setting].get(key)
            if quality and diversity and diversity.interval() and not is_barred:
                points[setting.name] = CurvePoint(setting.name, diversity, quality)
        families = {
            name: [points[member.name] for member in members if member.name in points]
            for name, members in _families(self.competing).items()
        }
        has_curve = any(len(members) > 1 for members in families.values())
        return equal_diversity("quality", metric, key, families, len(self.study.prompts)) if has_curve else None

    def _add_tuning(self, result: Result) -> None:
        assert result.verdict
        tried = Counter(setting.info.system for setting in self.competing)
        result.tuning = parts.Tuning(
            metric=str(self.measured.lead),
            match_support=self.study.config.match_support,
            unmatched=[setting.name for setting in self.shown if setting.is_unmatched],
            settings_tried=dict(tried),
        )
        # A family's best is chosen among those that may lead, so say which were passed over.
        _, candidates = self.measured.candidates(str(self.measured.lead), self.competing)
        for setting in self.competing:
            if setting not in self.shown and candidates[setting.name].is_barred:
                result.verdict.warnings += self.measured.warnings[setting]
        if len(set(tried.values())) > 1:
            listed = ", ".join(f"{name} {count}" for name, count in tried.items())
            message = (
                f"The families did not get the same number of settings ({listed}). One with more may lead by luck."
            )
            logger.warning("%s", message)
            result.verdict.warnings.append(Caveat(kind="unequal_budget", message=message))

    def _add_differences(self) -> int:
        """A metric that decides has the verdict's own test, so that no difference has two intervals."""
        baseline = self.measured.estimates[self.baseline]
        pairs = []
        for setting in self.shown:
            is_paired_by_token = _tokenization(setting) == _tokenization(self.baseline)
            for key, estimate in self.measured.estimates[setting].items():
                is_paired = is_paired_by_token or not self.measured.metrics[key].info.is_next_token
                if setting is not self.baseline and is_paired and estimate and (other := baseline.get(key)):
                    pairs.append((setting.info.scores[key], key, estimate, other))
        for its_score, key, estimate, other in pairs:
            info = self.measured.metrics[key].info
            if key in self._tested_among:
                its_score.difference = lead_difference(info, estimate, other, self._tested_among[key])
            else:
                its_score.difference = difference(info, estimate, other, ALPHA / len(pairs))
        return len(pairs)


def _tokenization(setting: Setting) -> str | None:
    return setting.tokens.tokenization if setting.tokens else None


def _families(settings: Sequence[Setting]) -> dict[str, list[SettingResult]]:
    """One model's settings with one family of decoders, in whichever systems they stand. Given texts stand alone."""
    groups = defaultdict(list)
    for setting in settings:
        groups[setting.source or setting.name, setting.info.family].append(setting.info)
    system_sizes = Counter(setting.info.system for setting in settings)
    groups_of_family = Counter(family for _, family in groups)

    def name(members: list[SettingResult]) -> str:
        system, family = members[0].system, members[0].family
        if system_sizes[system] == len(members) and all(member.system == system for member in members):
            return system
        is_unique = groups_of_family[family] == 1 and family not in system_sizes.keys() - {system}
        return str(family) if is_unique else f"{system}, {family}"

    return {name(members): members for members in groups.values()}


def _as_json(value: object) -> JsonValue:
    """Paths stay as they were typed, and a function is its name."""
    return json.loads(json.dumps(value, default=lambda each: getattr(each, "__name__", str(each))))


def _generation(study: Study, equal_words: int) -> parts.Generation:
    config = study.config
    first = study.prompts[0]
    keys = [prompt.keys for prompt in study.prompts if prompt.keys]
    temperatures = [getattr(system, "temperature", None) or () for system in config.systems.values()]
    referee = config.referee and parts.RefereeInfo.model_validate(_referee_keys(config.referee))
    return parts.Generation(
        **config.model_dump(include={"order", "seeds", "max_new_tokens", "shots", "chat", "dtype", "encoder", "mauve"}),
        prompts=len(study.prompts),
        available_prompts=study.available_prompts,
        are_replies=first.tokens.is_reply if first.tokens else first.is_chat,
        seed=config.first_seed,
        stop=study.stops,
        template=_as_json(config.template),
        examples=_as_json(config.examples),
        check=study.task.check.name if study.task.check else None,
        judge=study.open_model(config.judge).name if config.judge else None,
        referee=referee,
        temperatures=sorted(set().union(*temperatures)),
        distinct_words=equal_words,
        data_hash=digest(content_hash(study.prompts), keys) if keys else content_hash(study.prompts),
    )


def _stored_config(study: Study, result: Result) -> dict[str, JsonValue]:
    """With the keys that were left to their defaults, and the decoders as they were resolved."""
    config = study.config
    stored = {key: value for key, value in config if not type(config).model_fields[key].exclude}
    stored["data"] = result.data
    stored["systems"] = {
        name: dict(system, decoder=[each.decoder for each in result.settings if each.system == name and each.decoder])
        for name, system in config.systems.items()
    }
    stored["referee"] = config.referee and _referee_keys(config.referee)
    return {key: _as_json(value) for key, value in stored.items()}


def _referee_keys(referee: RefereeConfig) -> JsonValue:
    return _as_json(dict(referee.system, question=referee.question, max_new_tokens=referee.max_new_tokens))


def _sample_records(study: Study, setting: Setting) -> Iterator[SampleRecord]:
    info = setting.info
    tokens = None if study.config.running_text else setting.tokens
    for place, (prompt, seeds) in enumerate(zip(study.prompts, setting.samples, strict=True)):
        for seed, sample in enumerate(seeds):
            record = SampleRecord(
                system=info.system,
                decoder=info.decoder,
                id=prompt.id,
                prompt=prompt.shown,
                reference=prompt.reference or None,
                seed=seed,
                text=sample.text,
                ended=sample.ended,
            )
            if sample.failure:
                record.failure = sample.failure
            if sample.grade:
                record.answer = sample.grade.answer or None
                record.correct = sample.grade.correct
                record.right_answers = list(prompt.keys)
            if sample.judge_nats is not None:
                record.judge_nats = sample.judge_nats
                record.judge_bytes = sample.judge_bytes
            if sample.quality is not None:
                record.coherence = sample.coherence
                record.quality = sample.quality
            if tokens:
                drawn = surprisals(np.exp(sample.log_probs), tokens.details.epsilon or 0, tokens.vocabulary)
                record.log_prob = -float(drawn.sum())
                record.reference_log_prob = -float(tokens.sums["epsilon_perplexity"][place])
            if info.referee:
                record.referee_outcome = sample.referee_outcome
            if sample.referee_replies:
                record.referee_replies = list(sample.referee_replies)
            if sample.shown_tokens:
                record.shown_tokens = list(sample.shown_tokens)
            yield record
