"""Every metric of a result: a section for each group of them, people's ratings, and spreadsheets with all digits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sparsetext.common.spreadsheets import as_csv
from sparsetext.studies.metrics.other import RATED
from sparsetext.studies.report.charts import metric_bars, quality_curves
from sparsetext.studies.report.content import Chart, Curve, Curves, Point, Report, Scale, Section
from sparsetext.studies.report.labels import REFERENCE_LABEL, Label, Look, Settings, row_of
from sparsetext.studies.report.supports import PERPLEXITY, against_support, all_sweeps, support, support_sizes
from sparsetext.studies.report.tables import Cell, Metrics, Table, column, difference_cell, metrics_table, table_of
from sparsetext.studies.report.wording import capitalised, counted, listed, shortened
from sparsetext.studies.result import REFERENCE, MetricInfo, RatedSetting, Ratings, Result, Score, SettingResult
from sparsetext.studies.statistics.verdict import SUPPORT_TOLERANCE, is_equal_support

_TITLES = {
    "task": "Right answers",
    "referee": "The referee, an LLM judge (model-labelled)",
    "own": "Your own metrics",
    "quality": "Quality and its parts",
    "judge": "Closeness to the references by the judge, a scoring model",
    "text": "Overlap with the references",
    "variety": "Diversity",
    "length": "Loops, empty texts and length",
    "tokens": "Predicting the next token",
    "coverage": "Coverage and repetition of the next token",
}
_REFEREE_PAIRS = {
    "wins": column("wins", format=",d"),
    "losses": column("losses", format=",d"),
    "ties": column("ties", "Pairs with no winner, such as those on which the two orders disagree.", ",d"),
    "unread": column("unread", "Pairs with a reply that could not be read.", ",d"),
}
_REFEREE_CHECKS = {
    "orders_agree": column("orders agree", "How often both orders of a pair gave one verdict."),
    "first_chosen": column("chose first", "How often it chose the text shown first. A fair one has 0.5."),
    "longer_chosen": column("chose longer", "How often it chose the longer text."),
    "words": column("words", "The mean length of the setting's texts.", ".1f"),
    "baseline_words": column("baseline's words", "The same for the texts that they met.", ".1f"),
}


def metric_sections(report: Report) -> Iterator[Section]:
    result = report.result
    hidden = _left_to_the_spreadsheet(result)
    shown = {chart.name for chart in report.charts()}
    groups = defaultdict[str, dict[str, MetricInfo]](dict, {group: {} for group in _TITLES})
    for key, metric in result.metrics.items():
        if key not in hidden:
            groups[metric.group][key] = metric
    for group, metrics in groups.items():
        if not metrics:
            continue
        table = metrics_table(group, _TITLES.get(group, capitalised(group)), metrics, report.with_reference)
        tables = _referee_tables(report, table) if group == "referee" else [table]
        charts = [chart for chart in _charts(report, group, metrics) if chart.name not in shown]
        differences = _differences(report, table, metrics)
        yield Section(group, table.title, tables, charts, _notes(result, group), differences=differences)


def _left_to_the_spreadsheet(result: Result) -> set[str]:
    """Of the eight kinds of distinct-n, `evaluate` shows the usual four, and the others the two that compare best."""
    plain, equal = ([f"{kind}_{n}" for n in (1, 2, 3, 4)] for kind in ("distinct", "equal_distinct"))
    comparable = equal[:2] if equal[0] in result.metrics else plain[:2]
    hidden = {*plain, *equal}.difference(plain if result.kind == "evaluate" else comparable)
    if all(setting.seeds <= 1 for setting in result.settings):
        hidden.add("majority")  # of one sample, it repeats the accuracy
    return hidden - {result.verdict.lead} if result.verdict else hidden


def _charts(report: Report, group: str, metrics: Metrics) -> Iterator[Chart]:
    result = report.result
    settings = report.settings
    lead = result.verdict.lead if result.verdict else None
    if group == "own":
        yield from (metric_bars(f"own-{key}", settings, key, metric, None, "") for key, metric in metrics.items())
    elif group == "referee":
        key = "referee_win_rate"
        rivals = {label: each for label, each in settings.items() if each.name != result.baseline}
        note = f"Those to the right of the line beat {result.baseline}. The verdicts are model-labelled."
        if any(rival.value(key) is not None for rival in rivals.values()):
            yield metric_bars("referee", rivals, key, metrics[key], 0.5, note)
    elif group == "variety" and lead and not result.blocks:
        is_by_judge = "judge_nll" in result.metrics and lead not in ("correct", "quality")
        yield from quality_curves(report, "judge_nll" if is_by_judge else lead)
    elif group == "tokens" and result.blocks:
        at = result.tuning.match_support if result.tuning else None
        yield from (against_support(report, all_sweeps(result), key, at) for key in (PERPLEXITY, "sparsemax_score"))
    elif group == "coverage" and result.blocks:
        yield support_sizes(settings)


def _notes(result: Result, group: str) -> list[str]:
    if group == "variety" and result.generation and result.generation.distinct_words and result.kind != "evaluate":
        return [f"Equal distinct-n is counted at {result.generation.distinct_words:,} words for every setting."]
    if group == "tokens" and not result.blocks:
        return ["These compare only at one tokenizer and equal support, and do not say how well a decoder writes."]
    return []


def _referee_tables(report: Report, win_rates: Table) -> list[Table]:
    result = report.result
    assert result.generation and result.generation.referee
    model = shortened(result.generation.referee.model)
    note = f"The model {model} compared each text with that of {result.baseline}, in both orders."
    counts = {label: row_of(**dict(each.referee)) for label, each in report.settings.items() if each.referee}
    pairs = metrics_table("referee-pairs", "The referee's verdicts (model-labelled)", _REFEREE_PAIRS, counts)
    checks = metrics_table("referee-checks", "How far the referee can be trusted", _REFEREE_CHECKS, counts)
    return [table._replace(note=note) for table in (win_rates, pairs, checks) if table.rows]


def _differences(report: Report, twin: Table, metrics: Metrics) -> list[Table]:
    baseline = next((setting for setting in report.result.settings if setting.name == report.result.baseline), None)
    if not baseline:
        return []
    note = "* marks a significant difference, unless it is too small for the digits shown."
    is_by_token = any(metric.is_next_token for metric in metrics.values())
    if is_by_token:
        note += f" Only settings within {SUPPORT_TOLERANCE:.0%} of the baseline's support are marked."
    cells = defaultdict[Label, dict[str, Cell]](dict)
    for label, setting in report.settings.items():
        is_comparable = not is_by_token or is_equal_support(support(setting), support(baseline))
        for key, score in setting.scores.items():
            if key in metrics and score.difference:
                cells[label][key] = difference_cell(metrics[key], score.difference, baseline.value(key), is_comparable)
    title = f"{twin.title}: paired differences from {baseline.name}"
    return [table_of(f"{twin.name}-differences", title, metrics, cells, note)] if cells else []


def add_ratings(report: Report, ratings: Ratings) -> None:
    labels = {setting.name: label for label, setting in report.with_reference.items()}
    rows = ratings.rows if ratings.tasks else []
    rated = {labels[row.name]: SettingResult(name=row.name, system=row.name, scores=row.scores) for row in rows}
    note = "They allow for other raters and other prompts."
    if any("win_rate" in row.scores for row in rows):
        note += f" Win rates are against {report.result.baseline}."
    table = metrics_table("ratings", "What raters say", RATED, rated, note)
    charts = [_huse_scatter(number, labels[row.name], row) for number, row in enumerate(rows, 1) if row.points]
    tables = [table] if table.rows else []
    report.sections.append(
        Section("ratings", table.title, tables, charts, list(_rating_notes(ratings)), ratings.warnings)
    )
    if rated:
        report.warnings += ratings.warnings
        report.spreadsheets["ratings"] = scores_csv(RATED, rated, ["name"])
    if findings := " ".join(_findings([row for row in rows if row.name != REFERENCE], report.result.baseline)):
        report.answer.append(findings)


def _findings(rows: list[RatedSetting], baseline: str | None) -> Iterator[str]:
    def intervals(key: str) -> dict[str, list[float]]:
        return {row.name: bounds for row in rows if key in row.scores and (bounds := row.scores[key].interval)}

    typicality = intervals("rating")
    if len(typicality) > 1:
        means = {row.name: row.scores["rating"].value or 0 for row in rows if row.name in typicality}
        best, *others = sorted(means, key=lambda name: -means[name])
        near = [name for name in others if typicality[name][1] >= typicality[best][0]]
        margin = f"but its interval overlaps with {listed(near)}" if near else "by a clear margin"
        yield f"Raters find {best} the most typical system ({means[best]:.2f} of 6), {margin}."
    win_rates = intervals("win_rate")
    preferences = []
    if better := [name for name, (low, _) in win_rates.items() if low > 0.5]:
        preferences.append(f"{listed(better)} to {baseline}")
    if worse := [name for name, (_, high) in win_rates.items() if high < 0.5]:
        preferences.append(f"{baseline} to {listed(worse)}")
    if preferences:
        yield f"In pairs, raters prefer {', and '.join(preferences)}."
    elif win_rates:
        yield f"In pairs, raters show no clear preference for or against {baseline}."


def _huse_scatter(number: int, label: Label, row: RatedSetting) -> Curves:
    circles = REFERENCE_LABEL._replace(look=Look(marker="o", variant=1))
    crosses = label._replace(look=label.look._replace(marker="x", variant=0))
    sides = zip((circles, crosses), zip(*row.points, strict=True), strict=True)
    curves = [Curve(side, [Point(log_prob, rating) for rating, log_prob in points]) for side, points in sides]
    caption = f"{label.name}: HUSE {row.scores['huse'].value:.2f}, at ε = {row.epsilon:.2g}."
    caption += " Texts below the references are worse, and texts to their right lack diversity."
    x, y = Scale("log-probability per word"), Scale("mean rating", ticks=range(1, 7))
    return Curves(f"huse-{number}", caption, x, y, curves, is_joined=False)


def _rating_notes(ratings: Ratings) -> Iterator[str]:
    for name, task in ratings.tasks.items():
        agreement = "" if task.agreement is None else f", with Krippendorff's α {task.agreement:.2f}"
        yield f"{name.capitalize()}: {counted(task.answers, 'answer')} from {counted(task.raters, 'rater')}{agreement}."
    if ratings.left_out:
        yield f"Raters left out: {ratings.left_out:,}."
    if ratings.unattached:
        yield f"Answers about texts that the study no longer has, which do not count: {ratings.unattached:,}."
    yield from ratings.notes


def scores_csv(metrics: Metrics, settings: Settings, naming: Sequence[str] = ("system", "decoder")) -> bytes:
    keys = [key for key in metrics if any(key in setting.scores for setting in settings.values())]
    lines = []
    for label, setting in settings.items():
        scores = [setting.scores.get(key, Score(value=None)) for key in keys]
        values = [number for score in scores for number in (score.value, *(score.interval or (None, None)))]
        lines.append([*(getattr(setting, name) for name in naming), *values, label.key])
    return as_csv([*naming, *(key + end for key in keys for end in ("", "_low", "_high")), "letter"], lines)


def differences_csv(result: Result) -> bytes:
    lines = []
    for setting in result.settings:
        for key, score in setting.scores.items():
            if gap := score.difference:
                test = gap.difference, *(gap.interval or (None, None)), gap.significant, gap.confidence
                lines.append([setting.system, setting.decoder, key, *test])
    return as_csv(["system", "decoder", "figure", "difference", "low", "high", "significant", "confidence"], lines)
