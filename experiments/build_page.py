"""docs/results.md and its plots, from the committed results."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from experiments import claims, verdicts
from experiments.lab import RESULTS, Result
from experiments.outside_check import PUBLISHED
from experiments.paper_trial import DENSE, UNTRAINED
from experiments.verdicts import METRICS, PPL
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.content import Chart, Curve, Curves, Point, Report, Scale
from sparsetext.studies.report.labels import Label, Palette
from sparsetext.studies.report.plots import draw
from sparsetext.studies.report.supports import against_support, support, sweeps_of
from sparsetext.studies.upgrade import read_results

DOCS = Path(__file__).parents[1] / "docs"


def load(recipe: str) -> dict[str, Any]:
    paths = sorted((RESULTS / "small" / recipe).glob("*.json"))
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def show(row: Result, *keys: str) -> str:
    return " | ".join(METRICS[key].show(row[key]) for key in keys)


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


def bold(cell: str, name: str, verdict: Result) -> str:
    return f"**{cell}**" if name in (verdict["leader"], *verdict["level_with_leader"]) else cell


def margin(row: Result, key: str) -> str:
    low, high = row["intervals"][key]
    return f"{show(row, key)} ±{METRICS[key].show((high - low) / 2)}"


def rows_of(study: Result, system: str) -> list[Result]:
    return [row for row in study["rows"] if row["system"] == system]


def agreeing(rated: Result, key: str, better: int = 1) -> str:
    has_metric = all(key in scores for scores in rated["systems"].values())
    return agreeing_in_all({"": rated}, key, better) if has_metric else "–"


def agreeing_in_all(sets: dict[str, Result], key: str, better: int = 1) -> str:
    pairs = sum(len(rated["clear_pairs"]) for rated in sets.values())
    return f"{pairs - sum(len(verdicts.misordered(rated, key, better)) for rated in sets.values())} of {pairs}"


def largest_error(parts: list[Result]) -> float:
    return max(abs(part["ours"] - part["published"]) for part in parts)


def page() -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    functions = [show, ranged, at_budget, bold, significantly_worse, margin, rows_of]
    functions += [agreeing, agreeing_in_all, at_equal_diversity, largest_error]
    helpers = {function.__name__: function for function in functions}
    environment.globals.update(helpers, claims=claims, verdicts=verdicts, PPL=PPL, PUBLISHED=PUBLISHED)
    template = environment.from_string(Path(__file__).with_name("results.md.jinja").read_text(encoding="utf-8"))
    recipes = [folder.name for folder in (RESULTS / "small").iterdir()]
    return template.render({recipe.replace("-", "_"): load(recipe) for recipe in recipes})


def report_of(recipe: str, name: str) -> Report:
    stored = json.loads((RESULTS / "small" / recipe / f"{name}.json").read_text(encoding="utf-8"))
    return build_report(*read_results([stored], name))


def perplexity_by_support() -> Chart:
    tuned = report_of("paper-trial", "floormax.matched")
    sweeps = dict(sweeps_of(setting for setting in tuned.result.sweep if setting.family != "floormax"))
    for arm in UNTRAINED:
        sweeps[arm] = sorted(report_of("paper-trial", f"{arm}.sweep").result.sweep, key=support)
    wide = {name: [setting for setting in sweep if support(setting) >= 50] for name, sweep in sweeps.items()}
    unmarked = replace(tuned, settings={}, palette=Palette())
    return against_support(unmarked, {name: sweep for name, sweep in wide.items() if sweep}, PPL)


def gap_by_step() -> Chart:
    trial, palette = load("paper-trial"), Palette()
    curves = []
    for arm in UNTRAINED:
        look = palette.look(report_of("paper-trial", f"{arm}.test").result.settings[0], arm)
        points = [Point(step, gap) for step, gap in claims.gaps(trial, arm).items()]
        curves.append(Curve(Label(arm, look=look), points))
    caption = f"Held-out ε-perplexity over that of the {DENSE} model, against training steps."
    return Curves("gap", caption, Scale("training steps"), Scale(f"ε-perplexity over {DENSE}'s", rule=1), curves)


def chart_of(recipe: str, result: str, name: str) -> Chart:
    return next(chart for chart in report_of(recipe, result).charts() if chart.name == name)


def figures() -> dict[str, bytes]:
    charts = {
        "gap": gap_by_step(),
        "epsilon-perplexity": perplexity_by_support(),
        "wikitext": chart_of("paper-trial", "texts", "equal-diversity"),
        "chat-decoders": chart_of("generated-text", "chat-decoders", "equal-diversity"),
        "svamp": chart_of("task-accuracy", "svamp", "temperature"),
    }
    return {name: draw(chart).svg for name, chart in charts.items()}


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    for name, svg in figures().items():
        (DOCS / "images" / f"{name}.svg").write_bytes(svg)
