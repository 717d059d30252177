"""The page, tables and figures in a study's folder."""

import csv
import shutil
import subprocess
import sys

import pytest

import sparsetext
from sparsetext.common.errors import InputError
from sparsetext.studies.folder import read_samples
from sparsetext.studies.report import samples, study_files
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.study_files import refresh, write_files
from tests import tiny
from tests.browser import HOSTILE, opened
from tests.report import made_up
from tests.report.paper import complaints

NAMES = HOSTILE, "=1+1", "[50% _a_ & #b] \\input{x} ~^ 日本 é `q`"


@pytest.fixture(scope="module")
def studied(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("study")
    data = [tiny.chat(HOSTILE[:28] + tiny.text(1, n), tiny.text(2, n), id=f"{HOSTILE}{n}") for n in range(5)]
    texts = tiny.write_lines(folder / "texts.jsonl", [{"id": r["id"], "text": HOSTILE + "x" * 50} for r in data])
    curve = {"model": base, "decoder": ["top-k:2", "top-k:20"]}
    systems = dict(zip(NAMES, [curve, {"texts": texts}, {"model": base, "decoder": "greedy"}], strict=True))
    plan = {"data": data, "max-new-tokens": 12, "judge": base, "systems": systems}
    return folder / "out", sparsetext.study(plan, folder / "out")


def test_the_spreadsheet_has_the_metrics_and_no_formula(studied):
    folder, result = studied
    with (folder / "tables/figures.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["system"] for row in rows] == [HOSTILE, HOSTILE, "'=1+1", NAMES[2], "true text"]
    first = result["rows"][0]
    assert [float(rows[0][f"chrf{end}"]) for end in ("", "_low", "_high")] == [
        first["chrf"],
        *first["intervals"]["chrf"],
    ]


@pytest.mark.latex
def test_tables_and_figures_fit_an_article(studied, tmp_path):
    files = [*studied[0].glob("tables/*.tex"), *studied[0].glob("figures/*.pdf")]
    assert {"ranking.tex", "text.tex", "tokens.tex", "quality-self-bleu.pdf"} <= {path.name for path in files}
    assert complaints(files, tmp_path) == []


@pytest.mark.browser
def test_the_page_has_the_verdict_the_method_and_the_texts(studied, base):
    folder, result = studied
    with opened(folder / "report.html") as page:
        assert page.locator("#planted").count() == 0
        families, settings = page.locator(".answer p").all_inner_texts()
        assert families.startswith(f"With 2 settings for each family, {result['equal_budget']['leader']} ")
        assert f"Of single settings, {result['leader']} " in settings
        assert f"{base.name} with greedy" in page.locator("#ranking-table").inner_text()
        method = page.locator(".method").inner_text()
        assert all(words in method for words in (f"torch {result['versions']['torch']}", "at most 12 tokens"))
        second = page.locator(".case").nth(1)
        assert second.locator("h4 .name").all_inner_texts() == [row["name"] for row in result["rows"]]
        assert second.locator(".sides .text").nth(3).inner_text() == read_samples(folder)[11].text


def test_report_takes_a_studys_folder_or_its_result_alone(cli, studied, tmp_path):
    assert cli("report", studied[0], "--out", tmp_path / "a.html").status == 0
    assert "x" * 50 in (tmp_path / "a.html").read_text(encoding="utf-8")
    alone = cli("report", shutil.copy(studied[0] / "result.json", tmp_path), "--out", tmp_path / "a.html")
    assert (alone.status, "shows no texts" in alone.err) == (0, True)
    assert "judge distance" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_files_follow_the_result_and_the_users_own_stay(tmp_path):
    two, one = (made_up.study(made_up.long_rows(count), prompts=6) for count in (2, 1))
    page = write_files(tmp_path, two)
    (tmp_path / "tables/mine.tex").touch()
    written = page.stat().st_mtime_ns
    assert refresh(tmp_path, two).stat().st_mtime_ns == written
    page.unlink()
    assert refresh(tmp_path, two).is_file()
    assert (tmp_path / "tables/text-differences.tex").exists()
    assert "and no rival" in refresh(tmp_path, one).read_text(encoding="utf-8")
    assert not (tmp_path / "tables/text-differences.tex").exists()
    assert (tmp_path / "tables/mine.tex").exists()


def test_a_full_disk_leaves_no_file_of_the_earlier_result(tmp_path, monkeypatch):
    def refuse(path, content):
        raise InputError(f"Cannot write {path}: No space left on device.")

    two, one = (made_up.study(made_up.long_rows(count), prompts=6) for count in (2, 1))
    page = write_files(tmp_path, two)
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(study_files, "replace_file", refuse)
        write_files(tmp_path, one)
    assert not page.exists()
    assert list(tmp_path.glob("*/*")) == []
    assert "and no rival" in refresh(tmp_path, one).read_text(encoding="utf-8")


def test_saved_results_make_a_page_without_pytorch(studied, tmp_path):
    code = "import sys, pathlib; from sparsetext.studies.report.page import report_saved; "
    code += "report_saved([pathlib.Path(sys.argv[1])], pathlib.Path('a.html'), 'utf-8'); print('torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, studied[0]], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "False\n", run.stderr


def test_past_its_limit_the_page_leaves_out_whole_prompts_and_counts_them(monkeypatch):
    monkeypatch.setattr(samples, "MOST_CHARACTERS", 5000)
    result = made_up.study(made_up.long_rows(2), prompts=5, seeds=1)
    for sample in result.samples:
        sample.text = "x" * 1000
    shown = samples.explorer(build_report(result).settings, result.samples)
    assert ([len(prompt["samples"]) for prompt in shown["prompts"]], shown["left_out"]) == ([2, 2], 3)
