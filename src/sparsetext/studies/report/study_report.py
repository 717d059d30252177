"""What a study's report says."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sparsetext.common.results import Verdict
from sparsetext.common.spreadsheets import as_csv
from sparsetext.common.study_results import Study, StudyRow, StudySample
from sparsetext.metrics.catalogue import REAL_TEXT, Metric, figures_of
from sparsetext.studies.report import topics
from sparsetext.studies.report.budget import add_budget
from sparsetext.studies.report.content import Report, Section
from sparsetext.studies.report.entries import Entry, entry_of, numbers_in
from sparsetext.studies.report.labels import Label, Palette, key_of
from sparsetext.studies.report.method import study_method
from sparsetext.studies.report.ranking import TESTED_BY_PROMPT, Ranking, beside_text, paired_verdict
from sparsetext.studies.report.ratings import add_ratings
from sparsetext.studies.report.samples import explorer
from sparsetext.studies.report.study_charts import StudyEntry, by_temperature, figure_bars, quality_curves, win_rates
from sparsetext.studies.report.supports import SUPPORT, is_comparable
from sparsetext.studies.report.tables import Table, figures_table, held_by, key_table
from sparsetext.studies.report.wording import counted, shortened

_ENOUGH_PROMPTS = 30


def study_report(result: Study, samples: Sequence[StudySample] = (), palette: Palette | None = None) -> Report:
    entries, figures = _entries(result["rows"], palette or Palette()), figures_of(result)
    true = entry_of(Label(row["name"]), row) if (row := result.get("true")) else None
    everyone = [*entries, *filter(None, [true])]
    report = Report("A study of what systems write", _context(result), [], [])
    report.key = key_table([entry.label._replace(about=_writer(entry.row)) for entry in entries], "system")
    if ranking := _ranking(result, entries, true, figures):
        _open_with(report, ranking, entries, result.get("temperatures", []))
    else:
        report.answer = [
            "No figure ranks these systems.",
            "Give the study references, right answers, a referee or a `lead`.",
        ]
    if budget := result.get("equal_budget"):
        add_budget(report, budget, figures, [entry.label for entry in entries])
    if result["prompts"] < _ENOUGH_PROMPTS:
        report.doubts.append(f"With only {result['prompts']} prompts, the intervals may be too narrow.")
    report.method, report.spreadsheets = study_method(result), _spreadsheets(result, everyone, figures)
    if "ratings" in result:
        add_ratings(report, result["ratings"], [entry.label for entry in everyone], result["baseline"])
    report.sections += _figures(result, entries, true, figures, ranking.key if ranking else None)
    if samples:
        places = {(row["system"], row["decoder"]): place for place, row in enumerate(result["rows"])}
        report.samples = explorer([e.label for e in entries], ((places[s["system"], s["decoder"]], s) for s in samples))
    return report


def _context(result: Study) -> str:
    model, judge = _sole_model(result["rows"]), result["settings"]["judge"]
    by = [f"written by {model}"] * bool(model) + [f"judged by {judge}"] * bool(judge)
    return shortened(", ".join([f"{counted(result['prompts'], 'prompt')} of {result['settings']['data']}", *by]))


def _sole_model(rows: Sequence[StudyRow]) -> str | None:
    return rows[0].get("model") if len({(row.get("model"), row.get("url")) for row in rows}) == 1 else None


def _writer(row: StudyRow) -> str:
    return (
        f"{row['model']} with {row['decoder']}" + ", served" * ("server" in row) if row.get("model") else "given texts"
    )


def _entries(rows: Sequence[StudyRow], palette: Palette) -> list[StudyEntry]:
    """A curve is a system's family or, where that is crossed with temperatures, each of its values."""
    rules = [(row["system"], (row["decoder"] or "").partition("@")[0]) for row in rows]
    counts, is_one_model, entries = Counter(rules), bool(_sole_model(rows)), []
    for place, (row, rule) in enumerate(zip(rows, rules, strict=True)):
        curve = rule if counts[rule] > 1 else row["system"]
        look = palette.look(row["family"], curve) if row["family"] else palette.own_look(row["system"])
        # One model for all is named once, in the report's context.
        decoder = row["decoder"] or ""
        about = decoder * (decoder not in row["name"]) if is_one_model else shortened(_writer(row))
        entries.append(entry_of(Label(row["name"], key_of(place), about, look), row))
    return entries


def _ranking(
    result: Study, entries: Sequence[Entry], true: Entry | None, figures: Mapping[str, Metric]
) -> Ranking | None:
    verdict: Verdict = result
    how_tested = TESTED_BY_PROMPT
    if "leader" not in result:
        key = "judge_gap" if result["settings"]["judge"] else "chrf"
        verdict, how_tested = (
            paired_verdict(entries, key, figures[key], result["baseline"]),
            "The test is paired by prompt.",
        )
    if not verdict.get("lead"):
        return None
    again = "The release that made this result tested rows only against the baseline. Run it again to test all."
    again *= "leader" not in result
    ranking = Ranking(entries, figures, verdict, beside_text(verdict["lead"]), "system", how_tested, again, true)
    if ranking.key not in REAL_TEXT or not (leader := ranking.leader):
        return ranking
    apart = [e.label.name for e in entries if SUPPORT in e.figures and not is_comparable(e, leader)]
    where = f" at a mean support of {leader.value(SUPPORT):,.0f}"
    return replace(ranking, beside=[SUPPORT], where=where, apart=dict.fromkeys(apart, "other support"))


def _open_with(report: Report, ranking: Ranking, entries: Sequence[StudyEntry], temperatures: Sequence[float]) -> None:
    """With the table of decoders by temperature, if the study is that grid, and else with the ranking."""
    ranking.open(report)
    if not (temperatures and (grid := by_temperature(ranking, entries))):
        return
    cells = [cell for row in grid[0].rows for cell in row.cells]
    if sum(bool(cell.value) for cell in cells) < 0.7 * len(cells):
        report.sections.append(Section("temperature", "By temperature", [grid[0]], [grid[1]]))
    else:
        charts = [report.chart] if report.chart else []
        report.sections.append(Section("ranking", "All rows, ranked", [ranking.table()], charts))
        report.table, report.chart = grid


def _figures(
    result: Study,
    entries: Sequence[StudyEntry],
    true: StudyEntry | None,
    figures: Mapping[str, Metric],
    lead: str | None,
) -> list[Section]:
    shown = topics.worth_showing(figures, entries, lead)
    marks = f"Brackets hold intervals that are 95% for all {result['comparisons']:,} differences together. "
    marks += "* marks a difference whose interval excludes zero"
    paired = topics.Paired(next(e for e in entries if e.label.name == result["baseline"]), marks)
    everyone = [*entries, *filter(None, [true])]
    made = topics.topic_sections([*topics.BY_TEXT, *topics.BY_TOKEN], shown, everyone, "system", paired)
    sections = {section.id: section for section in made}

    def extend(topic: topics.Topic, **parts: Any) -> None:
        if section := sections.get(topic.name):
            longer: Any = {name: [*getattr(section, name), *more] for name, more in parts.items()}
            sections[topic.name] = section._replace(**longer)

    quality = "judge_nll" if result["settings"]["judge"] and lead != "correct" else lead
    if referee := sections.get(topics.REFEREE.name):
        model = shortened(result["referee"]["model"])
        how = f"The model {model} compared each text with that of {result['baseline']}, in both orders."
        tables = [table._replace(note=f"{how} {table.note}") for table in (*referee.tables, *_referee(entries))]
        sections[referee.id] = referee._replace(tables=tables, charts=win_rates(entries, figures, result["baseline"]))
    own = held_by(entries, figures, topics.figures_in(topics.OWN, figures))
    extend(topics.OWN, charts=[figure_bars(f"own-{key}", entries, key, metric) for key, metric in own.items()])
    extend(
        topics.VARIETY,
        charts=quality_curves(entries, true, figures, quality) if quality else [],
        notes=[f"Distinct-n is counted at {result['distinct_words']:,} words for every row."],
    )
    extend(
        topics.PREDICTION,
        notes=[
            "These figures are per token of the references, so they compare only between models with one "
            "tokenizer, at equal support. They do not say how well a decoder writes."
        ],
    )
    return list(sections.values())


def _referee(entries: Sequence[StudyEntry]) -> list[Table]:
    outcomes = {
        **{outcome: Metric(outcome, ",d", "") for outcome in ("wins", "losses")},
        "ties": Metric("ties", ",d", "Pairs with no winner, such as those on which the two orders disagree."),
        "unread": Metric("unread", ",d", "Pairs with a reply that could not be read."),
    }
    biases = {
        "orders_agree": Metric("orders agree", ".2f", "How often both orders of a pair gave one verdict."),
        "first_chosen": Metric("chose first", ".2f", "How often it chose the text shown first. A fair one has 0.5."),
        "longer_chosen": Metric("chose longer", ".2f", "How often it chose the longer text."),
        "words": Metric("words", ".1f", "The mean length of the row's texts."),
        "baseline_words": Metric("baseline's words", ".1f", "The same for the texts that they met."),
    }
    own = [Entry(entry.label, numbers_in(entry.row.get("referee", {}))) for entry in entries]
    tables = (
        figures_table(
            outcomes, own, heading="system", name="referee-pairs", title="The referee's verdicts (model-labelled)"
        ),
        figures_table(biases, own, heading="system", name="referee-checks", title="How far the referee can be trusted"),
    )
    return [table for table in tables if table.rows]


def _spreadsheets(result: Study, everyone: Sequence[StudyEntry], figures: Mapping[str, Metric]) -> dict[str, bytes]:
    gaps = (
        [row["system"], row["decoder"], key, gap["difference"], *(gap["interval"] or (None, None)), gap["significant"]]
        for row in result["rows"]
        for key, gap in row.get("differences", {}).items()
    )
    systems, decoders = [e.row.get("system") for e in everyone], [e.row.get("decoder") for e in everyone]
    return {
        "figures": topics.with_bounds(figures, everyone, system=systems, decoder=decoders),
        "differences": as_csv(["system", "decoder", "figure", "difference", "low", "high", "significant"], gaps),
    }
