"""Several runs of `evaluate` or `tune`, ranked together where they scored one text at one support."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparsetext.common.results import Scored, Verdict
from sparsetext.metrics.catalogue import REAL_TEXT
from sparsetext.studies.statistics.estimates import ratio
from sparsetext.metrics.verdict import decide
from sparsetext.studies.report.content import Report
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.method import read_text
from sparsetext.studies.report.ranking import paired_verdict
from sparsetext.studies.report.scored_report import open_with_group, scored_entries
from sparsetext.studies.report.supports import PERPLEXITY, ScoredEntry, about_spread, largest_group, unequal_table
from sparsetext.studies.report.tables import key_table
from sparsetext.studies.report.wording import shortened

_TO_TEST = "Rows of different runs are tested against each other only if all were saved with --per-block."


def overview_report(runs: Sequence[Scored], palette: Palette) -> Report:
    entries = _entries(runs, palette)
    is_one_text = len({(run["data"], run["tokens"], run["block_size"], run.get("epsilon")) for run in runs}) == 1
    report = Report("All runs", read_text(runs[0]) if is_one_text else "different texts", [], [])
    report.key = key_table([entry.label for entry in entries], "decoder")
    if not is_one_text:
        report.answer = ["These runs differ in their text, their tokens or their ε, so their figures do not compare."]
    elif (group := largest_group(entries, entries[0]))[1:]:
        open_with_group(report, entries, group, _verdict(group, runs[0]["blocks"]), _TO_TEST)
        report.doubts.append("The intervals leave out the variation between training runs.")
    else:
        report.answer = ["No two rows keep as many tokens, so they cannot be ranked.", f"{about_spread(entries)}."]
    report.table = report.table or unequal_table(entries, [])._replace(title="All runs")
    return report


def _entries(runs: Sequence[Scored], palette: Palette) -> list[ScoredEntry]:
    """A row is named by its model's folder or, where two runs share that, by its run."""
    models, entries = [run["model"].rstrip("/").rpartition("/")[2] for run in runs], []
    for number, (run, model) in enumerate(zip(runs, models, strict=True), 1):
        place = f"on {model}" if len(set(models)) == len(runs) else f"in run {number}"
        for entry in scored_entries(run, palette):
            label = entry.label
            own = label._replace(
                name=f"{label.name} {place}", key=f"{label.key}{number}", about=shortened(run["model"])
            )
            entries.append(replace(entry, label=own, differences={}))
    return entries


def _verdict(group: Sequence[ScoredEntry], blocks: int) -> Verdict:
    sums = {entry.label.name: entry.row.get("block_sums", {}) for entry in group}
    if not all(sums.values()) or len({tuple(own["tokens"]) for own in sums.values()}) > 1:
        return paired_verdict(group, PERPLEXITY, REAL_TEXT[PERPLEXITY], None)
    finite = {name: own for name, own in sums.items() if None not in own[PERPLEXITY]}
    estimates = {name: ratio(np.array(own[PERPLEXITY]), np.array(own["tokens"])) for name, own in finite.items()}
    return decide(PERPLEXITY, REAL_TEXT[PERPLEXITY], estimates, blocks, unit="blocks")
