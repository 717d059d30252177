"""Many settings of one model in one study."""

import json

import pytest
import torch

from sparsetext import InputError
from sparsetext.generation.stepper import Stepper
from sparsetext.models import loading
from sparsetext.studies.providers import vllm
from tests import tiny
from tests.studies import bare

DATA = [{"prompt": tiny.text(1, n)} for n in range(6)]
GRID = {"decoder": ["top-k:3", "top-k:4", "min-p:0.5", "floormax:0.05"], "temperature": [0.7, 1]}


def texts(folder, decoder=None):
    return [sample["text"] for sample in bare.read_samples(folder) if decoder in (None, sample["decoder"])]


@pytest.fixture
def rows_read(monkeypatch):
    rows, step = [], Stepper.step
    monkeypatch.setattr(Stepper, "step", lambda self, tokens: rows.append(len(tokens)) or step(self, tokens))
    return rows


def test_settings_share_rows_and_write_what_they_would_alone_in_any_memory(base, tmp_path, rows_read):
    keys = {"data": DATA, "seeds": 2, "max-new-tokens": 6}
    bare.study(keys | {"systems": {"a": {"model": base, **GRID}}}, tmp_path / "grid")
    assert sum(rows_read) < 0.5 * 6 * 2 * 8 * 5 and max(rows_read) > 20
    rows_read.clear()
    bare.study(keys | {"memory": 5e-5, "systems": {"a": {"model": base, **GRID}}}, tmp_path / "small")
    assert 1 < max(rows_read) < 8
    assert texts(tmp_path / "small") == texts(tmp_path / "grid")
    bare.study(keys | {"systems": {"a": {"model": base, "decoder": "top-k:4@0.7"}}}, tmp_path / "alone")
    assert texts(tmp_path / "alone") == texts(tmp_path / "grid", "top-k:4@0.7")


def test_equal_texts_are_checked_and_measured_once(base, tmp_path):
    checked, measured = [], []
    keys = {"data": [each | {"answer": 1} for each in DATA], "max-new-tokens": 2}
    keys["check"] = lambda text, record: checked.append((record["id"], text)) or True
    keys["figures"] = lambda text, record: measured.append((record["id"], text)) or 1
    bare.study(keys | {"systems": {"a": {"model": base, **GRID}}}, tmp_path)
    distinct = {(sample["id"], sample["text"]) for sample in bare.read_samples(tmp_path)}
    assert len(checked) == len(measured) == len(distinct) < 6 * 8 / 2


def test_a_gpu_takes_the_checkpoints_type_and_a_folder_never_mixes_two(tmp_path, monkeypatch, work_done):
    tiny.model("llama").bfloat16().save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    name = str(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(loading, "pick_device", lambda _: torch.device("cuda"))
        assert loading.LanguageModel(name).dtype == "bfloat16"

    def run(dtype):
        """As on a device that would choose this type."""
        work_done["written"] = []
        start = loading.LanguageModel.__init__
        with monkeypatch.context() as patch:
            patch.setattr(loading.LanguageModel, "__init__", lambda self, source, **_: start(self, source, dtype=dtype))
            result = bare.study(
                {"data": DATA, "max-new-tokens": 2, "systems": {"a": {"model": name}}}, tmp_path / "out"
            )
        return result["dtypes"][name], len(work_done["written"])

    assert [run(dtype) for dtype in ("bfloat16", None, "bfloat16")] == [
        ("bfloat16", 6),
        ("float32", 6),
        ("bfloat16", 0),
    ]


@pytest.mark.parametrize(
    ("system", "keys", "message"),
    [
        ({"engine": "vLLM"}, {}, "needs vLLM, which is not installed"),
        ({"engine": "sglang"}, {}, "can only be vllm"),
        ({"engine-options": {"enforce-eager": True}}, {}, "takes no `engine-options`"),
        ({"engine": "vllm", "engine-options": {"Data-Parallel-Size": 8}}, {}, "Use `tensor-parallel-size`"),
        ({"engine": "vllm", "engine-options": {"dtype": "half"}}, {}, "Use the study's `dtype`"),
        ({"engine": "vllm", "engine-options": {"hf-token": "abc"}}, {}, "take no 'hf_token'"),
        ({"engine": "vllm"}, {"device": "cpu"}, "CUDA_VISIBLE_DEVICES"),
        ({}, {"engine": "vllm"}, "`engine` is a key of each system"),
        ({}, {"memory": 0}, "memory"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_before_any_work(cli, base, tmp_path, monkeypatch, system, keys, message):
    monkeypatch.setattr(vllm, "find_spec", lambda name: None)
    systems = {"first": {"model": str(base)}, "second": {"model": str(base), **system}}
    data = tiny.write_lines(tmp_path / "data.jsonl", DATA)
    (tmp_path / "study.yaml").write_text(json.dumps({"data": str(data), "systems": systems, **keys}))
    run = cli("study", tmp_path / "study.yaml", "--out", tmp_path / "out")
    assert (run.status, message in run.err) == (2, True), run.err
    assert not list(tmp_path.glob("out/.work/*"))


def test_a_budget_that_no_system_would_keep_is_refused(base, tmp_path):
    with pytest.raises(InputError, match="no system of this study uses"):
        bare.study({"data": DATA, "memory": 2, "systems": {"a": {"model": base, "engine": "vllm"}}}, tmp_path)
