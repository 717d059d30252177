"""Every metric of a result: a section for each group of them, and spreadsheets with all digits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sparsetext.common.spreadsheets import as_csv
from sparsetext.studies.report.charts import metric_bars, quality_curves
from sparsetext.studies.report.content import Chart, Report, Section
from sparsetext.studies.report.labels import Settings
from sparsetext.studies.report.supports import PERPLEXITY, against_support, all_sweeps, support, support_sizes
from sparsetext.studies.report.tables import (
    Cell,
    Metrics,
    Row,
    Table,
    column,
    difference_cell,
    measured,
    metrics_table,
    row_of,
)
from sparsetext.studies.report.wording import capitalised, shortened
from sparsetext.studies.result import MetricInfo, Result, Score
from sparsetext.studies.statistics.verdict import SUPPORT_TOLERANCE, is_equal_support

_TITLES = {
    "task": "Right answers",
    "referee": "The referee, an LLM judge (model-labelled)",
    "own": "Your own metrics",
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
    groups = defaultdict[str, dict[str, MetricInfo]](dict, {group: {} for group in _TITLES})
    for key, metric in measured(result.metrics, report.settings).items():
        if key not in hidden:
            groups[metric.group][key] = metric
    for group, metrics in groups.items():
        if not metrics:
            continue
        table = metrics_table(group, _TITLES.get(group, capitalised(group)), metrics, report.with_reference)
        tables = _referee_tables(report, table) if group == "referee" else [table]
        charts = [
            chart for chart in _charts(report, group, metrics) if not report.chart or chart.name != report.chart.name
        ]
        yield Section(
            group, table.title, tables, charts, _notes(result, group), (), _differences(report, table, metrics)
        )


def _left_to_the_spreadsheet(result: Result) -> set[str]:
    """Of the eight kinds of distinct-n, `evaluate` shows the usual four, and the others the two that compare best."""
    plain, equal = ([f"{kind}_{n}" for n in (1, 2, 3, 4)] for kind in ("distinct", "equal_distinct"))
    comparable = equal[:2] if equal[0] in result.metrics else plain[:2]
    hidden = {*plain, *equal}.difference(plain if result.kind == "evaluate" else comparable)
    if all(setting.seeds <= 1 for setting in result.settings):
        hidden.add("majority")  # of one sample, it repeats the accuracy
    return hidden - {result.verdict.lead} if result.verdict else hidden


def _charts(report: Report, group: str, metrics: Metrics) -> Iterator[Chart]:
    result, settings = report.result, report.settings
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
        yield from quality_curves(report, "judge_nll" if "judge_nll" in result.metrics and lead != "correct" else lead)
    elif group == "tokens" and result.blocks:
        at = result.tuning.match_support if result.tuning else None
        yield from (against_support(report, all_sweeps(result), key, at) for key in (PERPLEXITY, "sparsemax_score"))
    elif group == "coverage" and result.blocks:
        yield support_sizes(settings)


def _notes(result: Result, group: str) -> list[str]:
    if group == "variety" and result.generation and result.generation.distinct_words and result.kind != "evaluate":
        return [f"Equal distinct-n is counted at {result.generation.distinct_words:,} words for every setting."]
    if group == "tokens" and not result.blocks:
        return [
            "These metrics are per token of the references, so they compare only between models with one tokenizer, "
            "at equal support. They do not say how well a decoder writes."
        ]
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
    gaps = {
        label: {key: score.difference for key, score in setting.scores.items() if key in metrics and score.difference}
        for label, setting in report.settings.items()
    }
    keys = [key for key in metrics if any(key in by_key for by_key in gaps.values())]
    if not keys:
        return []
    baseline = next(setting for setting in report.result.settings if setting.name == report.result.baseline)
    note = "* marks a significant difference, unless it is too small for the digits shown."
    if needs_equal_support := metrics[keys[0]].is_next_token:
        note += f" Only settings within {SUPPORT_TOLERANCE:.0%} of the baseline's support are marked."
    rows = []
    for label in filter(gaps.get, gaps):
        is_comparable = not needs_equal_support or is_equal_support(support(report.settings[label]), support(baseline))
        cells = {
            k: difference_cell(metrics[k], gap, baseline.value(k), is_comparable) for k, gap in gaps[label].items()
        }
        rows.append(Row(label, [cells.get(key, Cell()) for key in keys]))
    title = f"{twin.title}: paired differences from {baseline.name}"
    return [Table(f"{twin.name}-differences", title, [metrics[key] for key in keys], rows, note)]


def scores_csv(metrics: Metrics, settings: Settings, naming: Sequence[str] = ("system", "decoder")) -> bytes:
    keys = list(measured(metrics, settings))
    lines = []
    for label, setting in settings.items():
        scores = [setting.scores.get(key, Score(value=None)) for key in keys]
        values = [number for score in scores for number in (score.value, *(score.interval or (None, None)))]
        lines.append([*(getattr(setting, name) for name in naming), *values, label.key])
    return as_csv([*naming, *(key + end for key in keys for end in ("", "_low", "_high")), "letter"], lines)


def differences_csv(result: Result) -> bytes:
    lines = [
        [
            each.system,
            each.decoder,
            key,
            gap.difference,
            *(gap.interval or (None, None)),
            gap.significant,
            gap.confidence,
        ]
        for each in result.settings
        for key, score in each.scores.items()
        if (gap := score.difference)
    ]
    return as_csv(["system", "decoder", "figure", "difference", "low", "high", "significant", "confidence"], lines)
