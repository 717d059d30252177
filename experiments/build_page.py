"""docs/results.md and its plots, from the committed results."""

import json
import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from experiments.equal_support import RECIPES
from experiments.floormax import SEEDS
from experiments.lab import RESULTS, Result
from sparsetext.metrics.bootstrap import paired_interval
from sparsetext.metrics.catalogue import GENERATED_TEXT, REAL_TEXT, SELF_PLAY
from sparsetext.report import plots

DOCS = Path(__file__).parents[1] / "docs"
_METRICS = REAL_TEXT | GENERATED_TEXT | SELF_PLAY
_VOCABULARY = 50_257


def load(recipe: str) -> dict[str, Any]:
    paths = sorted((RESULTS / "small" / recipe).glob("*.json"))
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def pick(result: Result, start: str, last: bool = False) -> Result:
    """The first, or last, row whose spec starts so."""
    return [row for row in result["decoders"] if row["decoder"].startswith(start)][-1 if last else 0]


def show(row: Result, *keys: str) -> str:
    return " | ".join(_METRICS[key].show(row[key]) for key in keys)


def paired(row: Result, base: Result, key: str) -> str:
    """The figure, then its difference from a row of another run on the same blocks, with half of a 95% interval."""
    if row is base:
        return show(row, key)
    low, high = paired_interval(row, base, key) or (math.nan, math.nan)
    style, mark = _METRICS[key].format, r"\*" if low > 0 or high < 0 else ""
    return f"{show(row, key)} ({row[key] - base[key]:+{style}} ±{(high - low) / 2:{style}}{mark})"


def percent(row: Result, base: Result) -> str:
    return f"{abs(row['epsilon_perplexity'] / base['epsilon_perplexity'] - 1):.1%}"


def change(row: Result, base: Result) -> str:
    return f"{row['epsilon_perplexity'] / base['epsilon_perplexity'] - 1:+.2%}"


def nats(row: Result) -> tuple[float, float]:
    """The log of ε-perplexity, as the part paid on true tokens outside the support and the part paid inside."""
    outside = (1 - row["coverage"]) * math.log(_VOCABULARY + 1 / row["epsilon"]) if row["coverage"] < 1 else 0.0
    return outside, math.log(row["epsilon_perplexity"]) - outside


def at_own_temperature(tuned: Result, trained: Result) -> Result:
    """The sweep's row nearest the temperature that the model was trained at."""
    return min(tuned["sweep"], key=lambda row: abs(float(row["decoder"].split("@")[1]) - trained["temperature"]))


def best_recipe() -> str:
    names = [name.removesuffix("-long.test") for name in load("equal-support") if name.endswith("-long.test")]
    return next(name for name in names if name != "cross-entropy")


def page() -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    helpers = {helper.__name__: helper for helper in (pick, show, paired, percent, change, nats, at_own_temperature)}
    environment.globals.update(helpers, best=best_recipe(), recipes=RECIPES, seeds=SEEDS, fl=load("floormax"))
    template = environment.from_string(Path(__file__).with_name("results.md.jinja").read_text(encoding="utf-8"))
    return template.render(lm=load("language-modelling"), eq=load("equal-support"), gen=load("stories-and-dialogue"))


def figures() -> dict[str, plots.Plot]:
    equal, stories = load("equal-support"), load("stories-and-dialogue")
    truncated = [row for row in equal["cross-entropy-long.tune"]["sweep"] if row["family"] != "entmax"]
    curves = plots.curves_of([*truncated, *equal[f"{best_recipe()}-long.tune"]["sweep"]])
    dense, sparse = (stories[f"stories-{loss}.test"]["generated"] for loss in ("cross-entropy", "entmax"))
    return {
        **{key: plots.against_support(curves, key, least_support=100) for key in ("epsilon_perplexity", "js")},
        "distinct": plots.distinct({**dense, "decoders": dense["decoders"] + sparse["decoders"]}),
    }


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page(), encoding="utf-8")
    for name, plot in figures().items():
        (DOCS / "images" / f"{name.replace('_', '-')}.svg").write_bytes(plot.svg)
