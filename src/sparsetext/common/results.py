"""What the jobs return, which is also what `--json` prints. docs/evaluation.md defines the figures."""

from typing import Any, NotRequired, TypedDict

RESULT_FORMAT = 1

Interval = list[float] | None  # [low, high], or None where there is none
Choice = list[str | float]  # [a token's text, its probability]


class Sample(TypedDict):
    id: NotRequired[Any]
    prompt: str | list[dict[str, Any]]
    text: str
    token_ids: list[int]
    support: list[int]
    log_probs: list[float]
    decoder: str
    finish: str


class TokenFigures(TypedDict):
    sparsemax_score: float
    js: float
    epsilon_perplexity: float | None
    coverage: float
    accuracy: float
    support_mean: float
    rep: float
    wrep: float


class Difference(TypedDict):
    difference: float | None
    interval: Interval
    significant: bool


class TextFigures(TypedDict, total=False):
    judge_gap: float | None
    judge_nll: float | None
    repetition: float | None
    chrf: float | None
    f1: float | None
    self_bleu: float | None
    ended: float | None
    mauve: float | None
    intervals: dict[str, Interval]


class DecoderRow(TokenFigures):
    decoder: str
    family: str
    epsilon: float
    perplexity: float | None
    support_median: float
    rep_by_window: dict[str, float]
    wrep_by_window: dict[str, float]
    support_histogram: list[int]  # entry k counts supports from 2^k to 2^(k+1) - 1
    block_sums: NotRequired[dict[str, list[float | None]]]
    intervals: NotRequired[dict[str, Interval]]
    differences: NotRequired[dict[str, Difference]]
    text: NotRequired[TextFigures]  # from tuning by the text


class HumanRow(TypedDict):
    rep: float
    rep_by_window: dict[str, float]
    intervals: dict[str, Interval]


class Diversity(TypedDict):
    distinct_1: float
    distinct_2: float
    distinct_3: float
    distinct_4: float
    unique_words: int
    mean_words: float


class ShownToken(TypedDict):
    text: str
    support: int
    alternatives: list[Choice]


class GeneratedRow(Diversity, TextFigures):
    decoder: str
    seq_rep_4: float
    samples: list[list[ShownToken]]


class TrueTexts(Diversity, TextFigures):
    seq_rep_4: float
    texts: list[str]


class Generated(TypedDict):
    kind: str
    count: int
    max_new_tokens: int
    seed: int
    prompts: list[str]
    human: TrueTexts
    decoders: list[GeneratedRow]


class Run(TypedDict):
    format: int
    kind: str
    data: str
    block_size: int
    max_tokens: int | None
    tokens: int
    blocks: int
    dropped: dict[str, int]


class Scored(Run):
    model: str
    baseline: str
    decoders: list[DecoderRow]
    human: HumanRow
    sweep: NotRequired[list[DecoderRow]]
    generated: NotRequired[Generated]


class Evaluation(Scored):
    epsilon: float | None


class Tuning(Scored):
    metric: str
    match_support: float | None
    text: NotRequired["TextTuning"]


class TextTuning(TypedDict):
    prompts: int
    max_new_tokens: int
    seed: int
    judge: str | None
    true: TextFigures
    samples: dict[str, list[str]]  # by decoder, its first few texts


class Dispute(TypedDict):
    context: str
    token: str
    js: float
    top_tokens: list[list[Choice]]  # for each model


class Passage(TypedDict):
    text: str
    js: float
    worst: Dispute


class System(TypedDict):
    model: str
    decoder: str


class Comparison(Run):
    models: list[System]
    js: float
    passages: list[Passage]


class TalkFigures(TypedDict):
    mean_length: float
    unique_words: int
    distinct_1: float
    distinct_2: float
    mean_words: float


class SelfPlay(System, TalkFigures):
    format: int
    kind: str
    data: str
    max_new_tokens: int
    seed: int
    human: TalkFigures
    personas: list[list[str]]
    conversations: list[list[str]]


class ModelFigures(TokenFigures):
    tokens: int


class StandIn(TypedDict):
    temperature: float
    min_p: float
    total_variation: float  # the mean, on rows that the fit did not see


class Progress(TypedDict):
    steps: int
    kept_step: NotRequired[int]
    history: NotRequired[list[dict[str, float]]]


class ModelSummary(Progress):
    format: int
    base_model: str
    data: list[str]
    distribution: str
    alpha: NotRequired[float]
    floor: NotRequired[float]
    temperature: float
    metrics_are_held_out: bool
    metrics: ModelFigures
    stand_in: StandIn


class StudyRow(TextFigures, total=False):
    """With the other keys of Diversity, and those of TokenFigures if its model can score the references."""

    name: str
    system: str
    decoder: str | None
    family: str | None
    model: str
    seeds: int
    epsilon: float
    differences: dict[str, Difference]


class StudySample(TypedDict):
    system: str
    decoder: str | None
    id: str | int
    seed: int
    prompt: str | list[dict[str, Any]]
    reference: str
    text: str
    ended: bool | None
    judge_nats: NotRequired[float]
    log_prob: NotRequired[float]  # ε-smoothed, as is the next
    reference_log_prob: NotRequired[float]


class ScorerFigures(TypedDict):
    accuracy: float  # on held-out pairs, with a tie as half
    interval: Interval
    weight: float


class DiscriminatorSummary(TypedDict):
    format: int
    model: str
    tokenizer: str  # a hash of its vocabulary
    decoder: str
    entailment: str | None
    pairs: int
    held_out_pairs: int
    scorers: dict[str, ScorerFigures]


class Huse(TypedDict):
    huse: float | None
    quality: float
    diversity: float | None


class RatedRow(TypedDict, total=False):
    """A figure is None while it has too few ratings, and absent where it cannot apply."""

    name: str
    rating: float | None
    win_rate: float | None
    huse: float | None
    huse_q: float | None
    huse_d: float | None
    intervals: dict[str, Interval]
    epsilon: float
    points: list[list[list[float]]]  # [prompts][true, generated][rating, log-probability per word]


class RatedTask(TypedDict):
    answers: int
    raters: int
    agreement: float | None


class Ratings(TypedDict):
    tasks: dict[str, RatedTask]
    left_out: int  # raters
    unattached: int  # answers about texts that the study no longer has
    rows: list[RatedRow]
    notes: list[str]


class Study(TypedDict):
    format: int
    kind: str
    settings: dict[str, Any]
    versions: dict[str, str]
    revisions: dict[str, str]  # by model
    data_hash: str
    prompts: int
    distinct_words: int
    baseline: str
    comparisons: int
    true: StudyRow
    rows: list[StudyRow]
    ratings: NotRequired[Ratings]


# What a report can show.
Result = Scored | Comparison | SelfPlay
