"""The best setting of each decoder family, freely or at one mean support."""

from collections.abc import Sequence

from sparsetext.common import ranks
from sparsetext.common.checks import check_model_alpha, check_positive
from sparsetext.common.errors import InputError
from sparsetext.common.results import DecoderRow, Tuning
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.reading import ReadOptions
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation import matching
from sparsetext.evaluation.evaluate import describe_run
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.summary import human_row, summarise
from sparsetext.evaluation.sweeps import FamilyLike, check_families, sweep
from sparsetext.metrics.catalogue import merit, ranking_metric
from sparsetext.models.loading import LanguageModel, ModelLike


def tune(
    model: ModelLike,
    data: DataLike,
    *,
    metric: str = "epsilon_perplexity",
    families: Sequence[FamilyLike] | None = None,
    alphas: Sequence[float] | None = None,
    match_support: float | None = None,
    block_size: int | None = None,
    max_tokens: int | None = None,
    batch_size: int = 1,
    encoding: str = "utf-8",
    text_column: str | None = None,
    split: str | None = None,
    separator: str | None = None,
    device: str | None = None,
) -> Tuning:
    """Sweep every family in one pass. `decoders` holds each family's best row, best first, and `sweep` all rows.

    With `match_support`, a few more passes bring each family to within 1% of that mean support, and `metric` only
    chooses among entmax's alphas. Tune on validation text, and report on other text.
    """
    key, chosen = ranking_metric(metric), check_families(families)
    check_positive(match_support=match_support, batch_size=batch_size)
    alphas = [check_model_alpha(alpha) for alpha in alphas or ()]
    ranks.join()
    corpus = Corpus(data, ReadOptions(encoding, text_column, split, separator, held_out=True))
    source = LanguageModel(model, device)
    if match_support is not None:
        chosen = [family for family in chosen if not family.has_fixed_support]
        if not chosen or not 1 <= match_support <= source.vocabulary:
            raise InputError(f"Matching needs a family that truncates, and a support from 1 to {source.vocabulary}.")
    examples = source.prepare(corpus, block_size, max_tokens)
    passes: list[Scores] = []
    rows: dict[Decoder, DecoderRow] = {}

    def measure(decoders: list[Decoder]) -> None:
        passes.append(score(source.model, examples, decoders, batch_size))
        rows.update(zip(decoders, summarise(passes[-1]), strict=True))

    def badness(decoder: Decoder) -> float:
        return -merit(rows[decoder], key)

    measure([decoder for family in chosen for decoder in sweep(family, source.native, alphas)])
    candidates = matching.match_support(rows, match_support, source.native, measure) if match_support else list(rows)
    best = sorted((min((d for d in candidates if d.family == family), key=badness) for family in chosen), key=badness)
    scores = Scores.select(passes, best)
    return {
        **describe_run("tune", examples),
        "model": source.name,
        "metric": key,
        "match_support": match_support,
        "baseline": best[0].spec,
        "decoders": summarise(scores, baseline=0),
        "human": human_row(scores),
        "sweep": list(rows.values()),
    }
