"""Which figures share a table. A paper has room for about four."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparsetext.common.spreadsheets import as_csv
from sparsetext.metrics.catalogue import REAL_TEXT, Metric
from sparsetext.studies.report.content import Section
from sparsetext.studies.report.entries import Entry
from sparsetext.studies.report.supports import EQUAL, is_comparable
from sparsetext.studies.report.tables import INTERVALS, About, differences_table, figures_table


class Topic(NamedTuple):
    name: str  # of its table's file
    title: str
    keys: tuple[str, ...]  # one that ends in _ stands for all that start so


TASK = Topic("task", "Right answers", ("correct", "majority", "pass_at_", "no_answer", "cut_off"))
REFEREE = Topic("referee", "A model as referee (model-labelled)", ("referee_win_rate",))
JUDGE = Topic("judge", "Closeness to the true text, by a judge", ("judge_distance", "judge_gap", "judge_nll"))
OVERLAP = Topic("text", "Overlap with the true text", ("chrf", "f1", "mauve"))
VARIETY = Topic("variety", "Variety", ("self_bleu", "seed_overlap", "equal_distinct_", "distinct_", "unique_words"))
DEFECTS = Topic("length", "Loops, empty texts and length", ("repetition", "seq_rep_4", "empty", "ended", "mean_words"))
PREDICTION = Topic(
    "tokens", "Predicting the next token", ("epsilon_perplexity", "sparsemax_score", "js", "support_mean")
)
COVERAGE = Topic("coverage", "Coverage and repetition of the next token", ("coverage", "accuracy", "rep", "wrep"))
OWN = Topic("own", "Your own figures", ())
BY_TEXT, BY_TOKEN = (TASK, REFEREE, OWN, JUDGE, OVERLAP, VARIETY, DEFECTS), (PREDICTION, COVERAGE)


def worth_showing(figures: Mapping[str, Metric], entries: Sequence[Entry], lead: str | None) -> dict[str, Metric]:
    """Of the eight kinds of distinct-n, the two that compare best. The spreadsheet has all."""
    kind = "equal_distinct" if any("equal_distinct_1" in entry.figures for entry in entries) else "distinct"
    left_out = {f"{each}_{n}" for each in ("distinct", "equal_distinct") for n in (1, 2, 3, 4)}
    if all(entry.figures.get("seeds", 1) == 1 for entry in entries):
        left_out.add("majority")  # of one sample, it repeats the accuracy
    left_out -= {f"{kind}_1", f"{kind}_2", lead}
    return {key: metric for key, metric in figures.items() if key not in left_out}


def figures_in(topic: Topic, figures: Mapping[str, Metric]) -> dict[str, Metric]:
    if topic is OWN:
        known = {key for other in (*BY_TEXT, *BY_TOKEN) if other is not OWN for key in figures_in(other, figures)}
        return {key: metric for key, metric in figures.items() if key not in known}
    return {
        key: metric
        for wanted in topic.keys
        for key, metric in figures.items()
        if key == wanted or (wanted.endswith("_") and key.startswith(wanted))
    }


class Paired(NamedTuple):
    base: Entry
    note: str  # what the brackets and the marks of the differences mean, as a sentence without its end


def topic_sections(
    topics: Sequence[Topic],
    figures: Mapping[str, Metric],
    entries: Sequence[Entry],
    heading: str,
    paired: Paired | None = None,
) -> list[Section]:
    """One for each topic that the entries have a figure of."""
    sections = []
    for topic in topics:
        own, differences = figures_in(topic, figures), []
        table = figures_table(own, entries, heading=heading, name=topic.name, title=topic.title)
        table = table._replace(note=INTERVALS * any(cell.bounds for row in table.rows for cell in row.cells))
        if paired:
            by_token = bool(own.keys() & REAL_TEXT.keys())
            about: About = {
                "heading": heading,
                "name": f"{topic.name}-differences",
                "title": f"{topic.title}: paired differences from {paired.base.label.name}",
                "note": f"{paired.note}, unless it is too small for the digits shown."
                + (f" Only rows at the baseline's support ({EQUAL}) are marked." * by_token),
            }
            differences = [differences_table(own, entries, paired.base, is_comparable if by_token else None, **about)]
        if table.rows:
            sections.append(Section(topic.name, topic.title, [table], differences=[d for d in differences if d.rows]))
    return sections


def with_bounds(figures: Mapping[str, Metric], entries: Sequence[Entry], **naming: Sequence[str | None]) -> bytes:
    """A spreadsheet of every figure with all its digits, after the columns that name the entries."""
    keys = [key for key in figures if any(key in entry.figures for entry in entries)]

    def line(entry: Entry, *names: str | None) -> list[object]:
        values = [cell for key in keys for cell in (entry.figures.get(key), *(entry.interval(key) or (None, None)))]
        return [*names, *values, entry.label.key]

    header = [*naming, *(key + end for key in keys for end in ("", "_low", "_high")), "letter"]
    return as_csv(header, map(line, entries, *naming.values()))
