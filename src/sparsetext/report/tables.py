"""Results as tables of text, which the page and the terminal both draw."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from sparsetext.common.results import Difference, Generated, Scored, SelfPlay, Tuning
from sparsetext.common.training_results import DiscriminatorSummary
from sparsetext.metrics.catalogue import GENERATED_TEXT, REAL_TEXT, SELF_PLAY, STUDIED, WRITTEN_TEXT, Metric

if TYPE_CHECKING:
    from sparsetext.studies.race import Standing

_HUMAN = "human text"
_ENOUGH_BLOCKS = 10
_SECONDS = Metric("seconds", ".0f", "The time of the training steps.", -1)


class Cell(NamedTuple):
    value: str = ""
    bounds: str = ""
    brief: str = ""  # the value and its uncertainty in few characters
    verdict: str = ""  # of a difference whose interval excludes zero: better, worse or differs


class Row(NamedTuple):
    name: str
    cells: list[Cell]


class Table(NamedTuple):
    metrics: list[Metric]
    rows: list[Row]
    heading: str = "decoder"


def title(result: Scored) -> str:
    where = f"{result['model']} on {result['data']}: {result['tokens']:,} tokens in blocks of {result['block_size']}"
    if result["kind"] != "tune":
        return where
    tuned = cast(Tuning, result)
    matched = f" at mean support {tuned['match_support']:,g}" if tuned["match_support"] else ""
    return f"Best of each family by {STUDIED[tuned['metric']].label}{matched}. {where}"


def about_intervals(result: Scored) -> str:
    if result["blocks"] == 1:
        return "There are no intervals, as the text is a single block."
    caution = " So few make them too narrow: score more text." if result["blocks"] < _ENOUGH_BLOCKS else ""
    return f"Intervals are 95%, from a bootstrap over {result['blocks']:,} blocks.{caution}"


def scores(result: Scored) -> Table:
    return figures_table(REAL_TEXT, [*result["decoders"], {**result["human"], "decoder": _HUMAN}])


def side_by_side(results: list[Scored]) -> Table:
    rows = [
        {**row, "decoder": f"run {number}: {row['decoder']}"}
        for number, result in enumerate(results, 1)
        for row in result["decoders"]
    ]
    return figures_table(REAL_TEXT, rows)


def generated(result: Generated) -> Table:
    return figures_table(GENERATED_TEXT, [*result["decoders"], {**result["human"], "decoder": _HUMAN}])


def tuned_text(result: Tuning) -> Table:
    rows = [{**row["text"], "decoder": row["decoder"]} for row in result["decoders"]]
    return figures_table(WRITTEN_TEXT, [*rows, {**result["text"]["true"], "decoder": _HUMAN}])


def self_play(results: list[SelfPlay]) -> Table:
    return figures_table(SELF_PLAY, [*results, {**results[0]["human"], "decoder": _HUMAN}])


def scorers(summary: DiscriminatorSummary) -> Table:
    columns = {"accuracy": Metric("accuracy", ".2f", ""), "weight": Metric("weight λ", ".2f", "")}
    rows = [
        {**own, "name": name, "intervals": {"accuracy": own["interval"]}} for name, own in summary["scorers"].items()
    ]
    return figures_table(columns, rows, "scorer", "name")


def race(standings: "Sequence[Standing]") -> Table:
    shown = {key: REAL_TEXT[key] for key in ("support_mean", "epsilon_perplexity")}
    perplexity, best = shown["epsilon_perplexity"], standings[0].row["epsilon_perplexity"] or math.nan
    rows = []
    for training, seconds, row, gap in standings:
        figures = figures_table(shown, [row]).rows[0].cells
        behind = _cell(perplexity, (row["epsilon_perplexity"] or math.nan) - best, gap, "+") if gap else Cell()
        rows.append(Row(f"{training}, {row['decoder']}", [_cell(_SECONDS, seconds, None), *figures, behind]))
    return Table([_SECONDS, *shown.values(), perplexity._replace(label="difference")], rows, "training, decoder")


def differences(result: Scored) -> Table:
    rows = [
        Row(row["decoder"], [difference_cell(metric, row["differences"][key]) for key, metric in REAL_TEXT.items()])
        for row in result["decoders"]
        if "differences" in row
    ]
    return Table(list(REAL_TEXT.values()), rows)


def figures_table(
    catalogue: dict[str, Metric], rows: Sequence[Mapping[str, Any]], heading: str = "decoder", name: str = "decoder"
) -> Table:
    shown = {key: metric for key, metric in catalogue.items() if any(key in row for row in rows)}

    def cell(row: Mapping[str, Any], key: str) -> Cell:
        return _cell(shown[key], row[key], row.get("intervals", {}).get(key)) if key in row else Cell()

    return Table(list(shown.values()), [Row(row[name], [cell(row, key) for key in shown]) for row in rows], heading)


def _cell(metric: Metric, value: float | None, interval: list[float] | None, sign: str = "") -> Cell:
    signed = metric._replace(format=sign + metric.format)
    text = signed.show(value)
    if not interval:
        return Cell(text, brief=text)
    low, high = interval
    margin = metric.show((high - low) / 2)
    margin = margin[1:] if margin.startswith("0.") else margin
    return Cell(text, f"{signed.show(low)} to {signed.show(high)}", f"{text} ±{margin}")


def difference_cell(metric: Metric, gap: Difference) -> Cell:
    cell = _cell(metric, gap["difference"], gap["interval"], sign="+")
    if not gap["significant"]:
        return cell._replace(brief=cell.brief + " ")
    verdict = "differs" if not metric.better else "better" if metric.better * (gap["difference"] or 0) > 0 else "worse"
    return cell._replace(brief=cell.brief + "*", verdict=verdict)
