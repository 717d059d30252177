"""Results as tables of text, which the page and the terminal both draw."""

from typing import Any, NamedTuple

from sparsetext.metrics.catalogue import GENERATED_TEXT, REAL_TEXT, SELF_PLAY, Metric

_HUMAN = "human text"
_ENOUGH_BLOCKS = 10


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


def title(result: dict[str, Any]) -> str:
    where = f"{result['model']} on {result['data']}: {result['tokens']:,} tokens in blocks of {result['block_size']}"
    if result["kind"] != "tune":
        return where
    matched = f" at mean support {result['match_support']:,g}" if result["match_support"] else ""
    return f"Best of each family by {REAL_TEXT[result['metric']].label}{matched}. {where}"


def about_intervals(result: dict[str, Any]) -> str:
    if result["blocks"] == 1:
        return "There are no intervals, as the text is a single block."
    caution = " So few make them too narrow: score more text." if result["blocks"] < _ENOUGH_BLOCKS else ""
    return f"Intervals are 95%, from a bootstrap over {result['blocks']:,} blocks.{caution}"


def scores(result: dict[str, Any]) -> Table:
    return _table(REAL_TEXT, [*result["decoders"], {**result["human"], "decoder": _HUMAN}])


def side_by_side(results: list[dict[str, Any]]) -> Table:
    rows = [
        {**row, "decoder": f"run {number}: {row['decoder']}"}
        for number, result in enumerate(results, 1)
        for row in result["decoders"]
    ]
    return _table(REAL_TEXT, rows)


def generated(result: dict[str, Any]) -> Table:
    return _table(GENERATED_TEXT, [*result["decoders"], {**result["human"], "decoder": _HUMAN}])


def self_play(results: list[dict[str, Any]]) -> Table:
    return _table(SELF_PLAY, [*results, {**results[0]["human"], "decoder": _HUMAN}])


def differences(result: dict[str, Any]) -> Table:
    rows = [
        Row(row["decoder"], [_difference(metric, row["differences"][key]) for key, metric in REAL_TEXT.items()])
        for row in result["decoders"]
        if "differences" in row
    ]
    return Table(list(REAL_TEXT.values()), rows)


def _table(catalogue: dict[str, Metric], rows: list[dict[str, Any]]) -> Table:
    shown = {key: metric for key, metric in catalogue.items() if key in rows[0]}

    def cell(row: dict[str, Any], key: str) -> Cell:
        return _cell(shown[key], row[key], row.get("intervals", {}).get(key)) if key in row else Cell()

    return Table(list(shown.values()), [Row(row["decoder"], [cell(row, key) for key in shown]) for row in rows])


def _cell(metric: Metric, value: float | None, interval: list[float] | None, sign: str = "") -> Cell:
    signed = metric._replace(format=sign + metric.format)
    text = signed.show(value)
    if not interval:
        return Cell(text, brief=text)
    low, high = interval
    margin = metric.show((high - low) / 2)
    margin = margin[1:] if margin.startswith("0.") else margin
    return Cell(text, f"{signed.show(low)} to {signed.show(high)}", f"{text} ±{margin}")


def _difference(metric: Metric, gap: dict[str, Any]) -> Cell:
    cell = _cell(metric, gap["difference"], gap["interval"], sign="+")
    if not gap["significant"]:
        return cell._replace(brief=cell.brief + " ")
    verdict = "differs" if not metric.better else "better" if metric.better * gap["difference"] > 0 else "worse"
    return cell._replace(brief=cell.brief + "*", verdict=verdict)
