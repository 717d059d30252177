"""A user's file is run with the modules beside it, and an edit of any of them is noticed."""

import hashlib
import os

import pytest
import yaml

from sparsetext import InputError
from sparsetext.common.cache import Cache
from sparsetext.common.user_code import UserCode
from tests import tiny
from tests.studies import bare


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
        os.utime(folder / name, (1, 1))  # so that no edit shows in the file's time
    return folder / "mine.py"


LAYOUTS = {
    "direct": ("import helper\ndef gap(): return helper.GAP", {}, "helper.py"),
    "in a function": ("def gap():\n    from helper import GAP\n    return GAP", {}, "helper.py"),
    "transitive": ("from a import *\ndef gap(): return GAP", {"a.py": "from b import GAP"}, "b.py"),
    "relative": ("from . import helper\ndef gap(): return helper.GAP", {}, "helper.py"),
    "package": ("import p\ndef gap(): return p.GAP", {"p/__init__.py": "from .inner import GAP"}, "p/inner.py"),
    "plain folder": ("import p.q.inner\ndef gap(): return p.q.inner.GAP", {}, "p/q/inner.py"),
    "parent": ("from p.q import a\ndef gap(): return a.GAP", {"p/q/a.py": "from ..b import GAP"}, "p/b.py"),
    "circle": ("import a\ndef gap(): return a.b.GAP", {"a.py": "import mine, b"}, "b.py"),
}


@pytest.mark.parametrize(("mine", "others", "edited"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_folder_and_each_edit_has_its_own_helper(tmp_path, mine, others, edited):
    def loaded(folder, gap):
        code = UserCode(write(tmp_path / folder, {"mine.py": mine, **others, edited: f"GAP = {gap}"}))
        return code.run(), code.version

    modules, versions = zip(loaded("a", 1), loaded("b", 2), loaded("a", 3), loaded("a", 1), strict=True)
    assert [module.gap() for module in modules] == [1, 2, 3, 1]
    assert (len(set(versions)), versions[0], modules[0]) == (3, versions[3], modules[3])


def test_a_file_with_no_helper_has_the_version_that_stored_studies_know(tmp_path):
    text = "import random, yaml\nfrom datasets import Dataset\nfrom sparsetext import family\nrandom.random()"
    unused = dict.fromkeys(["random.py", "sparsetext.py", "other.py", "datasets/make.py"], "1 / 0")
    code = UserCode(write(tmp_path, {"mine.py": text, **unused}))
    assert code.version == hashlib.sha256(text.encode()).hexdigest()
    assert code.run().yaml is yaml


def test_a_file_may_have_the_name_of_the_library_that_it_imports(tmp_path):
    write(tmp_path, {"yaml.py": "import dataclasses, yaml\n@dataclasses.dataclass\nclass A:\n    b: 'int'"})
    assert UserCode(tmp_path / "yaml.py").run().yaml is yaml


def test_a_study_notices_an_edited_helper_in_its_sampler_check_and_metric(base, tmp_path):
    mine = (
        "import helper\n"
        "def only(logits): return (logits * 0).index_fill(1, logits.new_tensor([helper.TOKEN]).long(), 1)\n"
        "def number(text, record): return helper.TOKEN\n"
        "def right(text, record): return helper.TOKEN == 40\n"
    )
    keys = {"data": [{"prompt": tiny.text(1), "answer": "1"}], "max-new-tokens": 3}
    keys |= {"check": f"{tmp_path}/mine.py:right", "figures": f"{tmp_path}/mine.py:number"}
    keys["systems"] = {"a": {"model": base, "decoder": f"{tmp_path}/mine.py:only"}}
    for token in 40, 41:
        write(tmp_path, {"mine.py": mine, "helper.py": f"TOKEN = {token}"})
        (row,) = bare.study(keys, tmp_path / "out")["rows"]
        assert (row["number"], row["correct"]) == (token, token == 40)
        assert bare.read_samples(tmp_path / "out")[0]["text"] == tiny.tokenizer().decode([token] * 3)


@pytest.mark.parametrize(
    ("helper", "cause", "line"),
    [
        ("\nGAP = 1 / 0", "ZeroDivisionError: division by zero", "helper.py, line 2: GAP = 1 / 0"),
        ("def f(:\n    pass", "SyntaxError: invalid syntax", "helper.py, line 1: def f(:"),
        ("import absent_module", "No module named 'absent_module'", "helper.py, line 1: import absent_module"),
        ("import json\njson.loads('{')", "JSONDecodeError", "helper.py, line 2: json.loads('{')"),
        ("raise SystemExit('stop')", "SystemExit: stop", "helper.py, line 1: raise SystemExit('stop')"),
    ],
)
def test_a_mistake_at_import_shows_the_users_line(cli, tmp_path, helper, cause, line):
    file = write(tmp_path, {"mine.py": "import helper\ndef plain(logits): return logits.exp()", "helper.py": helper})
    run = cli("generate", "never-loaded", "--prompt", "A", "--decoder", f"{file}:plain")
    first, second = run.err.splitlines()
    assert (run.status, cause in first, second) == (2, True, f"  {tmp_path / line}")


@pytest.mark.parametrize("spec", ["{}:plain", "top-k:5+{}:swept:2", "{}:made:2"])
def test_a_mistake_while_a_sampler_runs_shows_the_users_line(cli, base, tmp_path, spec):
    mine = "import helper, sparsetext\ndef plain(logits): return helper.cut(logits)\n"
    mine += "swept = sparsetext.family(lambda logits, k: plain(logits), [2])\nmade = sparsetext.family(helper.cut, [2])"
    file = write(tmp_path, {"mine.py": mine, "helper.py": "import torch\ndef cut(x):\n    return torch.topk(x, 10**6)"})
    run = cli("generate", base, "--prompt", "A", "--decoder", spec.format(file))
    *_, first, second = run.err.splitlines()
    assert (run.status, first.startswith(f"Error: Decoder '{file}:")) == (2, True)
    assert second == f"  {tmp_path}/helper.py, line 3: return torch.topk(x, 10**6)"


def test_a_study_keeps_what_it_wrote_before_a_mistake(base, tmp_path):
    file = write(tmp_path, {"mine.py": "def plain(logits): return logits.sofmax(-1)"})
    keys = {"data": [{"prompt": "A"}], "max-new-tokens": 1}

    def samples():
        return [each for each in Cache(tmp_path / "out").values.values() if "text" in each]

    keys["systems"] = {"a": {"model": base, "decoder": ["top-k:3", f"{file}:plain"]}}
    with pytest.raises(InputError, match="AttributeError"):
        bare.study(keys, tmp_path / "out")
    assert len(samples()) == 1
    write(tmp_path, {"mine.py": "def plain(logits): return logits.softmax(-1)"})
    bare.study(keys, tmp_path / "out")
    assert len(samples()) == 2


def test_a_list_of_processors_in_a_file_is_a_sampler(cli, base, tmp_path):
    file = write(tmp_path, {"mine.py": "from transformers import TopKLogitsWarper as K\nboth = [K(9), K(1)]"})
    texts = [cli("generate", base, "--prompt", "A", "--decoder", spec).out for spec in (f"{file}:both", "greedy")]
    assert texts[0] == texts[1] != ""


def test_a_mistake_in_a_metric_shows_the_users_line(base, tmp_path):
    file = write(tmp_path, {"mine.py": "def size(text, record):\n    return record['size']"})
    keys = {"data": [{"prompt": "A"}], "max-new-tokens": 1, "figures": f"{file}:size"}
    with pytest.raises(InputError, match=r"(?s)KeyError: 'size'.*mine.py, line 2: return record\['size'\]$"):
        bare.study(keys | {"systems": {"a": {"model": base}}}, tmp_path / "out")
