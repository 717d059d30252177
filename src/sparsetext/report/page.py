"""Results as one HTML file that needs no network and runs no script."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from sparsetext.common.results import Result, Scored, SelfPlay
from sparsetext.common.templates import templates
from sparsetext.common.terminal import is_first_rank, logger
from sparsetext.decoding.families import FAMILIES
from sparsetext.models.folders import replace_file
from sparsetext.report import plots, tables
from sparsetext.report.files import PAGE_MARK
from sparsetext.report.shading import SHADES, shade_of

TEMPLATES = templates("sparsetext.report")
TEMPLATES.filters.update(base64=lambda data: base64.b64encode(data).decode(), shade=shade_of)
_CURVES = "epsilon_perplexity", "sparsemax_score"


def write_page(results: Sequence[Result], path: Path) -> None:
    if not is_first_rank():
        return
    replace_file(path, _render(results))
    logger.info("Wrote %s.", path)


def _render(results: Sequence[Result]) -> str:
    runs = [cast(Scored, result) for result in results if result["kind"] in ("evaluate", "tune")]
    plays: dict[tuple[str, str, str], list[SelfPlay]] = {}
    for play in (cast(SelfPlay, result) for result in results if result["kind"] == "self-play"):
        plays.setdefault((play["model"], play["data"], str(play["human"])), []).append(play)
    return TEMPLATES.get_template("page.html").render(
        mark=PAGE_MARK,
        tables=tables,
        shades=SHADES,
        runs=[(run, _plots(run)) for run in runs],
        overview=_overview(runs) if len(runs) > 1 else None,
        plays=list(plays.values()),
        comparisons=[result for result in results if result["kind"] == "compare"],
    )


def _plots(run: Scored) -> list[plots.Plot]:
    # Softmax has one support at every temperature, so its sweep makes no curve.
    fixed = {name for name, family in FAMILIES.items() if family.has_fixed_support}
    swept = [row for row in run.get("sweep", ()) if row["family"] not in fixed]
    curves = plots.curves_of([*swept, *run["decoders"]])
    drawn = [*(plots.against_support(curves, key) for key in _CURVES), plots.support_sizes(run["decoders"])]
    return [*drawn, plots.distinct(run["generated"])] if run.get("generated") else drawn


class _Overview(NamedTuple):
    table: tables.Table
    same_text: bool


def _overview(runs: list[Scored]) -> _Overview:
    texts = {(run["data"], run["tokens"], run["block_size"]) for run in runs}
    return _Overview(tables.side_by_side(runs), len(texts) == 1)
