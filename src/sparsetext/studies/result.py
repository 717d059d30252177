"""The one result of every comparison. Pages, tables and JSON are views of it, and docs/verdict.md defines its terms."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, JsonValue

if TYPE_CHECKING:
    from sparsetext.data.prepared import Prepared

Interval = list[float] | None  # [low, high]
Message = dict[str, Any]  # a turn's role and content, and whatever its chat template reads
TokenChoice = tuple[str, float]  # a token's text and its probability
REFERENCE = "true text"  # the stored name of the references' own row
_NUMBER = r"(?:-?[\d.]+(?:e[+-]?\d+)?|inf)"  # in a resolved spec


class MetricInfo(BaseModel):
    label: str
    format: str
    reading: str  # how to read it, for a page
    better: int = 0  # 1 for higher, -1 for lower, and 0 for nearer to the references
    most: float | None = None
    least: float | None = 0.0
    group: str = "own"  # the table that shows it
    # The value is its estimate's "absolute" value, or has its estimate as a "log". A "share" gets Wilson's interval.
    scale: Literal["plain", "absolute", "log", "share"] = "plain"

    @property
    def is_next_token(self) -> bool:
        return self.group in ("tokens", "coverage")

    @property
    def widest_difference(self) -> float:
        return math.inf if self.most is None or self.least is None else self.most - self.least

    def show(self, value: float | None) -> str:
        return "–" if value is None else format(value, self.format)


class Difference(BaseModel):
    """Of two settings' values, paired by prompt or by block."""

    difference: float | None
    interval: Interval
    confidence: float  # of that interval, after the correction for multiple comparisons
    significant: bool


class LeaderTest(Difference):
    prompts_needed: int | None = None  # to find a difference of this size four times in five


class Score(BaseModel):
    value: int | float | None  # None if the metric applies, but could not be measured
    interval: Interval = None  # 95%
    difference: Difference | None = None  # from the baseline


class TokenDetails(BaseModel):
    """What next-token scoring gives beside its metrics."""

    epsilon: float | None = None
    perplexity: float | None = None
    support_median: float | None = None
    rep_by_window: dict[str, float] = {}
    wrep_by_window: dict[str, float] = {}
    support_histogram: list[int] = []  # entry k counts supports from 2^k to 2^(k+1) - 1
    block_sums: dict[str, list[int | float | None]] | None = None


class RefereeCounts(BaseModel):
    """The referee's choices between one setting's texts and the baseline's."""

    pairs: int
    wins: int
    ties: int
    losses: int
    unread: int  # pairs with a reply that could not be read
    orders_agree: float | None  # of the pairs with two readable replies
    first_chosen: float | None  # of the replies that chose a text
    longer_chosen: float | None  # of those, where the lengths differ
    words: float
    baseline_words: float


class SettingResult(BaseModel):
    """A system with one of its decoders, or the references."""

    name: str
    system: str
    decoder: str | None = None
    family: str | None = None
    rule: str | None = None  # the decoder without its temperature
    temperature: float | None = None  # None for greedy and for given texts
    model: str | None = None
    engine: str | None = None  # of a local model that did not run in our own loop
    url: str | None = None
    server: str | None = None  # the program that answers there
    sent: dict[str, JsonValue] | None = None  # the fields of each request
    seeds: int = 0
    scores: dict[str, Score] = {}  # by the metric's key
    tokens: TokenDetails | None = None
    referee: RefereeCounts | None = None

    @classmethod
    def of_decoder(cls, system: str, spec: str, model: str) -> Self:
        """From a resolved spec. The path of a user's sampler may hold an @, a + or a colon too.

        A chain's family is the names of its steps. With no @, its one `temperature` step gives its temperature.
        """
        steps = re.finditer(rf"(?:^|(?<=\+))temperature(?P<mark>:({_NUMBER}))(?=\+|$)", spec)
        marks = list(re.finditer(rf"(?P<mark>@({_NUMBER}))$", spec)) or list(steps)
        rule, temperature = spec, 1.0
        if len(marks) == 1:
            rule = spec[: marks[0].start("mark")] + spec[marks[0].end() :]
            temperature = float(marks[0][2])
        family = re.sub(rf":{_NUMBER}(:[\w-]+=({_NUMBER}|[^:+]*))*(?=\+|$)", "", rule)
        setting = cls(name=system, system=system, decoder=spec, family=family, rule=rule, model=model)
        if family != "greedy":
            setting.temperature = temperature
        return setting

    def value(self, key: str) -> float | None:
        return self.scores[key].value if key in self.scores else None


class DecoderTime(BaseModel):
    microseconds: float  # for one token of one sample
    batch: float  # how many samples shared a step


class Caveat(BaseModel):
    kind: str
    row: str | None = None  # the setting that it is about, or None for the whole comparison
    message: str


class Verdict(BaseModel):
    lead: str | None = None  # the key of the metric that decides
    best: str | None = None  # the setting with the best value, as the samples stand
    is_withheld: bool = False  # `best` is no leader, and the first of the warnings says why
    tests: dict[str, LeaderTest] = {}  # each other setting's difference from the best, in their order of merit
    barred: list[str] = []  # from leading, by empty, degenerate or unreadable texts. Their warnings say which.
    warnings: list[Caveat] = []

    @property
    def leader(self) -> str | None:
        return None if self.is_withheld else self.best

    @property
    def not_significantly_worse(self) -> list[str]:
        return [name for name, test in self.tests.items() if not test.significant and name not in self.barred]


class BudgetPoint(BaseModel):
    settings: int  # how many of the family's settings may be tried
    value: float
    interval: Interval


class BudgetFamily(BaseModel):
    name: str
    family: str | None  # of its decoders; None for given texts
    rows: list[str]  # its settings
    curve: list[BudgetPoint]


class EqualBudget(BaseModel):
    verdict: Verdict  # between families, so its names are theirs
    settings: int  # at which they are compared
    families: list[BudgetFamily]


class CurveFamily(BaseModel):
    name: str
    rows: list[str]  # its settings that may lead
    score: Score  # its curve's mean over the shared range, with no value if it does not reach that


class EqualDiversity(BaseModel):
    verdict: Verdict  # between families, so its names are theirs
    diversity: str  # the key of the metric that measures it
    range: Interval  # of that diversity. None if no two families meet, and then the verdict is empty.
    families: list[CurveFamily]


class Blocks(BaseModel):
    """The running text on which next tokens were scored."""

    block_size: int
    max_tokens: int | None
    tokens: int
    blocks: int
    dropped: dict[str, int]
    epsilon: float | None = None  # None if each decoder has its best

    @classmethod
    def of(cls, examples: "Prepared", epsilon: float | None = None) -> Self:
        return cls(
            block_size=examples.block_size,
            max_tokens=examples.max_tokens,
            tokens=examples.scored_tokens,
            blocks=len(examples),
            dropped=examples.contents.dropped,
            epsilon=epsilon,
        )


class RefereeInfo(BaseModel):
    model: str
    url: str | None = None
    question: str


class Generation(BaseModel):
    """How the samples were written and scored."""

    prompts: int
    available_prompts: int | None = None  # in the data, where they were counted
    order: Literal["random", "file"] = "file"
    are_replies: bool = False
    seeds: int = 1
    seed: int = 0  # the first
    max_new_tokens: int
    stop: list[str] = []
    template: JsonValue = None
    examples: JsonValue = None
    shots: int | None = None
    chat: bool = False
    dtype: str | None = None
    check: str | None = None
    judge: str | None = None
    encoder: str | None = None
    mauve: str | None = None
    referee: RefereeInfo | None = None
    temperatures: list[float] = []  # that decoders were crossed with
    distinct_words: int = 0  # at which equal distinct-n is counted
    data_hash: str = ""


class Tuning(BaseModel):
    metric: str
    match_support: float | None = None
    unmatched: list[str] = []  # settings that could not be brought to that support
    settings_tried: dict[str, int] = {}  # by family


class ShownToken(BaseModel):
    text: str
    support: int
    alternatives: list[TokenChoice]


class SampleRecord(BaseModel):
    """A line of samples.jsonl. The fields from `failure` on are stored only where they were set."""

    system: str
    decoder: str | None
    id: int | str
    prompt: str | list[Message]
    reference: str | None  # the first, of several
    seed: int
    text: str
    ended: bool | None
    failure: str | None = None  # why a server gave no text
    answer: str | None = None
    correct: bool | None = None
    right_answers: Sequence[str] = ()
    judge_nats: float | None = None
    judge_bytes: int | None = None
    coherence: float | None = None
    quality: float | None = None
    log_prob: float | None = None  # ε-smoothed, as is the next
    reference_log_prob: float | None = None
    referee_replies: Sequence[str] = ()  # with this text first, and with the baseline's first
    referee_outcome: float | None = None  # 1 for a win, 0.5 for a tie, and None if a reply was not read
    shown_tokens: Sequence[ShownToken] = ()  # for the page of `evaluate`


class RatedSetting(BaseModel):
    name: str
    scores: dict[str, Score] = {}
    epsilon: float | None = None
    points: list[list[list[float]]] = []  # [prompts][reference, generated][rating, log-probability per word]


class RatedTask(BaseModel):
    answers: int
    raters: int
    agreement: float | None


class Ratings(BaseModel):
    tasks: dict[str, RatedTask]
    left_out: int  # raters
    unattached: int  # answers about texts that the study no longer has
    rows: list[RatedSetting]
    notes: list[str]  # what each missing metric needs, and what was set aside
    warnings: list[str] = []


class Dispute(BaseModel):
    context: str
    token: str
    js: float
    top_tokens: list[list[TokenChoice]]  # for each model


class Passage(BaseModel):
    text: str
    js: float
    worst: Dispute


class Disagreement(BaseModel):
    js: float
    passages: list[Passage]


class Conversations(BaseModel):
    """Those of one setting in self-play."""

    personas: list[list[str]]
    utterances: list[list[str]]


class Result(BaseModel):
    kind: Literal["study", "evaluate", "tune", "compare", "self-play"]
    data: str
    settings: list[SettingResult]  # of `tune`, each family's best
    sweep: list[SettingResult] = []  # all that `tune` tried, or the curves of `evaluate --report`
    reference: SettingResult | None = None
    baseline: str | None = None
    metrics: dict[str, MetricInfo] = {}
    comparisons: int = 0  # how many differences from the baseline there are
    verdict: Verdict | None = None
    text_verdict: Verdict | None = None  # of `evaluate`, whose main verdict is by next tokens
    equal_budget: EqualBudget | None = None
    equal_diversity: EqualDiversity | None = None
    blocks: Blocks | None = None
    generation: Generation | None = None
    tuning: Tuning | None = None
    samples: list[SampleRecord] = []
    timing: dict[str, DecoderTime] = {}  # by setting. Nothing else in a result differs between two runs
    ratings: Ratings | None = None
    disagreement: Disagreement | None = None
    conversations: dict[str, Conversations] = {}  # by setting
    method: Literal["jackknife", "bootstrap"] = "jackknife"  # of the next-token intervals
    config: dict[str, JsonValue] = {}  # a study's keys as it ran, only to be stored and shown
    defaults: dict[str, JsonValue] = {}  # those that an earlier release had, and that its folder keeps
    revisions: dict[str, str] = {}  # by model
    dtypes: dict[str, str] = {}  # in which each model ran
    versions: dict[str, str] = {}
