"""Folders, tables and streams as people bring them."""

import json
import logging
import subprocess
import sys

import datasets
import pytest

import sparsetext
from sparsetext import InputError
from tests import tiny
from tests.tiny import seen


def texts(data, **options):
    return tiny.tokenizer().decode([token for row in seen(data, **options)[0] for token in row]).split(tiny.END)


def folder_of(tmp_path, *names):
    for name in names:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(json.dumps({"text": name}))
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("names", "split", "read"),
    [
        (["train.jsonl", "validation.jsonl", "test.jsonl"], None, ["validation.jsonl"]),
        (["train.jsonl", "validation.jsonl", "test.jsonl", "README.md"], "TRAIN", ["train.jsonl"]),
        (["My-Train_1.jsonl", "My-Train_2.jsonl", "dev.jsonl"], "train", ["My-Train_1.jsonl", "My-Train_2.jsonl"]),
        (["train/test.jsonl", "test/a.jsonl"], None, ["test/a.jsonl"]),
        (["data/train_sft-00000-of-00001.jsonl", "data/test_sft-00000-of-00001.jsonl"], "test_sft", 1),
        (["contest.jsonl", "restrain.jsonl"], None, ["contest.jsonl", "restrain.jsonl"]),
    ],
)
def test_a_folder_gives_one_split(tmp_path, names, split, read):
    assert texts(folder_of(tmp_path, *names), split=split) == (names[1:] if read == 1 else read)


def test_training_on_a_folder_never_sees_its_test_split(cli, base, tmp_path):
    data = folder_of(tmp_path, "train.jsonl", "validation.jsonl", "test.jsonl")
    result = cli("train", base, "--data", data, "--eval-data", data, "--out", tmp_path / "m", "--no-calibrate")
    assert f"Read {data / 'train.jsonl'} (split train)." in result.err
    assert f"Read {data / 'validation.jsonl'} (split validation)." in result.err
    assert "test.jsonl" not in result.err


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        (["train.jsonl", "test.jsonl"], "nonsense", "--split: test, train"),
        (["a.jsonl"], "nonsense", "no split 'nonsense'"),
        (["a.jsonl", "the-test-of-time.jsonl"], None, "unclear"),
        (["train-test.jsonl"], None, "both test and train"),
    ],
)
def test_a_split_that_is_unknown_or_unclear_is_refused(tmp_path, names, split, message):
    with pytest.raises(InputError, match=message):
        texts(folder_of(tmp_path, *names), split=split)


def test_a_dictionary_of_data_sets_gives_one_split():
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test")}
    assert texts(datasets.DatasetDict(splits)) == ["test"]


def test_a_pandas_table_gives_its_rows():
    assert texts(datasets.Dataset.from_dict({"text": ["one", None, "two"]}).to_pandas()) == ["one", "two"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,type,body\n1,text,Hello\n2,text,Bye\n", "'id', 'type', 'body'"),
        ('id\ttext\n1\t"It was late\n2\tand dark\n3\tabout 12"\n', "line 2: a quote opens here and closes on line 4"),
        ('id,text\n1,"It was late\n2,and dark\n3,about 12"\n', "line 2: a quote opens"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, table, message):
    (tmp_path / "a.tsv").write_text(table)
    with pytest.raises(InputError, match=message):
        texts(tmp_path / "a.tsv")


@pytest.mark.parametrize("header", ["id\ttext", "text"])
def test_a_tsv_without_quoting_is_read_as_typed(tmp_path, header):
    rows = ['"It was late', '"Whole."', 'about 12"', '"Hello," she said.']
    lines = (f"{number}\t{row}" if "id" in header else row for number, row in enumerate(rows))
    (tmp_path / "a.tsv").write_text("\n".join([header, *lines]))
    assert texts(tmp_path / "a.tsv") == rows


def test_lines_as_records_bring_a_notice_and_can_be_joined(cli, base, tmp_path, caplog):
    lines = [f" Line {number} . \n" if number % 4 else "" for number in range(20)]
    seen(lines)
    assert "--separator" in caplog.text
    for separator in ("", "\n\n"):
        assert seen(lines, separator=separator) == seen([separator.join(lines)])
    data = tiny.write_lines(tmp_path / "a.jsonl", [{"text": line} for line in lines])
    printed = cli("evaluate", base, "--data", data, "--separator", r"\n\n", "--block-size", 64, "--json").out
    assert json.loads(printed)["tokens"] == seen(["\n\n".join(lines)], block_size=64)[1]
    with pytest.raises(InputError, match="holds replies"):
        seen(tiny.conversations(1), separator="")


def test_what_was_read_is_shown(base, tmp_path, caplog):
    caplog.set_level(logging.INFO, "sparsetext")
    data = tiny.write_lines(tmp_path / "a.jsonl", [tiny.chat("Hi", "Hello"), tiny.chat("Anyone?")])
    for _ in "the first time", "and from the cache":
        caplog.clear()
        (row,), scored = seen(data)
        for part in (str(data), "2 of 'messages'", f"{len(row)}, of which {scored} are", "turn skipped: 1"):
            assert part in caplog.text
        assert f"User: Hi↵Assistant:⟦ Hello{tiny.END}⟧↵" in caplog.text


@pytest.mark.parametrize("wrap", [lambda records: records(), datasets.IterableDataset.from_generator])
def test_a_stream_is_read_only_as_far_as_needed(wrap):
    def records():
        yield from ({"text": "The cat sees the moon."} for _ in range(200))
        raise AssertionError("read to its end")

    assert seen(wrap(records), max_tokens=50) == seen(["The cat sees the moon."] * 20, max_tokens=50)


PEAK_MEMORY = """
import json, resource, sys, sparsetext
def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
model, long = sparsetext.load(sys.argv[1]), "The cat sees the moon. " * 200_000
sparsetext.evaluate(model, [long[:200_000]], max_tokens=10)
turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": long}]
before, grown = peak(), []
for record in {"text": long}, {"prompt": long, "completion": long}, {"messages": turns}:
    sparsetext.evaluate(model, [record], max_tokens=100)
    grown.append(peak() - before)
for chat in False, True:
    try:
        sparsetext.generate(model, long, chat=chat)
    except sparsetext.InputError:
        grown.append(peak() - before)
print(json.dumps(grown))
"""


def test_a_long_record_or_prompt_is_never_tokenised_whole(base):
    """Whole, these 4.6 MB take about 600 MB."""
    grown = json.loads(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, base]))
    assert len(grown) == 5
    assert max(grown) < 200


def test_a_full_cache_disk_is_named(base, tmp_path, monkeypatch):
    def no_room(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("datasets.arrow_writer.ArrowWriter.finalize", no_room)
    (tmp_path / "a.txt").write_text("A text that is in no cache.")
    with pytest.raises(InputError, match=r"No space left.*HF_DATASETS_CACHE"):
        sparsetext.evaluate(base, tmp_path / "a.txt")
