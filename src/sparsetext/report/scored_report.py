"""What the reports of `evaluate` and `tune` say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sparsetext.common.results import Difference, Generated
from sparsetext.decoding.families import FAMILIES
from sparsetext.metrics.catalogue import GENERATED_TEXT, REAL_TEXT, figures_of
from sparsetext.report import topics
from sparsetext.report.budget import add_budget
from sparsetext.report.content import Curve, Curves, Point, Report, Scale, Section
from sparsetext.report.equal_support import (
    PERPLEXITY,
    SUPPORT,
    about_spread,
    against_support,
    curve_label,
    curve_name,
    curves_of,
    is_near,
    largest_group,
    read_off,
    unequal_table,
)
from sparsetext.report.labels import HUMAN, Label, Palette, key_of
from sparsetext.report.method import read_text, scored_method
from sparsetext.report.ranking import TESTED_BY_PROMPT, Ranking, badness, paired_verdict, tested_verdict
from sparsetext.report.samples import explorer
from sparsetext.report.study_report import BESIDE_TEXT
from sparsetext.report.tables import INTERVALS, Entry, key_table
from sparsetext.report.wording import listed

_ENOUGH_BLOCKS = 10
_BESIDE = SUPPORT, "sparsemax_score", PERPLEXITY
_TESTED_BY_BLOCK = "It is paired by block."
_NOT_WRITING = "These figures say how well a decoder predicts, and not how well it writes."
_TOKEN_TOPICS = topics.PREDICTION, topics.COVERAGE
_TEXT_TOPICS = topics.TASK, topics.OWN, topics.QUALITY, topics.VARIETY, topics.DEFECTS

Run = Mapping[str, Any]


def scored_report(run: Run, palette: Palette | None = None) -> Report:
    palette = palette or Palette()
    entries = _entries(run, palette)
    base = next(entry for entry in entries if entry.label.name == run["baseline"])
    title = (
        f"The best setting of each family for {run['model']}"
        if run["kind"] == "tune"
        else f"Decoders on {run['model']}"
    )
    report = Report(title, f"{run['model']} on {read_text(run)}", [], [], key=key_table(entries, "decoder"))
    # Softmax has one support at every temperature, so its sweep makes no curve.
    swept = [
        row
        for row in run.get("sweep", ())
        if not (row["family"] in FAMILIES and FAMILIES[row["family"]].has_fixed_support)
    ]
    curves = curves_of([*swept, *run["decoders"]])
    if "text" in run:
        _open_by_text(report, run, entries)
    elif run["kind"] == "tune":
        _open_tuned(report, run, entries)
    else:
        _open_at_equal_support(report, entries, base, curves, palette)
    if "text" not in run:
        report.doubts += [*_about_blocks(run["blocks"]), _NOT_WRITING]

    everyone = [*entries, Entry(HUMAN, run["human"])]
    is_corrected = any(
        "significant_corrected" in gap for row in run["decoders"] for gap in row.get("differences", {}).values()
    )
    marks = (
        "* marks a difference that holds after correcting for their number."
        if is_corrected
        else "* marks one that excludes zero."
    )
    paired = topics.Paired(base, f"{INTERVALS} {marks}")
    prediction, coverage = topics.topic_sections(_TOKEN_TOPICS, REAL_TEXT, everyone, "decoder", paired)
    charts = [
        against_support(curves, key, palette, entries, run.get("match_support"))
        for key in (PERPLEXITY, "sparsemax_score")
    ]
    report.chart = report.chart or charts[0]
    report.sections += [
        prediction._replace(charts=[chart for chart in charts if chart.name != report.chart.name]),
        coverage._replace(charts=[_support_sizes(entries)]),
    ]
    if generated := run.get("generated"):
        report.sections += _generated(generated, {entry.label.name: entry.label for entry in entries})
        report.texts = ("tokens.html", generated) if generated.get("prompts") else None
    report.method = scored_method(run)
    report.spreadsheets["figures"] = topics.with_bounds(REAL_TEXT, entries, "decoder")
    return report


def overview_report(runs: Sequence[Run], palette: Palette) -> Report:
    """Of several runs, ranked together where they scored one text at one support."""
    rows = [(number, run, entry) for number, run in enumerate(runs, 1) for entry in _entries(run, palette)]
    entries = [
        Entry(e.label._replace(name=f"run {number}: {e.label.name}", key=f"{e.label.key}{number}"), e.figures)
        for number, _, e in rows
    ]
    is_one_text = len({(run["data"], run["tokens"], run["block_size"]) for run in runs}) == 1
    report = Report(
        "All runs", read_text(runs[0]) if is_one_text else "Different texts", [], [], key=key_table(entries, "decoder")
    )
    group = largest_group(entries, entries[0])
    if not is_one_text:
        report.answer = [
            "These runs scored different texts, or cut them into other tokens, so their figures do not compare."
        ]
    elif group[1:]:
        best = min(group, key=lambda entry: badness(entry, PERPLEXITY, REAL_TEXT[PERPLEXITY]))
        gaps = {e.label.name: gap for e in group if e is not best and (gap := _paired(e.figures, best.figures))}
        hint = "Rows of different runs are tested against each other only if all were saved with --per-block."
        _open_with_group(report, entries, group, tested_verdict(PERPLEXITY, best.label.name, gaps), hint)
        report.doubts += [
            "The tests are not corrected for their number, and leave out the variation between training runs."
        ] * bool(gaps)
    else:
        report.answer = ["No two rows keep as many tokens, so they cannot be ranked.", f"{about_spread(entries)}."]
    report.table = report.table or unequal_table(entries, None)._replace(title="All runs")
    return report


def _entries(run: Run, palette: Palette) -> list[Entry]:
    return [
        Entry(Label(row["decoder"], key_of(at), run["model"], curve_label(curve_name(row), row, palette).look), row)
        for at, row in enumerate(run["decoders"])
    ]


def _paired(row: Any, best: Any) -> Difference | None:
    from sparsetext.metrics.bootstrap import paired_interval

    blocks, others = (own.get("block_sums", {}).get("tokens", []) for own in (row, best))
    if len(blocks) < 2 or blocks != others or not (bounds := paired_interval(row, best, PERPLEXITY)):
        return None
    return {"difference": row[PERPLEXITY] - best[PERPLEXITY], "interval": bounds, "significant": bounds[0] > 1e-7}


def _open_with(report: Report, ranking: Ranking) -> None:
    report.answer, report.doubts = ranking.answer(), ranking.doubts()
    report.table, report.chart = ranking.table(), ranking.chart()


def _open_with_group(report: Report, entries: list[Entry], group: list[Entry], verdict: Any, hint: str) -> None:
    apart = {entry.label.name: "other support" for entry in entries if entry not in group}
    where = f" at a mean support of about {group[0].figures[SUPPORT]:,.0f}"
    _open_with(
        report, Ranking(entries, REAL_TEXT, verdict, _BESIDE, "decoder", _TESTED_BY_BLOCK, hint, None, where, apart)
    )
    if apart:
        report.doubts.insert(0, f"Set apart, for keeping another number of tokens: {listed(list(apart))}.")


def _open_at_equal_support(
    report: Report, entries: list[Entry], base: Entry, curves: Mapping[str, Sequence[Run]], palette: Palette
) -> None:
    if (group := largest_group(entries, base))[1:]:
        verdict = paired_verdict(group, PERPLEXITY, REAL_TEXT[PERPLEXITY], base.label.name)
        hint = f"Rows are tested only against the baseline. To test the first, pass --baseline {verdict['leader']}."
        _open_with_group(report, entries, group, verdict, hint * bool(base.interval(PERPLEXITY)))
        return
    asked, supports = {curve_name(entry.figures) for entry in entries}, [base, *entries]
    readings = read_off({name: curves[name] for name in asked}, supports) or read_off(curves, supports)
    at = (readings.at if readings else base).figures[SUPPORT]
    if entries[1:]:
        own = f"{about_spread(entries)}, so their own figures do not compare: ε-perplexity falls as the support grows."
    else:
        perplexity = REAL_TEXT[PERPLEXITY].show(base.figures[PERPLEXITY])
        own = f"{base.label.name} has an ε-perplexity of {perplexity} at a mean support of {at:,.1f}."
    matched = f"`sparsetext tune --match-support {at:.0f}` brings each family to that support, and tests them"
    if readings:
        report.answer = [readings.sentence(), own] if entries[1:] else [own, readings.sentence()]
        report.doubts = [f"Figures at equal support are read off curves, and can be a few percent off. {matched}."]
        shown = {name: rows for name, rows in curves.items() if name in asked or name in readings.values}
        report.chart = against_support(shown, PERPLEXITY, palette, entries, at)
    elif entries[1:]:
        report.answer = ["These decoders cannot be ranked, as no two keep as many tokens.", own]
        report.doubts = ["`sparsetext tune --match-support N` brings each family to one support, and tests them."]
    else:
        report.answer = [own]
    report.table = unequal_table(entries, readings)


def _tuned_ranking(run: Run, entries: list[Entry], **rest: Any) -> Ranking:
    figures, key, target = figures_of(run), run["metric"], run["match_support"]
    missed = [row["decoder"] for row in run["decoders"] if target and not is_near(row[SUPPORT], target)]
    apart = dict.fromkeys([*run.get("unmatched", ()), *missed], "unmatched")
    matched = [entry for entry in entries if entry.label.name not in apart]
    verdict: Any = run
    if "leader" not in run:
        verdict = paired_verdict(matched, key, figures[key], run["baseline"]) if matched else {"lead": key}
    hint = "An earlier release made this result, without these tests. Run `tune` again for them." * (
        "leader" not in run
    )
    where = f" at a mean support of {target:,g}" if target else ""
    return Ranking(entries, figures, verdict, heading="decoder", how_to_test=hint, where=where, apart=apart, **rest)


def _open_with_tuned(report: Report, run: Run, ranking: Ranking) -> None:
    _open_with(report, ranking)
    missed = [
        f"{row['decoder']} at {row[SUPPORT]:,.1f}"
        for row in run["decoders"]
        if ranking.apart.get(row["decoder"]) == "unmatched"
    ]
    report.doubts[:0] = [f"Set apart, as they come no nearer to that support: {listed(missed)}."] if missed else []
    report.doubts.append("Each setting was chosen on this very text, so report it on other text.")


def _open_tuned(report: Report, run: Run, entries: list[Entry]) -> None:
    ranking = _tuned_ranking(run, entries, beside=_BESIDE, how_tested=_TESTED_BY_BLOCK)
    if run["match_support"] or not (leader := ranking.leader):
        _open_with_tuned(report, run, ranking)
        return
    support = leader.figures[SUPPORT]
    others = [entry.label.name for entry in entries if not is_near(entry.figures[SUPPORT], support)]
    where = f", at a mean support of {support:,.0f}"
    _open_with_tuned(
        report, run, replace(ranking, where=where if others else "", apart=dict.fromkeys(others, "other support"))
    )
    if others:
        value = ranking.metric.show(leader.figures[ranking.key])
        rivals = report.answer[1:] if len(others) + 1 < len(entries) else []
        report.answer = [
            f"{leader.label.name} has the best {ranking.metric.label} of all settings tried ({value}){where}.",
            " ".join(
                [
                    *(f"At that support: {line}" for line in rivals),
                    f"That does not rank the families: {about_spread(entries)}.",
                ]
            ),
        ]
        report.doubts.insert(0, "To compare families at one support, pass --match-support.")
        report.chart = None


def _open_by_text(report: Report, run: Run, entries: list[Entry]) -> None:
    text, figures = run["text"], figures_of(run)
    written = [Entry(entry.label, entry.figures["text"]) for entry in entries]
    true = Entry(HUMAN, text["true"]) if text["true"] else None
    report.context = f"{run['model']} after {text['prompts']:,} prompts of {run['data']}"
    _open_with_tuned(
        report, run, _tuned_ranking(run, written, beside=BESIDE_TEXT, how_tested=TESTED_BY_PROMPT, true=true)
    )
    if budget := run.get("equal_budget"):
        add_budget(report, budget, figures, [entry.label for entry in entries])
    shown = {
        key: metric for key, metric in figures.items() if not key.startswith(("equal_", "distinct_3", "distinct_4"))
    }
    report.sections += topics.topic_sections(_TEXT_TOPICS, shown, [*written, *filter(None, [true])], "decoder")
    report.spreadsheets["text"] = topics.with_bounds(
        figures, [Entry(e.label, {**e.figures, "decoder": e.label.name}) for e in written], "decoder"
    )
    names = [entry.label.name for entry in entries]
    examples = text.get("examples") or [  # earlier releases kept a few texts, without their prompts
        {"id": number, "prompt": [], "texts": dict(zip(names, texts, strict=True))}
        for number, texts in enumerate(zip(*(text["samples"][name] for name in names), strict=True), 1)
    ]
    samples = ((at, {**each, "text": each["texts"][name]}) for each in examples for at, name in enumerate(names))
    report.samples = explorer([entry.label for entry in entries], samples)


def _about_blocks(blocks: int) -> list[str]:
    if blocks == 1:
        return ["There are no intervals and no tests, as the text is a single block."]
    return [f"With only {blocks} blocks, the intervals are too narrow. Score more text."] * (blocks < _ENOUGH_BLOCKS)


def _support_sizes(entries: Sequence[Entry]) -> Curves:
    def curve(entry: Entry) -> Curve:
        counts = entry.figures["support_histogram"]
        points = [Point(2 ** (power + 1) - 1, sum(counts[: power + 1]) / sum(counts)) for power in range(len(counts))]
        middle = min(points, key=lambda point: abs(point.y - 0.5))
        return Curve(
            entry.label, [point._replace(key=entry.label.key) if point is middle else point for point in points]
        )

    caption = "How many tokens each decoder keeps. A slow rise means that the number follows the context."
    x, y = Scale("support", is_log=True), Scale("share of positions with at most that")
    return Curves("support-sizes", caption, x, y, [curve(entry) for entry in entries], is_dense=True)


def _generated(generated: Generated, labels: Mapping[str, Label]) -> list[Section]:
    entries = [*(Entry(labels[row["decoder"]], row) for row in generated["decoders"]), Entry(HUMAN, generated["human"])]
    parts = topics.topic_sections(_TEXT_TOPICS, GENERATED_TEXT, entries, "decoder")
    title, lengths = f"Generated text: {generated['count']:,} {generated['kind']}", (1, 2, 3, 4)
    curves = [
        Curve(e.label, [Point(n, e.figures[f"distinct_{n}"], key=e.label.key * (n == 2)) for n in lengths])
        for e in entries
    ]
    caption = "Distinct word n-grams for each word. Nearer to the human text is better."
    chart = Curves("distinct", caption, Scale("n", ticks=lengths), Scale("distinct-n"), curves)
    tables = [
        table._replace(note=f"Of {generated['count']:,} generated {generated['kind']}. {table.note}")
        for part in parts
        for table in part.tables
    ]
    notes, warnings = [], []
    if generated.get("leader"):
        ranking = Ranking(entries[:-1], GENERATED_TEXT, generated, (), "decoder", TESTED_BY_PROMPT)
        notes, warnings = [" ".join(ranking.answer())], ranking.doubts()
    return [Section("generated", title, tables, [chart], notes, warnings)]
