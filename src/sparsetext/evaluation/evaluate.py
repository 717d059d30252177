"""Several decoders on one model and one text."""

import platform
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.checks import check_epsilon, check_positive, check_seed
from sparsetext.common.results import RESULT_FORMAT, Evaluation, Run
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.prepared import Prepared
from sparsetext.data.reading import ReadOptions
from sparsetext.decoding.decoders import DecoderLike, check_scorable, listed, resolve
from sparsetext.decoding.own import with_distinct_names
from sparsetext.evaluation.continuations import pick_continuations
from sparsetext.evaluation.mauve_score import check_mauve
from sparsetext.evaluation.per_token import check_per_token_path, per_token_file
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.summary import human_row, summarise, verdict_at_equal_support
from sparsetext.evaluation.sweeps import report_sweep
from sparsetext.models.loading import LanguageModel, ModelLike

_CONTINUATIONS_FOR_A_REPORT = 4
_PACKAGES = "sparsetext", "torch", "transformers", "tokenizers", "numpy", "numba", "sacrebleu"


def evaluate(
    model: ModelLike,
    data: DataLike,
    *,
    decoders: DecoderLike | Sequence[DecoderLike] | None = None,
    baseline: DecoderLike | None = None,
    block_size: int | None = None,
    max_tokens: int | None = None,
    epsilon: float | None = None,
    continuations: int | None = None,
    prefix_tokens: int = 50,
    max_new_tokens: int = 150,
    mauve: str | None = None,
    for_report: bool = False,
    per_block: bool = False,
    per_token: str | Path | None = None,
    seed: int = 0,
    batch_size: int = 1,
    encoding: str = "utf-8",
    text_column: str | None = None,
    split: str | None = None,
    separator: str | None = None,
    device: str | None = None,
) -> Evaluation:
    """Score decoders on real text in one pass over the model. The result is what `evaluate --json` prints.

    A decoder is a spec such as "top-p:0.9", a function from logits [rows, vocabulary] to probabilities, a logits
    processor, or a member of a `family`.
    Differences are paired against `baseline`, by default the first decoder. `mauve` names the model whose features
    MAUVE compares. `for_report` adds a sweep of every family and, if none were asked for, a few continuations.
    `per_block` adds each block's sums, with which runs on the same text can be paired. `per_token` names a
    Parquet file for each token's figures.
    """
    check_positive(
        continuations=continuations, prefix_tokens=prefix_tokens, max_new_tokens=max_new_tokens, batch_size=batch_size
    )
    check_epsilon(epsilon)
    check_seed(seed)
    if mauve:
        check_mauve(continuations, mauve)
    if per_token is not None:
        check_per_token_path(per_token := Path(per_token).expanduser())
    ranks.join()
    corpus = Corpus(data, ReadOptions(encoding, text_column, split, separator, held_out=True))
    source = LanguageModel(model, device)
    *given, baseline = with_distinct_names([*(listed(decoders) or [None]), baseline])
    chosen = [resolve(decoder, source.native) for decoder in given]
    base = chosen[0] if baseline is None else resolve(baseline, source.native, hint=False)
    chosen = list(dict.fromkeys([*chosen, base]))
    for decoder in chosen:
        check_scorable(decoder.family)
    examples = source.prepare(corpus, block_size, max_tokens)
    count = continuations or (_CONTINUATIONS_FOR_A_REPORT if for_report else 0)
    required = continuations is not None
    stretches = pick_continuations(source, examples, count, prefix_tokens, max_new_tokens, required) if count else None

    swept = report_sweep(source.native, chosen) if for_report else []
    specs = [decoder.spec for decoder in chosen]
    with per_token_file(Path(per_token), specs, source.tokenizer) if per_token else nullcontext() as on_block:
        scores = score(source.model, examples, chosen + swept, batch_size, on_block)
    asked = Scores.select([scores], chosen)
    rows = summarise(asked, epsilon, chosen.index(base), per_block)
    result: Evaluation = {
        **describe_run("evaluate", examples),
        "model": source.name,
        "epsilon": epsilon,
        "baseline": base.spec,
        **verdict_at_equal_support(asked, rows, base.spec, epsilon),
        "decoders": rows,
        "human": human_row(scores),
    }
    if swept:
        result["sweep"] = summarise(Scores.select([scores], swept), epsilon)
    if stretches:
        result["generated"] = stretches.generated(chosen, max_new_tokens, seed, mauve)
    return result


def describe_run(kind: str, examples: Prepared) -> Run:
    return {
        "format": RESULT_FORMAT,
        "kind": kind,
        "data": examples.corpus.name,
        "block_size": examples.block_size,
        "max_tokens": examples.max_tokens,
        "tokens": examples.scored_tokens,
        "blocks": len(examples),
        "dropped": examples.contents["dropped"],
        "versions": versions(),
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
