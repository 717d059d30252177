"""The prompts of `evaluate`: the first replies of the data, or its first stretches, cut at tokens."""

from itertools import islice, takewhile

from transformers import PreTrainedTokenizerBase

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.packing import Packer
from sparsetext.data.prepared import Prepared
from sparsetext.data.text import decode, excerpt, from_a_whole_character, whole_cut
from sparsetext.data.tokens import start_tokens
from sparsetext.generation.prompting import PromptEncoder
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.config import Config
from sparsetext.studies.prompts.prompt import Prompt, PromptTokens


def pick_continuations(source: LanguageModel, blocks: Prepared, config: Config) -> list[Prompt]:
    assert config.running_text and config.running_text.prefix_tokens and isinstance(config.prompts, int)
    tokenizer = source.tokenizer
    prefix = len(start_tokens(tokenizer)) + config.running_text.prefix_tokens
    length = blocks.block_size if blocks.has_replies else prefix + config.cap
    rows = Packer(tokenizer, length).examples(blocks.corpus)
    if blocks.has_replies:
        replies = (row for row in rows if row.is_reply)
        pairs = ((row.tokens[:start], row.tokens[start:end]) for row in replies for start, end in row.spans)
    else:
        pairs = (_in_two(tokenizer, row.tokens, prefix) for row in rows if len(row.tokens) == length)
    fits = not source.context or length <= source.context
    chosen = list(islice(pairs, config.prompts)) if fits else []
    if config.running_text.needs_prompts and not chosen:
        holder = blocks.corpus.name if fits else f"the model's context of {source.context}"
        raise InputError(
            f"A prefix and its continuation take {length} tokens, more than {holder} holds. "
            "Lower --prefix-tokens or --max-new-tokens."
        )
    if config.running_text.needs_prompts and len(chosen) < config.prompts:
        logger.warning("%s has only %d of the %d continuations.", blocks.corpus.name, len(chosen), config.prompts)

    end_tokens = PromptEncoder(source).end_tokens(blocks.has_replies)
    prompts = []
    for number, (before, after) in enumerate(chosen):
        source.check_token(max(before))
        reference = list(takewhile(lambda token: token not in end_tokens, after))
        texts = excerpt(tokenizer, before), decode(tokenizer, reference, before)
        tokens = PromptTokens(before, reference, blocks.has_replies)
        prompts.append(Prompt(number, *texts, is_whole=reference != after, is_raw=True, tokens=tokens))
    return prompts


def _in_two(tokenizer: PreTrainedTokenizerBase, tokens: list[int], prefix: int) -> tuple[list[int], list[int]]:
    """A prompt and its continuation, of whole characters."""
    start = len(start_tokens(tokenizer))
    cut = whole_cut(tokenizer, tokens, prefix)
    return tokens[:start] + from_a_whole_character(tokenizer, tokens[start:cut]), tokens[cut:]
