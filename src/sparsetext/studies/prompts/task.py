"""A task: how records become prompts, which field has the right answer, and how a text is checked against it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pydantic import JsonValue

from sparsetext.answers import CHECKS, Check, make_check
from sparsetext.common.errors import InputError
from sparsetext.data import values
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus, DataLike, Location
from sparsetext.data.prompt_template import PromptTemplate, as_text, look_up, steps
from sparsetext.data.reading import LAYOUTS, Findings, ReadOptions, normal_key
from sparsetext.data.records import Completion
from sparsetext.data.tables import TableRow
from sparsetext.studies.config import Config
from sparsetext.studies.custom import CustomCheck, is_custom

_PROMPTS_ALONE = ("prompt",), ("instruction",)
_MOST_EXAMPLES = 100  # without `shots`. More is a whole training set, given by mistake.


@dataclass(frozen=True)
class Task:
    template: PromptTemplate | None = None
    answer: str | None = None
    check: Check | None = None

    @property
    def stops(self) -> list[str]:
        """A reply ends where the next example would begin."""
        opening = self.template.opening if self.template and self.check else None
        return [opening] if opening else []

    def reading(self, options: ReadOptions) -> ReadOptions:
        """The options, with the layouts that make a record of this task."""
        if not self.template:
            return replace(_ForPrompts(**vars(options)), layouts=(*LAYOUTS, *_PROMPTS_ALONE))
        if options.text_column:
            raise InputError("A `template` names its own fields. Drop `text-column`.")
        first_steps = tuple(steps(path)[0] for path in self.template.paths)
        whole_paths = tuple(map(normal_key, self.template.paths))  # a column may have a dot in its name
        return replace(_ForTemplate(**vars(options)), layouts=(first_steps, whole_paths))

    def record(self, fields: Mapping[str, JsonValue], where: str) -> Completion | Conversation:
        """The template's prompt, with the record's reference if it has one."""
        assert self.template
        prompt = self.template.prompt(fields, where)
        reference = _reference(fields, where)
        if isinstance(prompt, str):
            return Completion(prompt, reference)
        return prompt.with_turns([*prompt.turns, Turn.spoken("assistant", reference)]) if reference else prompt

    def keys(self, raw: Mapping[str, JsonValue], where: str) -> tuple[str, ...]:
        """The right answers, as the check reads them."""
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
    def no_layout_error(self, where: str, keys: Iterable[object]) -> InputError:
        return InputError(f"{super().no_layout_error(where, keys)} A `template` makes prompts from any fields.")


class _ForTemplate(ReadOptions):
    def no_layout_error(self, where: str, keys: Iterable[object]) -> InputError:
        needed, present = (", ".join(map(repr, list(names)[:12])) for names in (self.layouts[0], keys))
        return InputError(f"{where}: the template needs {needed}, but found {present}. Make the names agree.")


def read_task(config: Config) -> Task:
    check = _check(config)
    answer = config.answer or ("answer" if check and not is_custom(config.check) else None)
    if config.shots and config.examples is None:
        raise InputError("`shots` says how many of the `examples` to show. Give those too, or drop it.")
    if config.template is None:
        if config.examples is not None:
            raise InputError('Worked `examples` need a `template`, such as "Q: {question}\\nA:".')
        return Task(None, answer, check)
    template = PromptTemplate.read(config.template, config.chat)
    if answer and steps(answer) in map(steps, template.paths):
        raise InputError(f"The template would show the right answer. For plain braces, write {{{{{answer}}}}}.")
    for fields, where in _examples(config, template):
        # An example's reply is its reference or, if it has none, its answer.
        reply = _reference(fields, where).strip()
        reply = reply or as_text(look_up(fields, answer or "answer", where), where, answer or "answer")
        template = template.with_example(fields, reply, where)
    return Task(template, answer, check)


def _check(config: Config) -> Check | None:
    is_built_in = config.check is not None and not is_custom(config.check)
    if not is_built_in and (config.extract is not None or config.all_required):
        raise InputError(f"`extract` and `all-required` need one of our checks: {', '.join(CHECKS)}.")
    if config.check and is_custom(config.check):
        return CustomCheck(config.check, config.home)
    if is_built_in:
        return make_check(str(config.check), extract=config.extract, all_required=config.all_required)
    if config.answer is not None:
        raise InputError(f"`answer` needs a `check`. Choose {', '.join(CHECKS)}, or your own as FILE.py:NAME.")
    return None


def _examples(config: Config, template: PromptTemplate) -> list[tuple[Mapping[str, JsonValue], str]]:
    given = config.examples
    source: DataLike
    if given is None:
        return []
    if isinstance(given, str | Path):
        source = Location(config.located(str(given)))
    elif isinstance(given, list) and given and all(isinstance(each, Mapping) for each in given):
        source = given
    else:
        raise InputError("`examples` must be a file, or a list of records with the template's fields and a reply.")
    corpus = Corpus(source, Task(template).reading(ReadOptions(config.encoding)))
    records = list(islice(corpus.raw_records(Findings()), config.shots or _MOST_EXAMPLES + 1))
    if len(records) < (config.shots or 0):
        raise InputError(f"`shots` is {config.shots}, but there are only {len(records)} examples.")
    if len(records) > (config.shots or _MOST_EXAMPLES):
        raise InputError(f"{corpus.name} has more than {_MOST_EXAMPLES} examples. Say how many to show, with `shots`.")
    return [(values.keyed(raw, f"The examples, {place}"), f"The examples, {place}") for raw, place in records]


def _reference(fields: Mapping[str, JsonValue], where: str) -> str:
    for key in "reference", "completion":
        if type(fields.get(key)) in (int, float):
            return str(fields[key])
        if fields.get(key) not in (None, ""):
            return values.text(fields[key], where, key)
    return ""
