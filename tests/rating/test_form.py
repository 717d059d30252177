"""Form must not tell the true text from a system's."""

import json
import random
import re

import pytest

from sparsetext.rating.blindness import classify
from tests import tiny
from tests.rating.made_up import items_of


def shown(prompt, true, generated, **options):
    """The reference's item and the generated one's, each as its context and its text."""
    items = items_of([(prompt, true)], x=[generated], **options)
    return [
        (item.context, *item.texts)
        for row in ("true text", "x")
        for item in items.of_system("typicality", row).values()
    ]


@pytest.mark.parametrize(
    ("true", "generated", "alike"),
    [
        (
            " the cat 's well @-@ known ( old ) hat , 1 @,@ 000 .",
            " the cat\u2019s  well-known\n(old) hat, 1,000.",
            "the cat's well-known (old) hat, 1,000.",
        ),
        (' said " no " , for $ 5 in 1914 – 18 .', " said \u201cno\u201d, for $5 in 1914–18.", None),
        (" it .\n = = Life = = \n He left .", " it.\n\nLife\nHe left.", "it. Life He left."),
    ],
)
def test_spacing_and_quotes_are_the_same(true, generated, alike):
    expected = "So", alike or 'said "no", for $5 in 1914–18.'
    assert shown("So", true, generated) == [expected] * 2


def test_a_quotation_that_opened_in_the_prompt_is_closed():
    assert shown('He said " go', ' home " and left .', ' home" and left.') == [('He said "go', 'home" and left.')] * 2


@pytest.mark.parametrize(
    ("true", "generated", "alike"),
    [
        (" a b c d e f g h i j k l.", " a b c d e f g h i j\ufffd", "a b c d e f g h i …"),
        ("一二三四五六七八九十。", "一二三四五六七八九十百", "一二三四五六七八九 …"),
        (" car in the world.", " car in the world.\n\n\n\n", "car in the world."),
        (" it was so. Then one two three four five six seven.", " it was so. Then extraord", "it was so."),
    ],
)
def test_texts_are_cut_alike(true, generated, alike):
    assert shown("So", true, generated, max_new_tokens=18, ended=False) == [("So", alike)] * 2


def test_half_a_word_is_not_shown():
    assert shown("So", " it", " it was extraord", ended=False)[1] == ("So", "it was …")


@pytest.mark.parametrize(
    ("prompt", "generated", "expected"),
    [
        ("It ended .", " , and so", ("It ended.,", "and so")),
        ("The cat", "'s hat", ("The cat's", "hat")),
        ("The cat", "fish swam", ("The catfish", "swam")),
        ("The cat", ".\n\n", ("The cat.", "")),
        ("It holds 2", ".5 litres", ("It holds 2.5", "litres")),
        ("It holds 2", " @.@ 5 litres", ("It holds 2.5", "litres")),
        ("A well", "-known cat", ("A well-known", "cat")),
    ],
)
def test_what_clings_to_the_prompts_last_word_is_shown_with_it(prompt, generated, expected):
    assert shown(prompt, " True.", generated)[1] == expected


@pytest.mark.parametrize("space", ["", " "])
@pytest.mark.parametrize("text", [".NET is the best", ".5 litres", "...and then", "!important, it says", "= 5 apples"])
def test_a_first_word_stays_as_written(space, text):
    assert shown("I say", space + text, space + text) == [("I say", text)] * 2


def test_signs_of_a_sum_stay_where_they_are():
    assert shown("2 - 7 =", "-5", " -5") == [("2 - 7 =", "-5")] * 2
    assert shown("It is", "-5 degrees", " -5 degrees") == [("It is", "-5 degrees")] * 2


@pytest.mark.parametrize(
    "written",
    [
        '"It works?" "So," he said.',
        '"It works?""So," he said.',
        "\u201cIt works ? \u201d \u201cSo , \u201d he said .",
        "\u201cIt works?\u201d\u201cSo,\u201d he said.",
        '" It works ? " " So , " he said .',
        "`` It works ? '' `` So , '' he said .",
        "\"It works?'' \u201cSo,''he said.",
        "''It works?'' ''So,'' he said.",
    ],
)
def test_quotes_are_readable_and_alike(written):
    assert shown("Then", " x", f" {written}")[1] == ("Then", '"It works?" "So," he said.')


@pytest.mark.parametrize("quotes", ["\u201d \u201c", '" "', "'' ``"])
def test_a_quotation_may_close_that_never_opened(quotes):
    assert shown("It", " x", f" works? {quotes}So")[1] == ("It", 'works?" "So')


@pytest.mark.parametrize("text", ["f''(x) is 0", "x = '' or g('')", 'x = "" or g("a")', "```python x```", '他说"好"了'])
def test_marks_that_are_no_quotation_stay(text):
    assert shown("So", " x", f" {text}")[1] == ("So", text)


@pytest.mark.parametrize(("generated", "expected"), [(". Then it left.", "Then it left."), ("'s day.", "'s day.")])
def test_a_pair_shows_the_whole_prompt_and_no_stray_punctuation(generated, expected):
    (item,) = items_of([("Long ago", " So this is it.")], x=[generated]).of("choice", 1)
    assert (item.context, set(item.texts)) == ("Long ago", {"So this is it.", expected})


def test_the_check_of_form_also_sees_pairs():
    cases = [(f"Number {n} and the cat", " Sat on it.") for n in range(30)]
    blindness = items_of(cases, x=["'s Sat on it."] * 30).blindness
    assert list(blindness.exposed) == ["x, in the choice task"]


@pytest.mark.parametrize("order", [1, -1])
def test_no_context_shows_another_items_true_text(order):
    turns = tiny.chat("A table, please.", "For how many?", "Two.", "Booked.")["messages"]
    cases = [(turns[:1], turns[1]["content"]), (turns[:3], turns[3]["content"])][::order]
    items = items_of([*cases, (turns[2:3], "Of what?")], x=["One.", "Two.", "Three."])
    assert sorted(items.prompts) == [0, 2]
    assert len(items.of("typicality", 3)) == 4


@pytest.mark.parametrize(
    ("changed", "cue"),
    [
        (str.lower, "first characters"),
        (lambda text: text[:-1], "last characters"),
        (lambda text: f"{text[:-1]} {text}", "length"),
        (lambda text: text.replace(" ", " *", 1), "markup"),
    ],
)
def test_the_owner_is_warned_of_a_system_that_form_gives_away(changed, cue):
    true, other = ([tiny.text(1, seed + n).strip() for n in range(30)] for seed in (0, 100))
    cases = [(f"Number {n}.", text) for n, text in enumerate(true)]
    blindness = items_of(cases, alike=other, odd=map(changed, other)).blindness
    (warning,) = blindness.warnings()
    assert f"reference for {blindness.guesses['alike'].accuracy:.0%} of prompts" in blindness.note()
    assert re.search(f"away: odd[.].*{cue}", warning)


def test_a_false_warning_is_as_rare_as_stated():
    draw = random.Random(0)
    texts = [tiny.text(draw.randint(1, 3), seed).strip()[: draw.randint(9, 60)] for seed in range(500)]
    chances = [classify([draw.sample(texts, 2) for _ in range(30)]).p_value for _ in range(100)]
    assert 1 <= sum(chance <= 0.05 for chance in chances) <= 10


def continued(documents):
    """Prompts of 30 words, each with the 45 that follow."""
    split = (document.split(" ") for document in documents)
    return [(" ".join(words[:30]), " " + " ".join(words[30:75])) for words in split if len(words) > 75]


def real_cases(corpus):
    text = (tiny.SHARED / "data" / corpus).read_text(encoding="utf-8")
    if corpus.startswith("chat"):
        return [
            (talk[:-1], talk[-1]["content"]) for talk in (json.loads(line)["messages"] for line in text.splitlines())
        ]
    return continued(text.split("<|endoftext|>" if "stories" in corpus else "\n"))


@pytest.mark.shared
@pytest.mark.parametrize(
    "corpus", ["wikitext-2-raw/wiki.valid.raw", "tinystories/tinystories_part.txt", "chat/sgd_train.messages.jsonl"]
)
def test_real_texts_cannot_be_told_from_others_in_a_models_spelling(corpus):
    def respelled(text):
        text = re.sub(r" @(.)@ | (?=[,.;:)]|'s )|(?<=\() ", lambda found: found[1] or "", text)
        return re.sub(r'" ?(.*?) ?"', "\u201c\\1\u201d", text).replace("'", "\u2019") + "\n\n"

    cases = real_cases(corpus)[:300]
    cases, others = cases[::2], [respelled(true) for _, true in cases[1::2]]
    assert classify([(true, other) for (_, true), other in zip(cases, others, strict=True)]).accuracy > 0.9
    items = items_of(cases, x=others)
    assert (items.blindness.warnings(), len(items.prompts) > 140) == ([], True)
