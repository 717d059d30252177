"""The plugin against vLLM's own classes, for each of its two interfaces."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".venv-vllm"


@pytest.mark.parametrize("version", ["0.31.0", "0.35.0"])
@pytest.mark.slow
def test_the_plugin(version, tmp_path):
    if not (HOME / version).is_dir():
        pytest.skip("needs `make vllm`")
    offline = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_CACHE_ROOT": str(tmp_path)}
    environment = {**os.environ, **offline, "VLLM_TARGET_DEVICE": "cpu"}
    environment["PYTHONPATH"] = os.pathsep.join([str(HOME / version), str(ROOT / "src")])
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # those of our own environment
    command = [HOME / "bin/python", "-m", "pytest", "-q", "--noconftest", "--basetemp", tmp_path / "inner"]
    command.append(Path(__file__).with_name("with_vllm.py"))
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
