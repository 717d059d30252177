"""A folder that release 875cdeb wrote, with the tiny models and the files that it was made from."""

import json
import shutil
from pathlib import Path

import pytest

import sparsetext
from sparsetext.studies.folder import read_result, read_samples
from tests.studies import bare


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("875cdeb.zip"), tmp_path)
    return json.loads((tmp_path / "out/result.json").read_text()), read_samples(tmp_path / "out")


def assert_same_figures(result, released):
    for row, was in zip([result["true"], *result["rows"]], [released["true"], *released["rows"]], strict=True):
        for key, bounds in was["intervals"].items():
            now = f"equal_{key}" if key.startswith("distinct_") else key
            assert row[now] == pytest.approx(was[key]), key
            if key == "ended" and bounds and result["format"] > 1:  # now it has width even where all texts agree
                assert row["intervals"][now][0] < row["intervals"][now][1]
            else:
                assert row["intervals"][now] == pytest.approx(bounds), key


def test_it_opens(old, tmp_path):
    assert_same_figures(read_result(tmp_path / "out"), old[0])


def test_it_resumes_with_no_work_and_gains_a_verdict(old, tmp_path, work_done):
    result = sparsetext.study(tmp_path / "study.yaml", tmp_path / "out")
    assert work_done == {"written": [], "judged": []}
    assert_same_figures(result, old[0])
    assert (result["format"], result["lead"], result["data_hash"]) == (2, "judge_distance", old[0]["data_hash"])
    assert all(was.items() <= now.items() for was, now in zip(old[1], read_samples(tmp_path / "out"), strict=True))


def test_its_texts_are_written_again_as_they_were(old, tmp_path):
    bare.study(tmp_path / "study.yaml", tmp_path / "anew")
    assert [s["text"] for s in read_samples(tmp_path / "anew")] == [s["text"] for s in old[1]]
