"""A task: how records become prompts, which field has the right answer, and how a text is checked against it."""

# ruff: noqa: RUF009  (`setting` returns a field)

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from sparsetext.answers import CHECKS, Check, make_check
from sparsetext.common.checks import check_positive
from sparsetext.common.errors import InputError
from sparsetext.common.settings import setting
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus, Location
from sparsetext.data.prompt_template import PromptTemplate, as_text, look_up, steps
from sparsetext.data.reading import LAYOUTS, Findings, ReadOptions, normal_key
from sparsetext.data.records import Completion
from sparsetext.data.tables import TableRow
from sparsetext.metrics.own import is_own, own_check

_TASK = "A task, for --metric correct"
_PROMPTS_ALONE = ("prompt",), ("instruction",)
_MOST_EXAMPLES = 100  # without `shots`. More is a whole training set, given by mistake.


@dataclass(kw_only=True)
class TaskSettings:
    """A study's keys, and the arguments and flags of `tune`. A file or Python may give the first two as lists."""

    template: Any = setting(None, "Such as 'Q: {question}\\nA:'.", _TASK, kind=str)
    examples: Any = setting(None, "Worked examples.", _TASK, kind=str, metavar="FILE")
    shots: int | None = setting(None, "How many of those. Default: all.", _TASK)
    chat: bool = setting(False, "Each prompt is a user's turn.", _TASK)
    answer: str | None = setting(None, "The field with the right answer.", _TASK)
    check: Any = setting(None, f"{', '.join(CHECKS)}, or FILE.py:NAME.", _TASK, kind=str)


@dataclass(frozen=True)
class Task:
    template: PromptTemplate | None = None
    answer: str | None = None
    check: Check | None = None

    def reading(self, options: ReadOptions) -> ReadOptions:
        """The options, with the layouts that make a record of this task."""
        if not self.template:
            return replace(_ForPrompts(**vars(options)), layouts=(*LAYOUTS, *_PROMPTS_ALONE))
        if options.text_column:
            raise InputError("A `template` names its own fields. Drop `text-column`.")
        paths = self.template.paths
        # A column may have a dot in its name.
        layouts = tuple(steps(path)[0] for path in paths), tuple(map(normal_key, paths))
        return replace(_ForTemplate(**vars(options)), layouts=layouts)

    def record(self, fields: Mapping[str, Any], where: str) -> Completion | Conversation:
        """The template's prompt, with the record's true text if it has one."""
        assert self.template
        prompt, true = self.template.prompt(fields, where), _true_text(fields, where)
        if isinstance(prompt, str):
            return Completion(prompt, true)
        return prompt.with_turns([*prompt.turns, Turn.spoken("assistant", true)]) if true else prompt

    def right_answers(self, raw: Any, where: str) -> tuple[str, ...]:
        """As the check reads them. A list holds several, of which any is right."""
        if not self.check or not self.answer:
            return ()
        given = look_up(values.keyed(raw, where), self.answer, where)
        if isinstance(raw, TableRow) and self.check.name != "math":  # there, [1, 2] is an interval
            given = values.cell_list(given)
        try:
            return self.check.read_key(given, raw)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error


class _ForPrompts(ReadOptions):
    def no_layout_error(self, where: str, keys: Iterable[Any]) -> InputError:
        return InputError(f"{super().no_layout_error(where, keys)} A `template` makes prompts from any fields.")


class _ForTemplate(ReadOptions):
    def no_layout_error(self, where: str, keys: Iterable[Any]) -> InputError:
        needed, found = (", ".join(map(repr, list(names)[:12])) for names in (self.layouts[0], keys))
        return InputError(f"{where}: the template needs {needed}, but found {found}. Make the names agree.")


def read_task(settings: TaskSettings, home: Path, encoding: str) -> Task:
    """Paths start at `home`."""
    check = _check(settings, home)
    answer = settings.answer or ("answer" if check and not is_own(settings.check) else None)
    check_positive(shots=settings.shots)
    if settings.shots and settings.examples is None:
        raise InputError("`shots` says how many of the `examples` to show. Give those too, or drop it.")
    if settings.template is None:
        if settings.examples is not None:
            raise InputError('Worked `examples` need a `template`, such as "Q: {question}\\nA:".')
        return Task(None, answer, check)
    template = PromptTemplate.read(settings.template, settings.chat)
    if answer and steps(answer) in map(steps, template.paths):
        raise InputError(f"The template would show the right answer. For plain braces, write {{{{{answer}}}}}.")
    if settings.examples is not None:
        template = _with_examples(template, settings, answer or "answer", home, encoding)
    return Task(template, answer, check)


def _check(settings: TaskSettings, home: Path) -> Check | None:
    if is_own(settings.check):
        return own_check(settings.check, home)
    if settings.check is None and settings.answer is None:
        return None
    if (name := normal_key(settings.check)) not in CHECKS:
        problem = "`answer` needs a `check`" if settings.check is None else f"There is no check {settings.check!r}"
        raise InputError(f"{problem}. Choose {', '.join(CHECKS)}, or your own as FILE.py:NAME.")
    return make_check(name)


def _with_examples(
    template: PromptTemplate, settings: TaskSettings, answer: str, home: Path, encoding: str
) -> PromptTemplate:
    """An example's reply is its true text or, if it has none, its answer."""
    source = settings.examples
    if isinstance(source, str | Path):
        path = home / Path(source).expanduser()
        source = Location(path if path.exists() else source)
    elif not isinstance(source, list) or not source or not all(isinstance(each, Mapping) for each in source):
        raise InputError("`examples` must be a file, or a list of records with the template's fields and a reply.")
    corpus = Corpus(source, Task(template).reading(ReadOptions(encoding)))
    records = list(islice(corpus.raw_records(Findings()), settings.shots or _MOST_EXAMPLES + 1))
    if len(records) < (settings.shots or 0):
        raise InputError(f"`shots` is {settings.shots}, but there are only {len(records)} examples.")
    if len(records) > (settings.shots or _MOST_EXAMPLES):
        raise InputError(f"{corpus.name} has more than {_MOST_EXAMPLES} examples. Say how many to show, with `shots`.")
    for raw, place in records:
        fields = values.keyed(raw, where := f"The examples, {place}")
        reply = _true_text(fields, where).strip() or as_text(look_up(fields, answer, where), where, answer)
        template = template.with_example(fields, reply, where)
    return template


def _true_text(fields: Mapping[str, Any], where: str) -> str:
    key = next((key for key in ("reference", "completion") if fields.get(key) not in (None, "")), None)
    if key and type(fields[key]) in (int, float):
        return str(fields[key])
    return values.text(fields[key], where, key) if key else ""
