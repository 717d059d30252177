"""The best setting of each decoder family, freely or at one mean support."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from scipy.special import expit, logit

from sparsetext.common import ranks
from sparsetext.common.checks import check_model_alpha, check_positive
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.decoding.decoders import Decoder, Native
from sparsetext.evaluation.evaluate import describe_run
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.summary import human_row, summarise
from sparsetext.evaluation.sweeps import check_families, entmax_decoder, sweep
from sparsetext.metrics.catalogue import REAL_TEXT, ranking_metric
from sparsetext.models.loading import LanguageModel, ModelLike

_MATCH_TOLERANCE = 0.01
_MATCH_PASSES = 5
_CUTOFFS = ("min-p", "epsilon", "eta")  # a higher value keeps fewer tokens

_Rows = dict[Decoder, dict[str, Any]]


def tune(
    model: ModelLike,
    data: DataLike,
    *,
    metric: str = "epsilon_perplexity",
    families: Sequence[str] | None = None,
    alphas: Sequence[float] | None = None,
    match_support: float | None = None,
    block_size: int | None = None,
    max_tokens: int | None = None,
    batch_size: int = 1,
    encoding: str = "utf-8",
    text_column: str | None = None,
    split: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Sweep every family in one pass. `decoders` holds each family's best row, best first, and `sweep` all rows.

    With `match_support`, a few more passes bring each family to within 1% of that mean support, and `metric` only
    chooses among entmax's alphas. Tune on validation text, and report on other text.
    """
    key, chosen = ranking_metric(metric), check_families(families)
    check_positive(match_support=match_support, batch_size=batch_size)
    alphas = [check_model_alpha(alpha) for alpha in alphas or ()]
    ranks.join()
    corpus = Corpus(data, encoding, text_column, split, held_out=True)
    source = LanguageModel(model, device)
    if match_support is not None:
        chosen = [family for family in chosen if family != "softmax"]
        if not chosen or not 1 <= match_support <= source.vocabulary:
            raise InputError(f"Matching needs a family that truncates, and a support from 1 to {source.vocabulary}.")
    examples = source.prepare(corpus, block_size, max_tokens)
    passes: list[Scores] = []
    rows: _Rows = {}

    def measure(decoders: list[Decoder]) -> None:
        passes.append(score(source.model, examples, decoders, batch_size))
        rows.update(zip(decoders, summarise(passes[-1]), strict=True))

    def badness(decoder: Decoder) -> float:
        return float(-REAL_TEXT[key].better * rows[decoder][key])

    measure(sweep(chosen, source.native, alphas))
    candidates = list(rows) if match_support is None else _match(rows, match_support, source.native, measure)
    best = sorted((min((d for d in candidates if d.family == family), key=badness) for family in chosen), key=badness)
    scores = Scores.select(passes, best)
    return {
        **describe_run("tune", source, examples),
        "metric": key,
        "match_support": match_support,
        "baseline": best[0].spec,
        "decoders": summarise(scores, baseline=0),
        "human": human_row(scores),
        "sweep": list(rows.values()),
    }


def _match(rows: _Rows, target: float, native: Native | None, measure: Callable[..., None]) -> list[Decoder]:
    """For each family, and each alpha of entmax, the setting whose mean support is nearest the target."""

    def miss(decoder: Decoder) -> float:
        return math.log(rows[decoder]["support_mean"] / target)

    def curves() -> list[list[Decoder]]:
        groups = defaultdict(list)
        for decoder in rows:
            groups[decoder.family, decoder.value if decoder.family == "entmax" else None].append(decoder)
        return [sorted(group, key=lambda decoder: abs(miss(decoder))) for group in groups.values()]

    for _ in range(_MATCH_PASSES):
        unmatched = [curve for curve in curves() if abs(miss(curve[0])) > _MATCH_TOLERANCE]
        guesses = [guess for curve in unmatched for guess in _guesses(curve, miss, target, native)]
        if not (fresh := [guess for guess in dict.fromkeys(guesses) if guess not in rows]):
            break
        measure(fresh)
    nearest = [curve[0] for curve in curves()]
    matched = [decoder for decoder in nearest if abs(miss(decoder)) <= _MATCH_TOLERANCE]
    for decoder in sorted(nearest, key=lambda decoder: abs(miss(decoder))):
        if all(other.family != decoder.family for other in matched):
            logger.warning("%s comes no nearer than support %.1f.", decoder.family, rows[decoder]["support_mean"])
            matched.append(decoder)
    return matched


def _guesses(
    curve: list[Decoder], miss: Callable[[Decoder], float], target: float, native: Native | None
) -> list[Decoder]:
    """Secant steps, on a scale where the log of the support is nearly straight."""
    nearest, family = curve[0], curve[0].family
    if family == "top-k":
        return [Decoder(family, round(target))]

    def position(decoder: Decoder) -> float:
        return math.log(decoder.temperature) if family == "entmax" else float(logit(decoder.value))

    def decoder_at(place: float) -> Decoder:
        if family == "entmax":
            return entmax_decoder(nearest.value, math.exp(min(max(place, -10), 10)), native)
        share = float(expit(min(max(place, -30), 15)))
        return Decoder(family, float(f"{share:.4g}") if share < 0.5 else round(1 - float(f"{1 - share:.4g}"), 12))

    others = [decoder for decoder in curve if miss(decoder) != miss(nearest)]
    if not others:  # every setting so far keeps the same number, so go past the furthest
        direction = math.copysign(1, miss(nearest) if family in _CUTOFFS else -miss(nearest))
        return [decoder_at(direction * (max(direction * position(decoder) for decoder in curve) + 1.5))]
    other = next((decoder for decoder in others if miss(decoder) * miss(nearest) < 0), others[0])
    step = (position(other) - position(nearest)) * miss(nearest) / (miss(nearest) - miss(other))
    return [decoder_at(position(nearest) + max(-4, min(step, 4)) * factor) for factor in (0.8, 1, 1.2)]
