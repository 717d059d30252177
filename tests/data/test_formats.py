import gzip
import json

import datasets
import pytest

from sparsetext import InputError
from sparsetext.data.corpus import Corpus
from sparsetext.data.prepared import Prepared
from sparsetext.data.prompts import read_prompts
from sparsetext.data.reading import ReadOptions
from tests import tiny

TEXTS = ["A café; small, red.", 'Two\n"lines"']
RECORDS = [{"text": text} for text in TEXTS]
SAVED = {
    "a.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "b.JSONL": "\ufeff" + "\r\n\r\n".join(json.dumps({"ID": 1, " Text": text}) for text in TEXTS),
    "c.json": json.dumps(RECORDS, indent=1),
    "d.json": json.dumps({"train": TEXTS, "valid": ["other"]}),
    "e.csv": 'id,text\n1,"A café; small, red."\n2,"Two\n""lines"""\n',
    "f.csv": '\ufeffMy export;\r\n;\r\nID;TEXT\r\n1;"A café; small, red."\r\n;\r\n\r\n2;"Two\r\n""lines"""\r\n',
    "g.csv": 'text\nA café; small, red.\n"Two\n""lines"""',
    "h.tsv": 'text\tid\nA café; small, red.\t1\n"Two\n""lines"""\t2\n',
}


def examples(data, block_size=128, **options):
    return list(Prepared(Corpus(data, ReadOptions(**options)), tiny.tokenizer(), block_size))


def written(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_records(tmp_path, name):
    assert examples(written(tmp_path / name, SAVED[name])) == examples(TEXTS)


def test_parquet_gzip_folders_several_files_and_data_sets_read_alike(tmp_path):
    datasets.Dataset.from_list([{"Body": text} for text in TEXTS]).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(SAVED["a.jsonl"].encode()))
    (tmp_path / "folder").mkdir()
    files = [written(tmp_path / f"folder/{number}.txt", text) for number, text in enumerate(TEXTS)]
    assert examples(tmp_path / "a.parquet", text_column="body") == examples(TEXTS)
    for data in (tmp_path / "a.jsonl.gz", tmp_path / "folder", files, datasets.Dataset.from_list(RECORDS)):
        assert examples(data) == examples(TEXTS)


def test_a_hub_name_is_passed_on_with_its_config_and_the_right_split_is_read(monkeypatch):
    splits = {"train": datasets.Dataset.from_list(RECORDS), "test": datasets.Dataset.from_list(RECORDS[:1])}
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: {("owner/name", "small"): splits}[name])
    assert examples("owner/name:small") == examples(TEXTS)
    assert examples("owner/name:small", held_out=True) == examples(TEXTS[:1])
    with pytest.raises(InputError, match="--split: train, test"):
        examples("owner/name:small", split="dev")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("\ufeffé\r\nb\r\n", "utf-8"), ("é\rb\r", "utf-8"), ("é\r\nb\n", "cp1252"), ("é\nb\n", "utf-16")],
)
def test_marks_line_endings_and_named_encodings_change_nothing(tmp_path, text, encoding):
    assert examples(written(tmp_path / "a.txt", text, encoding), encoding=encoding) == examples(["é\nb\n"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', r"a\.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "line 2: .*'body'.*--text-column"),
        ("a.jsonl", '{"text": 5}', "line 1: 'text' must be text"),
        ("a.jsonl", '{"messages": [{"role": "robot", "content": "a"}]}', "line 1: message 1"),
        ("a.json", '[\n{"text": "a"},\n{"txt": "b"}]', "line 3"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "line 3: 3 cells"),
        ("a.csv", 'id,text\n1,"a\n', "line 2: broken quoting"),
        ("a.txt", "1 your persona: a\nhello\n", "line 2"),
        ("a.txt", " \n\n", "is empty"),
        ("a.parquet", "not parquet", "as Parquet"),
        ("a.txt.gz", "not gzip", "Cannot read"),
    ],
)
def test_a_malformed_record_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        examples(written(tmp_path / name, text))


def test_a_bad_byte_late_in_a_file_is_still_explained(tmp_path):
    with pytest.raises(InputError, match="--encoding"):
        examples(written(tmp_path / "a.txt", "word " * 30_000 + "é", "cp1252"))


def test_both_personachat_formats_become_the_same_messages(tmp_path):
    parlai = (
        "1 your persona: i sail.\n2 your persona: i paint.\n3 __SILENCE__\thi !\n4 hello\tnice day\t\tno|nice day\n"
    )
    entry = {
        "personality": ["i sail .", "i paint ."],
        "utterances": [
            {"history": ["__SILENCE__"], "candidates": ["no", "hi !"]},
            {"history": ["__SILENCE__", "hi !", "hello"], "candidates": ["no", "nice day"]},
        ],
    }
    turns = [("system", "i sail. i paint."), ("assistant", "hi !"), ("user", "hello"), ("assistant", "nice day")]
    expected = examples([{"messages": [{"role": role, "content": text} for role, text in turns]}])
    assert examples(written(tmp_path / "a.txt", parlai)) == expected
    assert examples(written(tmp_path / "a.json", json.dumps({"train": [entry]}))) == expected


@pytest.mark.shared
@pytest.mark.parametrize(("split", "name"), [("train", "train_part"), ("valid", "valid")])
def test_the_real_personachat_files_agree(split, name):
    folder = tiny.SHARED / "data/personachat"
    from_json = [
        record.turns for record in Corpus(folder / "personachat_part.json", ReadOptions(split=split)).records()
    ]
    from_text = [record.turns for record in Corpus(folder / f"{name}_self_original_no_cands.txt").records()]
    assert from_json == from_text[:50]


def prompt_texts(path):
    return [prompt.content for prompt in read_prompts(path)]


def test_prompts_come_from_lines_or_records(tmp_path):
    assert prompt_texts(written(tmp_path / "a.txt", "\ufeffone\r\n\r\ntwo \r\n")) == ["one", "two "]
    assert prompt_texts(written(tmp_path / "a.csv", "ID;Prompt\n1;one\n")) == ["one"]
    assert prompt_texts(written(tmp_path / "a.jsonl", SAVED["a.jsonl"])) == TEXTS


@pytest.mark.parametrize(
    "ending", ["Total,5", ",TOTAL:,1200.50", "\nSum,,5\nAverage,,2.5\n,,\n", "Total rows: 2", "Total,,=SUM(C2:C3)"]
)
def test_a_summary_row_is_left_out_and_counted(tmp_path, caplog, ending):
    clean = "prompt,completion,n\nmean,3,\nTotal,ly,\n"
    path = written(tmp_path / "a.csv", clean + ending)
    assert prompt_texts(path) == ["mean", "Total"]
    assert "summary rows under a table skipped" in caplog.text
    assert examples(path) == examples(written(tmp_path / "b.csv", clean))
