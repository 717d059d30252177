"""Reading the answer in a text, and comparing it with a task's key."""

from sparsetext.answers.checks import CHECKS, UNNAMED, Check, Grade, make_check
from sparsetext.answers.statements import without_reasoning

__all__ = ["CHECKS", "UNNAMED", "Check", "Grade", "make_check", "without_reasoning"]
