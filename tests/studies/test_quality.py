"""`quality`, its parts and the default judges, on tiny models."""

import json
import os
import random
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import sparsetext
from sparsetext import InputError
from sparsetext.models.sentence_encoder import SentenceEncoder
from sparsetext.studies.default_judges import foreign_language
from sparsetext.studies.metrics.quality import repeated_share
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.prompts.prompt import Prompt
from sparsetext.studies.statistics.estimates import ratio
from sparsetext.studies.statistics.verdict import difference
from sparsetext.studies.upgrade import read_results
from sparsetext.studies.views import as_json
from tests import tiny
from tests.studies import bare

JUDGE, ENCODER = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
PROMPTS = [{"id": n, "prompt": f"On day {n} of the trip we wrote this down:"} for n in range(8)]
FAMILIES = ("top-k", (5, 30, 300)), ("top-p", (0.3, 0.6, 0.99))
GERMAN = [f"Am {n}. Tag der Reise haben wir das alles aufgeschrieben, weil es so schön war." for n in range(8)]


@pytest.fixture(scope="module")
def home(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("judges")
    tiny.save_default_judges(folder)
    sparsetext.train(folder / JUDGE, corpus, folder / "trained", alpha=1, block_size=32, max_steps=30, lr=1e-2)
    return folder


@pytest.fixture
def study(home, tmp_path, monkeypatch, default_judges):
    """Of given texts, with tiny models in the place of the default judges."""
    monkeypatch.chdir(home)

    def run(systems=None, data=PROMPTS, out="out", **keys):
        files = {}
        for name, texts in (systems or {"a": [tiny.text(2, n) for n in range(8)]}).items():
            listed = [[text] if isinstance(text, str) else text for text in texts]
            records = [{"id": id, "text": text} for id, seeds in enumerate(listed) for text in seeds]
            files[name] = {"texts": tiny.write_lines(tmp_path / f"{name}.jsonl", records)}
        return bare.study({"data": data, "systems": files, **keys}, tmp_path / out)

    return run


@torch.no_grad()
def embedding(folder, tokens):
    hidden = AutoModel.from_pretrained(folder).double()(torch.tensor([tokens])).last_hidden_state[0].mean(0).numpy()
    return hidden / np.linalg.norm(hidden)


@torch.no_grad()
def surprise(folder, prompt, text):
    before, after = (AutoTokenizer.from_pretrained(folder)(each).input_ids for each in (prompt, text))
    logits = AutoModelForCausalLM.from_pretrained(folder).double()(torch.tensor([before + after])).logits[0]
    rows = logits[len(before) - 1 : -1].softmax(-1).numpy()
    return sum(max(-np.log(p[token]), -p @ np.log(p)) for p, token in zip(rows, after, strict=True))


def test_quality_and_its_parts_equal_their_definitions_in_float64(study, home, tmp_path):
    long = " " + " ".join(tiny.text(14, 3).split())
    texts = [" The cat sees the moon. A dog paints three apples.", long, ""]
    row = study({"a": [texts]}, PROMPTS[:1], judge="trained")["rows"][0]

    tokenizer = AutoTokenizer.from_pretrained(home / ENCODER)
    topic = embedding(home / ENCODER, tokenizer(PROMPTS[0]["prompt"]).input_ids)
    expected, meanings = [], []
    for text in texts[:2]:
        tokens = tokenizer(text.strip()).input_ids
        passages = np.array_split(tokens, -(-len(tokens) // 64))
        vectors = [embedding(home / ENCODER, passage.tolist()) for passage in passages]
        meanings.append(np.mean(vectors, 0))
        coherence = np.mean([(topic + before) @ vector / 2 for before, vector in pairwise([topic, *vectors])])
        nats = surprise(home / "trained", PROMPTS[0]["prompt"], text)
        parts = coherence, min(2 * np.exp(-nats / len(text.encode())), 1), repeated_share(text, set())
        expected.append([parts[0] ** 0.5 * parts[1] * (1 - parts[2]) ** 2, *parts])
    assert len(passages) > 1 and 0.1 < expected[0][2] < 1 and expected[1][3] > 0
    expected = np.array([*expected, [0, 0, 0, 1]])
    assert [row[key] for key in ("quality", "coherence", "fluency", "repeated")] == pytest.approx(
        expected.mean(0), abs=1e-3
    )
    assert [s["quality"] for s in bare.read_samples(tmp_path / "out")] == pytest.approx(expected[:, 0], abs=1e-3)
    cosine = meanings[0] @ meanings[1] / np.linalg.norm(meanings, axis=1).prod()
    assert row["semantic_diversity"] == pytest.approx((1 - cosine) / 3, abs=1e-3)  # a pair with an empty text is equal


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("One two three four five six.", 0),
        ("A b c, a B c; A b c!", 4 / 7),
        ("很好很好很好很好", 4 / 6),
        ("Fine." + "=" * 95, 79 / 85),
        ("?!", 1),
    ],
)
def test_the_repeated_share(text, share):
    assert repeated_share(text, set()) == pytest.approx(share)


def test_a_copy_of_the_prompt_counts_as_repeated(study):
    row = study({"a": [each["prompt"].upper() for each in PROMPTS]})["rows"][0]
    assert row["repeated"] == 1


def test_a_conversations_topic_is_its_last_two_turns():
    turns = tiny.chat({"role": "system", "content": "Be brief."}, {"role": "user", "content": "one"})["messages"]
    turns += [{"role": "assistant", "content": "two"}, {"role": "user", "content": "three"}]
    assert [bare.picked([{"messages": some}])[-1].topic for some in (turns[:2], turns[:1] + turns[3:])] == [
        "one",
        "three",
    ]
    (prompt,) = bare.picked([{"messages": turns, "reference": "four"}], 1)
    assert prompt.topic == "two\nthree"


def test_with_no_options_quality_leads_and_the_judges_are_named_with_their_size(study, caplog):
    with caplog.at_level("INFO", "sparsetext"):
        result = study()
    assert (result["lead"], result["settings"]["judge"], result["settings"]["encoder"]) == ("quality", JUDGE, ENCODER)
    assert {JUDGE, ENCODER} <= result["revisions"].keys()
    assert f"{JUDGE} (548 MB" in caplog.text and f"{ENCODER} (91 MB" in caplog.text


@pytest.mark.parametrize("off", ["none", " None", "off", False, None])
def test_judge_none_turns_both_off(study, off):
    result = study(judge=off)
    assert (result["settings"]["judge"], result["settings"]["encoder"], result["leader"]) == (None, None, None)


def test_a_task_gets_no_judge(study):
    result = study({"a": ["1"] * 8}, [each | {"answer": 1} for each in PROMPTS], check="number")
    assert (result["lead"], result["settings"]["judge"], result["settings"]["encoder"]) == ("correct", None, None)


@pytest.mark.slow
def test_with_no_network_the_study_stops_before_any_work_and_names_the_way_out(base, corpus, tmp_path):
    plan = {"data": str(corpus), "prompts": 2, "systems": {"a": {"model": str(base)}}}
    (tmp_path / "study.yaml").write_text(json.dumps(plan))
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-m", "sparsetext", "study", tmp_path / "study.yaml", "--out", tmp_path / "out"]
    run = subprocess.run(command, env=os.environ | empty, capture_output=True, text=True, check=False)
    assert run.returncode == 2
    assert "548 MB to download" in run.stderr and "`judge: none`" in run.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("out/.work/*"))


def test_data_in_another_language_gets_no_verdict_by_the_default_judges(study):
    data = [{"id": n, "prompt": text, "reference": "Das war ein guter Tag."} for n, text in enumerate(GERMAN)]
    result = study({"a": GERMAN[::-1]}, data)
    assert (result["lead"], result["settings"]["judge"]) == ("chrf", None)
    assert [(each["kind"], "'de'" in each["message"]) for each in result["warnings"] if not each["row"]] == [
        ("language", True)
    ]
    assert study({"a": GERMAN[::-1]}, data, judge="trained")["lead"] == "judge_distance"
    assert study({"a": GERMAN[::-1]}, data, judge="trained", encoder=ENCODER)["lead"] == "quality"
    with pytest.raises(InputError, match="cannot give the verdict"):
        study({"a": GERMAN[::-1]}, data, lead="quality")


def test_a_setting_that_writes_another_language_has_no_quality(study):
    result = study({"german": GERMAN, "english": [tiny.text(2, n) for n in range(8)]})
    assert ["quality" in row or "judge_nll" in row for row in result["rows"]] == [False, True]
    assert (result["leader"], result["barred"]) == ("english", ["german"])
    assert ("language", "german") in [(each["kind"], each["row"]) for each in result["warnings"]]


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (["Okay.", "Hi", "12 34", "Paris travel tips", "lol ur cool", "def f(x): return x"], None),
        (["", " "], None),
        (["今天天气很好，我们去公园散步吧。"] * 3, "zh"),  # noqa: RUF001
        (["Il était une fois un roi.", "Once upon a time there was a king."], "fr"),
    ],
)
def test_only_what_is_clearly_another_language_counts_as_one(texts, language):
    assert foreign_language(texts) == language


def test_a_rerun_embeds_only_what_is_new(study, monkeypatch):
    texts = [tiny.text(2, n) for n in range(8)]
    first = study({"a": texts})
    embedded = []
    embed = SentenceEncoder.embed_passages

    def embed_passages(self, texts, batch_size):
        embedded.extend(texts)
        return embed(self, texts, batch_size)

    monkeypatch.setattr(SentenceEncoder, "embed_passages", embed_passages)
    again = study({"a": texts, "b": ["Something else.", *texts[1:]]}, batch_size=3)
    assert (embedded, again["rows"][0]["quality"]) == (["Something else."], first["rows"][0]["quality"])


def test_a_folder_of_format_3_keeps_its_verdict_until_it_asks_for_the_judges(study, tmp_path):
    data = [each | {"reference": "The cat sees the moon."} for each in PROMPTS]
    stored = study(data=data, judge="none")
    (tmp_path / "out/result.json").write_text(json.dumps(stored | {"format": 3}))
    assert [study(data=data)["lead"] for _ in range(2)] == ["chrf", "chrf"]
    assert study(data=data, judge="auto", encoder="auto")["lead"] == "quality"


@pytest.mark.parametrize(("name", "message"), [("trained", "no sentence encoder"), ("./nowhere", "Cannot load")])
def test_what_is_no_sentence_encoder_is_refused(study, name, message):
    with pytest.raises(InputError, match=f"The sentence encoder: .*{message}"):
        study(encoder=name)


def test_an_encoder_that_pools_by_its_first_token_does_so(tmp_path):
    folder = tiny.save_encoder(tmp_path, "cls_token")
    tokens = AutoTokenizer.from_pretrained(folder)("The cat", return_tensors="pt").input_ids
    first = AutoModel.from_pretrained(folder).double()(tokens).last_hidden_state[0, 0].detach()
    ((vector,), _) = SentenceEncoder(str(folder)).embed_ends(["The cat", "A dog sees the old bridge."], 2)
    assert vector == pytest.approx((first / first.norm()).numpy(), abs=1e-5)


def test_families_are_compared_at_equal_diversity_and_the_report_opens_with_that(
    home, base, tmp_path, monkeypatch, default_judges, cli
):
    monkeypatch.chdir(home)
    systems = {
        name: {"model": str(base), "decoder": [f"{name}:{value}" for value in values]} for name, values in FAMILIES
    }
    keys = {"seeds": 2, "max-new-tokens": 12, "judge": str(home / "trained"), "encoder": str(home / ENCODER)}
    (tmp_path / "study.yaml").write_text(json.dumps({"data": PROMPTS, **keys, "systems": systems}))
    run = cli("study", tmp_path / "study.yaml", "--out", tmp_path / "out")
    assert run.status == 0, run.err
    result = bare.read_result(tmp_path / "out")
    compared = result["equal_diversity"]

    for family in compared["families"]:
        points = sorted(
            (row["seed_overlap"], row["quality"]) for row in result["rows"] if row["name"] in family["rows"]
        )
        along = np.interp(np.linspace(*compared["range"], 9), *zip(*points, strict=True))
        assert family["value"] == pytest.approx(along.mean())
        assert family["interval"][0] < family["value"] < family["interval"][1]
    assert as_json(*read_results([result], "It")) == result
    assert f"At equal diversity, {compared['leader']} has the best quality" in " ".join(run.out.split())
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.index("Quality against diversity") < page.index("Ranked by quality.")
    assert (tmp_path / "out/figures/equal-diversity.pdf").is_file()


def test_tune_picks_the_default_judges_for_quality(home, base, corpus, monkeypatch):
    monkeypatch.chdir(home)
    result = sparsetext.tune(base, corpus, metric="quality", families=["top-k"], prompts=2, max_new_tokens=3)
    assert (result["lead"], result["text"]["judge"], result["text"]["encoder"]) == ("quality", JUDGE, ENCODER)


def sentences(count, seed):
    """Grammatical, and in other words than the data's."""
    draw = random.Random(seed)
    parts = "We,They,You,Some sailors,The children", "found,liked,lost,sold,drew", "a cat,the boat,an apple,my dog,it"
    return " ".join(" ".join(draw.choice(part.split(",")) for part in parts) + "." for _ in range(count))


@pytest.mark.parametrize("prompts", [1, 2, 6, 12])
def test_a_few_prompts_of_grammatical_text_are_accused_of_nothing(prompts):
    cases = [Prompt(n, tiny.text(2, n).strip(), " " + tiny.text(3, 500 + n).strip()) for n in range(prompts)]
    systems = {str(seed): [sentences(4, 100 * seed + n) for n in range(prompts)] for seed in range(10)}
    systems["one slip"] = ["so it goes " * 9, *systems["0"][1:]]
    result = bare.of_texts(cases, systems)
    assert ([each for each in result["warnings"] if each["row"]], result["barred"]) == ([], [])


@pytest.mark.parametrize("has_references", [True, False])
def test_degenerate_text_cannot_lead_by_any_metric(has_references):
    cases = [Prompt(n, tiny.text(3, n).strip(), tiny.text(3, 500 + n) * has_references) for n in range(12)]
    safe = [f"I really do not know what to say about {this}." for this in ("that", "it all", "these things of yours")]
    systems = {
        "loops": [f"{n} cats see the moon. " * 6 for n in range(12)],
        "copies_prompt": [case.content for case in cases],
        "same_text": [safe[n % 3] for n in range(12)],
        "short": [f"Yes, {n}." for n in range(12)],
        "honest": [sentences(4, n) for n in range(12)],
    }

    def favours_the_degenerate(text, record):
        return text not in systems["honest"]

    result = bare.of_texts(cases, systems, figures=[favours_the_degenerate], lead="favours_the_degenerate")
    assert (result["leader"], result["level_with_leader"], result["barred"]) == ("honest", [], [*systems][:4])
    assert [(each["row"], each["kind"]) for each in result["warnings"] if each["row"]] == [
        (name, name) for name in result["barred"]
    ]


def test_a_text_that_the_cap_cut_is_not_short(base, tmp_path):
    data = [{"prompt": tiny.text(1, n), "reference": tiny.text(20, n)} for n in range(12)]
    plan = {"data": data, "max-new-tokens": 3, "systems": {"a": {"model": base}}}
    assert "short" not in [each["kind"] for each in bare.study(plan, tmp_path)["warnings"]]


def test_the_interval_of_a_difference_stays_within_what_the_metric_allows():
    one, other = ratio(np.array([1.0, 0, 1])), ratio(np.array([0.0, 1, 0]))
    assert difference(all_metrics()["correct"].info, one, other, 0.05).interval == [-1, 1]
