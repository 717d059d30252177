"""Systems × prompts × seeds, to one comparison."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.cache import FolderStore, digest
from sparsetext.common.study_results import Study, StudyRow
from sparsetext.common.terminal import logger
from sparsetext.common.versions import versions
from sparsetext.data.cases import Case, Picking, pick_cases
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import ReadOptions
from sparsetext.data.task import read_task
from sparsetext.evaluation.bench import run_bench
from sparsetext.evaluation.equal_budget import equal_budget, families_of
from sparsetext.studies.scorers.judge import Judge
from sparsetext.evaluation.mauve_score import Featuriser, check_mauve
from sparsetext.studies.scorers.referee import Referee
from sparsetext.evaluation.rows import TRUE_TEXT, Job, Row, content_hash
from sparsetext.evaluation.writing import ModelWriter
from sparsetext.metrics.catalogue import WRITTEN_TEXT, figure_key
from sparsetext.metrics.own import own_figures
from sparsetext.studies.statistics.perplexity import surprisals
from sparsetext.studies.folder import PROMPTS, SAMPLES, STUDY_FORMAT, write_lines
from sparsetext.studies.plan import Plan
from sparsetext.studies.systems import Model, Models, about, find_baseline, find_rows

_OWN_JUDGE = "The judge is one of the systems' models, and will favour that one's texts."


def run_study(plan: Plan, folder: Path) -> Study:
    """It writes the prompts and the samples, and returns the result."""
    task, figures = read_task(plan, plan.home, plan.encoding), WRITTEN_TEXT | own_figures(plan.figures, plan.home)
    options = task.reading(ReadOptions(plan.encoding, plan.text_column, plan.split, held_out=True))
    corpus = Corpus(plan.sources(), options)
    cases = pick_cases(corpus, Picking(plan.prompts, plan.max_new_tokens, plan.prefix_words, plan.chat, task))
    if len(cases) < plan.prompts:
        logger.warning("%s has only %d of the %d prompts.", corpus.name, len(cases), plan.prompts)
    models = Models(plan, FolderStore(folder))
    rows = find_rows(plan, models, cases)
    baseline = find_baseline(plan, rows)
    judge, featuriser = _judge(plan, models, cases), _featuriser(plan, models, cases)
    referee = _referee(plan, models, cases, rows, baseline)
    if is_own_judge := judge and any(isinstance(r.writer, Model) and r.writer.source is judge.source for r in rows):
        logger.warning(_OWN_JUDGE)

    job = Job(cases, range(plan.seeds), plan.max_new_tokens, plan.stop, plan.batch_size, models.store, task.check)
    lead = plan.lead and figure_key(plan.lead, figures)
    summary = run_bench(job, rows, figures, judge, featuriser, referee, lead)
    differences, verdict = summary.differences(baseline), summary.verdict(lead)
    if is_own_judge:
        verdict["warnings"].append({"kind": "judge_is_a_system", "row": None, "message": _OWN_JUDGE})
    if ranks.rank() == 0:
        write_lines(folder / PROMPTS, map(_prompt, cases))
        write_lines(folder / SAMPLES, (sample for row in rows for sample in _samples(row, cases)))

    def entries(row: Row) -> StudyRow:
        found: StudyRow = {"name": row.name, "seeds": len(row.texts[0]), **summary.entries(row)}
        if row.scores:
            found["epsilon"] = row.scores["epsilon"]
        if row in differences:
            found["differences"] = differences[row]
        if referee and row is baseline:
            found["intervals"]["referee_win_rate"] = None
        elif referee and row is not job.true:
            found["referee"], found["intervals"]["referee_win_rate"] = referee.summary(row)
        return found

    if job.true:
        job.true.about = about(TRUE_TEXT)
    answers = [case.answers for case in cases if case.answers]
    result: Study = {
        "format": STUDY_FORMAT,
        "kind": "study",
        **verdict,
        "settings": _settings(plan, corpus, rows),
        "versions": versions(),
        "revisions": {model.name: model.revision for model in models.values()},
        "data_hash": digest(content_hash(cases), answers) if answers else content_hash(cases),
        "prompts": len(cases),
        "distinct_words": summary.equal_words,
        "baseline": baseline.name,
        "comparisons": sum(map(len, differences.values())),
        "temperatures": sorted({each for system in plan.systems.values() for each in system.temperature or ()}),
        "true": entries(job.true) if job.true else None,
        "rows": list(map(entries, rows)),
    }
    if "lead" in verdict and (budget := equal_budget(summary, verdict["lead"], families_of(rows))):
        result["equal_budget"] = budget
    if task.check:
        result["check"] = task.check.name
    if referee:
        result["referee"] = {"model": plan.referee.model, "url": plan.referee.url, "question": referee.question}
    return result


def _judge(plan: Plan, models: Models, cases: Sequence[Case]) -> Judge | None:
    if not plan.judge:
        return None
    model = models.open(plan.judge)
    for case in cases:
        model.reader.reference(case)  # its chat template may refuse one
    return Judge(model.source, plan.batch_size, model.revision)


def _featuriser(plan: Plan, models: Models, cases: Sequence[Case]) -> Featuriser | None:
    if not plan.mauve:
        return None
    if not cases[0].references:
        raise InputError("MAUVE compares with true texts, and these prompts have none. Drop `mauve`.")
    check_mauve(len(cases), plan.located(plan.mauve), "the `mauve` model", "`prompts`")
    model = models.open(plan.mauve)
    return Featuriser(model.source.name, model.source.device, model.revision)


def _referee(plan: Plan, models: Models, cases: Sequence[Case], rows: Sequence[Row], baseline: Row) -> Referee | None:
    if not (settings := plan.referee):
        return None
    if len(rows) < 2:
        raise InputError("A `referee` compares systems with the baseline, and the study has only one. Add another.")
    referee = Referee(asker := Row("The referee"), settings.question, settings.max_new_tokens, baseline)
    requests = list(map(referee.request, cases))
    try:
        if settings.url is not None:
            asker.writer = served = models.served(settings)
            asker.about = served.about("greedy", requests, models.store)
        else:
            model = models.open(settings.model)
            asker.writer, asker.decoder = ModelWriter(model.source, model.revision), model.source.decoder("greedy")
            for request in requests:
                model.prompt(request)
    except InputError as error:
        raise InputError(f"The referee: {error}") from error
    return referee


def _prompt(case: Case) -> dict[str, Any]:
    return {"id": case.id, "prompt": case.shown_prompt, "reference": case.reference or None}


def _samples(row: Row, cases: Sequence[Case]) -> Iterator[dict[str, Any]]:
    """Each is a StudySample, with its notes."""
    for at, case in enumerate(cases):
        for seed, each in enumerate(row.texts[at]):
            sample = {
                "system": row.about["system"],
                "decoder": row.about["decoder"],
                **_prompt(case),
                "seed": seed,
                "text": each.text,
                "ended": each.ended,
            }
            if checked := each.checked:
                sample |= {"answer": checked.answer or None, "correct": checked.correct, "right_answers": case.answers}
            if each.nats is not None:
                sample |= {"judge_nats": each.nats, "judge_bytes": each.judged_bytes}
            if isinstance(row.writer, Model) and (scores := row.scores):
                drawn = surprisals(np.exp(each.log_probs), scores["epsilon"], row.writer.source.vocabulary)
                true = scores["block_sums"]["epsilon_perplexity"][at]
                sample |= {"log_prob": -float(drawn.sum()), "reference_log_prob": true and -true}
            yield sample | each.notes


def _settings(plan: Plan, corpus: Corpus, rows: list[Row]) -> dict[str, Any]:
    """Those left to their defaults too. Paths stay as they were typed, and a function is its name."""
    systems = {
        name: {setting.name: getattr(system, setting.name) for setting in fields(system)}
        | {"decoder": [row.about["decoder"] for row in rows if row.about["system"] == name and row.about["decoder"]]}
        for name, system in plan.systems.items()
    }
    typed = plan.data if isinstance(plan.data, list) else [plan.data]
    data = ", ".join(map(str, typed)) if all(isinstance(item, str | Path) for item in typed) else corpus.name
    given = {s.name: getattr(plan, s.name) for s in fields(plan) if s.init}
    given |= {"data": data, "systems": systems, "referee": plan.referee and asdict(plan.referee)}
    stored: dict[str, Any] = json.loads(json.dumps(given, default=lambda value: getattr(value, "__name__", str(value))))
    return stored
