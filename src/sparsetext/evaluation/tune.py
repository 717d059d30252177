"""The best setting of each decoder family, freely or at one mean support."""

from collections.abc import Sequence

from sparsetext.common import ranks
from sparsetext.common.checks import check_model_alpha, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.results import DecoderRow, Tuning
from sparsetext.data.cases import Picking, pick_cases
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.reading import ReadOptions
from sparsetext.decoding.decoders import Decoder, sparse_value
from sparsetext.decoding.families import FAMILIES
from sparsetext.evaluation import matching
from sparsetext.evaluation.by_text import measure_by_text
from sparsetext.evaluation.evaluate import describe_run
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.scoring import Scores, score
from sparsetext.evaluation.summary import human_row, summarise
from sparsetext.evaluation.sweeps import FamilyLike, check_families, sweep
from sparsetext.evaluation.writing import CaseWriter
from sparsetext.metrics.catalogue import TUNED_BY_TEXT, merit, ranking_metric
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.saved_decoder import check_can_save, save_decoder

_PROMPTS, _NEW_TOKENS, _SCORED_TOKENS = 32, 60, 4096
_TEXT_FAMILIES = "min-p", "top-p"


def tune(
    model: ModelLike,
    data: DataLike,
    *,
    metric: str = "epsilon_perplexity",
    families: Sequence[FamilyLike] | None = None,
    alphas: Sequence[float] | None = None,
    match_support: float | None = None,
    judge: ModelLike | None = None,
    prompts: int | None = None,
    max_new_tokens: int | None = None,
    seed: int | None = None,
    save: bool = False,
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

    The metrics "judge_gap", "chrf" and "f1" choose by generated text, after `prompts` prompts of the data. `save` makes
    the winner the default decoder of the model's folder.
    """
    key, chosen = ranking_metric(metric, TUNED_BY_TEXT), check_families(families)
    check_positive(match_support=match_support, batch_size=batch_size, prompts=prompts, max_new_tokens=max_new_tokens)
    check_seed(seed)
    by_text = key in TUNED_BY_TEXT
    if not by_text and any(value is not None for value in (judge, prompts, max_new_tokens, seed)):
        raise InputError("--judge, --prompts, --max-new-tokens and --seed need --metric judge_gap, chrf or f1.")
    if key == "judge_gap" and judge is None:
        raise InputError("judge_gap needs --judge, a larger model, such as openai-community/gpt2-medium for English.")
    if save and any(family.is_own for family in chosen):
        raise InputError("A checkpoint cannot name a sampler of your own, as it would load code. Drop --save.")
    alphas = [check_model_alpha(alpha) for alpha in alphas or ()]
    ranks.join()
    corpus = Corpus(data, ReadOptions(encoding, text_column, split, separator, held_out=True))
    source = LanguageModel(model, device)
    if save:
        check_can_save(source.folder, source.name)
    if by_text:
        writer = CaseWriter(source, max_new_tokens or _NEW_TOKENS)
        cases = pick_cases(corpus, Picking(prompts or _PROMPTS, writer.max_new_tokens))
        for case in cases:
            writer.reader.prompt(case)
        the_judge = Judge(LanguageModel(judge, device)) if judge else None
        # Each setting costs a round of generation.
        own = source.native.name if source.native else "floormax"
        chosen = chosen if families else check_families([own, *_TEXT_FAMILIES])
        alphas, max_tokens = alphas or [sparse_value(FAMILIES["entmax"], source.native)], max_tokens or _SCORED_TOKENS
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
        return -merit(rows[decoder]["text"] if by_text else rows[decoder], key)

    measure([decoder for family in chosen for decoder in sweep(family, source.native, alphas)])
    candidates = matching.match_support(rows, match_support, source.native, measure) if match_support else list(rows)
    if by_text:
        figures, about_text = measure_by_text(writer, the_judge, candidates, cases, seed or 0)
        for decoder in candidates:
            rows[decoder]["text"] = figures[decoder]
    best = sorted((min((d for d in candidates if d.family == family), key=badness) for family in chosen), key=badness)
    scores = Scores.select(passes, best)
    result: Tuning = {
        **describe_run("tune", examples),
        "model": source.name,
        "metric": key,
        "match_support": match_support,
        "baseline": best[0].spec,
        "decoders": summarise(scores, baseline=0),
        "human": human_row(scores),
        "sweep": list(rows.values()),
    }
    if by_text:
        result["text"] = about_text
        for decoder, row in zip(best, result["decoders"], strict=True):
            row["text"] = figures[decoder]
    if save and source.folder and ranks.rank() == 0:
        save_decoder(source.folder, best[0].spec)
    return result
