"""Systems × prompts × seeds, to one comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from sparsetext.common import ranks
from sparsetext.common.study_results import Study, StudyRow
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Case, Picking, pick_cases
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import ReadOptions
from sparsetext.evaluation.bench import run_bench
from sparsetext.evaluation.evaluate import versions
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.mauve_score import Featuriser, check_mauve
from sparsetext.evaluation.rows import TRUE_TEXT, Job, Row, content_hash
from sparsetext.metrics.perplexity import surprisals
from sparsetext.models.store import FolderStore
from sparsetext.studies.folder import PROMPTS, SAMPLES, STUDY_FORMAT, write_lines
from sparsetext.studies.plan import Plan
from sparsetext.studies.systems import Model, Models, about, find_baseline, find_rows

_OWN_JUDGE = "The judge is one of the systems' models, and will favour that one's texts."


def run_study(plan: Plan, folder: Path) -> Study:
    """It writes the prompts and the samples, and returns the result."""
    corpus = Corpus(plan.sources(), ReadOptions(plan.encoding, plan.text_column, plan.split, held_out=True))
    cases = pick_cases(corpus, Picking(plan.prompts, plan.max_new_tokens, plan.prefix_words, plan.chat))
    if len(cases) < plan.prompts:
        logger.warning("%s has only %d of the %d prompts.", corpus.name, len(cases), plan.prompts)
    models = Models(plan)
    rows = find_rows(plan, models, cases)
    baseline, judge, featuriser = (
        find_baseline(plan, rows),
        _judge(plan, models, cases),
        _featuriser(plan, models, cases),
    )
    if is_own_judge := judge and any(isinstance(r.writer, Model) and r.writer.source is judge.source for r in rows):
        logger.warning(_OWN_JUDGE)

    job = Job(cases, range(plan.seeds), plan.max_new_tokens, plan.stop, plan.batch_size, FolderStore(folder))
    summary = run_bench(job, rows, judge=judge, featuriser=featuriser)
    differences, verdict = summary.differences(baseline), summary.verdict()
    if is_own_judge:
        verdict["warnings"].append({"kind": "judge_is_a_system", "row": None, "message": _OWN_JUDGE})
    if ranks.rank() == 0:
        write_lines(folder / PROMPTS, ({"id": c.id, "prompt": c.shown_prompt, "reference": c.reference} for c in cases))
        write_lines(folder / SAMPLES, (sample for row in rows for sample in _samples(row, cases)))

    def entries(row: Row) -> StudyRow:
        found: StudyRow = {"name": row.name, "seeds": len(row.texts[0]), **summary.entries(row)}
        if row.scores:
            found["epsilon"] = row.scores["epsilon"]
        if row in differences:
            found["differences"] = differences[row]
        return found

    assert job.true
    job.true.about = about(TRUE_TEXT)
    return {
        "format": STUDY_FORMAT,
        "kind": "study",
        **verdict,
        "settings": _settings(plan, corpus, rows),
        "versions": versions(),
        "revisions": {model.name: model.revision for model in models.values()},
        "data_hash": content_hash(cases),
        "prompts": len(cases),
        "distinct_words": summary.equal_words,
        "baseline": baseline.name,
        "comparisons": sum(map(len, differences.values())),
        "true": entries(job.true),
        "rows": list(map(entries, rows)),
    }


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
    check_mauve(len(cases), plan.located(plan.mauve), "the `mauve` model", "`prompts`")
    model = models.open(plan.mauve)
    return Featuriser(model.source.name, model.source.device, model.revision)


def _samples(row: Row, cases: Sequence[Case]) -> Iterator[dict[str, Any]]:
    """Each is a StudySample, with its notes."""
    for at, case in enumerate(cases):
        for seed, each in enumerate(row.texts[at]):
            sample = {
                "system": row.about["system"],
                "decoder": row.about["decoder"],
                "id": case.id,
                "seed": seed,
                "prompt": case.shown_prompt,
                "reference": case.reference,
                "text": each.text,
                "ended": each.ended,
            }
            if each.nats is not None:
                sample |= {"judge_nats": each.nats, "judge_bytes": each.judged_bytes}
            if isinstance(row.writer, Model) and (scores := row.scores):
                drawn = surprisals(np.exp(each.log_probs), scores["epsilon"], row.writer.source.vocabulary)
                true = scores["block_sums"]["epsilon_perplexity"][at]
                sample |= {"log_prob": -float(drawn.sum()), "reference_log_prob": true and -true}
            yield sample | each.notes


def _settings(plan: Plan, corpus: Corpus, rows: list[Row]) -> dict[str, Any]:
    """Those left to their defaults too. Paths stay as they were typed."""
    systems = {
        name: {setting.name: getattr(system, setting.name) for setting in fields(system)}
        | {"decoder": [row.about["decoder"] for row in rows if row.about["system"] == name and row.about["decoder"]]}
        for name, system in plan.systems.items()
    }
    typed = plan.data if isinstance(plan.data, list) else [plan.data]
    data = ", ".join(map(str, typed)) if all(isinstance(item, str | Path) for item in typed) else corpus.name
    return {s.name: getattr(plan, s.name) for s in fields(plan) if s.init} | {"data": data, "systems": systems}
