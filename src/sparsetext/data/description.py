"""Showing what was read, before any long work starts. Most mistakes in data can be seen at a glance."""

from collections.abc import Collection, Mapping
from typing import Any, TypedDict

from sparsetext.common.terminal import logger
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import Example
from sparsetext.data.text import excerpt

_MOST_NAMES = 8
_SHOWN_OF_A_PART, _SHOWN_PARTS = 160, 8


class Contents(TypedDict):
    fingerprint: str  # of the examples themselves, so it outlives a move, a new line ending or a library upgrade
    records: dict[str, int]  # by layout
    tokens: int
    scored_tokens: int
    highest_token: int
    has_replies: bool
    documents: int
    single_lines: int  # documents that are one line with its line break
    splits: list[str]
    dropped: dict[str, int]
    unused: list[str]


def describe(corpus: Corpus, contents: Contents, first: Example, tokenizer: Any) -> None:
    splits = sorted({*corpus.splits, *contents["splits"]})
    source = _some([str(path) for path in corpus.files]) if corpus.size is not None else corpus.name
    verb = "scored" if corpus.options.held_out else "trained on"
    logger.info("Read %s%s.", source, f" (split {', '.join(splits)})" if splits else "")
    logger.info("  Records: %s.", ", ".join(f"{count:,} of {name}" for name, count in contents["records"].items()))
    logger.info("  Tokens: %s, of which %s are %s.", f"{contents['tokens']:,}", f"{contents['scored_tokens']:,}", verb)
    logger.info("  The first example, with ⟦ ⟧ around what is %s:\n    %s", verb, _marked(first, tokenizer))
    if contents["dropped"]:
        logger.warning("In %s: %s.", corpus.name, counted(contents["dropped"]))
    note_unused(corpus.name, contents["unused"])
    if contents["documents"] >= 10 and contents["single_lines"] >= 0.9 * contents["documents"]:
        logger.warning(
            "Nearly every record of %s is one line with its line break, and each gets an end-of-text token. If they "
            "are the lines of one text, join them with --separator ''.",
            corpus.name,
        )


def note_unused(name: str, keys: Collection[str]) -> None:
    if keys:
        logger.warning("Unused in %s: %s.", name, _some([repr(key[:40]) for key in sorted(keys)]))


def counted(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items())


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _marked(example: Example, tokenizer: Any) -> str:
    cuts = [0, *(cut for span in example.spans for cut in span), len(example.tokens)]
    parts = []
    for number in range(min(len(cuts) - 1, _SHOWN_PARTS)):
        start, end = cuts[number : number + 2]
        text = excerpt(tokenizer, example.tokens[start:end], example.tokens[:start]).replace("\n", "↵")
        if len(text) > _SHOWN_OF_A_PART:
            text = f"{text[: _SHOWN_OF_A_PART // 2]} … {text[-_SHOWN_OF_A_PART // 2 :]}"
        parts.append(f"⟦{text}⟧" if number % 2 else text)
    return "".join(parts) + (" …" if len(cuts) > _SHOWN_PARTS + 1 else "")
