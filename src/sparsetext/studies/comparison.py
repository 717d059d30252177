"""From what a study's systems wrote and scored to its rows and samples."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from sparsetext.common.study_results import StudyRow, StudySample
from sparsetext.data.cases import Case
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.metrics.jackknife import RISK, ratio
from sparsetext.metrics.perplexity import surprisals
from sparsetext.metrics.reported import difference, with_intervals
from sparsetext.metrics.text_figures import Estimates, judge_figures, text_figures
from sparsetext.studies.entrants import Entrant


def compare(
    true: Entrant, entrants: Sequence[Entrant], baseline: Entrant, distinct_words: int, with_mauve: bool
) -> tuple[list[StudyRow], int]:
    """The true text's row and then the others, and the number of comparisons, over which the risk is shared."""
    everyone, references = [true, *entrants], [seeds[0].text for seeds in true.texts]
    figures: dict[Entrant, Estimates] = {entrant: {} for entrant in everyone}
    if true.nats:
        figures = dict(
            zip(everyone, judge_figures([e.texts for e in everyone], [e.nats for e in everyone]), strict=True)
        )
    for entrant, own in figures.items():
        own |= text_figures(entrant.texts, None if entrant is true else references, distinct_words)
        own |= {"mauve": entrant.mauve} if with_mauve and entrant is not true else {}
        own |= _token_figures(entrant)
    pairs = [
        (entrant, key, one, other)
        for entrant in entrants
        for key, one in figures[entrant].items()
        if entrant is not baseline and one and (other := figures[baseline].get(key))
        if key not in REAL_TEXT or entrant.tokenisation == baseline.tokenisation
    ]
    rows = {entrant: _row(entrant, own) for entrant, own in figures.items()}
    for entrant, key, one, other in pairs:
        rows[entrant].setdefault("differences", {})[key] = difference(key, one, other, RISK / len(pairs))
    return list(rows.values()), len(pairs)


def samples_of(entrant: Entrant, cases: Sequence[Case]) -> Iterator[StudySample]:
    for at, case in enumerate(cases):
        for seed, (text, ended) in enumerate(entrant.texts[at]):
            sample: StudySample = {
                "system": entrant.system,
                "decoder": entrant.decoder.spec if entrant.decoder else None,
                "id": case.id,
                "seed": seed,
                "prompt": case.shown_prompt,
                "reference": case.reference,
                "text": text,
                "ended": ended,
            }
            if entrant.nats:
                sample["judge_nats"] = entrant.nats[at][seed]
            if entrant.model and (scores := entrant.scores):
                drawn = np.exp(entrant.log_probs[at][seed])
                sample["log_prob"] = -float(surprisals(drawn, scores["epsilon"], entrant.model.source.vocabulary).sum())
                sample["reference_log_prob"] = -scores["block_sums"]["epsilon_perplexity"][at]
            yield sample


def _token_figures(entrant: Entrant) -> Estimates:
    if not entrant.scores:
        return {}
    sums = entrant.scores["block_sums"]
    return {key: ratio(np.array(sums[key], float), np.array(sums["tokens"])) for key in REAL_TEXT}


def _row(entrant: Entrant, figures: Estimates) -> StudyRow:
    about: dict[str, Any] = {"name": entrant.name, "system": entrant.system, "decoder": None, "family": None}
    if entrant.model and entrant.decoder:
        about |= {"decoder": entrant.decoder.spec, "family": entrant.decoder.family.name, "model": entrant.model.name}
    about |= {"epsilon": entrant.scores["epsilon"]} if entrant.scores else {}
    return cast(StudyRow, {**about, "seeds": len(entrant.texts[0]), **with_intervals(figures)})
