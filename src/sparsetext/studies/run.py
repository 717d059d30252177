"""Systems × prompts × seeds, to one comparison."""

import platform
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sparsetext.common import ranks
from sparsetext.common.errors import InputError
from sparsetext.common.study_results import Study
from sparsetext.common.terminal import logger
from sparsetext.data.cases import Picking, pick_cases
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import ReadOptions
from sparsetext.evaluation.case_reader import CaseReader
from sparsetext.evaluation.mauve_score import check_mauve
from sparsetext.metrics.text_figures import Text, equal_word_count
from sparsetext.models.store import Store
from sparsetext.studies.comparison import compare, samples_of
from sparsetext.studies.entrants import Entrant, Models, find_baseline, find_entrants
from sparsetext.studies.folder import PROMPTS, SAMPLES, STUDY_FORMAT, write_lines
from sparsetext.studies.plan import TRUE_TEXT, Plan
from sparsetext.studies.work import Work

_PACKAGES = "sparsetext", "torch", "transformers", "tokenizers", "numpy", "numba", "sacrebleu"


def run_study(plan: Plan, folder: Path) -> Study:
    """It writes the prompts and the samples, and returns the result."""
    corpus = Corpus(plan.sources(), ReadOptions(plan.encoding, plan.text_column, plan.split, held_out=True))
    cases = pick_cases(corpus, Picking(plan.prompts, plan.max_new_tokens, plan.prefix_words, plan.chat))
    if len(cases) < plan.prompts:
        logger.warning("%s has only %d of the %d prompts.", corpus.name, len(cases), plan.prompts)
    models = Models(plan)
    entrants = find_entrants(plan, models, cases)
    baseline, judge = find_baseline(plan, entrants), models.open(plan.judge) if plan.judge else None
    if judge:
        reader = CaseReader(judge.source)
        for case in cases:
            reader.reference(case)  # its chat template may refuse one
        if any(entrant.model is judge for entrant in entrants):
            logger.warning("The judge is one of the systems' models, and will favour that one's texts.")
    if plan.mauve:
        if len(cases) < 2:
            raise InputError("MAUVE needs many prompts, ideally 1000 or more.")
        check_mauve(len(cases), plan.located(plan.mauve), "the `mauve` model")
    featuriser = models.open(plan.mauve) if plan.mauve else None

    true = Entrant(TRUE_TEXT, name=TRUE_TEXT, texts=[[Text(case.reference, case.is_whole)] for case in cases])
    work = Work(plan, cases, Store(folder))
    for model in models.values():
        if own := [entrant for entrant in entrants if entrant.model is model]:
            work.write(model, own)
            work.score(model, own)
            model.source.unload()
    if judge:
        work.judge(judge, [true, *entrants])
        judge.source.unload()
    if featuriser:
        work.mauve(featuriser, entrants)

    distinct_words = equal_word_count(true.texts, [entrant.texts for entrant in entrants])
    (true_row, *rows), comparisons = compare(true, entrants, baseline, distinct_words, bool(featuriser))
    if ranks.rank() == 0:
        write_lines(folder / PROMPTS, ({"id": c.id, "prompt": c.shown_prompt, "reference": c.reference} for c in cases))
        write_lines(folder / SAMPLES, (sample for entrant in entrants for sample in samples_of(entrant, cases)))
    return {
        "format": STUDY_FORMAT,
        "kind": "study",
        "settings": _settings(plan, corpus, entrants),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
        "revisions": {model.name: model.revision for model in models.values()},
        "data_hash": work.data_hash,
        "prompts": len(cases),
        "distinct_words": distinct_words,
        "baseline": baseline.name,
        "comparisons": comparisons,
        "true": true_row,
        "rows": rows,
    }


def _settings(plan: Plan, corpus: Corpus, entrants: list[Entrant]) -> dict[str, Any]:
    """Those left to their defaults too. Paths stay as they were typed."""
    systems = {
        name: {setting.name: getattr(system, setting.name) for setting in fields(system)}
        | {"decoder": [e.decoder.spec for e in entrants if e.system == name and e.decoder]}
        for name, system in plan.systems.items()
    }
    typed = plan.data if isinstance(plan.data, list) else [plan.data]
    data = ", ".join(map(str, typed)) if all(isinstance(item, str | Path) for item in typed) else corpus.name
    return {s.name: getattr(plan, s.name) for s in fields(plan) if s.init} | {"data": data, "systems": systems}
