"""A model in conversation with itself."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from sparsetext.common.errors import InputError
from sparsetext.common.results import RESULT_FORMAT, ConversationMetrics, SelfPlay, versions
from sparsetext.common.settings import takes
from sparsetext.common.terminal import logger, progress
from sparsetext.common.text import diversity, words
from sparsetext.data.chat import ChatFormat, prompt_limit
from sparsetext.data.conversation import Conversation, Turn
from sparsetext.data.corpus import Corpus, DataLike
from sparsetext.data.reading import Findings, ReadOptions, note_unused
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import as_list
from sparsetext.dialogue.settings import SelfPlaySettings
from sparsetext.generation.text_sampler import TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike

MAX_UTTERANCES = 20
_OVERLAP = 0.8


@dataclass
class _Scene:
    personas: tuple[str, str]  # of the speaker who opens, and of the other
    reference: list[str]  # the conversation as the data has it

    def conversation(self, utterances: list[str]) -> Conversation:
        """As the next speaker sees them."""
        speaker = len(utterances) % 2
        roles = ("assistant" if turn % 2 == speaker else "user" for turn in range(len(utterances)))
        turns = [Turn(role, text) for role, text in zip(roles, utterances, strict=True)]
        return Conversation(turns).with_system(self.personas[speaker])


@takes(SelfPlaySettings)
def self_play(model: ModelLike, data: DataLike, settings: SelfPlaySettings) -> list[SelfPlay]:
    """For each decoder, conversations between two personas of `data` from a real opening line, and their metrics.

    Lengths count the opening line. Diversity leaves it out, as the model did not write it.
    """
    corpus = Corpus(data, ReadOptions(settings.encoding, split=settings.split, held_out=True))
    scenes = _scenes(corpus, settings.conversations)
    source = LanguageModel(model, settings.device)
    decoders = [source.decoder(each) for each in with_distinct_names(as_list(settings.decoders) or [None])]
    results: list[SelfPlay] = []
    for decoder in dict.fromkeys(decoders):
        writer = TextSampler(source, decoder, settings.max_new_tokens, batch_size=settings.batch_size)
        played = _play(writer, scenes, settings.seed)
        results.append(
            {
                "format": RESULT_FORMAT,
                "kind": "self-play",
                "model": source.name,
                "data": corpus.name,
                "decoder": decoder.spec,
                "max_new_tokens": settings.max_new_tokens,
                "seed": settings.seed,
                "versions": versions(),
                **_metrics(played),
                "human": _metrics([scene.reference for scene in scenes]),
                "personas": [list(scene.personas) for scene in scenes],
                "conversations": played,
            }
        )
    return results


def is_over(utterances: list[str]) -> bool:
    """Long enough, or the last utterance mostly repeats one of the two before it."""
    if len(utterances) >= MAX_UTTERANCES:
        return True
    *earlier, last = (words(text) or text.split() for text in utterances[-3:])
    return any(sum(word in other for word in last) / len(last) >= _OVERLAP for other in earlier)


def _play(writer: TextSampler, scenes: list[_Scene], seed: int) -> list[list[str]]:
    played = [scene.reference[:1] for scene in scenes]
    unfinished = list(range(len(scenes)))
    chat = ChatFormat(writer.source.tokenizer)
    limit = prompt_limit(writer.source.context, writer.sampler.max_new_tokens)
    with progress(f"Talking with {writer.sampler.decoder.spec}", MAX_UTTERANCES - 1) as advance:
        while unfinished:
            randoms = np.random.default_rng([seed, len(played[unfinished[0]])]).spawn(len(scenes))
            generations = {}
            for index in unfinished:
                prompt = chat.prompt(scenes[index].conversation(played[index]), limit)
                generations[index] = writer.start(prompt, randoms[index], is_chat=True)
            writer.run(list(generations.values()))
            for index, generation in generations.items():
                if text := generation.stream.text.strip():
                    played[index].append(text)
                if not text or is_over(played[index]):
                    unfinished.remove(index)
            advance()
    return played


def _scenes(corpus: Corpus, count: int) -> list[_Scene]:
    """Each conversation's own persona meets that of the next one."""
    dialogues = []
    findings = Findings()
    for record in islice(corpus.records(findings), count + 1):
        if not isinstance(record, Conversation):
            raise InputError(f"{corpus.name} holds plain text. Self-play needs PersonaChat or 'messages' records.")
        persona = " ".join(turn.content for turn in record.turns if turn.role == "system")
        turns = [turn for turn in record.turns if turn.role != "system" and turn.content.strip()]
        if not turns:
            raise InputError(f"{record.where}: this conversation has no line to open with. Remove it.")
        dialogues.append((persona, turns))
        findings.unused.update(record.options, *(turn.extras for turn in record.turns))
    logger.info("Read %d conversations from %s.", min(len(dialogues), count), corpus.name)
    note_unused(corpus.name, findings.unused)
    if len(dialogues) < count:
        logger.warning("%s has only %d of the %d conversations.", corpus.name, len(dialogues), count)
    scenes = []
    for index, (persona, turns) in enumerate(dialogues[:count]):
        other = dialogues[(index + 1) % len(dialogues)][0]
        personas = (persona, other) if turns[0].role == "assistant" else (other, persona)
        scenes.append(_Scene(personas, [turn.content.strip() for turn in turns]))
    return scenes


def _metrics(conversations: list[list[str]]) -> ConversationMetrics:
    metrics = diversity([text for utterances in conversations for text in utterances[1:]])
    return {
        "mean_length": sum(map(len, conversations)) / len(conversations),
        "unique_words": metrics["unique_words"],
        "distinct_1": metrics["distinct_1"],
        "distinct_2": metrics["distinct_2"],
        "mean_words": metrics["mean_words"],
    }
