"""What generating and measuring return, and `--json` prints. docs/evaluation.md defines the figures."""

from typing import Any, NotRequired, TypedDict, TypeGuard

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
    significant: bool  # that interval excludes zero
    confidence: NotRequired[float]  # of that interval
    significant_corrected: NotRequired[bool]  # after Bonferroni's correction over all of the result's differences


class Measured(TypedDict, total=False):
    """What a row may have beside its figures, by their keys."""

    intervals: dict[str, Interval]
    differences: dict[str, Difference]  # from the baseline


class LeaderTest(Difference):
    """A row's figure less the leader's."""

    prompts_needed: int | None  # to tell a gap of this size four times in five; None if it is told, or is zero


class Doubt(TypedDict):
    kind: str
    row: str | None  # None if it is about the whole comparison
    message: str  # a whole sentence, which names the row


class Verdict(TypedDict, total=False):
    """Results of earlier releases have none."""

    lead: str  # the key of the figure that decides
    leader: str | None  # None if no row has that figure, or wrote anything
    level_with_leader: list[str]  # the other rows that the tests cannot tell from it, best first
    leader_tests: dict[str, LeaderTest]  # by row, best first
    barred: list[str]  # from leading, by their empty texts
    prompts_needed: int | None  # to tell the leader from the first row that is level with it
    warnings: list[Doubt]
    figures: dict[str, dict[str, Any]]  # the records of figures that are not in the catalogue


class BudgetPoint(TypedDict):
    settings: int  # how many of the family's settings may be tried
    value: float
    interval: Interval


class BudgetFamily(TypedDict):
    name: str
    family: str | None  # of its decoders; None for given texts
    rows: list[str]
    curve: list[BudgetPoint]


class EqualBudget(Verdict):
    """The verdict between families, so its names are theirs."""

    settings: int  # at which they are compared. A family with fewer has nothing to tune.
    families: list[BudgetFamily]


class TextFigures(Measured, total=False):
    correct: float
    pass_at: dict[str, float]  # by k. Above 1, each is also the figure pass_at_k.
    majority: float | None
    no_answer: float
    cut_off: float | None
    referee_win_rate: float | None
    empty: float
    seed_overlap: float | None
    judge_distance: float | None
    judge_gap: float | None
    judge_nll: float | None
    repetition: float | None
    chrf: float | None
    f1: float | None
    self_bleu: float | None
    ended: float | None
    mauve: float | None


class DecoderRow(TokenFigures, Measured):
    decoder: str
    family: str
    epsilon: float
    perplexity: float | None
    support_median: float
    rep_by_window: dict[str, float]
    wrep_by_window: dict[str, float]
    support_histogram: list[int]  # entry k counts supports from 2^k to 2^(k+1) - 1
    block_sums: NotRequired[dict[str, list[float | None]]]
    text: NotRequired[TextFigures]  # from tuning by the text


class HumanRow(Measured):
    rep: float
    rep_by_window: dict[str, float]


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


class Generated(Verdict):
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
    versions: NotRequired[dict[str, str]]


class Scored(Run, Verdict):
    """The verdict of `evaluate` is among the decoders that share a mean support, if any do."""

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
    unmatched: NotRequired[list[str]]  # the last of `decoders`, which could not be brought to that support
    settings_tried: NotRequired[dict[str, int]]  # by family
    equal_budget: NotRequired[EqualBudget]
    text: NotRequired["TextTuning"]


def is_tuning(run: Scored) -> TypeGuard[Tuning]:
    return run["kind"] == "tune"


class TextTuning(TypedDict):
    prompts: int
    max_new_tokens: int
    seed: int
    judge: str | None
    true: TextFigures
    samples: dict[str, list[str]]  # by decoder, its first few texts
    examples: NotRequired[list["TunedExample"]]


class TunedExample(TypedDict):
    id: str | int
    prompt: str | list[dict[str, Any]]
    reference: str
    texts: dict[str, str]  # by each family's best decoder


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
    versions: NotRequired[dict[str, str]]


# What a report can show.
Result = Scored | Comparison | SelfPlay
