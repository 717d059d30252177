"""The one bench for text, behind `study`, `tune` and `evaluate`: write, score, summarise."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sparsetext.answers import Check
from sparsetext.common.errors import InputError
from sparsetext.common.results import Difference, Doubt, TextFigures, Verdict
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.mauve_score import Featuriser
from sparsetext.evaluation.referee import Referee
from sparsetext.evaluation.rows import Job, Row, Writer
from sparsetext.evaluation.summary import block_estimates
from sparsetext.metrics.accuracy import pass_sizes
from sparsetext.metrics.catalogue import REAL_TEXT, WRITTEN_TEXT, Metric, described, pass_figure
from sparsetext.metrics.defects import Inspector
from sparsetext.metrics.jackknife import RISK
from sparsetext.metrics.reported import Estimates, difference, with_intervals
from sparsetext.metrics.text import without_colours
from sparsetext.metrics.text_figures import equal_word_count
from sparsetext.metrics.texts import Written
from sparsetext.metrics.verdict import decide, ranked

_LEADS = "correct", "judge_distance", "chrf", "referee_win_rate"  # by default, the first that the rows have
# How much larger than the least a row's share of empty texts may be, if it is to lead: by a figure that gives those its
# worst value, and by one that does not.
_MORE_EMPTY = {True: 0.5, False: 0.05}
_NEEDS = {
    "reference": "prompts with a reference",
    "judge": "a judge",
    "mauve": "a model for MAUVE",
    "check": "a check, with its answers",
    "referee": "a referee",
    "seeds": "two seeds or more",
}


def run_bench(
    job: Job,
    rows: Sequence[Row],
    figures: Mapping[str, Metric] = WRITTEN_TEXT,
    judge: Judge | None = None,
    featuriser: Featuriser | None = None,
    referee: Referee | None = None,
    lead: str | None = None,
) -> "Summary":
    """It takes those of the figures that the job can give. If `lead` is not among them, no work starts."""
    seeds = max(len(job.seeds) if row.writer else len(row.texts[0]) for row in rows)
    has = {"reference": job.true, "judge": judge, "mauve": featuriser, "check": job.check, "referee": referee}
    lacks = {need for need, there in (has | {"seeds": seeds > 1}).items() if not there}
    figures = {**figures, **{f"pass_at_{k}": pass_figure(k) for k in pass_sizes(seeds)[1:]}}
    if lead:
        _check_lead(lead, figures, lacks)
    by_writer = defaultdict[Writer, list[Row]](list)
    for row in rows:
        if row.writer:
            by_writer[row.writer].append(row)
    for writer, own in by_writer.items():
        writer.write(job, own)
    if job.check:
        _check_answers(job, job.check, rows)
    if judge:
        judge.score(job, [job.true, *rows] if job.true else rows)
    if featuriser:
        featuriser.score(job, rows)
    if referee:
        referee.score(job, rows)
    return Summary(job, rows, {key: f for key, f in figures.items() if not lacks & set(f.needs) - {"seeds"}})


def _check_lead(lead: str, figures: Mapping[str, Metric], lacks: set[str]) -> None:
    def missing(figure: Metric) -> set[str]:
        return lacks & {*figure.needs, *(() if figure.better else ["reference"])}

    if lead not in figures or missing(figures[lead]):
        cause = f"It needs {_NEEDS[min(missing(figures[lead]))]}. " if lead in figures else ""
        usable = ", ".join(key for key, figure in figures.items() if not missing(figure))
        raise InputError(f"The figure {lead!r} cannot give the verdict. {cause}These can: {usable}.")


def _check_answers(job: Job, check: Check, rows: Sequence[Row]) -> None:
    """Equal texts of a prompt are checked once."""
    for at, case in enumerate(job.cases):
        samples, record = [each for row in rows for each in row.texts[at]], case.question.record
        texts = dict.fromkeys(each.text for each in samples)
        verdicts = {text: check.grade(without_colours(text), case.answers, record, finished=True) for text in texts}
        for each in samples:
            each.checked = verdicts[each.text]


class Summary:
    """Every row's figures and defects. Only one row's words are held at a time, beside the true text's."""

    def __init__(self, job: Job, rows: Sequence[Row], figures: Mapping[str, Metric]) -> None:
        self.job, self.rows, self.figures = job, rows, {**figures, **REAL_TEXT}
        self.equal_words = equal_word_count([row.texts for row in (job.true, *rows) if row])
        questions, counts = [c.question for c in job.cases], (self.equal_words, min(len(r.texts[0]) for r in rows))
        self.estimates: dict[Row, Estimates] = {}
        self._doubts, self._empty = dict[Row, list[Doubt]](), dict[Row, float]()
        true = Written(job.true.texts, questions, None, *counts) if job.true else None
        if job.true and true:
            self.estimates[job.true] = _computed({k: f for k, f in figures.items() if f.of_true_text}, true)
        inspector = Inspector(questions, true)
        for row in rows:
            written = Written(row.texts, questions, true, *counts, row.mauve)
            self.estimates[row] = _computed(figures, written) | (block_estimates(row.scores) if row.scores else {})
            self._doubts[row], self._empty[row] = inspector.doubts(row.name, written), float(written.empty.mean())

    def entries(self, row: Row) -> TextFigures:
        """Its figures and their intervals, as a result has them."""
        values: Any = {**row.about, **with_intervals(self.figures, self.estimates[row])}
        found: TextFigures = values
        if "correct" in found:
            more = {key.removeprefix("pass_at_"): values[key] for key in values if key.startswith("pass_at_")}
            found["pass_at"] = {"1": found["correct"], **{k: share for k, share in more.items() if share is not None}}
        return found

    def differences(self, baseline: Row) -> dict[Row, dict[str, Difference]]:
        """Of the other rows' figures from its own. They share the risk."""
        pairs = [
            (row, key, one, other)
            for row in self.rows
            for key, one in self.estimates[row].items()
            if row is not baseline and one and (other := self.estimates[baseline].get(key))
            if key not in REAL_TEXT or row.tokenisation == baseline.tokenisation
        ]
        found = defaultdict[Row, dict[str, Difference]](dict)
        for row, key, one, other in pairs:
            found[row][key] = difference(self.figures[key], one, other, RISK / len(pairs))
        return dict(found)

    def ranking(self, lead: str) -> list[Row]:
        by_name = {row.name: row for row in self.rows}
        return [by_name[name] for name in ranked(*self.aims(lead, self.rows), self.barred(lead))]

    def verdict(self, lead: str | None = None, among: Sequence[Row] | None = None) -> Verdict:
        """Rows that were chosen from `among` more are tested as if all took part."""
        rows = self.rows if among is None else among
        doubts = [doubt for row in rows for doubt in self._doubts[row]]
        verdict: Verdict = {"leader": None, "level_with_leader": [], "warnings": []}
        if lead := lead or next((key for key in (*_LEADS, *described(self.figures)) if key in self.figures), None):
            verdict = decide(lead, *self.aims(lead, rows), len(self.job.cases), self.barred(lead), len(self.rows))
        if lead in ("chrf", "f1") and "judge_nll" not in self.figures:
            message = "Overlap with the references rewards safe text. A judge would catch more of what is wrong."
            doubts.append({"kind": "no_judge", "row": None, "message": message})
        return {**verdict, "warnings": verdict["warnings"] + doubts, "figures": described(self.figures)}

    def aims(self, lead: str, rows: Sequence[Row]) -> tuple[Metric, Estimates]:
        """Where neither more nor less is better, the aim is the true text's value."""
        figure, own = self.figures[lead], {row.name: self.estimates[row].get(lead) for row in rows}
        if "referee" in figure.needs and sum(map(bool, own.values())) < 2:
            return figure, dict.fromkeys(own)  # no reply was read, and the baseline's half says nothing
        if figure.better:
            return figure, own
        true = self.estimates[self.job.true].get(lead) if self.job.true else None
        gaps = {name: found and true and found.minus(true) for name, found in own.items()}
        return figure._replace(better=-1, scale="size"), gaps

    def barred(self, lead: str) -> set[str]:
        """The rows whose empty texts keep them from leading."""
        most = min(min(self._empty.values()) + _MORE_EMPTY[self.figures[lead].charges_empty], 1)
        return {row.name for row, share in self._empty.items() if share >= most}


def _computed(figures: Mapping[str, Metric], written: Written) -> Estimates:
    seeds = len(written.texts[0])
    return {
        key: f.compute(written) for key, f in figures.items() if f.compute and (seeds > 1 or "seeds" not in f.needs)
    }
