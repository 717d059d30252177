"""The best setting of each decoder family, freely or at one mean support."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.results import DecoderRow, Doubt, TextTuning, Tuning
from sparsetext.common.settings import takes
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Case, Picking, pick_cases
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.reading import ReadOptions
from sparsetext.data.task import Task, read_task
from sparsetext.decoding.decoders import Decoder, sparse_value
from sparsetext.decoding.families import FAMILIES
from sparsetext.evaluation import matching
from sparsetext.evaluation.bench import Summary, run_bench
from sparsetext.evaluation.equal_budget import equal_budget
from sparsetext.evaluation.evaluate import describe_run
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.mauve_score import Featuriser, check_mauve
from sparsetext.evaluation.rows import Job, Row
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.settings import TuneSettings
from sparsetext.evaluation.summary import human_row, summarise, token_estimate
from sparsetext.evaluation.sweeps import Sweep, check_families, equal_settings
from sparsetext.evaluation.writing import ModelWriter
from sparsetext.generation.streaming import check_stops
from sparsetext.metrics.catalogue import REAL_TEXT, STUDIED, WRITTEN_TEXT, Metric
from sparsetext.metrics.own import OwnFunction, is_own, own_figures
from sparsetext.metrics.verdict import decide
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.saved_decoder import check_can_save, save_decoder

_PROMPTS, _NEW_TOKENS, _SCORED_TOKENS = 32, 60, 4096
_TEXT_FAMILIES = "min-p", "top-p"
_SAMPLES, _EXAMPLES = 3, 20


@takes(TuneSettings)
def tune(model: ModelLike, data: DataLike, settings: TuneSettings) -> Tuning:
    """Sweep every family in one pass. `decoders` holds each family's best row, best first, and `sweep` all rows.

    Built-in families get eight settings each, unless `alphas` gives entmax more. With `match_support`, a few more
    passes bring each family to within 1% of that mean support. Tune on validation text, and report on other text.

    A figure of generated text, such as "judge_distance" or "chrf", chooses by what each setting writes after `prompts`
    prompts of the data. So does a function from a text and its prompt's record to a number, of which more is better.
    "correct" chooses by a task's accuracy, for which `template`, `check` and their like are as a study's keys.
    `save` makes the winner the default decoder of the model's folder.
    """
    (key, figure), sweeps = _figure_of(settings.metric), check_families(settings.families)
    by_text, match_support, mauve = settings.by_text, settings.match_support, settings.mauve
    alphas, max_tokens = settings.alphas or (), settings.max_tokens
    task, stops = read_task(settings, Path(), settings.encoding), check_stops(settings.stop)
    _check_needs(key, figure, task, settings)
    if settings.save and any(sweep.family.is_custom for sweep in sweeps):
        raise InputError("A checkpoint cannot name a sampler of your own, as it would load code. Drop --save.")
    ranks.join()
    reading = settings.reading(held_out=True)
    corpus = scored = Corpus(data, task.reading(reading) if by_text else reading)
    source = LanguageModel(model, settings.device)
    if settings.save:
        check_can_save(source.folder, source.name)
    if by_text:
        writer = ModelWriter(source)
        sizes, seed = (settings.prompts or _PROMPTS, settings.max_new_tokens or _NEW_TOKENS), settings.seed or 0
        picking = Picking(*sizes, chat=settings.chat, task=task)
        seeds = range(seed, seed + (2 if "seeds" in figure.needs else 1))
        job = Job(pick_cases(corpus, picking), seeds, picking.max_new_tokens, stops, check=task.check)
        if not job.true and ("reference" in figure.needs or not figure.better or mauve):
            raise InputError(f"{'mauve' if mauve else key} compares with true texts, and {corpus.name} has none.")
        if task.template or task.check or not job.true:
            scored = Corpus(list(map(_as_text, job.cases)), ReadOptions(held_out=True))
        for case in job.cases:
            writer.prompt(case)
        the_judge = Judge(LanguageModel(settings.judge, settings.device)) if settings.judge else None
        # Each setting costs a round of generation.
        native = source.native.name if source.native else "floormax"
        sweeps = sweeps if settings.families else check_families([native, *_TEXT_FAMILIES])
        alphas, max_tokens = alphas or [sparse_value(FAMILIES["entmax"], source.native)], max_tokens or _SCORED_TOKENS
    if match_support is not None:
        sweeps = [sweep for sweep in sweeps if not sweep.family.has_fixed_support]
        if not sweeps or not 1 <= match_support <= source.vocabulary:
            raise InputError(f"Matching needs a family that truncates, and a support from 1 to {source.vocabulary}.")
    blocks = source.prepare(scored, settings.block_size, max_tokens)
    passes: list[Scores] = []
    rows: dict[Decoder, DecoderRow] = {}

    def measure(decoders: list[Decoder]) -> None:
        passes.append(score(source.model, blocks, decoders, settings.batch_size))
        rows.update(zip(decoders, summarise(passes[-1]), strict=True))

    swept = equal_settings(sweeps, source.native, alphas)
    measure(_all_of(swept))
    candidates, unmatched = swept, list[Sweep]()
    if match_support:
        candidates, unmatched = matching.match_support(swept, rows, match_support, source.native, measure)
    tried = _all_of(candidates)
    for sweep, own in swept.items():
        for decoder in own:
            rows[decoder]["family"] = sweep.name
    if by_text:
        written = {each: Row(each.spec, writer, each, about={"family": rows[each]["family"]}) for each in tried}
        featuriser = Featuriser(mauve, source.device) if mauve else None
        summary = run_bench(job, [*written.values()], WRITTEN_TEXT | {key: figure}, the_judge, featuriser)
        order = [row.decoder for row in summary.ranking(key)]
        for decoder in tried:
            rows[decoder]["text"] = summary.entries(written[decoder])
    else:
        order = [*sorted(tried, key=lambda decoder: _badness(rows[decoder], key))]
    winners = {min(own, key=order.index): sweep for sweep, own in candidates.items()}
    best = sorted(winners, key=lambda decoder: (winners[decoder] in unmatched, order.index(decoder)))
    rivals, scores = [decoder for decoder in best if winners[decoder] not in unmatched], Scores.select(passes, best)
    if by_text:
        verdict = summary.verdict(key, [written[decoder] for decoder in rivals])
    else:
        estimates = {decoder.spec: token_estimate(scores, best.index(decoder), key) for decoder in rivals}
        verdict = decide(key, figure, estimates, len(blocks), tried=len(tried), unit="blocks")
    counts = {sweep.name: len(own) for sweep, own in candidates.items()}
    verdict["warnings"] += _unequal_budget(counts)
    result: Tuning = {
        **describe_run("tune", blocks),
        "data": corpus.name,
        "model": source.name,
        "metric": key,
        "match_support": match_support,
        "unmatched": [decoder.spec for decoder in best[len(rivals) :]],
        "settings_tried": counts,
        "baseline": best[0].spec,
        **verdict,
        "decoders": [row | rows[decoder] for decoder, row in zip(best, summarise(scores, baseline=0), strict=True)],
        "human": human_row(scores),
        "sweep": list(rows.values()),
    }
    if by_text:
        result["text"] = _about_text(summary, [written[decoder] for decoder in best], the_judge)
        matched = {sweep.name: [written[d] for d in own] for sweep, own in candidates.items() if sweep not in unmatched}
        if budget := equal_budget(summary, key, matched):
            result["equal_budget"] = budget
    if settings.save and source.folder and ranks.rank() == 0:
        save_decoder(source, best[0].spec, blocks)
    return result


def _figure_of(metric: str | OwnFunction) -> tuple[str, Metric]:
    if is_own(metric):
        return own_figures([metric], Path()).popitem()
    return str(metric), STUDIED[str(metric)]


def _check_needs(key: str, figure: Metric, task: Task, settings: TuneSettings) -> None:
    if "check" in figure.needs and not task.check:
        raise InputError(f"{key} needs --check, such as number, and the field of the right --answer.")
    if "referee" in figure.needs:
        raise InputError("Only a study has a referee. List the settings to try as its systems' decoders.")
    if "judge" in figure.needs and settings.judge is None:
        raise InputError(f"{key} needs --judge, a larger model, such as openai-community/gpt2-medium for English.")
    if "mauve" in figure.needs and settings.mauve is None:
        raise InputError("mauve needs --mauve-model, such as openai-community/gpt2-large.")
    if settings.mauve:
        check_mauve(settings.prompts or _PROMPTS, settings.mauve, count_flag="--prompts")
    if settings.judge is not None and key != "judge_distance":
        logger.warning("With a judge, try --metric judge_distance: loops and nonsense cannot cancel in it.")


def _as_text(case: Case) -> dict[str, Any]:
    """The next-token figures are of the true text or, where there is none, of the prompt itself."""
    prompt = case.question.prompt
    if not case.reference:
        return {"text": prompt}
    if isinstance(case.prompt, str):
        return {"prompt": prompt, "completion": case.following(case.reference, case.is_raw)}
    return {"prompt": case.shown_prompt, "completion": case.reference}


def _unequal_budget(counts: Mapping[str, int]) -> list[Doubt]:
    if len(set(counts.values())) < 2:
        return []
    listed = ", ".join(f"{name} {count}" for name, count in counts.items())
    message = f"The families did not get the same number of settings ({listed}), and one with more may lead by luck."
    logger.warning(message)
    return [{"kind": "unequal_budget", "row": None, "message": message}]


def _all_of(settings: Mapping[Sweep, list[Decoder]]) -> list[Decoder]:
    return list(dict.fromkeys(decoder for own in settings.values() for decoder in own))


def _badness(row: Mapping[str, Any], key: str) -> float:
    return float("inf" if row[key] is None else -REAL_TEXT[key].better * row[key])


def _about_text(summary: Summary, best: Sequence[Row], judge: Judge | None) -> TextTuning:
    job = summary.job
    return {
        "prompts": len(job.cases),
        "max_new_tokens": job.max_new_tokens,
        "seed": job.seeds.start,
        "judge": judge.source.name if judge else None,
        "true": summary.entries(job.true) if job.true else {},
        "samples": {row.name: [own[0].text for own in row.texts[:_SAMPLES]] for row in summary.rows},
        "examples": [
            {
                "id": case.id,
                "prompt": case.shown_prompt,
                "reference": case.reference,
                "texts": {row.name: row.texts[at][0].text for row in best},
            }
            for at, case in enumerate(job.cases[:_EXAMPLES])
        ],
    }
