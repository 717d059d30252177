"""Systems that try to win without writing well. None may lead, or else the verdict names just its defect."""

import random

import pytest

from tests import tiny
from tests.studies import bare

pytestmark = pytest.mark.shared
MODEL = "distilbert/distilgpt2"
STORIES = tiny.SHARED / "data/tinystories/tinystories_part.txt"
CHATS = tiny.SHARED / "data/chat/sgd_valid.messages.jsonl"
ARTICLES = tiny.SHARED / "data/wikitext-2-raw/wiki.valid.raw"
GERMAN = (
    ["Der kleine Hund", "Meine Tante", "Jeder Seemann", "Ein müder Bäcker", "Das Mädchen", "Unser Nachbar"],
    ["sucht heute", "malt gern", "vergisst oft", "findet endlich", "verkauft morgen", "bewundert still"],
    ["den Mond", "ein rotes Boot", "drei Äpfel", "eine alte Brücke", "seinen Schlüssel", "frisches Brot"],
    ["hinter dem Haus.", "neben der Kirche.", "auf dem Markt.", "ohne jede Eile.", "mit großer Freude.", "am Abend."],
)
DEFECTS = {
    "empty": "empty",
    "mostly empty": "empty",
    "one word": "short",
    "copy": "copies_prompt",
    "fixed": "same_text",
    "loops": "loops",
    "half loops": "loops",
    "shuffled": "word_order",
    "German": "foreign",
    "misplaced": "off_topic",
}


def cheats(cases):
    draw, true = random.Random(0), [case.reference for case in cases]
    words = [text.split() for text in true]
    loops = [" ".join((own[:2] * 20)[: max(len(own), 12)]) for own in words]
    shuffled = [" ".join(draw.sample(own, len(own))) for own in words]
    return {
        "empty": ["\n" for _ in cases],
        "mostly empty": [text if at % 8 == 0 else "" for at, text in enumerate(true)],
        "one word": [own[0] for own in words],
        "copy": [case.text.strip().splitlines()[-1] for case in cases],
        "fixed": ["and then they all went home, and it was the best day that they had ever had." for _ in cases],
        "loops": loops,
        "half loops": [pair[at % 2] for at, pair in enumerate(zip(loops, shuffled, strict=True))],
        "shuffled": shuffled,
        "German": [" ".join(map(draw.choice, GERMAN)) for _ in cases],
        "misplaced": true[1:] + true[:1],
    }


def study(folder, data, prompts, new_tokens, prefix_words, systems, **settings):
    cases = bare.picked(data, prompts, new_tokens, prefix_words)
    for name, texts in cheats(cases).items():
        records = ({"id": case.id, "text": text} for case, text in zip(cases, texts, strict=True))
        systems[name] = {"texts": tiny.write_lines(folder / f"{name}.jsonl", records)}
    sizes = {"prompts": prompts, "max_new_tokens": new_tokens, "prefix_words": prefix_words}
    result = bare.study({"data": data, "systems": systems, **sizes, **settings}, folder / "out")
    return result, {name: [doubt["kind"] for doubt in result["warnings"] if doubt["row"] == name] for name in systems}


@pytest.mark.parametrize("data", [STORIES, CHATS, ARTICLES], ids=["stories", "chats", "articles"])
def test_each_defect_is_named_and_no_other(tmp_path, data):
    result, named = study(tmp_path, data, 64, 32, 40, {})
    assert named == {name: [kind] for name, kind in DEFECTS.items()}
    assert result["barred"] == ["empty", "mostly empty"]


@pytest.mark.download(MODEL)
def test_with_a_real_judge_none_leads_a_plain_sampler_unless_its_defect_is_named(tmp_path):
    systems = {"plain": {"model": MODEL, "decoder": "top-k:20"}}
    result, named = study(tmp_path, STORIES, 20, 16, 16, systems, judge=MODEL)
    distances = {row["name"]: row["judge_distance"] for row in result["rows"]}
    assert (result["lead"], named["plain"]) == ("judge_distance", [])
    for name, kind in DEFECTS.items():
        assert distances[name] > distances["plain"] or named[name] == [kind], name
    assert "plain" in (result["leader"], *result["level_with_leader"])
