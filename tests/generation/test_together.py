"""Several decoders and seeds on one reading of each prompt."""

import numpy as np
import pytest

from sparsetext.generation.search import Search
from sparsetext.generation.text_sampler import TextSampler, write_together
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.prompts.encoding import PromptReader
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.scorers.judge import surprises
from tests import tiny

PROMPTS = [list(range(5, 5 + length)) for length in (7, 3, 9, 4)]


def counted(family):
    """A model, and the shape of all that it reads."""
    model, read = tiny.model(family), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape))
    return LanguageModel((model, tiny.tokenizer())), read


def runs(source, seeds):
    settings = ("softmax", None), ("mirostat:3", None), ("top-k:4", Search(2)), ("floormax:0.003", None)
    for spec, search in settings:
        sampler = TextSampler(source, source.decoder(spec), 5, ["e"], search, batch_size=4)
        yield (
            sampler,
            [sampler.start(p, np.random.default_rng([len(p), seed])) for p in PROMPTS for seed in range(seeds)],
        )


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "bloom", "mamba", "lfm2", "rwkv"])
def test_samples_are_to_the_last_bit_those_of_each_decoder_alone(family):
    source, _ = counted(family)
    together, alone = list(runs(source, 2)), list(runs(source, 2))
    write_together(together, lambda generation: None)
    for (_, generations), (sampler, own) in zip(together, alone, strict=True):
        sampler.run(own)
        assert [(d.tokens, d.log_probs, d.stream.text) for d in generations] == [
            (d.tokens, d.log_probs, d.stream.text) for d in own
        ]


@pytest.mark.parametrize("seeds", [1, 3, 9])
def test_a_prompt_is_read_once_and_no_batch_grows(seeds):
    source, read = counted("llama")
    write_together(
        [run for run in runs(source, seeds) if not hasattr(run[0].sampler, "beams")], lambda generation: None
    )
    assert sum(rows for rows, length in read if length > 1) == len(PROMPTS)
    assert max(rows for rows, _ in read) == 4 - (seeds == 3)


def test_the_judge_reads_a_prompt_once_and_equal_texts_once():
    source, read = counted("llama")
    surprises(PromptReader(source), Prompt(1, tiny.text(9)), [" a", " b", " a", " c", " d", " e"], batch_size=2)
    assert [(rows, length > 9) for rows, length in read] == [(1, True), (2, False), (2, False), (1, False)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom"])
def test_batches_stay_full_under_a_cap_that_is_longer_than_the_context(family):
    source, read = counted(family)

    def written(batch_size):
        samplers = [TextSampler(source, source.decoder(spec), 1024, (), None, batch_size) for spec in ("top-k:3", None)]
        both = [(each, [each.start(p, np.random.default_rng(len(p))) for p in PROMPTS]) for each in samplers]
        write_together(both, lambda generation: None)
        return [generation.tokens for _, generations in both for generation in generations]

    together = written(4)
    assert len(read) <= 2 * 128
    assert together == written(1)
    assert max(map(len, together)) == 128 - 3
