"""A user's sampler gets each sample's own tokens, state and dice, so no sample depends on another."""

import hashlib
import json
import random
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
import yaml

import sparsetext
from sparsetext import InputError
from sparsetext.studies import writing
from sparsetext.studies.providers.local import LocalProvider
from tests import forked, tiny
from tests.studies import bare

PAIR = tiny.model(initializer_range=0.5), tiny.tokenizer()
TEXT = [tiny.text(12, seed=7)]
PROMPTS = ["The", "A dog paints", "My aunt sees the old bridge."]
MODULES_OWN = np.random.default_rng(0)


def written(decoder, prompts=PROMPTS, **options):
    options = {"samples": 2, "seed": 1, "max_new_tokens": 14, "stop": "the", **options}
    return [sample["token_ids"] for sample in sparsetext.generate(PAIR, prompts, decoder=decoder, **options)]


def of_rank(logits, ranks):
    """All the weight on one token of each row, so that only the sampler's own choices tell samples apart."""
    tokens = logits.argsort(-1, descending=True)[range(len(logits)), torch.as_tensor(ranks)]
    return torch.nn.functional.one_hot(tokens, logits.shape[1]).float()


def with_generator(logits, *, generator):
    return of_rank(logits, [torch.randint(9, (), generator=each) for each in generator])


class Holding:
    def __init__(self, generator, throw):
        self.generator, self.throw = generator, throw

    def __call__(self, logits):
        return of_rank(logits, [self.throw(self.generator)])


def in_a_closure(dice):
    return lambda logits: of_rank(logits, [dice.randrange(9) for _ in logits])


DICE = {
    "generator": with_generator,
    "torch": lambda logits: of_rank(logits, torch.randint(9, (len(logits),))),
    "random": lambda logits: of_rank(logits, [random.randrange(9) for _ in logits]),
    "numpy": lambda logits: of_rank(logits, np.random.randint(9, size=len(logits))),
    "the module's": lambda logits: of_rank(logits, MODULES_OWN.integers(9, size=len(logits))),
    "a closure's": in_a_closure(random.Random()),
    "an attribute": Holding(torch.Generator(), lambda dice: torch.randint(9, (), generator=dice)),
    "an old attribute": Holding(np.random.RandomState(), lambda dice: dice.randint(9)),
    "a processor's": lambda input_ids, scores: of_rank(scores, torch.randint(9, (1,))).log(),
}


@pytest.mark.parametrize("name", DICE)
def test_dice_follow_the_seed_and_nothing_else(name):
    def next_numbers():
        return torch.rand(()).item(), random.random(), np.random.rand()

    def seeded():
        torch.manual_seed(5), random.seed(5), np.random.seed(5)

    samples = written(DICE[name])
    assert len(set(map(tuple, samples))) == 6
    seeded()
    assert samples == written(DICE[name], batch_size=1) != written(DICE[name], seed=2)
    after = next_numbers()
    seeded()
    assert after == next_numbers()
    assert written(DICE[name], [PROMPTS[0], "Every sailor forgets"])[:2] == samples[:2]
    for job in (
        lambda: sparsetext.evaluate(PAIR, TEXT, decoders=["greedy", sparsetext.family(DICE[name], name="mine")]),
        lambda: sparsetext.generate(PAIR, "The", decoder=sparsetext.family(DICE[name], name="mine"), beams=2),
    ):
        with pytest.raises(InputError, match="mine throws dice"):
            job()


def test_each_token_step_and_kind_of_dice_gets_other_numbers():
    numbers = []

    def noting(logits, generator):
        numbers.extend([torch.rand(()).item(), torch.rand((), generator=generator[0]).item(), random.random()])
        return logits.softmax(-1)

    written(sparsetext.chain(noting, noting))
    assert len(set(numbers)) == len(numbers) > 100


def test_threads_do_not_share_dice():
    results = []
    threads = [threading.Thread(target=lambda: results.append(written(DICE["torch"]))) for _ in range(3)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert results == [written(DICE["torch"])] * 3


def by_length(logits, *, tokens, prompt_length):
    """What the samplers with a state below come to."""
    return of_rank(logits, [(len(ids) - start) % 5 for ids, start in zip(tokens, prompt_length, strict=True)])


def by_state(logits, state):
    for memory in state:
        memory["calls"] = memory.get("calls", -1) + 1
    return of_rank(logits, [memory["calls"] % 5 for memory in state])


class Counting(transformers.LogitsProcessor):
    def __init__(self):
        self.seen, self.model, self.lock = [], PAIR[0], threading.Lock()

    def __call__(self, input_ids, scores):
        assert self.model is PAIR[0]
        assert not self.seen or input_ids[0, :-1].tolist() == self.seen[-1]
        self.seen.append(input_ids[0].tolist())
        return of_rank(scores, [(len(self.seen) - 1) % 5]).log()


class CountingObject:
    calls = -1

    def __call__(self, logits):
        self.calls += 1
        return of_rank(logits, [self.calls % 5])


@pytest.mark.parametrize("sampler", [by_state, Counting(), [Counting()], CountingObject()], ids=range(4))
def test_a_state_belongs_to_one_sample_one_beam_or_one_scored_reply(sampler, monkeypatch):
    monkeypatch.setattr("sparsetext.models.reading._CPU_ELEMENTS", 3 * tiny.VOCABULARY)
    assert written(sampler) == written(sampler, batch_size=1) == written(by_length)
    assert written(sampler, beams=2, samples=1) == written(by_length, samples=1)
    chats = tiny.conversations(3)
    decoders = [sparsetext.family(sampler), by_length, "greedy"]
    ours, stateless, greedy = (row["rep"] for row in sparsetext.evaluate(PAIR, chats, decoders=decoders)["decoders"])
    assert ours == stateless != greedy


def test_a_sampler_sees_its_own_ids_without_padding():
    seen = set()

    def noting(logits, input_ids, tokens, prompt_length):
        assert input_ids.tolist() == tokens
        seen.add((tuple(tokens[0]), prompt_length[0]))
        return logits.softmax(-1)

    prompts = [PAIR[1].encode(prompt) for prompt in PROMPTS]
    samples = zip(prompts, written(noting, samples=1), strict=True)
    assert seen == {((*prompt, *ids[:at]), len(prompt)) for prompt, ids in samples for at in range(len(ids))}


def test_a_family_takes_its_value_beside_what_it_asks_for():
    def banning(logits, tokens, count):
        for row, ids in zip(logits, tokens, strict=True):
            row[ids[-count:]] = -torch.inf
        return logits.softmax(-1)

    family = sparsetext.family(banning, [1, 500])
    assert written(sparsetext.chain("top-k:30", family(500), "top-k:5")) == written("top-k:30+no-repeat:1+top-k:5")


def test_the_message_shows_the_form_of_a_sampler():
    with pytest.raises(InputError, match=r"takes `history`.*def mine\(logits, \*, tokens, prompt_length, state, gen"):
        written(lambda logits, history: logits.softmax(-1))
    with pytest.raises(InputError, match=r"return logits\.softmax\(-1\)"):
        written(lambda logits, input_ids: logits)
    with pytest.raises(InputError, match=r"sparsetext\.chain"):
        written(["top-k:5", by_state])


def test_chains_of_namesakes_get_distinct_names():
    chains = [sparsetext.chain("repetition:2", transformers.TopKLogitsWarper(k)) for k in (2, 5)]
    rows = sparsetext.evaluate(PAIR, TEXT, decoders=chains)["decoders"]
    expected = [(f"repetition:2+TopKLogitsWarper(top_k={k})", k) for k in (2, 5)]
    assert [(row["decoder"], row["support_mean"]) for row in rows] == expected


def test_dice_are_refused_before_any_text_is_written(corpus, monkeypatch):
    monkeypatch.setattr(LocalProvider, "write", lambda *_: pytest.fail("it began to write"))
    with pytest.raises(InputError, match=r"with_generator@0\.5 throws dice"):
        sparsetext.tune(PAIR, corpus, families=["top-k", with_generator], metric="chrf", prompts=3, max_tokens=60)
    with pytest.raises(InputError, match="with_generator throws dice"):
        sparsetext.evaluate(PAIR, corpus, decoders=["greedy", with_generator], continuations=2, max_new_tokens=4)


def manuals_file():
    manual = (Path(__file__).parents[1] / "docs/decoding.md").read_text(encoding="utf-8")
    return re.search(r"(?s)# my_sampler\.py\n(.*?)```", manual)[1]


FATAL = """
import os
def fatal(logits, *, tokens, prompt_length):
    if len(tokens[0]) - prompt_length[0] == 5 and "DIE" in os.environ:
        os.environ["DIE"] += "."
        if len(os.environ["DIE"]) == 3:
            os.kill(os.getpid(), 9)
    return logits.softmax(-1)
"""


def test_the_manuals_sampler_stands_beside_the_fields_at_any_batch_size_and_after_a_kill(cli, corpus, tmp_path):
    model = tiny.save(tmp_path / "model", initializer_range=0.5)
    (tmp_path / "c++@2").mkdir()
    (tmp_path / "c++@2/mine.py").write_text(manuals_file() + FATAL)
    ours = "min-p:0.05+c++@2/mine.py:restless+c++@2/mine.py:fatal"
    decoders = [ours, "dry:0.8+min-p:0.05", "min-p:0.05+xtc:0.1", "repetition:1.1+top-k:20+top-p:0.95", "min-p:0.05"]

    def plan(batch_size):
        systems = {"a": {"model": str(model), "decoder": decoders, "temperature": [0.7]}}
        sizes = {"prompts": 5, "seeds": 2, "max-new-tokens": 16, "prefix-words": 5, "batch-size": batch_size}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump({"data": str(corpus), **sizes, "systems": systems}))
        return tmp_path / "study.yaml"

    def texts(folder, decoder=ours):
        samples = bare.read_samples(tmp_path / folder)
        return [sample["text"] for sample in samples if sample["decoder"] == f"{decoder}@0.7"]

    assert forked.run("-m", "sparsetext", "study", plan(2), "--out", tmp_path / "killed", DIE="").returncode == -9
    resumed = cli("study", plan(2), "--out", tmp_path / "killed")
    assert resumed.status == 0
    assert 0 < int(re.search(r"Samples to write: (\d+)", resumed.err)[1]) < 50
    for size in 1, 16:
        result = bare.study(plan(size), tmp_path / str(size))
        assert all(texts(str(size), decoder) == texts("killed", decoder) for decoder in decoders)
    assert len({tuple(texts("1", decoder)) for decoder in decoders if "dry" not in decoder}) == 4

    assert [row["decoder"] for row in result["rows"]] == [f"{decoder}@0.7" for decoder in decoders]
    assert [row.get("js") is not None for row in result["rows"]] == [False, True, True, True, True]
    assert all(row["chrf"] > 0 for row in result["rows"])
    assert "has no next-token metrics, as its decoder throws dice" in " ".join((resumed.out + resumed.err).split())
    card = bare.read_result(tmp_path / "1")["rows"][3]
    assert (card["family"], card["rule"], card["temperature"]) == ("repetition+top-k+top-p", decoders[3], 0.7)


def test_stored_samples_keep_their_keys(base, corpus, tmp_path, monkeypatch):
    identities, sample_key = set(), writing.sample_key

    def noted(cache, request):
        identities.add(json.dumps(request.setting.identity[1:]))
        return sample_key(cache, request)

    monkeypatch.setattr(writing, "sample_key", noted)
    (file := tmp_path / "mine.py").write_text(manuals_file())
    version = hashlib.sha256(file.read_bytes()).hexdigest()
    keys = {"top-p:0.9@0.7": "", "eta:3e-4": "", "mirostat:3": "", f"{file}:near_best:2": version}
    systems = {"a": {"model": str(base), "decoder": list(keys)}}
    bare.study({"data": str(corpus), "prompts": 2, "max-new-tokens": 2, "systems": systems}, tmp_path / "out")
    assert identities == set(map(json.dumps, keys.items()))
