"""A corpus as examples. Files are tokenised once into the `datasets` cache and memory-mapped from there."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError, first_line
from sparsetext.common.terminal import logger, progress
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import Example
from sparsetext.data.packing import EMPTY_RECORDS, Packer
from sparsetext.data.reading import counted, note_unused, some_of
from sparsetext.data.text import excerpt
from sparsetext.data.tokens import start_tokens

_CACHE_FORMAT = 5  # raise it whenever the same input would give other examples
_SMALL_ENOUGH_TO_HOLD = 1 << 18
_SHOWN_CHARACTERS = 160
_SHOWN_SPANS = 8


class Contents(BaseModel):
    fingerprint: str = ""  # of the examples themselves, so it outlives a move, a new line ending or a library upgrade
    records: dict[str, int] = {}  # by layout
    tokens: int = 0
    scored_tokens: int = 0
    highest_token: int = 0
    has_replies: bool = False
    documents: int = 0
    single_lines: int = 0  # documents that are one line with its line break
    splits: list[str] = []
    dropped: dict[str, int] = {}
    unused: list[str] = []


class Prepared(Sequence[Example]):
    """Examples of at most `block_size` tokens, from the first `max_tokens` tokens of the corpus.

    `today` is the date that a chat template may print.
    """

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: PreTrainedTokenizerBase,
        block_size: int,
        max_tokens: int | None = None,
        today: date | None = None,
    ) -> None:
        self.corpus = corpus
        self.block_size = block_size
        self.max_tokens = max_tokens
        self._tokenizer = tokenizer
        self._today = today or date.today()
        self.contents: Contents
        # A short head of a large file is quicker to tokenise than the file is to hash.
        if corpus.on_disk and (max_tokens is None or max_tokens > _SMALL_ENOUGH_TO_HOLD):
            self._rows = self._cached()
        else:
            self._rows = list(self._tokenise())
        self.scored_tokens = self.contents.scored_tokens
        self.has_replies = self.contents.has_replies
        _describe(corpus, self.contents, _marked(self[0], tokenizer))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return Example(**self._rows[index])

    def spread(self, tokens: int) -> list[Example]:
        """Evenly spaced examples that hold about this many scored tokens."""
        count = min(len(self), -(-tokens * len(self) // self.scored_tokens))
        return [self[(2 * index + 1) * len(self) // (2 * count)] for index in range(count)]

    def _tokenise(self) -> Iterator[dict[str, object]]:
        packer = Packer(self._tokenizer, self.block_size, self.max_tokens, self._today)
        digest = hashlib.sha256()
        contents = self.contents = Contents()
        findings = packer.findings
        with progress("Tokenising", self.corpus.size) as findings.on_bytes:
            for example in packer.examples(self.corpus):
                digest.update(array("I", [*example.tokens, *chain(*example.spans)]))
                contents.tokens += len(example.tokens)
                contents.scored_tokens += example.scored_count()
                contents.highest_token = max(contents.highest_token, *example.tokens)
                contents.has_replies |= example.is_reply
                yield example._asdict()
        if not contents.scored_tokens and findings.dropped.keys() - {EMPTY_RECORDS}:
            raise InputError(
                f"Nothing is left of {self.corpus.name}: {counted(findings.dropped)}. Check it, or raise --block-size."
            )
        if not contents.scored_tokens and self.max_tokens and not packer.has_budget:
            raise InputError(f"The first {self.max_tokens} tokens hold nothing to score. Raise --max-tokens.")
        if not contents.scored_tokens:
            raise self.corpus.empty_error()
        contents.fingerprint = digest.hexdigest()
        contents.records = dict(findings.records)
        contents.documents = packer.documents
        contents.single_lines = packer.single_lines
        contents.splits = sorted(findings.splits)
        contents.dropped = dict(findings.dropped)
        contents.unused = sorted(findings.unused)

    def _cached(self) -> Any:
        import datasets
        from datasets.exceptions import DatasetGenerationError

        key = self._cache_key()
        folder = Path(datasets.config.HF_DATASETS_CACHE) / "sparsetext" / key
        summary = folder / "summary.json"

        def rows() -> Iterator[dict[str, object]]:
            yield from self._tokenise()
            summary.write_text(self.contents.model_dump_json(), encoding="utf-8")

        numbers = datasets.List(datasets.Value("int32"))
        columns = {"tokens": numbers, "spans": datasets.List(numbers), "is_reply": datasets.Value("bool")}
        had_bars = datasets.is_progress_bar_enabled()
        datasets.disable_progress_bars()  # theirs counts rows with no end in sight; ours knows the size of the files
        try:
            dataset = datasets.Dataset.from_generator(rows, datasets.Features(columns), str(folder), fingerprint=key)
        except (DatasetGenerationError, OSError) as error:
            cause = error.__cause__ if isinstance(error, DatasetGenerationError) and error.__cause__ else error
            if not isinstance(cause, OSError):
                raise cause from None
            raise InputError(
                f"Cannot keep the tokens in {folder.parent} ({first_line(cause)}). Make room there, or set "
                "HF_DATASETS_CACHE to another folder."
            ) from error
        finally:
            if had_bars:
                datasets.enable_progress_bars()
        self.contents = Contents.model_validate_json(summary.read_bytes())
        return dataset

    def _cache_key(self) -> str:
        tokenizer = self._tokenizer
        rules = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
        today = self._today if "strftime_now" in str(tokenizer.chat_template) else None
        settings = tokenizer.chat_template, today, tokenizer.special_tokens_map, start_tokens(tokenizer)
        parts = _CACHE_FORMAT, self.corpus.fingerprint(), self.block_size, self.max_tokens, settings, rules
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _describe(corpus: Corpus, contents: Contents, first: str) -> None:
    """Before any long work starts, as most mistakes in data can be seen at a glance."""
    splits = sorted({*corpus.splits, *contents.splits})
    source = some_of([str(path) for path in corpus.files]) if corpus.size is not None else corpus.name
    verb = "scored" if corpus.options.held_out else "trained on"
    logger.info("Read %s%s.", source, f" (split {', '.join(splits)})" if splits else "")
    logger.info("  Records: %s.", ", ".join(f"{count:,} of {name}" for name, count in contents.records.items()))
    logger.info("  Tokens: %s, of which %s are %s.", f"{contents.tokens:,}", f"{contents.scored_tokens:,}", verb)
    logger.info("  The first example, with ⟦ ⟧ around what is %s:\n    %s", verb, first)
    if contents.dropped:
        logger.warning("In %s: %s.", corpus.name, counted(contents.dropped))
    note_unused(corpus.name, contents.unused)
    if contents.documents >= 10 and contents.single_lines >= 0.9 * contents.documents:
        logger.warning(
            "Nearly every record of %s is one line with its line break, and each gets an end-of-text token. If they "
            "are the lines of one text, join them with --separator ''.",
            corpus.name,
        )


def _marked(example: Example, tokenizer: PreTrainedTokenizerBase) -> str:
    cuts = [0, *(cut for span in example.spans for cut in span), len(example.tokens)]
    parts = []
    for number in range(min(len(cuts) - 1, _SHOWN_SPANS)):
        start, end = cuts[number : number + 2]
        text = excerpt(tokenizer, example.tokens[start:end], example.tokens[:start]).replace("\n", "↵")
        if len(text) > _SHOWN_CHARACTERS:
            text = f"{text[: _SHOWN_CHARACTERS // 2]} … {text[-_SHOWN_CHARACTERS // 2 :]}"
        parts.append(f"⟦{text}⟧" if number % 2 else text)
    return "".join(parts) + (" …" if len(cuts) > _SHOWN_SPANS + 1 else "")
