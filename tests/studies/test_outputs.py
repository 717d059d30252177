import csv
import subprocess

import pytest

import sparsetext
from sparsetext.studies.folder import read_samples
from tests import tiny
from tests.browser import DESKTOP, HOSTILE, PHONE, fits, opened

NAMES = HOSTILE, "=1+1", "[50% _a_ & #b] \\input{x} ~^ 日本 é `q`"


@pytest.fixture(scope="module")
def studied(tmp_path_factory, base, judge):
    folder = tmp_path_factory.mktemp("study")
    data = [tiny.chat(HOSTILE[:28] + tiny.text(1, n), tiny.text(2, n), id=f"{HOSTILE}{n}") for n in range(5)]
    texts = tiny.write_lines(folder / "texts.jsonl", [{"id": r["id"], "text": HOSTILE + "x" * 50} for r in data])
    curve = {"model": base, "decoder": ["top-k:2", "top-k:20"]}
    systems = dict(zip(NAMES, [curve, {"texts": texts}, {"model": base, "decoder": "greedy"}], strict=True))
    plan = {"data": data, "max-new-tokens": 12, "judge": judge, "systems": systems}
    return folder / "out", sparsetext.study(plan, folder / "out")


def test_the_spreadsheet_has_the_figures_and_no_formula(studied):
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
def test_tables_and_figures_compile_in_a_paper(studied, tmp_path):
    folder, _ = studied
    tables, figures = sorted(folder.glob("tables/*.tex")), sorted(folder.glob("figures/*.pdf"))
    assert (len(tables), len(figures), len(list(folder.glob("figures/*.svg")))) == (12, 3, 3)
    body = [rf"\input{{{path}}}" for path in tables] + [rf"\includegraphics{{{path}}}" for path in figures]
    lines = [r"\documentclass{article}\usepackage{graphicx}\begin{document}", *body, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n\n".join(lines))
    run = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert run.returncode == 0, run.stdout[-1000:]


@pytest.mark.browser
@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_page_leads_with_the_answer_and_shows_texts_side_by_side(studied, size):
    folder, result = studied
    with opened(folder / "report.html") as page:
        page.set_viewport_size(size)
        assert page.locator("#planted").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        answer = page.locator(".answer p").first
        assert answer.inner_text().startswith(result["leader"])
        assert answer.bounding_box()["y"] < size["height"]
        second = page.locator(".case").nth(1)
        assert second.locator("h4 .name").all_inner_texts() == [row["name"] for row in result["rows"]]
        assert second.locator(".sides .text").nth(3).inner_text() == read_samples(folder)[11]["text"]
        one, other = (second.locator(".sides > div").nth(n).bounding_box() for n in (0, 1))
        assert (one["y"] == other["y"]) == (size is DESKTOP)
        assert fits(page)


def test_tables_of_an_earlier_run_do_not_stay(plan, tmp_path):
    sparsetext.study(plan, tmp_path)
    (tmp_path / "tables/mine.tex").touch()
    sparsetext.study({**plan, "systems": {"baseline": plan["systems"]["baseline"]}}, tmp_path)
    names = {path.stem for path in tmp_path.glob("tables/*.tex")}
    assert {"mine", "text"} <= names
    assert "text-differences" not in names


def test_report_takes_a_study(cli, studied, tmp_path):
    assert cli("report", studied[0] / "result.json", "--out", tmp_path / "a.html").status == 0
    assert "x" * 50 in (tmp_path / "a.html").read_text(encoding="utf-8")
