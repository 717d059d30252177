"""A Result as the JSON that the manual documents for each command."""

from typing import Any

from sparsetext.common.results import RESULT_FORMAT
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.result import Difference, Ratings, Result, SampleRecord, Score, SettingResult, Verdict

Json = dict[str, Any]
STUDY_FORMAT = 4  # of a study's result, samples and prompts
SHOWN_SAMPLES = 3
_SHOWN_EXAMPLES = 20


def as_json(result: Result) -> Json:
    view = {"study": _study, "evaluate": _evaluation, "tune": _tuning, "compare": _comparison}[result.kind]
    version = STUDY_FORMAT if result.kind == "study" else RESULT_FORMAT
    stored = {"format": version, "kind": result.kind, **view(result), "versions": result.versions}
    if budget := result.equal_budget:
        stored["equal_budget"] = verdict_json(budget.verdict) | budget.model_dump(exclude={"verdict"})
    if curves := result.equal_diversity:
        families = [
            each.model_dump(exclude={"score"}) | each.score.model_dump(exclude={"difference"})
            for each in curves.families
        ]
        compared = {"diversity": curves.diversity, "range": curves.range, "families": families}
        stored["equal_diversity"] = verdict_json(curves.verdict) | compared
    if result.verdict:
        stored |= verdict_json(result.verdict)
        # A reader finds the other metrics in the manual.
        unlisted = {key: info for key, info in result.metrics.items() if key not in all_metrics()}
        stored["figures"] = {key: info.model_dump() for key, info in unlisted.items()}
    return stored


def sample_json(sample: SampleRecord) -> Json:
    return {name: value for name, value in vars(sample).items() if name in sample.model_fields_set}


def ratings_json(ratings: Ratings) -> Json:
    rows = [row.model_dump(exclude={"scores"}, exclude_defaults=True) | _scores(row.scores) for row in ratings.rows]
    for row in rows:
        row["intervals"] = {key: bounds for key, bounds in row["intervals"].items() if bounds}
    return ratings.model_dump() | {"rows": rows}


def _study(result: Result) -> Json:
    generation = result.generation
    assert generation
    stored = {
        "settings": result.config,
        "defaults": result.defaults,
        "revisions": result.revisions,
        "baseline": result.baseline,
        "comparisons": result.comparisons,
        **generation.model_dump(
            include={"data_hash", "prompts", "available_prompts", "distinct_words", "temperatures"}
        ),
        **generation.model_dump(include={key for key in ("check", "referee") if getattr(generation, key)}),
        "true": _study_row(result.reference) if result.reference else None,
        "rows": [_study_row(setting) for setting in result.settings],
    }
    if result.dtypes:
        stored["dtypes"] = result.dtypes
    if result.timing:
        stored["timing"] = {name: time.model_dump() for name, time in result.timing.items()}
    if result.ratings:
        stored["ratings"] = ratings_json(result.ratings)
    return stored


def _study_row(setting: SettingResult) -> Json:
    row = setting.model_dump(include={"name", "seeds", "system", "decoder", "family", "rule", "temperature"})
    row |= setting.model_dump(include={"model", "engine", "url", "server", "sent"}, exclude_none=True)
    row |= _scores(setting.scores)
    if setting.tokens:
        row["epsilon"] = setting.tokens.epsilon
    if setting.referee:
        row["referee"] = setting.referee.model_dump()
    return row


def _scored_text(result: Result) -> Json:
    assert result.blocks
    return {"data": result.data, **result.blocks.model_dump(exclude={"epsilon"})}


def _next_tokens(result: Result) -> Json:
    assert result.reference
    stored = _scored_text(result) | {
        "model": result.settings[0].model,
        "baseline": result.baseline,
        "interval_method": result.method,
        "decoders": [_token_row(result, setting) for setting in result.settings],
        "human": _token_row(result, result.reference),
    }
    if result.sweep:
        stored["sweep"] = [_token_row(result, setting) for setting in result.sweep]
    return stored


def _token_row(result: Result, setting: SettingResult) -> Json:
    assert setting.tokens
    row = setting.model_dump(include={"decoder", "family"}, exclude_none=True)
    row |= _scores({key: score for key, score in setting.scores.items() if result.metrics[key].is_next_token})
    row |= setting.tokens.model_dump(exclude_unset=True)
    if result.tuning and setting.decoder and setting.seeds:
        row["text"] = {"family": setting.family, **_text_row(result, setting)}
    return row


def _text_row(result: Result, setting: SettingResult) -> Json:
    return _scores({key: score for key, score in setting.scores.items() if not result.metrics[key].is_next_token})


def _samples_of(result: Result, setting: SettingResult, count: int) -> list[SampleRecord]:
    """Those of the first seed."""
    return [sample for sample in result.samples if sample.decoder == setting.decoder and sample.seed == 0][:count]


def _evaluation(result: Result) -> Json:
    assert result.blocks and result.reference
    stored = _next_tokens(result) | {"epsilon": result.blocks.epsilon}
    if not result.generation or not result.text_verdict:
        return stored
    shown = _samples_of(result, result.settings[0], SHOWN_SAMPLES)
    decoders = []
    for setting in result.settings:
        samples = _samples_of(result, setting, SHOWN_SAMPLES)
        tokens = [[token.model_dump(mode="json") for token in sample.shown_tokens] for sample in samples]
        decoders.append({"decoder": setting.decoder, **_text_row(result, setting), "samples": tokens})
    stored["generated"] = {
        "kind": "replies" if result.generation.are_replies else "continuations",
        "count": result.generation.prompts,
        "max_new_tokens": result.generation.max_new_tokens,
        "seed": result.generation.seed,
        "prompts": [sample.prompt for sample in shown],
        "human": _text_row(result, result.reference) | {"texts": [sample.reference or "" for sample in shown]},
        "decoders": decoders,
        "figures": {},
        **verdict_json(result.text_verdict),
    }
    return stored


def _tuning(result: Result) -> Json:
    assert result.tuning and result.reference
    stored = _next_tokens(result) | result.tuning.model_dump()
    if not result.generation:
        return stored
    written = [setting for setting in result.sweep if setting.seeds]
    examples = [
        samples[0].model_dump(include={"id", "prompt"})
        | {"reference": samples[0].reference or "", "texts": {sample.decoder: sample.text for sample in samples}}
        for samples in zip(*(_samples_of(result, best, _SHOWN_EXAMPLES) for best in result.settings), strict=True)
    ]
    stored["text"] = {
        **result.generation.model_dump(
            include={"prompts", "available_prompts", "order", "max_new_tokens", "seed", "judge", "encoder"}
        ),
        "true": _text_row(result, result.reference) if result.reference.seeds else {},
        "samples": {s.decoder: [sample.text for sample in _samples_of(result, s, SHOWN_SAMPLES)] for s in written},
        "examples": examples,
    }
    return stored


def _comparison(result: Result) -> Json:
    assert result.disagreement
    models = [setting.model_dump(include={"model", "decoder"}) for setting in result.settings]
    return {**_scored_text(result), "models": models, **result.disagreement.model_dump(mode="json")}


def _scores(scores: dict[str, Score]) -> Json:
    row: Json = {key: score.value for key, score in scores.items()}
    row["intervals"] = {key: score.interval for key, score in scores.items()}
    if differences := {key: _difference(score.difference) for key, score in scores.items() if score.difference}:
        row["differences"] = differences
    if "correct" in scores:
        by_k = {key.removeprefix("pass_at_"): scores[key].value for key in scores if key.startswith("pass_at_")}
        row["pass_at"] = {"1": row["correct"]} | {k: share for k, share in by_k.items() if share is not None}
    return row


def _difference(difference: Difference) -> Json:
    return difference.model_dump() | {"significant_corrected": difference.significant}


def verdict_json(verdict: Verdict) -> Json:
    stored: Json = {
        "leader": None,
        "level_with_leader": [],
        "warnings": [each.model_dump() for each in verdict.warnings],
    }
    if verdict.lead is None:
        return stored
    level = verdict.not_significantly_worse
    standings: Json = {
        "leader": verdict.best,
        "level_with_leader": level,
        "leader_tests": {name: _difference(test) for name, test in verdict.tests.items()},
        "prompts_needed": verdict.tests[level[0]].prompts_needed if level else None,
    }
    if verdict.is_withheld:
        standings = {"leader_tests": {}, "prompts_needed": None, "provisional": standings}
    return stored | {"lead": verdict.lead, "barred": verdict.barred, **standings}
