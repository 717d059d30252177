"""The steps of `inspect` as tables, which the terminal and the plot both show."""

from sparsetext.common.results import InspectedStep, Inspection
from sparsetext.common.terminal import printable
from sparsetext.studies.report.labels import Label, key_of
from sparsetext.studies.report.tables import Cell, Row, Table, column

NOT_KEPT = "–"
WRITTEN = " ←"


def lettered(result: Inspection) -> dict[str, str]:
    return {key_of(place): spec for place, spec in enumerate(result["decoders"])}


def step_table(step: InspectedStep, headings: list[str]) -> Table:
    """The headings are the decoders'. Each listed token has a row, and three more sum up all tokens."""
    rows = []
    listed = []
    for token in step["tokens"]:
        listed.append([token["model"], *token["probabilities"]])
        name = token["label"] + (WRITTEN if token["id"] == step["token"] else "")
        rows.append([name, f"{token['rank']:,}", *map(_probability, listed[-1])])
    models, *decoders = zip(*listed, strict=True)
    others = [_others(each, size) for each, size in zip(decoders, step["support"], strict=True)]
    rows.append(["all others", "", _rounded(1 - sum(models)), *others])
    rows.append(["tokens kept", "", "", *(f"{size:,}" for size in step["support"])])
    rows.append(["mass kept", "", "", *map(_probability, step["mass"])])
    before = printable(step["before"]).replace("\n", r"\n").replace("\t", r"\t")
    return Table(
        "step",
        f"Step {step['step']}: {before}",
        [column(heading) for heading in ("rank", "model", *headings)],
        [Row(Label(name), list(map(Cell, cells))) for name, *cells in rows],
        heading="token",
    )


def _probability(p: float) -> str:
    """A token that is kept never reads as 0."""
    if p == 0:
        return NOT_KEPT
    return _rounded(p) if p >= 0.001 else f"{p:.0e}".replace("e-0", "e-")


def _others(listed: tuple[float, ...], support: int) -> str:
    return _rounded(1 - sum(listed)) if support > sum(p > 0 for p in listed) else NOT_KEPT


def _rounded(p: float) -> str:
    return f"{max(p, 0):.3f}".removeprefix("0")
