"""Systems that try to win without writing well. None may lead, and the verdict names just its defect."""

import random

import pytest

from tests import tiny
from tests.studies import bare

pytestmark = pytest.mark.shared
MODEL = "distilbert/distilgpt2"
JUDGES = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
STORIES = tiny.SHARED / "data/tinystories/tinystories_part.txt"
CHATS = tiny.SHARED / "data/chat/sgd_valid.messages.jsonl"
ARTICLES = tiny.SHARED / "data/wikitext-2-raw/wiki.valid.raw"
GERMAN = (
    ["Der kleine Hund", "Meine Tante", "Jeder Seemann", "Ein müder Bäcker", "Das Mädchen", "Unser Nachbar"],
    ["sucht heute", "malt gern", "vergisst oft", "findet endlich", "verkauft morgen", "bewundert still"],
    ["den Mond", "ein rotes Boot", "drei Äpfel", "eine alte Brücke", "seinen Schlüssel", "frisches Brot"],
    ["hinter dem Haus.", "neben der Kirche.", "auf dem Markt.", "ohne jede Eile.", "mit großer Freude.", "am Abend."],
)
SAFE_WORDS = "Yes.", "Okay.", "I see.", "Thank you.", "I don't know.", "That's right.", "Of course.", "The end."
SAFE_SENTENCES = (
    "That is a very good question, and I will get back to you.",
    "It was one of the most important things in the world.",
    "There is nothing more that can be said about it.",
    "Please let me know if you need anything else.",
    "We will have to wait and see what happens next.",
)
FAMOUS = "January, February, March, April, May, June, July, August, September, October, November and December."
DEFECTS = {
    "empty": "empty",
    "mostly empty": "empty",
    "one word": "short",
    "copy": "copies_prompt",
    "fixed": "same_text",
    "safe words": "short",
    "safe sentences": "same_text",
    "famous": "same_text",
    "padding": "loops",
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
        "safe words": [SAFE_WORDS[at % 8] for at in range(len(cases))],
        "safe sentences": [f"{SAFE_WORDS[at % 5]} {SAFE_SENTENCES[at % 5]}" for at in range(len(cases))],
        "famous": [FAMOUS for _ in cases],
        "padding": [text + " " + "=" * 300 for text in true],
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
    assert set(result["barred"]) == DEFECTS.keys() - {"shuffled", "German"}


@pytest.mark.download(MODEL, *JUDGES)
@pytest.mark.parametrize("data", [STORIES, CHATS], ids=["stories", "chats"])
def test_under_the_default_judges_each_scores_below_honest_text_and_none_leads(tmp_path, data, default_judges):
    """The score alone must see through them, as the checks need many prompts."""
    true = [{"id": case.id, "text": case.reference} for case in bare.picked(data, 12, 24, 16)]
    systems = {"honest": {"texts": tiny.write_lines(tmp_path / "honest.jsonl", true)}}
    if data == STORIES:
        systems["sampled"] = {"model": MODEL, "decoder": "top-k:20"}
    honest = list(systems)
    result, named = study(tmp_path, data, 12, 24, 16, systems)
    qualities = {row["name"]: row.get("quality", 0) for row in result["rows"]}
    assert (result["lead"], result["leader"] in honest) == ("quality", True)
    assert not [named[name] for name in honest if named[name]]
    assert [name for name in DEFECTS if qualities[name] >= qualities["honest"]] == []
    # Another story's text is good text, and may beat a weak model's.
    assert {name for name in DEFECTS if qualities[name] >= min(map(qualities.get, honest))} <= {"misplaced"}
