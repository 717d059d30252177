import json
import math
import random
import re
import shutil

import pytest
import torch
import transformers

import sparsetext
from sparsetext.generation.sampler import Sampler
from sparsetext.generation.search import BeamSearch
from sparsetext.models.discriminators import Discriminators
from sparsetext.models.entailment import Entailment
from sparsetext.models.loading import LanguageModel
from tests import tiny
from tests.studies.bare import read_samples

NLI = "cross-encoder/nli-MiniLM2-L6-H768"


def topics(count):
    """Each record keeps to a few words of its own."""
    draw, pool = random.Random(0), sorted(set(re.findall("[a-z]{3,}", tiny.text())))
    words = [draw.sample(pool, 4) for _ in range(count)]
    return [
        {"prompt": " ".join(draw.choices(own, k=6)), "completion": " " + " ".join(draw.sample(own, 4))} for own in words
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory, trained):
    from sparsetext.cli import app

    folder = tmp_path_factory.mktemp("discriminators")
    data = tiny.write_lines(folder / "data.jsonl", topics(300))
    app(["discriminators", str(trained), "--data", str(data), "--out", str(folder / "out")], standalone_mode=False)
    return folder / "out"


def record(folder):
    return json.loads((folder / "discriminators.json").read_text())


@pytest.mark.slow
def test_scorers_beat_chance_and_the_folder_is_safetensors_and_json(made):
    assert sorted(path.name for path in made.iterdir()) == ["discriminators.json", "scorers.safetensors"]
    assert (record(made)["format"], record(made)["held_out_pairs"]) == (1, 50)
    scorers = record(made)["scorers"]
    assert all(scorers[name]["interval"][0] > 0.6 for name in ("repetition", "relevance", "style"))


@pytest.mark.slow
def test_a_model_that_loops_gets_positive_weights_which_end_its_loops(cli, base, tmp_path):
    """It has learned to say one word again and again, while no true text has a word twice."""
    draw, pool = random.Random(0), sorted(set(re.findall("[a-z]{3,}", tiny.text())))
    model, scorers = tmp_path / "model", tmp_path / "scorers"
    loops = [{"prompt": " ".join(draw.sample(pool, 3)), "completion": " cat" * 12} for _ in range(40)]
    sparsetext.train(base, tiny.write_lines(tmp_path / "loops.jsonl", loops), model, alpha=1, max_steps=20, lr=1e-2)
    texts = [draw.sample(pool, 11) for _ in range(60)]
    records = [{"prompt": " ".join(own[:3]), "completion": " " + " ".join(own[3:])} for own in texts]
    data = tiny.write_lines(tmp_path / "data.jsonl", records)
    assert cli("discriminators", model, "--data", data, "--out", scorers).status == 0
    weights = {name: own["weight"] for name, own in record(scorers)["scorers"].items()}
    assert weights["repetition"] + weights["style"] > 1  # either can tell, so one may take it all

    def repeats(**search):
        found = sparsetext.generate(model, [own["prompt"] for own in records[:4]], max_new_tokens=8, seed=0, **search)
        return [len(sample["token_ids"]) - len(set(sample["token_ids"])) for sample in found]

    assert max(repeats(discriminators=scorers)) < 3 < min(repeats(beams=10))


def test_token_by_token_gives_the_scores_of_the_whole_text(made, trained):
    guide = Discriminators.load(made, LanguageModel(trained))
    guide.weights = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64)
    prompts, texts = [[5, 260, 270], [280]], [[260, 9, 260, 9], [7, 280, 281, 7]]
    state = guide.select(guide.start(prompts[::-1]), [1, 0])
    for length in range(1, 5):
        scores, state = guide.extend(state, [text[length - 1] for text in texts])
        alone = [float(guide.terms([p], [t[:length]]) @ guide.weights) for p, t in zip(prompts, texts, strict=True)]
        assert scores == pytest.approx(alone, abs=1e-5)


@pytest.mark.slow
def test_they_guide_generate_and_a_study_for_any_model_with_that_tokenizer(made, base, corpus, tmp_path):
    def texts(folder, **options):
        found = sparsetext.generate(
            base, ["cat dog", "old"], discriminators=folder, seed=0, max_new_tokens=12, **options
        )
        return [sample["text"] for sample in found]

    def weighted(folder, weight):
        scorers = {name: {"weight": weight} for name in record(made)["scorers"]}
        (folder / "discriminators.json").write_text(json.dumps(record(made) | {"scorers": scorers}))
        return folder

    strong, muted = (weighted(shutil.copytree(made, tmp_path / name), 50) for name in ("strong", "muted"))
    systems = {"guided": {"model": base, "discriminators": muted, "beams": 3}, "plain": {"model": base, "beams": 3}}
    plan = {"data": corpus, "prompts": 3, "max-new-tokens": 12, "stop": "zz", "systems": systems}
    assert "js" not in sparsetext.study(plan, tmp_path / "study")["rows"][0]
    before = read_samples(tmp_path / "study")
    assert texts(strong) == texts(strong, batch_size=40) != texts(weighted(muted, 0))
    sparsetext.study(plan, tmp_path / "study")
    after = read_samples(tmp_path / "study")
    assert (after[:3] != before[:3], after[3:]) == (True, before[3:])


def test_another_tokenizer_or_a_spoiled_folder_is_refused(made, base, tmp_path):
    with pytest.raises(sparsetext.InputError, match="tokenizer"):
        sparsetext.generate((tiny.model(), tiny.byte_fallback_tokenizer()), "a", discriminators=made)
    copy, negative = (
        shutil.copytree(made, tmp_path / "copy"),
        {name: {"weight": -1} for name in record(made)["scorers"]},
    )
    for change, message in (
        ({"format": 2}, "Upgrade"),
        ({"scorers": {}}, "damaged"),
        ({"scorers": negative}, "at least"),
    ):
        (copy / "discriminators.json").write_text(json.dumps(record(made) | change))
        with pytest.raises(sparsetext.InputError, match=message):
            sparsetext.generate(base, "a", discriminators=copy)


@pytest.mark.slow
def test_a_few_kilobytes_do_and_a_stopped_job_goes_on(cli, floormax_trained, tmp_path, monkeypatch):
    (tmp_path / "small.txt").write_text(tiny.text(70))
    command = "discriminators", floormax_trained, "--data", tmp_path / "small.txt", "--out"
    runs, run = [], {Sampler: Sampler.run, BeamSearch: BeamSearch.run}

    def noted(self, *arguments):
        runs.append(type(self).__name__)
        if len(runs) == 6:
            raise KeyboardInterrupt
        run[type(self)](self, *arguments)

    for kind in run:
        monkeypatch.setattr(kind, "run", noted)
    whole = cli(*command, tmp_path / "whole")
    assert (whole.status, "repetition" in whole.out, "say little" in whole.err) == (0, True, True)
    assert cli(*command, tmp_path / "broken").status == 130
    assert cli(*command, tmp_path / "broken").status == 0
    assert runs == ["Sampler", "Sampler", "BeamSearch"] * 2 + ["BeamSearch"]
    assert record(tmp_path / "broken") == record(tmp_path / "whole")
    assert "nothing is overwritten" in cli(*command, tmp_path / "whole").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--pairs 3", "need 5"), ("--decoder mirostat:3", "reference text"), ("--entailment BASE", "neutral")],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(cli, base, corpus, tmp_path, flags, message):
    run = cli(
        "discriminators", base, "--data", corpus, "--out", tmp_path / "out", *flags.replace("BASE", str(base)).split()
    )
    assert (run.status, message in run.err, (tmp_path / "out").exists()) == (2, True, False)


def test_conversations_and_an_entailment_scorer(cli, base, tmp_path):
    labels = {"id2label": {0: "contradiction", 1: "NEUTRAL", 2: "entailment"}, "pad_token_id": 0}
    config = transformers.GPT2Config(vocab_size=tiny.VOCABULARY, **tiny.FAMILIES["gpt2"], **labels)
    for part in transformers.GPT2ForSequenceClassification(config), tiny.tokenizer():
        part.save_pretrained(tmp_path / "nli")
    data = tiny.write_lines(tmp_path / "chats.jsonl", tiny.conversations(4))
    run = cli(
        "discriminators", base, "--data", data, "--out", tmp_path / "out", "--entailment", tmp_path / "nli", "--json"
    )
    assert list(json.loads(run.out)["scorers"])[-1] == "entailment"
    assert sparsetext.generate(base, "The cat.", discriminators=tmp_path / "out", max_new_tokens=3)[0]["token_ids"]


@pytest.mark.download(NLI)
def test_the_entailment_scorer_dislikes_repeats_and_contradictions():
    prompt, endings = (
        "Tom has a dog. It is",
        [" black. Tom has a dog.", " black. Tom has no dog. He", " very old.", " very"],
    )
    repeat, contradiction, new, unfinished = Entailment(NLI, torch.device("cpu")).scores([(prompt, e) for e in endings])
    assert max(repeat, contradiction) < unfinished == math.log(0.34) < new
