"""The colours that show how many tokens a decoder could choose from, in the page and in the terminal."""

from typing import NamedTuple


class Shade(NamedTuple):
    least: int
    label: str
    colour: str


SHADES = (
    Shade(1, "1", "#ffffff"),
    Shade(2, "2–9", "#fff3c4"),
    Shade(10, "10–99", "#ffdd8f"),
    Shade(100, "100–999", "#ffbb70"),
    Shade(1000, "1,000–9,999", "#ff9673"),
    Shade(10_000, "10,000+", "#e583a8"),
)


def shade_of(support: int) -> Shade:
    return next((shade for shade in reversed(SHADES) if support >= shade.least), SHADES[0])
