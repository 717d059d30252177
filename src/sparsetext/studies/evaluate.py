"""Several decoders on one model and one text."""

from contextlib import nullcontext
from pathlib import Path

from sparsetext.common import ranks
from sparsetext.common.results import RESULT_FORMAT, Evaluation, Run
from sparsetext.common.settings import takes
from sparsetext.common.versions import versions
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.prepared import Prepared
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import as_list, check_scorable, resolve
from sparsetext.evaluation.continuations import pick_continuations
from sparsetext.evaluation.mauve_score import check_mauve
from sparsetext.evaluation.per_token import check_per_token_path, per_token_file
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.settings import EvaluateSettings
from sparsetext.evaluation.summary import human_row, summarise, verdict_at_equal_support
from sparsetext.studies.tuning.sweeps import report_sweep
from sparsetext.models.loading import LanguageModel, ModelLike

_CONTINUATIONS_FOR_A_REPORT = 4


@takes(EvaluateSettings)
def evaluate(model: ModelLike, data: DataLike, settings: EvaluateSettings) -> Evaluation:
    """Score decoders on real text in one pass over the model. The result is what `evaluate --json` prints.

    A decoder is a spec such as "top-p:0.9", a function from logits [rows, vocabulary] to probabilities, a logits
    processor, or a member of a `family`.
    Differences are paired against `baseline`, by default the first decoder. `mauve` names the model whose features
    MAUVE compares. `for_report` adds a sweep of every family and, if none were asked for, a few continuations.
    `per_block` adds each block's sums, with which runs on the same text can be paired. `per_token` names a
    Parquet file for each token's figures.
    """
    epsilon, mauve, max_new_tokens = settings.epsilon, settings.mauve, settings.max_new_tokens
    if mauve:
        check_mauve(settings.continuations, mauve)
    per_token = None if settings.per_token is None else Path(settings.per_token).expanduser()
    if per_token:
        check_per_token_path(per_token)
    ranks.join()
    corpus = Corpus(data, settings.reading(held_out=True))
    source = LanguageModel(model, settings.device)
    *given, baseline = with_distinct_names([*(as_list(settings.decoders) or [None]), settings.baseline])
    chosen = [resolve(decoder, source.native) for decoder in given]
    base = chosen[0] if baseline is None else resolve(baseline, source.native, hint=False)
    chosen = list(dict.fromkeys([*chosen, base]))
    for decoder in chosen:
        check_scorable(decoder.family)
    examples = source.prepare(corpus, settings.block_size, settings.max_tokens)
    count = settings.continuations or (_CONTINUATIONS_FOR_A_REPORT if settings.for_report else 0)
    required = settings.continuations is not None
    sizes = count, settings.prefix_tokens, max_new_tokens
    stretches = pick_continuations(source, examples, *sizes, required) if count else None

    swept = report_sweep(source.native, chosen) if settings.for_report else []
    specs = [decoder.spec for decoder in chosen]
    with per_token_file(per_token, specs, source.tokenizer) if per_token else nullcontext() as on_block:
        scores = score(source.model, examples, chosen + swept, settings.batch_size, on_block)
    asked = Scores.select([scores], chosen)
    rows = summarise(asked, epsilon, chosen.index(base), settings.per_block)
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
        result["generated"] = stretches.generated(chosen, max_new_tokens, settings.seed, mauve)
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
