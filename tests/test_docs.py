"""Every example in the README and the docs runs, in order, in a folder that has the files they name."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import sparsetext
from tests import forked, tiny
from tests.rating.running import rating
from tests.serving.running import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {
    "python": [],
    "torchrun": ["-m", "torch.distributed.run"],
    "accelerate": ["-m", "accelerate.commands.accelerate_cli"],
}
HUB_NAMES = (
    "openai-community/gpt2-medium",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)


def examples(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name in HUB_NAMES:  # a folder wins over a hub name
        tiny.save(folder / name, max_position_embeddings=1024)
    tiny.save_default_judges(folder)
    for name, text in {"train.txt": tiny.text(), "valid.txt": tiny.text(100, 1), "prompts.txt": "The\nA\n"}.items():
        (folder / name).write_text(text, encoding="utf-8")
    tiny.write_lines(folder / "chats.jsonl", tiny.conversations())
    tiny.write_lines(folder / "problems.jsonl", [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(4)])
    sparsetext.calibrate(folder / "openai-community/gpt2", folder / "valid.txt", folder / "my-model")
    task = {"task": "my_task", "dataset_path": "text", "dataset_kwargs": {"data_files": {"test": "prompts.txt"}}}
    scoring = {"test_split": "test", "output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    (folder / "tasks").mkdir()
    (folder / "tasks/my_task.yaml").write_text(json.dumps({**task, **scoring}))
    return folder


def run_line(line, cli, servers):
    """For a server, this returns its address."""
    command, _, output = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if line.startswith("sparsetext serve "):
        return servers.enter_context(serving(*arguments[1:])).url
    if line.startswith("sparsetext rate "):
        if not Path(arguments[1]).exists():
            sparsetext.study(
                {"data": "chats.jsonl", "max-new-tokens": 4, "systems": {"a": {"model": "my-model"}}}, arguments[1]
            )
        with rating(*arguments[1:]) as site:
            assert site.start().status_code == 200
    elif program == "sparsetext":
        result = cli(*arguments)
        assert result.status == 0, (line, result.err)
        if output:
            Path(output).write_text(result.out, encoding="utf-8")
    elif program == "make":
        subprocess.run(["make", "--dry-run", "-C", ROOT, *arguments], check=True, capture_output=True)
    elif program == "pip":
        assert arguments == ["install", "."]  # as test_install.py does
    elif program != "vllm":  # its engine cannot run here
        if program == "torchrun":
            arguments = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *arguments]
        run = forked.run(*PROGRAMS[program], *arguments)
        assert run.returncode == 0, (line, run.stderr)
    return None


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, furnished, tmp_path, monkeypatch, cli, servers):
    writes_it = any(re.search(r"train\b.*my-model", code) for _, code in examples(page))
    shutil.copytree(furnished, tmp_path / "work", ignore=shutil.ignore_patterns("my-model") if writes_it else None)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr("builtins.input", lambda _, lines=iter(["Hello", "/quit"]): next(lines))  # noqa: B008
    names, url = {}, None
    if page.name == "contributing.md":  # its examples register themselves, which must not reach other tests
        run = forked.run("-c", "\n".join(code for language, code in examples(page) if language == "python"))
        assert run.returncode == 0, run.stderr
    for language, code in examples(page):
        if language == "python" and page.name == "contributing.md":
            continue
        if language == "python":
            if file := re.match(r"# (\w+\.py)\n", code):
                Path(file[1]).write_text(code, encoding="utf-8")
            exec(code.replace("http://127.0.0.1:8000", str(url)), names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        elif language != "latex":  # tests/report/ compiles the tables
            assert language == "sh"
            for line in code.splitlines():
                url = run_line(line, cli, servers) or url


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
