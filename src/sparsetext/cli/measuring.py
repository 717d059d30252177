"""The commands that measure."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sparsetext
from sparsetext.cli import options as o
from sparsetext.cli import output
from sparsetext.common.checks import check_epsilon
from sparsetext.common.results import Result
from sparsetext.decoding import from_file
from sparsetext.metrics.catalogue import REAL_TEXT, WRITTEN_TEXT, ranking_metric
from sparsetext.report.files import check_page_path

_GENERATED, _TASK = "Generated text", "A task, for --metric correct"
_METRICS = (
    f"Of the true text: {', '.join(key for key, figure in REAL_TEXT.items() if figure.better)}. "
    f"Of generated text, where judge_distance is the hardest to fool: {', '.join(WRITTEN_TEXT)}. "
    "Or your own, as FILE.py:NAME."
)


def evaluate(
    model: o.Model,
    data: o.Data,
    decoders: o.Decoders = None,
    baseline: o.Baseline = None,
    block_size: o.BlockSize = None,
    max_tokens: o.MaxTokens = None,
    epsilon: Annotated[float | None, Option(help="The ε of ε-perplexity. Default: each decoder's best.")] = None,
    continuations: Annotated[
        int | None, Option(help="Also generate this many continuations or replies.", rich_help_panel=_GENERATED)
    ] = None,
    prefix_tokens: Annotated[int, Option(help="Tokens of real text before each.", rich_help_panel=_GENERATED)] = 50,
    max_new_tokens: Annotated[int, Option(help="Tokens to generate for each.", rich_help_panel=_GENERATED)] = 150,
    mauve: Annotated[bool, Option("--mauve", help="Add MAUVE. Needs mauve-text.", rich_help_panel=_GENERATED)] = False,
    mauve_model: Annotated[
        str, Option(help="The model whose features MAUVE compares.", rich_help_panel=_GENERATED)
    ] = "openai-community/gpt2-large",
    seed: Annotated[int, Option(help="Makes the samples repeat.", rich_help_panel=_GENERATED)] = 0,
    report: o.Report = None,
    json: o.Json = False,
    per_block: Annotated[bool, Option("--per-block", help="Put each block's sums into the JSON.")] = False,
    per_token: Annotated[Path | None, Option(help="Write each token's figures.", metavar="FILE.parquet")] = None,
    batch_size: o.BatchSize = 1,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
    split: o.Split = None,
    separator: o.Separator = None,
) -> None:
    """Score decoders on real text, in one pass and with error bars."""
    check_epsilon(epsilon)
    check_page_path(report)
    result = sparsetext.evaluate(
        model,
        o.locations(data),
        decoders=from_file.decoders(decoders),
        baseline=from_file.decoder(baseline),
        block_size=block_size,
        max_tokens=max_tokens,
        epsilon=epsilon,
        continuations=continuations,
        prefix_tokens=prefix_tokens,
        max_new_tokens=max_new_tokens,
        mauve=mauve_model if mauve else None,
        for_report=report is not None,
        per_block=per_block,
        per_token=per_token,
        seed=seed,
        batch_size=batch_size,
        encoding=encoding,
        text_column=text_column,
        split=split,
        separator=o.unescaped(separator),
        device=device,
    )
    deliver([result], json, report, lambda: output.show_scores(result))


def tune(
    model: o.Model,
    data: o.Data,
    metric: Annotated[str, Option(help=_METRICS)] = "epsilon_perplexity",
    family: Annotated[
        list[str] | None, Option(help="Sweep only this: min-p, min-p@2 or FILE.py:NAME. Repeatable.")
    ] = None,
    alpha: Annotated[list[float] | None, Option(help="Sweep entmax only at this alpha. Repeatable.")] = None,
    match_support: Annotated[float | None, Option(help="Bring every family to this mean support.")] = None,
    judge: Annotated[str | None, Option(help="A larger model.", metavar="MODEL", rich_help_panel=_GENERATED)] = None,
    mauve_model: Annotated[str | None, Option(help="Adds MAUVE.", metavar="MODEL", rich_help_panel=_GENERATED)] = None,
    prompts: Annotated[int | None, Option(help="How many. Default: 32.", rich_help_panel=_GENERATED)] = None,
    max_new_tokens: Annotated[int | None, Option(help="For each. Default: 60.", rich_help_panel=_GENERATED)] = None,
    seed: Annotated[int | None, Option(help="Default: 0.", rich_help_panel=_GENERATED)] = None,
    stop: Annotated[list[str] | None, Option(help="End a text before this.", rich_help_panel=_GENERATED)] = None,
    chat: Annotated[bool, Option("--chat", help="Each prompt is a user's turn.", rich_help_panel=_GENERATED)] = False,
    template: Annotated[str | None, Option(help="Such as 'Q: {question}\\nA:'.", rich_help_panel=_TASK)] = None,
    examples: Annotated[str | None, Option(help="Worked examples.", metavar="FILE", rich_help_panel=_TASK)] = None,
    shots: Annotated[int | None, Option(help="How many of those. Default: all.", rich_help_panel=_TASK)] = None,
    answer: Annotated[str | None, Option(help="The field with the right answer.", rich_help_panel=_TASK)] = None,
    check: Annotated[
        str | None, Option(help="number, exact, contains, choice, math, or FILE.py:NAME.", rich_help_panel=_TASK)
    ] = None,
    save: Annotated[bool, Option("--save", help="Make the winner the default of generate, chat and serve.")] = False,
    block_size: o.BlockSize = None,
    max_tokens: o.MaxTokens = None,
    report: o.Report = None,
    json: o.Json = False,
    batch_size: o.BatchSize = 1,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
    split: o.Split = None,
    separator: o.Separator = None,
) -> None:
    """Find each decoder family's best setting on validation text."""
    if ".py" not in metric.lower():
        ranking_metric(metric, WRITTEN_TEXT)
    check_page_path(report)
    result = sparsetext.tune(
        model,
        o.locations(data),
        metric=metric,
        families=from_file.families(family),
        alphas=alpha,
        match_support=match_support,
        judge=judge,
        mauve=mauve_model,
        prompts=prompts,
        max_new_tokens=max_new_tokens,
        seed=seed,
        stop=stop and [o.unescaped(text) or "" for text in stop],
        template=template,
        examples=examples,
        shots=shots,
        chat=chat,
        answer=answer,
        check=check,
        save=save,
        block_size=block_size,
        max_tokens=max_tokens,
        batch_size=batch_size,
        encoding=encoding,
        text_column=text_column,
        split=split,
        separator=o.unescaped(separator),
        device=device,
    )
    deliver([result], json, report, lambda: output.show_scores(result))


def compare(
    models: Annotated[list[str], Argument(help="Two or more, with one vocabulary.", show_default=False)],
    data: o.Data,
    decoders: o.Decoders = None,
    passages: Annotated[int, Option(help="How many disputed passages to show.")] = 10,
    block_size: o.BlockSize = None,
    max_tokens: o.MaxTokens = None,
    report: o.Report = None,
    json: o.Json = False,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
    split: o.Split = None,
    separator: o.Separator = None,
) -> None:
    """Find where models disagree. Give one decoder for all, or one for each."""
    check_page_path(report)
    result = sparsetext.compare(
        models,
        o.locations(data),
        decoders=from_file.decoders(decoders),
        passages=passages,
        block_size=block_size,
        max_tokens=max_tokens,
        encoding=encoding,
        text_column=text_column,
        split=split,
        separator=o.unescaped(separator),
        device=device,
    )
    deliver([result], json, report, lambda: output.show_comparison(result))


def deliver(results: Sequence[Result], json: bool, page: Path | None, show: Callable[[], None]) -> None:
    """The figures come first, so that a page which cannot be written does not lose them."""
    if json:
        output.print_json(results)
    else:
        show()
    if page:
        from sparsetext.report.page import write_page

        write_page(results, page)
