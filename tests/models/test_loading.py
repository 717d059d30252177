import json
import shutil

import pytest

import sparsetext
from sparsetext import InputError
from sparsetext.models.sparse_settings import read_native
from sparsetext.ops.entmax import Entmax


def edited(base, tmp_path, **changes):
    folder = shutil.copytree(base, tmp_path / "edited")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, **changes}))
    return folder


def test_settings_of_format_1_open(base, tmp_path):
    model, _ = sparsetext.load(edited(base, tmp_path, sparsetext={"format": 1, "alpha": 1.2, "temperature": 2.4}))
    assert read_native(model.config) == Entmax(1.2, 2.4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": 3, "alpha": 1.2, "temperature": 1}, "Upgrade"),
        ({"format": 2, "distribution": "newmax", "temperature": 1}, "'newmax'.*Upgrade"),
        ({"format": 2, "distribution": "floormax", "floor": 1, "temperature": 1}, "below 1"),
        ({"format": 2, "floor": 0.1, "temperature": 1}, "names its distribution"),
        ({"format": 1, "alpha": 0.5, "temperature": 1}, "at least 1"),
        ({"format": 1, "alpha": 1.2}, "needs numbers"),
        ({"format": 1, "alpha": 1.2, "temperature": 1, "weights": [3]}, "damaged"),
    ],
)
def test_bad_settings_are_named(base, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        sparsetext.load(edited(base, tmp_path, sparsetext=settings))


def test_a_models_own_code_is_never_run(base, tmp_path):
    folder = edited(base, tmp_path, model_type="own", auto_map={"AutoConfig": "own.Config"})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="code of its own"):
        sparsetext.load(folder)
    assert not (tmp_path / "ran").exists()


def test_broken_weights_are_named(base, tmp_path):
    folder = edited(base, tmp_path)
    (folder / "model.safetensors").write_bytes(b"broken")
    with pytest.raises(InputError, match="Cannot load model"):
        sparsetext.load(folder)
