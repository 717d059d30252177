"""What the reports of `evaluate` and `tune` say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparsetext.common.results import DecoderRow, Generated, Scored, TunedExample, Tuning, Verdict, is_tuning
from sparsetext.common.study_results import StudySample
from sparsetext.decoding.families import FAMILIES
from sparsetext.metrics.catalogue import GENERATED_TEXT, REAL_TEXT, figures_of
from sparsetext.metrics.equal_support import is_near
from sparsetext.studies.report import supports, topics
from sparsetext.studies.report.budget import add_budget
from sparsetext.studies.report.content import Curve, Curves, Point, Report, Scale, Section
from sparsetext.studies.report.entries import Entry, entry_of
from sparsetext.studies.report.labels import HUMAN, Label, Palette, key_of
from sparsetext.studies.report.method import read_text, scored_method
from sparsetext.studies.report.ranking import TESTED_BY_BLOCK, TESTED_BY_PROMPT, Ranking, beside_text, paired_verdict
from sparsetext.studies.report.samples import explorer
from sparsetext.studies.report.supports import (
    PERPLEXITY,
    SUPPORT,
    ScoredEntry,
    about_spread,
    against_support,
    curve_name,
    curves_of,
)
from sparsetext.studies.report.tables import INTERVALS, key_table
from sparsetext.studies.report.wording import counted, listed, shortened

_ENOUGH_BLOCKS = 10
_BESIDE = SUPPORT, PERPLEXITY
_NOT_WRITING = "These figures say how well a decoder predicts, and not how well it writes."
_CHOSEN_HERE = "Each setting was chosen on this very text, so report it on other text."


def scored_report(run: Scored, palette: Palette | None = None) -> Report:
    palette, model = palette or Palette(), shortened(run["model"])
    entries = scored_entries(run, palette)
    base = next(entry for entry in entries if entry.label.name == run["baseline"])
    title = f"The best setting of each family for {model}" if is_tuning(run) else f"Decoders on {model}"
    report = Report(title, f"{read_text(run)}, scored by {model}", [], [], method=scored_method(run))
    report.key = key_table([entry.label for entry in entries], "decoder")
    report.spreadsheets["figures"] = topics.with_bounds(
        REAL_TEXT, entries, decoder=[entry.label.name for entry in entries]
    )
    curves = curves_of([*filter(_varies_in_support, run.get("sweep", ())), *run["decoders"]])
    if not is_tuning(run):
        _open_at_equal_support(report, run, entries, base, curves, palette)
    elif "text" in run:
        _open_by_text(report, run, entries, palette)
    else:
        _open_by_tokens(report, run, entries)
    if "text" not in run:
        report.doubts += [*_about_blocks(run["blocks"]), _NOT_WRITING]

    at = run["match_support"] if is_tuning(run) else None
    charts = [against_support(curves, key, palette, entries, at) for key in (PERPLEXITY, "sparsemax_score")]
    report.chart = report.chart or charts[0]
    everyone: list[Entry] = [*entries, entry_of(HUMAN, run["human"])]
    paired = topics.Paired(base, _about_marks(run))
    prediction, coverage = topics.topic_sections(topics.BY_TOKEN, REAL_TEXT, everyone, "decoder", paired)
    report.sections += [
        prediction._replace(charts=[chart for chart in charts if chart.name != report.chart.name]),
        coverage._replace(charts=[supports.support_sizes(entries)]),
    ]
    if generated := run.get("generated"):
        report.sections.append(_generated(generated, {entry.label.name: entry.label for entry in entries}))
        report.texts = ("tokens.html", generated) if generated.get("prompts") else None
    return report


def scored_entries(run: Scored, palette: Palette) -> list[ScoredEntry]:
    return [
        entry_of(Label(row["decoder"], key_of(at), look=supports.curve_look(curve_name(row), row, palette)), row)
        for at, row in enumerate(run["decoders"])
    ]


def open_with_group(
    report: Report, entries: Sequence[Entry], group: Sequence[Entry], verdict: Verdict, to_test: str
) -> None:
    """The rows of the `group` share a support, and the others are set apart."""
    apart = {entry.label.name: "other support" for entry in entries if entry not in group}
    ranking = Ranking(entries, REAL_TEXT, verdict, _BESIDE, "decoder", TESTED_BY_BLOCK, to_test, apart=apart)
    replace(ranking, where=f" at a mean support of about {group[0].value(SUPPORT):,.0f}").open(report)
    if apart:
        report.doubts.insert(0, f"Set apart, for keeping another number of tokens: {listed(list(apart))}.")


def _varies_in_support(row: DecoderRow) -> bool:
    """Softmax has one support at every temperature, so its sweep makes no curve."""
    return not (row["family"] in FAMILIES and FAMILIES[row["family"]].has_fixed_support)


def _open_at_equal_support(
    report: Report, run: Scored, entries: Sequence[ScoredEntry], base: Entry, curves: supports.Sweeps, palette: Palette
) -> None:
    if (group := supports.largest_group(entries, base))[1:]:
        verdict: Verdict = run
        if "leader" not in run:
            verdict = paired_verdict(group, PERPLEXITY, REAL_TEXT[PERPLEXITY], base.label.name)
        again = "The release that made this result tested rows only against the baseline. Run it again to test all."
        open_with_group(report, entries, group, verdict, again * ("leader" not in run and run["blocks"] > 1))
        return
    asked = {name: curves[name] for name in dict.fromkeys(curve_name(entry.row) for entry in entries)}
    readings = supports.read_off(asked, [base, *entries]) or supports.read_off(curves, [base, *entries])
    at, table = readings[0].support if readings else base.value(SUPPORT), supports.unequal_table(entries, readings)
    read = [reading.sentence() for reading in readings]
    if entries[1:]:
        own = f"{about_spread(entries)}, so their own figures do not compare."
        first, *rest = read or ["These decoders cannot be ranked, as no two keep as many tokens."]
    else:
        perplexity, rest, own = REAL_TEXT[PERPLEXITY].show(base.figures[PERPLEXITY]), read, ""
        first = f"{base.label.name} has an ε-perplexity of {perplexity} at a mean support of {at:,.1f}."
    report.answer, report.table = [first, *filter(None, [" ".join([*rest, own]).strip()])], table
    to_test = f"To test families at one support, run tune with --match-support {at:.0f}."
    if readings:
        report.doubts = [f"Figures at equal support are read off each family's curve, with no test. {to_test}"]
        shown = {name: rows for name, rows in curves.items() if name in asked or name in readings[0].values}
        report.chart = against_support(shown, PERPLEXITY, palette, entries, at)
    elif entries[1:]:
        report.doubts = [to_test]


def _tuned_ranking(run: Tuning, entries: Sequence[Entry], beside: Sequence[str], how_tested: str) -> Ranking:
    figures, key, target = figures_of(run), run["metric"], run["match_support"]
    missed = [row["decoder"] for row in run["decoders"] if target and not is_near(row["support_mean"], target)]
    apart = dict.fromkeys([*run.get("unmatched", ()), *missed], "unmatched")
    verdict: Verdict = run
    if "leader" not in run:
        matched = [entry for entry in entries if entry.label.name not in apart]
        verdict = paired_verdict(matched, key, figures[key], run["baseline"])
    again = "An earlier release made this result, without these tests. Run it again for them." * ("leader" not in run)
    where = f" at a mean support of {target:,g}" if target else ""
    return Ranking(entries, figures, verdict, beside, "decoder", how_tested, again, where=where, apart=apart)


def _open_tuned(report: Report, run: Tuning, ranking: Ranking) -> None:
    ranking.open(report)
    missed = [row for row in run["decoders"] if ranking.apart.get(row["decoder"]) == "unmatched"]
    if missed:
        nearest = listed([f"{row['decoder']} at {row['support_mean']:,.1f}" for row in missed])
        report.doubts.insert(0, f"Set apart, for coming no nearer to that support: {nearest}.")
    report.doubts.append(_CHOSEN_HERE)


def _open_by_tokens(report: Report, run: Tuning, entries: Sequence[Entry]) -> None:
    """With no support to match, the widest setting usually wins, which says nothing of its family."""
    ranking = _tuned_ranking(run, entries, _BESIDE, TESTED_BY_BLOCK)
    leader = None if run["match_support"] else ranking.leader
    others = [entry.label.name for entry in entries if leader and not supports.is_comparable(entry, leader)]
    if not (leader and others):
        _open_tuned(report, run, ranking)
        return
    where = f" at a mean support of {leader.value(SUPPORT):,.0f}"
    ranking = replace(ranking, where=where, apart=dict.fromkeys(others, "other support"))
    _open_tuned(report, run, ranking)
    value = ranking.metric.show(leader.figures[ranking.key])
    rivals = [f"Of the rows at that support, i{line[1:]}" for line in report.answer[1:]]
    report.answer = [
        f"{leader.label.name} has the best {ranking.metric.label} of all settings tried ({value}),{where}.",
        " ".join([*rivals, f"That does not rank the families: {about_spread(entries)}."]),
    ]
    report.doubts.insert(0, "To compare families at one support, pass --match-support.")
    report.chart = None


def _open_by_text(report: Report, run: Tuning, entries: Sequence[ScoredEntry], palette: Palette) -> None:
    text, figures, key = run["text"], figures_of(run), run["metric"]
    labels = [entry.label for entry in entries]
    written = [entry_of(entry.label, entry.row["text"]) for entry in entries]
    true = entry_of(HUMAN, text["true"]) if text["true"] else None
    report.context = shortened(f"{counted(text['prompts'], 'prompt')} of {run['data']}, continued by {run['model']}")
    _open_tuned(report, run, replace(_tuned_ranking(run, written, beside_text(key), TESTED_BY_PROMPT), true=true))
    tried = [row for row in run.get("sweep", ()) if "text" in row]
    if len(tried) > len(entries):
        chart = against_support(curves_of(tried), key, palette, entries, metric=figures[key])
        report.sections.append(Section("settings", "Every setting tried", charts=[chart]))
    if budget := run.get("equal_budget"):
        add_budget(report, budget, figures, labels)
    shown = topics.worth_showing(figures, written, key)
    report.sections += topics.topic_sections(topics.BY_TEXT, shown, [*written, *filter(None, [true])], "decoder")
    names = [label.name for label in labels]
    report.spreadsheets["text"] = topics.with_bounds(figures, written, decoder=names)
    examples = text.get("examples") or [  # earlier releases kept a few texts, without their prompts
        {"id": number, "prompt": [], "reference": "", "texts": dict(zip(names, texts, strict=True))}
        for number, texts in enumerate(zip(*(text["samples"][name] for name in names), strict=True), 1)
    ]
    samples = ((at, _as_sample(each, name)) for each in examples for at, name in enumerate(names))
    report.samples = explorer(labels, samples)


def _as_sample(example: TunedExample, decoder: str) -> StudySample:
    return StudySample(
        system=decoder,
        decoder=decoder,
        id=example["id"],
        seed=0,
        prompt=example["prompt"],
        reference=example["reference"],
        text=example["texts"][decoder],
        ended=None,
    )


def _about_blocks(blocks: int) -> list[str]:
    if blocks == 1:
        return ["There are no intervals and no tests, as the text is a single block."]
    return [f"With only {blocks} blocks, the intervals are too narrow. Score more text."] * (blocks < _ENOUGH_BLOCKS)


def _about_marks(run: Scored) -> str:
    gaps = (gap for row in run["decoders"] for gap in row.get("differences", {}).values())
    if any("significant_corrected" in gap for gap in gaps):
        return f"{INTERVALS} * marks a difference that holds after correcting for their number"
    return f"{INTERVALS} * marks a difference whose interval excludes zero"


def _generated(generated: Generated, labels: Mapping[str, Label]) -> Section:
    entries: list[Entry] = [entry_of(labels[row["decoder"]], row) for row in generated["decoders"]]
    entries.append(entry_of(HUMAN, generated["human"]))
    count, lengths = f"{generated['count']:,} generated {generated['kind']}", (1, 2, 3, 4)
    parts = topics.topic_sections(topics.BY_TEXT, GENERATED_TEXT, entries, "decoder")
    tables = [table._replace(note=f"Each row has {count}. {table.note}") for part in parts for table in part.tables]
    curves = [
        Curve(e.label, [Point(n, e.value(f"distinct_{n}"), key=e.label.key * (n == 2)) for n in lengths])
        for e in entries
    ]
    caption = "Distinct word n-grams for each word. Nearer to the human text is better."
    chart = Curves("distinct", caption, Scale("n", ticks=lengths), Scale("distinct-n"), curves)
    section = Section("generated", "Generated text", tables, [chart])
    if not generated.get("leader"):
        return section
    ranking = Ranking(entries[:-1], GENERATED_TEXT, generated, (), "decoder", TESTED_BY_PROMPT)
    return section._replace(notes=[" ".join(ranking.answer())], warnings=ranking.doubts())
