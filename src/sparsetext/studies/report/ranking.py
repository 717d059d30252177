"""A verdict as a page opens with it: in words, as a table and as a plot."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sparsetext.common.results import Difference, Interval, LeaderTest, Verdict
from sparsetext.metrics.catalogue import Metric
from sparsetext.studies.report.content import Bar, Bars, Report, Scale
from sparsetext.studies.report.entries import Entry
from sparsetext.studies.report.tables import INTERVALS, Cell, Row, Table, difference_cell, figure_cell, held_by, is_told
from sparsetext.studies.report.wording import listed

TESTED_BY_PROMPT, TESTED_BY_BLOCK = (
    "The test is paired by prompt, and corrected for the number of pairs of rows.",
    "The test is paired by block.",
)
_UNFOLDED, _PLOTTED = 8, 15
_FAR = 8  # a row this many times as far from the first as all before it would squeeze them into one spot
_LEADS, _LEVEL, _BEHIND, _BARRED, _UNTESTED = "first", "level", "behind", "barred", "not tested"


def beside_text(lead: str) -> tuple[str, ...]:
    """The figures that help to read a verdict on texts."""
    return ("no_answer", "cut_off") if lead in ("correct", "majority") else ("repetition", "self_bleu")


def badness(entry: Entry, key: str, metric: Metric, true: Entry | None = None) -> float:
    if (value := entry.figures.get(key)) is None:
        return math.inf
    return -metric.better * value if metric.better or not true else abs(value - true.value(key))


def paired_verdict(entries: Sequence[Entry], key: str, metric: Metric, baseline: str | None) -> Verdict:
    """For a result that has no verdict, what its differences from the baseline can tell."""
    known = [entry for entry in entries if entry.figures.get(key) is not None]
    leader = min(known, key=lambda entry: badness(entry, key, metric)).label.name if known else None
    gaps = {entry.label.name: gap for entry in known if (gap := entry.differences.get(key))}
    if leader != baseline:
        is_paired = leader in gaps and any(entry.label.name == baseline for entry in known)
        gaps = {baseline: _reversed(gaps[leader])} if is_paired and leader and baseline else {}
    tests: dict[str, LeaderTest] = {
        name: {**gap, "significant": is_told(gap), "prompts_needed": None}
        for name, gap in gaps.items()
        if gap["interval"]
    }
    level = [name for name, test in tests.items() if not test["significant"]]
    return {"lead": key, "leader": leader, "leader_tests": tests, "level_with_leader": level}


def _reversed(gap: Difference) -> Difference:
    bounds = gap["interval"] and [-bound for bound in reversed(gap["interval"])]
    return {**gap, "difference": gap["difference"] and -gap["difference"], "interval": bounds}


def _near(bars: list[Bar]) -> list[Bar]:
    """Without a few at the end that lie far from all before them."""
    reach = [max(abs(end - bars[0].value) for end in (bar.value, *(bar.interval or ()))) for bar in bars]
    for count in range(max(3, len(bars) * 2 // 3), len(bars)):
        if 0 < _FAR * max(reach[:count]) < abs(bars[count].value - bars[0].value):
            return bars[:count]
    return bars


@dataclass
class Ranking:
    entries: Sequence[Entry]
    figures: Mapping[str, Metric]
    verdict: Verdict
    beside: Sequence[str]  # the figures that help to read the deciding one
    heading: str
    how_tested: str
    how_to_test: str = ""  # the rows that were not
    true: Entry | None = None
    where: str = ""  # the condition under which the rows are compared
    apart: Mapping[str, str] = field(default_factory=dict)  # rows outside the comparison, and why

    @property
    def key(self) -> str:
        return self.verdict["lead"]

    @cached_property
    def leader(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.label.name == self.verdict.get("leader")), None)

    @cached_property
    def ranked(self) -> list[Entry]:
        def place(entry: Entry) -> tuple[bool, bool, bool, float]:
            is_out = entry.label.name in self.apart, self.standing(entry) == _BARRED
            return entry is not self.leader, *is_out, badness(entry, self.key, self.figures[self.key], self.true)

        return sorted(self.entries, key=place)

    @cached_property
    def metric(self) -> Metric:
        """With enough digits to show that a row is behind."""
        metric = self.figures[self.key]
        behind = [self._test(entry)["difference"] or 0 for entry in self._standing_as(_BEHIND)]
        if self.leader and (digits := re.search(r"\.(\d+)", metric.format)):
            best = self.leader.value(self.key)
            for more in range(4):
                wider = metric._replace(format=metric.format.replace(digits[0], f".{int(digits[1]) + more}"))
                if all(
                    wider.show(best + gap) != wider.show(best) and wider.show(abs(gap)) != wider.show(0)
                    for gap in behind
                ):
                    return wider
        return metric

    def standing(self, entry: Entry) -> str:
        name = entry.label.name
        if entry is self.leader:
            return _LEADS
        if name in self.apart:
            return self.apart[name]
        if name in self.verdict.get("barred", ()):
            return _BARRED
        if name in self.verdict.get("level_with_leader", ()):
            return _LEVEL
        return _BEHIND if name in self.verdict.get("leader_tests", {}) else _UNTESTED

    def is_on_top(self, entry: Entry) -> bool:
        return self.standing(entry) in (_LEADS, _LEVEL)

    def open(self, report: Report) -> None:
        report.answer, report.doubts = self.answer(), self.doubts()
        report.table, report.chart = self.table(), self.chart()

    def answer(self) -> list[str]:
        if not self.leader:
            return [f"No {self.heading} can be ranked by {self.metric.label}{self.where}."]
        name, metric = self.leader.label.name, self.metric
        direction = {1: "higher is better", -1: "lower is better", 0: "nearest to the true text is best"}[metric.better]
        figure = f"{metric.label} of {metric.show(self.leader.figures[self.key])}"
        by = f"by {metric.label} ({metric.show(self.leader.figures[self.key])}; {direction}){self.where}"
        level, behind, untested = (self._names(standing) for standing in (_LEVEL, _BEHIND, _UNTESTED))
        if not (level or behind or untested):
            return [f"{name} has {'an' if figure[0] in 'aeiouε' else 'a'} {figure}{self.where}, and no rival."]
        others = (
            listed(behind) if 0 < len(behind) <= 2 else f"{'' if level or untested else 'all '}{len(behind)} others"
        )
        rest = [f"It is level with {listed(level)}."] if level else []
        rest += [f"It is clearly ahead of {others}."] if behind else []
        rest += [f"It was not tested against {listed(untested)}."] if untested else []
        if not (level or untested):
            return [f"{name} leads {by}.", *rest]
        return [f"{name} is first {by}, but {'it is a tie' if level else 'it may be a tie'}.", " ".join(rest)]

    def doubts(self) -> list[str]:
        """Those about the leader, about the whole and about the rows level with the leader come first."""
        places = {entry.label.name: place for place, entry in enumerate(self.ranked)}
        warnings = sorted(self.verdict.get("warnings", ()), key=lambda doubt: places.get(doubt["row"] or "", 0.5))
        return [
            *([self.how_to_test] if self.how_to_test and self._names(_UNTESTED) else []),
            *(w["message"] for w in warnings),
        ]

    def table(self) -> Table:
        beside = held_by(self.entries, self.figures, (key for key in self.beside if key != self.key))

        def row(entry: Entry) -> Row:
            standing = "" if entry is self.true else self.standing(entry)
            lead = figure_cell(self.metric, entry, self.key)._replace(is_bold=standing in (_LEADS, _LEVEL))
            others = (Cell(figure_cell(metric, entry, key).value) for key, metric in beside.items())
            return Row(entry.label, [lead, self._difference(entry)._replace(word=standing), *others])

        reading = (
            "The difference from the first row, with * if it is told from zero. Level means that it is not, which "
            f"is no proof that the two are equal. {self.how_tested}"
        )
        reading += " A row with too many empty texts is barred from leading." * bool(self._names(_BARRED))
        columns = [self.metric, Metric("standing", "", reading), *beside.values()]
        true = [self.true] if self.true and self.true.figures.keys() & {self.key, *beside} else []
        rows, title = map(row, [*self.ranked, *true]), f"Ranked by {self.metric.label}{self.where}"
        note = f"{INTERVALS} Bold marks the first row and those level with it."
        return Table(columns, list(rows), self.heading, "ranking", title, note, _UNFOLDED)

    def chart(self) -> Bars | None:
        ranked = [e for e in self.ranked if e.label.name not in self.apart and e.figures.get(self.key) is not None]
        if not self.leader or len(ranked) < 2:
            return None
        shown, best = ranked[:_PLOTTED], self.leader.value(self.key)
        if self.metric.better and all(self._paired_interval(entry) for entry in shown[1:]):
            intervals = [None, *map(self._paired_interval, shown[1:])]
            reading = "A bar is the interval of a row's difference from the first. Level rows meet the line."
        else:
            intervals = [entry.interval(self.key) for entry in shown]
            reading = "A bar is a row's own 95% interval." if any(intervals) else "There are no intervals."
        names = (
            e.label._replace(name=f"{e.label.name} ({_BARRED})") if self.standing(e) == _BARRED else e.label
            for e in shown
        )
        bars = _near([Bar(*each) for each in zip(names, (e.value(self.key) for e in shown), intervals, strict=True)])
        some = f" These are the first {len(bars)} of {len(ranked)}." if ranked[len(bars) :] else ""
        some += " The next is far off the scale." * (len(bars) < len(shown))
        caption = f"Ranked by {self.metric.label}{self.where}, the best on top.{some} {reading}"
        return Bars("ranking", caption, Scale(self.metric.label, rule=best), bars)

    def _test(self, entry: Entry) -> LeaderTest:
        return self.verdict["leader_tests"][entry.label.name]

    def _standing_as(self, standing: str) -> list[Entry]:
        return [entry for entry in self.ranked if self.standing(entry) == standing]

    def _names(self, standing: str) -> list[str]:
        return [entry.label.name for entry in self._standing_as(standing)]

    def _difference(self, entry: Entry) -> Cell:
        if entry is self.true or not self.leader or self.standing(entry) not in (_LEVEL, _BEHIND):
            return Cell()
        return difference_cell(self.metric, self._test(entry), self.leader.figures[self.key])

    def _paired_interval(self, entry: Entry) -> Interval:
        if not self.leader or self.standing(entry) == _UNTESTED or entry.label.name not in self.verdict["leader_tests"]:
            return None
        bounds = self._test(entry)["interval"]
        return bounds and [self.leader.value(self.key) + bound for bound in bounds]
