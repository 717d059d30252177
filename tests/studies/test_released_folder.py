"""Folders that earlier releases wrote, with the tiny models and the files that they were made from."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

import sparsetext
from sparsetext.studies import folder
from sparsetext.studies.upgrade import read_results
from sparsetext.studies.views import as_json
from tests.released.test_promises import assert_holds
from tests.studies import bare
from tests.studies.bare import read_result, read_samples


def unpacked(release, tmp_path, out="out"):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), tmp_path)
    return read_result(tmp_path / out), read_samples(tmp_path / out)


@pytest.fixture(params=["875cdeb", "228687f"])
def old(request, tmp_path):
    return unpacked(request.param, tmp_path)


def assert_same_metrics(result, released, is_run_again=False):
    is_first_format = released["format"] == 1
    for row, was in zip([result["true"], *result["rows"]], [released["true"], *released["rows"]], strict=True):
        for key, bounds in was["intervals"].items():
            now = f"equal_{key}" if is_first_format and key.startswith("distinct_") else key
            assert row[now] == pytest.approx(was[key]), key
            if key == "ended" and bounds and is_first_format and is_run_again:  # it had no width where all agreed
                assert row["intervals"][now][0] < row["intervals"][now][1]
            else:
                assert row["intervals"][now] == (bounds and pytest.approx(bounds, rel=1e-5)), key  # as float32 rounds


def test_it_opens(old, tmp_path):
    opened = folder.read_result(tmp_path / "out")
    assert_same_metrics(as_json(opened), old[0])
    assert [sample.model_dump(exclude_unset=True) for sample in opened.samples] == old[1]
    if old[0]["format"] > 1:
        assert_holds(as_json(opened), old[0] | {"format": 4})


def test_it_resumes_with_no_work_and_keeps_its_prompts(old, tmp_path, work_done, default_judges):
    for _ in range(2):
        result = sparsetext.study(tmp_path / "study.yaml", tmp_path / "out")
        assert work_done == {"written": [], "judged": []}
        assert_same_metrics(result, old[0], is_run_again=True)
        assert (result["format"], result["lead"], result["data_hash"]) == (4, "judge_distance", old[0]["data_hash"])
        assert_holds(read_samples(tmp_path / "out"), old[1])
    if old[0]["format"] > 1:
        assert_holds(
            result, {key: old[0][key] for key in ("leader", "level_with_leader", "leader_tests", "equal_budget")}
        )


def test_it_resumes_unfinished_or_with_another_batch_size(tmp_path, work_done):
    unpacked("228687f", tmp_path)
    shutil.copytree(tmp_path / "out/.work", tmp_path / "unfinished/.work")
    bare.study(tmp_path / "study.yaml", tmp_path / "unfinished")
    (tmp_path / "study.yaml").write_text(
        (tmp_path / "study.yaml").read_text().replace("batch-size: 2", "batch-size: 7")
    )
    bare.study(tmp_path / "study.yaml", tmp_path / "out")
    assert work_done == {"written": [], "judged": []}
    assert read_samples(tmp_path / "unfinished") == read_samples(tmp_path / "out")


def test_under_a_higher_cap_its_texts_go_on_as_they_began(old, tmp_path, work_done):
    """Drawn in today's way, the samples that were cut would get a second chance to be short."""
    keys = yaml.safe_load((tmp_path / "study.yaml").read_text())
    keys["max-new-tokens"] += 3
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    bare.study(tmp_path / "study.yaml", tmp_path / "out")
    pairs = list(zip(read_samples(tmp_path / "out"), old[1], strict=True))
    assert all(now["text"].startswith(was["text"].rstrip("\ufffd")) for now, was in pairs)
    assert sum(len(now["text"]) > len(was["text"]) for now, was in pairs) > len(work_done["written"]) / 2 > 5


def test_a_served_task_keeps_its_first_64_prompts_and_outlives_its_server(tmp_path, monkeypatch):
    from sparsetext.studies.providers.client import Server, Unavailable

    was, samples = unpacked("228687f", tmp_path, "task")

    def is_gone(server, url, *_):
        """Its port was the test's own once, and may be anyone's now."""
        raise Unavailable(f"Cannot reach {urlsplit(url).netloc}.")

    monkeypatch.setattr(Server, "_request", is_gone)
    result = bare.study(tmp_path / "task.yaml", tmp_path / "task")
    assert (result["prompts"], result["available_prompts"]) == (64, 70)
    assert read_samples(tmp_path / "task") == samples
    assert result["rows"][0]["correct"] == was["rows"][0]["correct"]


def test_todays_json_reads_back_as_it_was(plan, tmp_path, base, corpus):
    results = [
        bare.study(plan, tmp_path),
        sparsetext.evaluate(
            base,
            corpus,
            decoders=["top-k:3", "top-k:3@2"],
            max_tokens=99,
            block_size=16,
            continuations=2,
            prefix_tokens=4,
            max_new_tokens=4,
            per_block=True,
        ),
        sparsetext.tune(base, corpus, families=["top-k", "eta"], max_tokens=99, match_support=50),
        sparsetext.compare([base, base], corpus, decoders=["greedy", "softmax"], max_tokens=40),
    ]
    for result in results:
        assert json.loads(json.dumps(result, allow_nan=False)) == result
        assert as_json(*read_results([result], "It")) == result
