"""A verdict as a page opens with it: in words, as a table and as a plot."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sparsetext.common.results import Difference, Interval, LeaderTest, Verdict
from sparsetext.metrics.catalogue import Metric
from sparsetext.report.content import Bar, Bars, Scale
from sparsetext.report.tables import Cell, Entry, Row, Table, difference_cell, figure_cell, held_by, is_told
from sparsetext.report.wording import listed

_UNFOLDED, _PLOTTED = 8, 15
TESTED_BY_PROMPT = (
    "It is paired by prompt, and its interval is widened so that those of all pairs of rows hold together at 95%."
)
_LEADS, _LEVEL, _BEHIND, _BARRED, _UNTESTED = "first", "level", "behind", "barred", "not tested"
_STANDING = Metric(
    "standing",
    "",
    "Level means that the paired test cannot tell the row from the first, which is no proof that they are equal.",
)


def badness(entry: Entry, key: str, metric: Metric, true: Entry | None = None) -> float:
    if (value := entry.figures.get(key)) is None:
        return math.inf
    return float(-metric.better * value if metric.better or not true else abs(value - true.figures[key]))


def paired_verdict(entries: Sequence[Entry], key: str, metric: Metric, baseline: str | None) -> Verdict:
    """For a result that has no verdict, what its differences from the baseline can tell."""
    best = min(entries, key=lambda entry: badness(entry, key, metric))
    gaps: dict[str, Difference] = {
        entry.label.name: gap for entry in entries if (gap := entry.figures.get("differences", {}).get(key))
    }
    if best.label.name != baseline:
        own = gaps.get(best.label.name) if any(entry.label.name == baseline for entry in entries) else None
        gaps = {baseline: _reversed(own)} if own and baseline else {}
    return tested_verdict(key, best.label.name if best.figures.get(key) is not None else None, gaps)


def tested_verdict(key: str, leader: str | None, gaps: Mapping[str, Difference]) -> Verdict:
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
            best = self.leader.figures[self.key]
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

    def answer(self) -> list[str]:
        if not self.leader:
            return [f"No {self.heading} can be ranked by {self.metric.label}."]
        name, metric = self.leader.label.name, self.metric
        direction = {1: "higher is better", -1: "lower is better", 0: "nearest to the true text is best"}[metric.better]
        figure = f"{metric.label} of {metric.show(self.leader.figures[self.key])}"
        by = f"by {metric.label} ({metric.show(self.leader.figures[self.key])}; {direction}){self.where}"
        level, behind, untested = (self._names(standing) for standing in (_LEVEL, _BEHIND, _UNTESTED))
        if not (level or behind or untested):
            return [f"{name} has {'an' if figure[0] in 'aeiouε' else 'a'} {figure}{self.where}, and no rival."]
        if not (level or untested):
            others = behind[0] if len(behind) == 1 else f"all {len(behind)} others"
            return [f"{name} leads {by}.", f"It is clearly ahead of {others}."]
        rest = [f"Level with it: {listed(level)}."] if level else []
        rest += (
            [f"Clearly behind: {listed(behind) if len(behind) == 1 else f'{len(behind)} others'}."] if behind else []
        )
        rest += [f"Not tested against it: {listed(untested)}."] if untested else []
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
        is_tested = any(self.standing(entry) in (_LEVEL, _BEHIND) for entry in self.entries)

        def row(entry: Entry, is_folded: bool) -> Row:
            standing = "" if entry is self.true else self.standing(entry)
            lead = figure_cell(self.metric, entry, self.key)._replace(is_bold=standing in (_LEADS, _LEVEL))
            cells = [lead, Cell(standing), *([self._difference(entry)] if is_tested else [])]
            return Row(entry.label, cells + [figure_cell(m, entry, key) for key, m in beside.items()], is_folded)

        is_long = len(self.entries) > _UNFOLDED + 2
        rows = [row(entry, is_long and place >= _UNFOLDED) for place, entry in enumerate(self.ranked)]
        rows += [row(self.true, False)] if self.true else []
        gap = Metric(
            "from the first",
            "",
            f"The difference in {self.metric.label}, with * if it is told from zero. {self.how_tested}",
        )
        columns = [self.metric, _STANDING, *([gap] if is_tested else []), *beside.values()]
        title = f"Ranked by {self.metric.label}{self.where}"
        note = "Brackets hold 95% intervals. Bold marks the first row and those level with it."
        return Table(columns, rows, self.heading, "ranking", title, note)

    def chart(self) -> Bars | None:
        ranked = [e for e in self.ranked if e.label.name not in self.apart and e.figures.get(self.key) is not None]
        if not self.leader or len(ranked) < 2:
            return None
        shown, best = ranked[:_PLOTTED], self.leader.figures[self.key]
        some = f" These are the first {len(shown)} of {len(ranked)}." if ranked[_PLOTTED:] else ""
        is_paired = self.metric.better and all(self._paired_interval(entry) for entry in shown[1:])
        if is_paired:
            intervals = [None, *map(self._paired_interval, shown[1:])]
            reading = "A row is level with the first if its bar, the interval of their difference, meets the line."
        else:
            intervals = [entry.interval(self.key) for entry in shown]
            reading = "A bar is a row's own 95% interval." if any(intervals) else "There are no intervals."
        bars = [
            Bar(entry.label, entry.figures[self.key], bounds) for entry, bounds in zip(shown, intervals, strict=True)
        ]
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
        return bounds and [self.leader.figures[self.key] + bound for bound in bounds]
