"""A verdict as a page opens with it: in words, as a table and as a plot."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sparsetext.studies.report.content import Bar, Bars, Scale
from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, Settings
from sparsetext.studies.report.tables import (
    Cell,
    Metrics,
    Table,
    column,
    difference_cell,
    score_cell,
    table_of,
    within_range,
)
from sparsetext.studies.report.wording import listed, percent
from sparsetext.studies.result import MetricInfo, SettingResult, Verdict

DIRECTIONS = {1: "higher is better", -1: "lower is better", 0: "nearer to the references is better"}
_UNFOLDED = 8
_PLOTTED = 15
_FAR = 8  # a setting this many times as far from the first as all before it would squeeze them into one spot
_BEST, _NOT_WORSE, _WORSE, _BARRED, _UNTESTED = "best", "n.s.", "worse", "barred", "not tested"
_STANDING = "the standing"  # as a column's key, which no metric can have
_DIFFERENCE = column(
    "difference",
    "From the best, by a paired test. Worse, with *, is significantly worse, and n.s. is not significantly different, "
    "which is no proof that the two are equal. One that is barred cannot lead, and a warning says why.",
)


@dataclass
class Ranking:
    settings: Settings
    metrics: Metrics
    verdict: Verdict
    beside: Sequence[str] = ()  # the metrics that help to read the deciding one
    reference: SettingResult | None = None
    where: str = ""  # the condition under which the settings are compared
    left_out: Mapping[str, str] = field(default_factory=dict)  # by name, why

    def __post_init__(self) -> None:
        self.key = str(self.verdict.lead)
        self.values = {label.name: setting.value(self.key) for label, setting in self.settings.items()}
        self.best_value = self.values.get(self.verdict.best or "")
        self.ranked = sorted(self.settings, key=self._place)
        self.title = f"Ranked by {self.metrics[self.key].label}{self.where}"
        self.note = "Bold marks the best, and those that are not significantly different from it (n.s.)."
        if self.verdict.is_withheld:
            self.title += ", as the samples stand"
            self.note = "No leader is named."

    def _place(self, label: Label) -> tuple[bool, bool, bool, float]:
        name = label.name
        value = self.values[name]
        better = self.metrics[self.key].better
        aim = self.reference and self.reference.value(self.key)
        badness = math.inf
        if value is not None:
            badness = -better * value if better else abs(value - (aim or 0))
        return name != self.verdict.best, name in self.left_out, name in self.verdict.barred, badness

    @cached_property
    def metric(self) -> MetricInfo:
        """With enough digits to show each significant difference."""
        metric = self.metrics[self.key]
        best = self.best_value or 0
        gaps = [self.verdict.tests[name].difference or 0 for name in self._names(_WORSE)]
        digits = re.search(r"\.(\d+)", metric.format)
        for count in range(int(digits[1]), int(digits[1]) + 4) if digits else ():
            wider = metric.model_copy(update={"format": re.sub(r"\.\d+", f".{count}", metric.format)})
            if all(
                wider.show(best + gap) != wider.show(best) and wider.show(abs(gap)) != wider.show(0) for gap in gaps
            ):
                return wider
        return metric

    def standing(self, label: Label) -> str:
        if label.name in self.left_out:
            return self.left_out[label.name]
        if label.name in self.verdict.barred:
            return _BARRED
        if self.verdict.is_withheld:
            return ""
        test = self.verdict.tests.get(label.name)
        if test and (test.interval or test.prompts_needed):  # a gap on too few prompts is tested, with no interval
            return _WORSE if test.significant else _NOT_WORSE
        return _BEST if label.name == self.verdict.best else _UNTESTED

    def lead_cell(self, label: Label) -> Cell:
        cell = score_cell(self.metric, self.settings[label].scores.get(self.key))
        return cell._replace(is_bold=self.standing(label) in (_BEST, _NOT_WORSE))

    def answer(self, opening: str = "") -> list[str]:
        """The headline, which may follow an `opening` clause, and then the rest."""
        best = self.verdict.best
        metric = self.metric
        if self.verdict.is_withheld or not best:
            unranked = f"Nothing can be ranked by {metric.label}{self.where}."
            if len(self.verdict.barred) == len(self.settings):
                unranked = "No leader is named, as every setting is barred for empty, degenerate or unreadable texts."
            reason = self.verdict.warnings[0].message if self.verdict.is_withheld else unranked
            return [opening + reason[0].lower() + reason[1:] if opening else reason]
        value = metric.show(self.best_value)
        if len(self.settings) == 1:
            return [f"{opening}{best} has {value} by {metric.label}{self.where}, and no rival."]
        headline = f"{opening}{best} has the best {metric.label} ({value}; {DIRECTIONS[metric.better]}){self.where}"
        not_worse, worse, barred, untested = map(self._names, (_NOT_WORSE, _WORSE, _BARRED, _UNTESTED))
        if not_worse:
            headline += f", but {_subject(not_worse)} not significantly worse"
        elif untested:
            headline += ", but it may be a tie"
        rest = [f"{_subject(worse)} significantly worse."] if worse else []
        if untested:
            rest.append(f"{best} was not tested against {listed(untested)}.")
        if barred:
            rest.append(f"{_subject(barred)} barred from leading, for empty, degenerate or unreadable texts.")
        return [f"{headline}.", " ".join(rest)] if rest else [f"{headline}."]

    def warnings(self) -> list[str]:
        """Those about the best setting and about the whole come first. A reason to withhold is in the answer."""
        places = {label.name: place for place, label in enumerate(self.ranked)}
        warnings = self.verdict.warnings[1:] if self.verdict.is_withheld else self.verdict.warnings
        return [each.message for each in sorted(warnings, key=lambda each: places.get(each.row or "", 0.5))]

    def table(self) -> Table:
        columns = {self.key: self.metric, _STANDING: _DIFFERENCE}
        columns |= {key: self.metrics[key] for key in self.beside if key in self.metrics and key != self.key}

        def values(setting: SettingResult) -> dict[str, Cell]:
            return {key: Cell(columns[key].show(setting.value(key))) for key in setting.scores if key in columns}

        cells = {label: values(self.settings[label]) | {self.key: self.lead_cell(label)} for label in self.ranked}
        for label in filter(self.standing, self.ranked):
            cells[label][_STANDING] = self._against_best(label)
        if self.reference:
            cells[REFERENCE_LABEL] = values(self.reference)
        return table_of("ranking", self.title, columns, cells, self.note)._replace(unfolded=_UNFOLDED)

    def chart(self) -> Bars | None:
        bars = []
        for label in self.ranked:
            if label.name not in self.left_out and (value := self.values[label.name]) is not None:
                bars.append(Bar(label, value, self.settings[label].scores[self.key].interval))
        if self.best_value is None or len(bars) < 2:
            return None
        shown = bars[:_PLOTTED]
        reading = "A bar is a 95% interval." if any(bar.interval for bar in shown) else "There are no intervals."
        tests = [test for bar in shown[1:] if (test := self.verdict.tests.get(bar.label.name)) and test.interval]
        if self.verdict.leader and self.metric.better and len(tests) == len(shown) - 1:
            shown[0] = shown[0]._replace(interval=None)
            for at, test in enumerate(tests, 1):
                ends = [within_range(self.metric, self.best_value + end) for end in test.interval or ()]
                shown[at] = shown[at]._replace(interval=ends)
            reading = f"A bar is the {percent(tests[0].confidence)} interval of the difference from the best."
            reading += " One that meets the line is not significantly worse."
        near = _without_far_ones(shown)
        caption = f"{self.title}."
        if len(near) < len(bars):
            caption += f" These are the first {len(near)} of {len(bars)}."
        if len(near) < len(shown):
            caption += " The next is far off the scale."
        for at, bar in enumerate(near):
            if bar.label.name in self.verdict.barred:
                near[at] = bar._replace(label=bar.label._replace(name=f"{bar.label.name} ({_BARRED})"))
        scale = Scale(self.metric.label, rule=self.best_value if self.verdict.leader else None)
        return Bars("ranking", f"{caption} {reading}", scale, near)

    def _names(self, standing: str) -> list[str]:
        return [label.name for label in self.ranked if self.standing(label) == standing]

    def _against_best(self, label: Label) -> Cell:
        standing = self.standing(label)
        if standing not in (_NOT_WORSE, _WORSE):
            return Cell(word=standing)
        return difference_cell(self.metric, self.verdict.tests[label.name], self.best_value)._replace(word=standing)


def _subject(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{len(names)} others are"
    return f"{listed(names)} {'are' if names[1:] else 'is'}"


def _without_far_ones(bars: list[Bar]) -> list[Bar]:
    reach = [max(abs(end - bars[0].value) for end in (bar.value, *(bar.interval or ()))) for bar in bars]
    for count in range(max(3, len(bars) * 2 // 3), len(bars)):
        if 0 < _FAR * max(reach[:count]) < abs(bars[count].value - bars[0].value):
            return bars[:count]
    return bars
