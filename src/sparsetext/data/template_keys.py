"""Whether what a conversation carries beside its text reaches the model."""

from dataclasses import replace

from sparsetext.common.errors import InputError
from sparsetext.data.conversation import Conversation
from sparsetext.data.reading import Findings
from sparsetext.data.template import Template

_REASONING = "reasoning_content", "reasoning", "thinking"


def check_keys(template: Template, conversation: Conversation, findings: Findings) -> None:
    """Refuse what carries meaning and changes nothing in the template's text."""

    def require(key: str, is_shown: bool) -> None:
        if not is_shown:
            raise InputError(
                f"{conversation.where}: the model's chat template ignores {key!r}, so the model would never see it. "
                "Remove it, or use a model whose template shows it."
            )

    for key, value in conversation.options.items():
        if isinstance(value, list):
            without = replace(conversation, options=_less(conversation.options, key))
            require(key, template.text(without) != template.text(conversation))
        else:  # a setting may equal the template's default, so only its name can show that it is read
            require(key, key in template.source)
    for number, turn in enumerate(conversation.turns):
        for key in turn.extras:
            if key in (*_REASONING, "tool_calls"):
                exchange = conversation.exchange(number + 1)
                without = exchange.with_turns([*exchange.turns[:-1], replace(turn, extras=_less(turn.extras, key))])
                require(key, template.text(without) != template.text(exchange))
            elif key not in template.source:
                findings.unused.add(key)
    if thoughts := [str(turn.extras[key]) for turn in conversation.turns for key in turn.extras.keys() & _REASONING]:
        whole = template.text(conversation)
        if hidden := sum(thought.strip() not in whole for thought in thoughts):
            findings.dropped["earlier turns whose reasoning the chat template leaves out"] += hidden


def _less(entries: dict[str, object], key: str) -> dict[str, object]:
    return {name: value for name, value in entries.items() if name != key}
