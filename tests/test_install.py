"""An installed copy does the main job away from the checkout. Its dependencies come from this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import json, sys, sparsetext
from sparsetext.cli import app
assert sparsetext.__file__.startswith(sys.argv[1])
for command in json.loads(sys.argv[2]):
    app(command, standalone_mode=False)
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(("how", "backend"), [("wheel", "numba"), ("git", "portable")])
def test_an_installed_copy_trains_generates_and_reports(how, backend, base, corpus, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    if how == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, project)
        source = next(tmp_path.glob("*.whl"))
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
            run("git", *step.split(), cwd=project)
        source = f"git+{project.as_uri()}"
    run(*pip, "install", *offline, "--target", site, source)
    assert (site / "sparsetext/py.typed").is_file()
    assert (site / "sparsetext/rating/templates/keys.js").is_file()

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site), "SPARSETEXT_BACKEND": backend}}
    assert "self-play" in run(site / "bin/sparsetext", "--help", **away)
    commands = [
        ["train", str(base), "--data", str(corpus), "--out", "model", "--max-steps", "1"],
        ["generate", "model", "--prompt", "The cat", "--max-new-tokens", "2"],
        ["evaluate", "model", "--data", str(corpus), "--max-tokens", "50", "--report", "report.html"],
    ]
    assert "sparsemax score" in run(sys.executable, "-c", MAIN_JOB, site, json.dumps(commands), **away)
    assert "<style>* {" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "model/custom_generate/generate.py").is_file()
