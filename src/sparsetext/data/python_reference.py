"""The demo's corpus: the language reference that ships with CPython."""

_PARAGRAPHS_PER_RUN = 20
_ONE_RUN_IN = 10


def training_and_held_out() -> tuple[str, str]:
    """Topics quote each other at length, so repeats go before the split, or held-out text would be trained on."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    unique = dict.fromkeys(" ".join(paragraph.split()).rstrip("*=-~ ") for paragraph in paragraphs)  # less underlines
    parts: tuple[list[str], list[str]] = [], []
    for index, paragraph in enumerate(p for p in unique if any(map(str.isalpha, p))):
        parts[index // _PARAGRAPHS_PER_RUN % _ONE_RUN_IN == _ONE_RUN_IN - 1].append(paragraph)
    return "\n".join(parts[0]), "\n".join(parts[1])
