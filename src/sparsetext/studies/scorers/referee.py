"""A model that compares each row's texts with the baseline's. It prefers the first text, so it gets both orders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sparsetext.common.results import Interval
from sparsetext.common.cache import digest
from sparsetext.common.study_results import RefereeRow
from sparsetext.data.cases import Case
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.evaluation.rows import Job, Row
from sparsetext.studies.statistics.proportions import share_interval
from sparsetext.common.text import is_empty, tidy, words
from sparsetext.metrics.texts import Text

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
_THOUGHTS = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
_NAME = r"(?:(?:the )?(?:text|response|story|reply|option) )?(?P<choice>[ab])|(?:it'?s |it is )?(?:a )?(?P<tie>tie)"
_BETTER = r"(?: is (?:the )?(?:better|best|winner)(?: \w+)??| wins)?"
_END = r"(?:[.!]?|[.!] .*|,? (?:because|since|as it)\b.*)"
_LABEL = r"(?:(?:the|my|final) ){0,2}(?:answer|verdict|choice|winner|better(?: \w+)?)(?: is:?|:) ?|i (?:prefer|choose) "
_ALONE = re.compile(rf"(?:{_NAME}){_BETTER}{_END}")
_ANNOUNCED = re.compile(rf"(?:^|[.!] |, )(?:{_LABEL})(?:{_NAME}){_BETTER}{_END}$")
_LONGEST_LINE = 2000


@dataclass
class Referee:
    asker: Row  # its writer and decoder give the replies
    question: str
    max_new_tokens: int
    baseline: Row

    def request(self, case: Case, first: str = "", second: str = "") -> Case:
        prompt = case.prompt
        shown = prompt if isinstance(prompt, str) else "\n".join(f"{t.role}: {t.content}" for t in prompt.turns)
        text = _REQUEST.format(prompt=shown, first=first, second=second, question=self.question)
        return Case(f"{case.id} for the referee ({digest(text)[:8]})", Conversation([Turn("user", text)]), "")

    def score(self, job: Job, rows: Sequence[Row]) -> None:
        """Note an outcome with each text. Equal texts tie and an empty one loses, with no request."""
        for row in rows:
            if row is self.baseline:
                continue
            asked: list[tuple[Text, list[Case]]] = []
            for case, own, others in zip(job.cases, row.texts, self.baseline.texts, strict=True):
                for seed, each in enumerate(own):
                    mine, theirs = _shown(each), _shown(others[seed % len(others)])
                    if mine and theirs and mine != theirs:
                        asked.append((each, [self.request(case, mine, theirs), self.request(case, theirs, mine)]))
                    else:
                        each.notes["referee_outcome"] = 0.5 if mine == theirs else float(bool(mine))
            replies = self._replies(job, [request for _, both in asked for request in both])
            for each, both in asked:
                each.notes["referee_replies"] = said = [replies[request.id] for request in both]
                each.notes["referee_outcome"] = _outcome(*map(read_reply, said))

    def _replies(self, job: Job, requests: Sequence[Case]) -> dict[str | int, str]:
        distinct = list({request.id: request for request in requests}.values())
        asker = replace(self.asker, texts=[])
        if distinct and asker.writer:
            asker.writer.write(Job(distinct, range(1), self.max_new_tokens, (), job.batch_size, job.store), [asker])
        # The mark on a reply that the cap cut off keeps its last words from passing for a verdict.
        return {
            request.id: reply.text + ("" if reply.ended is not False else "…")
            for request, (reply,) in zip(distinct, asker.texts, strict=True)
        }

    def summary(self, row: Row) -> tuple[RefereeRow, Interval]:
        """With the interval of its win rate, which rests only on the pairs that were read."""
        pairs = [
            (at, each, others[seed % len(others)])
            for at, (own, others) in enumerate(zip(row.texts, self.baseline.texts, strict=True))
            for seed, each in enumerate(own)
        ]
        read = [(at, outcome) for at, each, _ in pairs if (outcome := each.notes["referee_outcome"]) is not None]
        outcomes = [outcome for _, outcome in read]
        lengths = [(len(words(each.text)), len(words(other.text))) for _, each, other in pairs]
        agreed, first_chosen, longer_chosen = list[bool](), list[bool](), list[bool]()
        for (_, each, _), (mine, theirs) in zip(pairs, lengths, strict=True):
            votes = list(map(read_reply, each.notes.get("referee_replies", ())))
            if len(known := [vote for vote in votes if vote is not None]) == 2:
                agreed.append(sum(known) == 1)
            for vote, lead in zip(votes, (mine - theirs, theirs - mine), strict=False):
                if vote in (0, 1):
                    first_chosen.append(vote == 1)
                    longer_chosen += [(vote == 1) == (lead > 0)] if lead else []
        found: RefereeRow = {
            "pairs": len(pairs),
            "wins": outcomes.count(1),
            "ties": outcomes.count(0.5),
            "losses": outcomes.count(0),
            "unread": len(pairs) - len(read),
            "orders_agree": _share(agreed),
            "first_chosen": _share(first_chosen),
            "longer_chosen": _share(longer_chosen),
            "words": fmean(mine for mine, _ in lengths),
            "baseline_words": fmean(theirs for _, theirs in lengths),
        }
        return found, share_interval(outcomes, [at for at, _ in read]) if read else None


def read_reply(reply: str) -> float | None:
    """1 for the first text, 0 for the second and 0.5 for a tie. Only a plain verdict counts, and no mere mention."""
    plain = _DECORATION.sub("", _THOUGHTS.sub("", reply)).lower()
    plain = re.sub(r"(?<=answer:)\s+|(?<=verdict:)\s+", " ", plain)
    lines = [" ".join(line.split())[-_LONGEST_LINE:] for line in plain.splitlines() if line.strip()]
    announced = [found for line in lines if (found := _ANNOUNCED.search(line))]
    alone = {at: found for at, line in enumerate(lines) if (found := _ALONE.fullmatch(line))}
    # A name on a line of its own may be a heading, unless it opens or closes the reply and is the only one.
    verdicts = announced[-1:] or (list(alone.values()) if alone.keys() & {0, len(lines) - 1} else [])
    choices = {found["choice"] or found["tie"] for found in verdicts}
    return _FOR_THE_FIRST[choices.pop()] if len(choices) == 1 else None


def _outcome(as_first: float | None, as_second: float | None) -> float | None:
    """For a text, from the votes for the first text when it stood first and second. A disagreement is a tie."""
    if as_first is None or as_second is None:
        return None
    return as_first if as_first == 1 - as_second else 0.5


def _shown(sample: Text) -> str:
    return "" if is_empty(sample.text) else tidy(sample.text).strip()


def _share(marks: Sequence[bool]) -> float | None:
    return fmean(marks) if marks else None
