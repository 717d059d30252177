"""The templates of pages."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from sparsetext.common.terminal import printable


def templates(package: str) -> Environment:
    """All that is put into them stays text."""
    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
