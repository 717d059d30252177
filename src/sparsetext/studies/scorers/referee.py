"""The referee is an LLM judge that compares texts with the baseline's. It prefers the first, so it gets both orders."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from sparsetext.answers import without_reasoning
from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError, naming
from sparsetext.common.text import is_empty, tidy, words
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.studies.context import Study
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.providers.base import Request, open_provider
from sparsetext.studies.result import RefereeCounts
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.writing import write

QUESTION = "Which text is the better response to the prompt?"
_REQUEST = """Two texts were written for one prompt.

<prompt>
{prompt}
</prompt>

<text A>
{first}
</text A>

<text B>
{second}
</text B>

{question} Reply with only A, B or tie."""

_FOR_THE_FIRST = {"a": 1.0, "tie": 0.5, "b": 0.0}
_DECORATION = re.compile(r"[*_`#\"'“”<>\[\](){}]|\\boxed")
_NAME = r"(?:(?:the )?(?:text|response|story|reply|option) )?(?P<choice>[ab])|(?:it'?s |it is )?(?:a )?(?P<tie>tie)"
_BETTER = r"(?: is (?:the )?(?:better|best|winner)(?: \w+)??| wins)?"
_END = r"(?:[.!]?|[.!] .*|,? (?:because|since|as it)\b.*)"
_LABEL = r"(?:(?:the|my|final) ){0,2}(?:answer|verdict|choice|winner|better(?: \w+)?)(?: is:?|:) ?|i (?:prefer|choose) "
_ALONE = re.compile(rf"(?:{_NAME}){_BETTER}{_END}")
_ANNOUNCED = re.compile(rf"(?:^|[.!] |, )(?:{_LABEL})(?:{_NAME}){_BETTER}{_END}$")
_LONGEST_LINE = 2000
_CUT_OFF = "…"  # ends the stored reply that the cap cut


class RefereeScorer:
    def __init__(self, study: Study, settings: Sequence[Setting], baseline: Setting) -> None:
        if len(settings) < 2:
            raise InputError("A `referee` compares systems with the baseline, and the study has only one. Add another.")
        assert study.config.referee
        self.study = study
        self.config = study.config.referee
        self.rivals = [setting for setting in settings if setting is not baseline]
        self.baseline = baseline
        with naming("The referee"):
            self.provider = open_provider(study, self.config.system)
            self.provider.check([self._question(prompt, "", "") for prompt in study.prompts])
            self.referee, *others = self.provider.settings("The referee", self.config.system)
            if others:
                raise InputError("Give it one decoder, at one temperature.")

    def _question(self, prompt: Prompt, first: str, second: str) -> Prompt:
        content = prompt.content
        shown = content if isinstance(content, str) else "\n".join(f"{t.role}: {t.content}" for t in content.turns)
        text = _REQUEST.format(prompt=shown, first=first, second=second, question=self.config.question)
        return Prompt(f"{prompt.id} for the referee ({digest(text)[:8]})", Conversation([Turn("user", text)]))

    def _pairs(self, setting: Setting) -> Iterator[tuple[Prompt, Sample, Sample]]:
        for prompt, seeds, others in zip(self.study.prompts, setting.samples, self.baseline.samples, strict=True):
            for seed, sample in enumerate(seeds):
                yield prompt, sample, others[seed % len(others)]

    def score(self) -> None:
        """Equal texts tie and an empty one loses, with no request."""
        asked: list[tuple[Sample, list[Request]]] = []
        for setting in self.rivals:
            for prompt, sample, other in self._pairs(setting):
                mine, theirs = _shown(sample), _shown(other)
                if not mine or not theirs or mine == theirs:
                    sample.referee_outcome = 0.5 if mine == theirs else float(bool(mine))
                    continue
                shard = len(asked) // (4 * self.study.config.texts_at_once)
                questions = self._question(prompt, mine, theirs), self._question(prompt, theirs, mine)
                asked.append(
                    (sample, [Request(self.referee, q, 0, self.config.max_new_tokens, (), shard) for q in questions])
                )
        replies = write(self.study.cache, self.provider, [request for _, both in asked for request in both])
        for sample, both in asked:
            sample.referee_replies = [_as_stored(replies[request]) for request in both]
            sample.referee_outcome = _outcome(*map(read_reply, sample.referee_replies))
        for setting in self.rivals:
            setting.info.referee = self._counts(setting)

    def _counts(self, setting: Setting) -> RefereeCounts:
        outcomes = [sample.referee_outcome for seeds in setting.samples for sample in seeds]
        lengths = []
        orders_agree = []
        first_chosen, longer_chosen = [], []
        for _, sample, other in self._pairs(setting):
            mine, theirs = len(words(_shown(sample))), len(words(_shown(other)))
            lengths.append((mine, theirs))
            votes = [read_reply(reply) for reply in sample.referee_replies]
            if votes and None not in votes:
                orders_agree.append(sum(filter(None, votes)) == 1)
            for vote, first_is_longer in zip(votes, (mine > theirs, theirs > mine), strict=False):
                if vote in (0, 1):
                    first_chosen.append(vote == 1)
                if vote in (0, 1) and mine != theirs:
                    longer_chosen.append((vote == 1) == first_is_longer)
        return RefereeCounts(
            pairs=len(outcomes),
            wins=outcomes.count(1),
            ties=outcomes.count(0.5),
            losses=outcomes.count(0),
            unread=outcomes.count(None),
            orders_agree=_share(orders_agree),
            first_chosen=_share(first_chosen),
            longer_chosen=_share(longer_chosen),
            words=fmean(mine for mine, _ in lengths),
            baseline_words=fmean(theirs for _, theirs in lengths),
        )


def _as_stored(reply: Sample) -> str:
    return reply.text.strip() + (_CUT_OFF if reply.ended is False else "")


def read_reply(reply: str) -> float | None:
    """1 for the first text, 0 for the second and 0.5 for a tie. Only a finished reply's plain verdict counts."""
    if reply.endswith(_CUT_OFF):
        return None
    plain = _DECORATION.sub("", without_reasoning(reply)).lower()
    plain = re.sub(r"(?<=answer:)\s+|(?<=verdict:)\s+", " ", plain)
    lines = [" ".join(line.split())[-_LONGEST_LINE:] for line in plain.splitlines() if line.strip()]
    announced = [match for line in lines if (match := _ANNOUNCED.search(line))]
    alone = {number: match for number, line in enumerate(lines) if (match := _ALONE.fullmatch(line))}
    # A name on a line of its own may be a heading, unless it opens or closes the reply and is the only one.
    opens_or_closes = alone.keys() & {0, len(lines) - 1}
    verdicts = announced[-1:] or (list(alone.values()) if opens_or_closes else [])
    choices = {match["choice"] or match["tie"] for match in verdicts}
    return _FOR_THE_FIRST[choices.pop()] if len(choices) == 1 else None


def _outcome(as_first: float | None, as_second: float | None) -> float | None:
    """For a text, from the votes for the first text when it stood first and second. A disagreement is a tie."""
    if as_first is None or as_second is None:
        return None
    return as_first if as_first == 1 - as_second else 0.5


def _shown(sample: Sample) -> str:
    """A server may have kept its reasoning apart, so nobody's is shown."""
    reply = without_reasoning(sample.text)
    return "" if is_empty(reply) else tidy(reply).strip()


def _share(marks: Sequence[bool]) -> float | None:
    return fmean(marks) if marks else None
