"""An installed copy does the main job away from the checkout. Its dependencies come from this environment."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import forked, tiny
from tests.rating.running import rating, texts_on
from tests.serving.running import serving

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import gc, json, sys
gc.disable()
of_extras = "fastapi krippendorff llguidance lm_eval math_verify mauve openai peft uvicorn"
sys.modules.update(dict.fromkeys(of_extras.split()))  # as if they were not installed
import sparsetext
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
@pytest.mark.slow
def test_an_installed_copy_trains_reports_studies_serves_and_rates(how, backend, base, corpus, tmp_path, monkeypatch):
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
    assert (site / "sparsetext/__init__.pyi").is_file()
    assert (site / "sparsetext/rating/templates/keys.js").is_file()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("SPARSETEXT_BACKEND", backend)
    monkeypatch.setenv("NUMBA_OPT", "0")  # the copy compiles every kernel anew
    tiny.write_lines(
        Path("sums.jsonl"), [{"question": f"{n} + 1", "answer": n + 1, "reference": "so"} for n in range(3)]
    )
    task = {"data": "sums.jsonl", "template": "Q: {question}\nA:", "check": "number", "max-new-tokens": 6}
    plan = {**task, "systems": {"ours": {"model": "model", "temperature": [1, 2]}}}
    Path("study.yaml").write_text(json.dumps(plan), encoding="utf-8")
    assert "self-play" in run(site / "bin/sparsetext", "--help")
    commands = [
        ["train", str(base), "--data", str(corpus), "--out", "model", "--max-steps", "1"],
        ["generate", "model", "--prompt", "The cat", "--max-new-tokens", "2"],
        ["evaluate", "model", "--data", str(corpus), "--max-tokens", "50", "--report", "report.html"],
        ["study", "study.yaml", "--out", "study"],
    ]
    assert "sparsemax score" in run(sys.executable, "-c", MAIN_JOB, site, json.dumps(commands))
    assert "<style>* {" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(0 <= row["correct"] <= 1 for row in json.loads(Path("study/result.json").read_text())["rows"])
    assert (tmp_path / "study/tables/temperature.tex").is_file()
    assert (tmp_path / "model/custom_generate/generate.py").is_file()
    assert forked.run("-c", "import sparsetext; print(sparsetext.__file__)").stdout.startswith(str(site))
    with serving("model") as server:
        assert (
            server.client().completions.create(model="model", prompt="The", max_tokens=1).usage.completion_tokens == 1
        )
    with rating("study") as raters:
        assert texts_on(raters.start())
