"""Grading samples by a task's check."""

from collections.abc import Sequence

from sparsetext.answers import Check, Grade
from sparsetext.common.text import without_colours
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.samples import Setting


def grade_samples(check: Check, prompts: Sequence[Prompt], settings: Sequence[Setting]) -> None:
    """Equal texts of a prompt are graded once."""
    for place, prompt in enumerate(prompts):
        grades: dict[tuple[str, bool], Grade] = {}
        for sample in (sample for setting in settings for sample in setting.samples[place]):
            text = without_colours(sample.text)
            finished = sample.ended is not False
            if (text, finished) not in grades:
                grades[text, finished] = check.grade(text, prompt.keys, prompt.record, finished=finished)
            sample.grade = Grade(None, False) if sample.failure else grades[text, finished]
