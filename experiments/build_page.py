"""docs/results.md and its plots, from the committed results."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from experiments import verdicts
from experiments.generated_text import TASKS
from experiments.lab import RESULTS, Result
from experiments.language_modelling import SEEDS
from experiments.outside_check import PUBLISHED
from experiments.verdicts import METRICS, PPL, Seeds
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.content import Chart, Report
from sparsetext.studies.report.labels import Palette
from sparsetext.studies.report.plots import draw
from sparsetext.studies.report.supports import against_support, support, sweeps_of
from sparsetext.studies.upgrade import read_results

DOCS = Path(__file__).parents[1] / "docs"


def load(recipe: str) -> dict[str, Any]:
    paths = sorted((RESULTS / "small" / recipe).glob("*.json"))
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def scored(results: Result, arm: str, name: str, which: int = 0) -> Seeds:
    """On test text, the first decoder of that spec or family, or another of those."""
    tables = (results[f"{arm}-{seed}.test"]["decoders"] for seed in SEEDS)
    return Seeds([[row for row in table if name in (row["decoder"], row["family"])][which] for table in tables])


def show(row: Result, *keys: str) -> str:
    return " | ".join(METRICS[key].show(row[key]) for key in keys)


def paired(row: Result, base: Result) -> str:
    """The difference in ε-perplexity from a row on the same blocks, with its 95% interval."""
    if row[PPL] == base[PPL]:
        return ""
    gap, low, high = (f"{value:+z,.2f}" for value in (row[PPL] - base[PPL], *verdicts.paired_interval(row, base)))
    return f"{gap} ({low} to {high})"


def ranged(row: Result, key: str) -> str:
    return "{} ({} to {})".format(*map(METRICS[key].show, (row[key], *row["intervals"][key])))


def significantly_worse(verdict: Result) -> list[str]:
    return [name for name, test in verdict["leader_tests"].items() if test["significant"]]


def at_budget(family: Result) -> str:
    point = family["curve"][-1]
    return ranged({"correct": point["value"], "intervals": {"correct": point["interval"]}}, "correct")


def at_equal_diversity(study: Result, name: str) -> str:
    compared = study["equal_diversity"]
    family = next((family for family in compared["families"] if family["name"] == name), None)
    if not family or family["value"] is None:
        return "–" if family else ""
    cell = margin({"quality": family["value"], "intervals": {"quality": family["interval"]}}, "quality")
    return f"**{cell}**" if name == compared["leader"] else cell


def row_named(study: Result, name: str) -> Result:
    return next(row for row in study["rows"] if row["name"] == name)


def bold(cell: str, name: str, verdict: Result) -> str:
    return f"**{cell}**" if name in (verdict["leader"], *verdict["level_with_leader"]) else cell


def margin(row: Result, key: str) -> str:
    low, high = row["intervals"][key]
    return f"{show(row, key)} ±{METRICS[key].show((high - low) / 2)}"


def changes(arm: Seeds, base: Seeds) -> str:
    return " and ".join(f"{change:+.2%}" for change in arm.changes(base))


def rows_of(study: Result, system: str) -> list[Result]:
    return [row for row in study["rows"] if row["system"] == system]


def agreeing(rated: Result, key: str, better: int = 1) -> str:
    has_metric = all(key in scores for scores in rated["systems"].values())
    return agreeing_in_all({"": rated}, key, better) if has_metric else "–"


def agreeing_in_all(sets: dict[str, Result], key: str, better: int = 1) -> str:
    pairs = sum(len(rated["clear_pairs"]) for rated in sets.values())
    return f"{pairs - sum(len(verdicts.misordered(rated, key, better)) for rated in sets.values())} of {pairs}"


def page() -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    functions = [zip, scored, show, paired, ranged, at_budget, bold, significantly_worse, margin, changes, rows_of]
    functions += [agreeing, agreeing_in_all, at_equal_diversity, row_named]
    helpers = {function.__name__: function for function in functions}
    environment.globals.update(helpers, verdicts=verdicts, PPL=PPL, SEEDS=SEEDS, PUBLISHED=PUBLISHED)
    template = environment.from_string(Path(__file__).with_name("results.md.jinja").read_text(encoding="utf-8"))
    recipes = [folder.name for folder in (RESULTS / "small").iterdir()]
    return template.render({recipe.replace("-", "_"): load(recipe) for recipe in recipes})


def report_of(recipe: str, name: str) -> Report:
    return build_report(*read_results([load(recipe)[name]], name))


def perplexity_by_support() -> Chart:
    tuned, tempered = (
        report_of("language-modelling", f"cross-entropy-0.{name}") for name in ("tune", "tune-unmatched")
    )
    truncations = [
        each for each in tuned.result.sweep + tempered.result.sweep if each.family not in ("floormax", "softmax")
    ]
    sweeps = dict(sweeps_of(truncations))
    for arm in "floormax", "entmax-calibrated", "entmax-paper":
        sweeps[arm] = sorted(report_of("language-modelling", f"{arm}-0.tune").result.sweep, key=support)
    wide = {name: [setting for setting in sweep if support(setting) >= 50] for name, sweep in sweeps.items()}
    unmarked = replace(tuned, settings={}, palette=Palette())
    return against_support(unmarked, {name: sweep for name, sweep in wide.items() if sweep}, PPL)


def figures() -> dict[str, bytes]:
    charts = {"epsilon-perplexity": perplexity_by_support()}
    for task in "chat-decoders", *TASKS:
        (charts[task],) = (c for c in report_of("generated-text", task).charts() if c.name == "equal-diversity")
    (charts["svamp"],) = (c for c in report_of("task-accuracy", "svamp").charts() if c.name == "temperature")
    return {name: draw(chart).svg for name, chart in charts.items()}


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    for name, svg in figures().items():
        (DOCS / "images" / f"{name}.svg").write_bytes(svg)
