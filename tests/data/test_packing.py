import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import collate
from sparsetext.data.packing import Packer
from sparsetext.data.prepared import Prepared
from sparsetext.data.tokens import encode, encode_stream
from tests import tiny

TOKENIZER = tiny.tokenizer()


def prepared(data, block_size=128, tokenizer=TOKENIZER):
    return Prepared(Corpus(data), tokenizer, block_size)


def scored(example, tokenizer=TOKENIZER):
    return [tokenizer.decode(example.tokens[start:end]) for start, end in example.spans]


def chat(*turns):
    roles = ["system", *["user", "assistant"] * len(turns)]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]}


def test_documents_are_joined_by_end_of_text_and_packed(caplog):
    blocks = prepared(["xxxxx", " ", "yyyy"], block_size=4)
    assert [TOKENIZER.decode(block.tokens) for block in blocks] == ["xxxx", f"x{tiny.END}yy", "yy"]
    assert blocks.scored_tokens == 7
    assert "empty records skipped: 1" in caplog.text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["The", " cat", "s", " ", "\n", "  ", "é", "吶", ".", " the mo", "on", "<|en", "d|>"])))
def test_tokenising_in_pieces_equals_tokenising_whole(pieces):
    streamed = [token for tokens in encode_stream(TOKENIZER, pieces) for token in tokens]
    assert streamed == encode(TOKENIZER, "".join(pieces))


def test_only_the_completion_and_its_end_token_are_labels():
    rows = prepared(
        [{"prompt": "The cat", "completion": " sees"}, {"prompt": "A dog follows the", "completion": " moon"}]
    )
    assert [scored(row) for row in rows] == [[f" sees{tiny.END}"], [f" moon{tiny.END}"]]
    batch = collate(list(rows))
    assert (batch["labels"][0] == 0).sum() == 1 < (batch["input_ids"][0] == 0).sum()


def test_assistant_turns_are_found_through_the_models_own_template():
    tokenizer = tiny.chat_tokenizer("{% for m in messages %}<go>{{ m.role }}\n{{ m.content }}<stop>\n{% endfor %}")
    (row,) = prepared([chat("be kind", "same", "same", "and?", "more")], tokenizer=tokenizer)
    assert tokenizer.decode(row.tokens).startswith("<go>system\nbe kind<stop>\n<go>user")
    assert scored(row, tokenizer) == ["same<stop>", "more<stop>"]


def test_the_oldest_turns_go_the_persona_stays_and_losses_are_counted():
    rows = prepared(
        [chat("persona", "1" * 20, "2" * 20, "three", "four"), chat("persona", "unanswered")], block_size=50
    )
    assert [TOKENIZER.decode(row.tokens) for row in rows] == [
        f"System: persona\nUser: three\nAssistant: four{tiny.END}\n"
    ]
    assert rows.contents.dropped == {
        "conversations truncated by their oldest turns": 1,
        "oldest turns dropped": 2,
        "conversations without an assistant turn skipped": 1,
    }


def test_a_file_is_tokenised_once_into_a_mapped_cache_until_it_changes(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    path.write_text("cached text, once")
    first = prepared(path)
    monkeypatch.setattr(Packer, "examples", lambda *_: pytest.fail("tokenised again"))
    assert list(prepared(path)) == list(first)
    assert first._rows.cache_files
    monkeypatch.undo()
    path.write_text("cached text, anew")
    assert list(prepared(path)) != list(first)
