"""Every stored format of a result or a cache, brought up to date. No other code asks which format a file has."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from sparsetext.common.cache import CACHE, digest
from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT
from sparsetext.studies import result as parts
from sparsetext.studies.metrics.other import CONVERSATION_LENGTH, RATED
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.prompts.prompt import content_hash
from sparsetext.studies.result import REFERENCE, Caveat, LeaderTest, MetricInfo, Result, Score, SettingResult, Verdict
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.statistics.estimates import ALPHA
from sparsetext.studies.statistics.verdict import equal_support_group, is_equal_support
from sparsetext.studies.views import STUDY_FORMAT, Json

if TYPE_CHECKING:  # these load PyTorch, which a page of saved results does without
    from sparsetext.studies.context import Study
    from sparsetext.studies.scorers.judge import JudgeScorer

KINDS = "evaluate", "tune", "compare", "self-play", "study"
_FIRST_DEFAULTS: dict[str, JsonValue] = {"prompts": 64, "order": "file", "max_new_tokens": 60}  # up to format 2
_NO_JUDGES: dict[str, JsonValue] = {"judge": "none", "encoder": "none"}  # up to format 3
_UNTESTED = "The release that made this result tested settings only against the baseline. Run it again to test all."


def read_results(stored: Sequence[Json], where: str) -> list[Result]:
    """The JSON of self-play has an object for each decoder, and those of one run make one Result."""
    results = []
    plays = defaultdict(list)
    for each in stored:
        newest = STUDY_FORMAT if each["kind"] == "study" else RESULT_FORMAT
        if each.get("format") not in range(1, newest + 1):
            raise InputError(f"{where} has a format that this sparsetext does not know. Upgrade sparsetext.")
    try:
        for each in stored:
            if each["kind"] == "self-play":
                plays[each["model"], each["data"], str(each["human"])].append(each)
            else:
                results.append({"study": _study, "compare": _comparison}.get(each["kind"], _next_tokens)(each))
        return results + [_self_play(play) for play in plays.values()]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"{where} is incomplete or edited ({problem}). Save the result again.") from error


def folder_defaults(folder: Path, stored: Result | None) -> dict[str, JsonValue]:
    """A folder keeps the defaults that it was started with, and so its prompts and samples."""
    if stored:
        return stored.defaults
    return _FIRST_DEFAULTS | _NO_JUDGES if any((folder / CACHE).glob("1-*.json")) else {}


class EarlierCache:
    """Up to format 2, the cache had a file for each shard of a setting's samples. Those files stay as they are."""

    def __init__(self, study: "Study") -> None:
        self.study = study
        self.shards = {}
        for path in (study.folder / CACHE).glob("1-*.json") if study.folder else ():
            with suppress(ValueError):  # a power cut can leave an empty file
                self.shards[path.stem.removeprefix("1-")] = json.loads(path.read_bytes())
        study.cache.values = self.shards | study.cache.values  # MAUVE and the servers' fields have the keys they had

    def adopt(self, settings: Sequence[Setting], judge: "JudgeScorer | None") -> None:
        """Put their samples, and the judge's scores, under today's keys."""
        from sparsetext.studies.providers.base import Request
        from sparsetext.studies.writing import cache_entry, sample_key

        study = self.study
        entries: dict[str, object] = {}
        for places, seeds, cap in self._layouts() if self.shards else ():
            for setting in study.reference, *settings:
                samples = setting.samples[places.start : places.stop] or self._samples(setting, places, seeds, cap)
                for place, written in zip(places, [] if setting.samples else samples, strict=False):
                    for seed, sample in enumerate(written):
                        request = Request(setting, study.prompts[place], seed, cap, study.stops, is_coupled=False)
                        entries[sample_key(study.cache, request)] = cache_entry(request, sample)
                if judge and len(samples) == len(places):
                    entries |= self._judged(judge, places, samples)
        study.cache.put({key: value for key, value in entries.items() if key not in study.cache.values})

    def _layouts(self) -> Iterator[tuple[range, int, int]]:
        """Each shard's prompts, seeds and cap, by the keys of the last run and by today's."""
        today = dict(self.study.config, prompts=len(self.study.prompts))
        last: Json = self.study.stored.config if self.study.stored else {}
        for keys in today, today | last:
            count = min(keys["prompts"], today["prompts"]) if isinstance(keys["prompts"], int) else today["prompts"]
            size = max(8 * (keys["batch_size"] or 16) // keys["seeds"], 1)
            for start in range(0, count, size):
                yield range(start, min(start + size, count)), keys["seeds"], keys["max_new_tokens"]

    def _samples(self, setting: Setting, places: range, seeds: int, cap: int) -> list[list[Sample]]:
        limits = seeds, cap, self.study.config.stop
        data = content_hash([self.study.prompts[place] for place in places])
        info = setting.info
        if not info.url:
            shard = self.shards.get(digest("texts", setting.identity, limits, data), ())
            return [[Sample(text, ended, log_probs=rest[0]) for text, ended, *rest in written] for written in shard]
        # A server that is now known to be another kind was sent too little, and one with other weights starts anew.
        same = info.model_dump(include={"url", "model", "decoder", "server"}).items()
        asked = [each["sent"] for each in self.shards.values() if isinstance(each, dict) and same <= each.items()]
        if not asked or setting.identity != [info.url, info.model, 0, info.sent]:
            return []
        key = digest("served", (info.url, info.model, *limits), asked[0], data)
        replies = [[self.shards.get(digest(key, at, seed)) for seed in range(seeds)] for at in range(len(places))]
        shard = self.shards.get(key) or [takewhile(bool, unfinished) for unfinished in replies]
        return [[Sample(text, ended) for text, ended in written] for written in shard]

    def _judged(self, judge: "JudgeScorer", places: range, samples: list[list[Sample]]) -> dict[str, object]:
        texts = [
            [judge.as_read(place, each) for each in written] for place, written in zip(places, samples, strict=True)
        ]
        data = content_hash([judge.prompts[place] for place in places])
        shard = self.shards.get(digest("judge", judge.model.revision, data, texts), ())
        return {
            judge.key(place, text): nats
            for place, its_texts, scores in zip(places, texts, shard, strict=False)
            for text, nats in zip(its_texts, scores, strict=True)
        }


def _metrics(stored: Json) -> dict[str, MetricInfo]:
    metrics = {key: metric.info for key, metric in all_metrics().items()}
    for key, described in stored.get("figures", {}).items():
        group = {"group": "task", "scale": "share"} if key.startswith("pass_at_") else {}
        metrics[key] = MetricInfo(**group | described)
    return metrics


def _scores(row: Json, metrics: dict[str, MetricInfo], confidence: float = 1 - ALPHA) -> dict[str, Score]:
    scores = {key: Score(value=row[key], interval=row.get("intervals", {}).get(key)) for key in metrics if key in row}
    for key, difference in row.get("differences", {}).items():
        scores[key].difference = parts.Difference(**_tested({"confidence": confidence} | difference))
    return scores


def _tested(difference: Json) -> Json:
    return difference | {"significant": difference.get("significant_corrected", difference["significant"])}


def _verdict(stored: Json) -> Verdict:
    standings = stored.get("provisional", stored)
    return Verdict(
        lead=stored.get("lead"),
        best=standings["leader"],
        is_withheld="provisional" in stored,
        tests={name: LeaderTest(**_tested(test)) for name, test in standings.get("leader_tests", {}).items()},
        barred=stored.get("barred", []),
        warnings=stored.get("warnings", []),
    )


def _verdict_from_baseline(result: Result, key: str, settings: Sequence[SettingResult]) -> Verdict:
    """The first releases stored no verdict. This is what their differences from the baseline can tell."""
    scores = {setting.name: setting.scores[key] for setting in settings if setting.value(key) is not None}
    ranking = sorted(scores, key=lambda name: -result.metrics[key].better * (scores[name].value or 0))
    verdict = Verdict(lead=key, best=next(iter(ranking), None))
    gaps = {name: gap for name in ranking if (gap := scores[name].difference) and gap.interval}
    if verdict.best == result.baseline:
        verdict.tests = {name: LeaderTest(**gap.model_dump()) for name, gap in gaps.items()}
    elif verdict.best in gaps and result.baseline in scores:
        gap = gaps[verdict.best]
        swapped = {"difference": -(gap.difference or 0), "interval": [-bound for bound in reversed(gap.interval or ())]}
        verdict.tests = {result.baseline: LeaderTest.model_validate(gap.model_dump() | swapped)}
    if gaps and len(verdict.tests) < len(ranking) - 1:
        verdict.warnings.append(Caveat(kind="untested", message=_UNTESTED))
    return verdict


def _completed(result: Result, stored: Json, metrics: dict[str, MetricInfo]) -> Result:
    everyone = [*result.settings, *result.sweep, *filter(None, [result.reference])]
    result.metrics = {key: info for key, info in metrics.items() if any(key in each.scores for each in everyone)}
    result.comparisons = sum(bool(score.difference) for each in result.settings for score in each.scores.values())
    result.versions = stored.get("versions", {})
    result.baseline = stored.get("baseline")
    if "leader" in stored:
        result.verdict = _verdict(stored)
    if budget := stored.get("equal_budget"):
        result.equal_budget = parts.EqualBudget(**budget, verdict=_verdict(budget))
    if curves := stored.get("equal_diversity"):
        families = [parts.CurveFamily(**family, score=Score(**family)) for family in curves["families"]]
        result.equal_diversity = parts.EqualDiversity(**curves | {"families": families}, verdict=_verdict(curves))
    return result


def _study(stored: Json) -> Result:
    metrics = _metrics(stored)
    config = stored["settings"]
    confidence = 1 - ALPHA / max(stored["comparisons"], 1)

    def setting(row: Json) -> SettingResult:
        scores = _scores(row, metrics, confidence)
        if stored["format"] == 1:
            scores = {f"equal_{key}" if key.startswith("distinct_") else key: score for key, score in scores.items()}
        tokens = parts.TokenDetails(epsilon=row["epsilon"]) if "epsilon" in row else None
        return SettingResult.model_validate(row | {"scores": scores, "tokens": tokens})

    asked = {key: value for key, value in config.items() if value is not None and key not in ("check", "referee")}
    defaults = stored["defaults"] if stored["format"] > 2 else _FIRST_DEFAULTS
    result = Result(
        kind="study",
        data=config["data"],
        settings=[setting(row) for row in stored["rows"]],
        reference=setting(stored["true"]) if stored["true"] else None,
        generation=parts.Generation(**asked | stored),
        config=config,
        defaults=defaults if stored["format"] > 3 else defaults | _NO_JUDGES,
        revisions=stored["revisions"],
        dtypes=stored.get("dtypes", {}),
        timing=stored.get("timing", {}),
    )
    if ratings := stored.get("ratings"):
        rows = [parts.RatedSetting(**row, scores=_scores(row, RATED)) for row in ratings["rows"]]
        result.ratings = parts.Ratings(**ratings | {"rows": rows})
    _completed(result, stored, metrics)
    if result.verdict is None:
        result.verdict = _verdict_from_baseline(result, "judge_gap" if config["judge"] else "chrf", result.settings)
    return result


def _next_tokens(stored: Json) -> Result:
    """Of `evaluate` and `tune`."""
    metrics = _metrics(stored)

    def setting(row: Json) -> SettingResult:
        name = row.get("decoder", REFERENCE)
        return SettingResult(
            name=name,
            system=name,
            decoder=row.get("decoder"),
            family=row.get("family"),
            model=stored["model"] if "decoder" in row else None,
            seeds=int("text" in row),
            scores=_scores(row, metrics) | _scores(row.get("text", {}), metrics),
            tokens=parts.TokenDetails(**row),
        )

    result = Result(
        kind=stored["kind"],
        data=stored["data"],
        settings=[setting(row) for row in stored["decoders"]],
        sweep=[setting(row) for row in stored.get("sweep", ())],
        reference=setting(stored["human"]),
        blocks=parts.Blocks(**stored),
        tuning=parts.Tuning(**stored) if stored["kind"] == "tune" else None,
        method=stored.get("interval_method", "bootstrap"),
    )
    if generated := stored.get("generated"):
        _add_continuations(result, generated, metrics)
    if text := stored.get("text"):
        _add_tuned_texts(result, text, metrics)
    _completed(result, stored, metrics)

    if result.tuning and (target := result.tuning.match_support) and "unmatched" not in stored:
        supports = {each.name: each.value("support_mean") or 1 for each in result.settings}
        result.tuning.unmatched = [name for name in supports if not is_equal_support(supports[name], target)]
    if result.verdict is None and result.tuning:
        matched = [each for each in result.settings if each.name not in result.tuning.unmatched]
        result.verdict = _verdict_from_baseline(result, result.tuning.metric, matched)
    elif result.verdict is None:
        group = equal_support_group(result.settings, stored["baseline"])
        comparable = [each for each in result.settings if each.name in group]
        result.verdict = _verdict_from_baseline(result, "epsilon_perplexity", comparable) if len(group) > 1 else None
    return result


def _add_continuations(result: Result, generated: Json, metrics: dict[str, MetricInfo]) -> None:
    assert result.reference
    are_replies = generated["kind"] == "replies"
    result.generation = parts.Generation(**generated | {"prompts": generated["count"]}, are_replies=are_replies)
    result.text_verdict = _verdict(generated) if "leader" in generated else Verdict()
    rows = [*generated["decoders"], generated["human"]]
    for setting, row in zip([*result.settings, result.reference], rows, strict=True):
        setting.seeds = 1
        setting.scores |= _scores(row, metrics)
        shown = zip(
            generated.get("prompts", ()), generated["human"].get("texts", ()), row.get("samples", ()), strict=False
        )
        for number, (prompt, reference, tokens) in enumerate(shown):
            text = "".join(token["text"] for token in tokens)
            sample = _sample(setting, {"id": number, "prompt": prompt, "reference": reference}, text)
            sample.shown_tokens = [parts.ShownToken(**token) for token in tokens]
            result.samples.append(sample)


def _add_tuned_texts(result: Result, text: Json, metrics: dict[str, MetricInfo]) -> None:
    assert result.reference
    result.generation = parts.Generation.model_validate(text | {"examples": None})  # not worked examples
    result.reference.seeds = int(bool(text["true"]))
    result.reference.scores |= _scores(text["true"], metrics)
    for setting in result.settings:
        result.samples += [_sample(setting, each, each["texts"][setting.name]) for each in text.get("examples", ())]
        if "examples" not in text:  # 875cdeb kept a few texts, without their prompts
            for number, written in enumerate(text["samples"][setting.name], 1):
                result.samples.append(_sample(setting, {"id": number, "prompt": [], "reference": ""}, written))


def _sample(setting: SettingResult, example: Json, text: str) -> parts.SampleRecord:
    return parts.SampleRecord(**example, system=setting.system, decoder=setting.decoder, seed=0, text=text, ended=None)


def _comparison(stored: Json) -> Result:
    return Result(
        kind="compare",
        data=stored["data"],
        settings=[SettingResult.of_decoder(each["model"], each["decoder"], each["model"]) for each in stored["models"]],
        blocks=parts.Blocks(**stored),
        disagreement=parts.Disagreement(**stored),
        versions=stored.get("versions", {}),
    )


def _self_play(plays: Sequence[Json]) -> Result:
    first = plays[0]
    metrics = {"mean_length": CONVERSATION_LENGTH} | _metrics(first)
    result = Result(
        kind="self-play",
        data=first["data"],
        settings=[SettingResult.of_decoder(play["decoder"], play["decoder"], play["model"]) for play in plays],
        reference=SettingResult(name=REFERENCE, system=REFERENCE, scores=_scores(first["human"], metrics)),
        generation=parts.Generation(**first, prompts=len(first["conversations"]), are_replies=True),
    )
    for setting, play in zip(result.settings, plays, strict=True):
        setting.scores = _scores(play, metrics)
        result.conversations[setting.name] = parts.Conversations(**play, utterances=play["conversations"])
    return _completed(result, first, metrics)
