"""Tables and figures as a paper gets them."""

import html
import itertools
import re

import pytest

from sparsetext.studies.report import plots
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.content import Curve, Curves, Point, Scale
from sparsetext.studies.report.labels import Label
from sparsetext.studies.report.latex import as_latex
from sparsetext.studies.report.tables import Row, Table
from tests.report import made_up
from tests.report.paper import complaints


def report_of(rows, **options):
    return build_report(made_up.study(rows, seeds=0, **options))


def named(parts, name):
    return next(part for part in parts if part.name == name)


def written(report, folder, prefix=""):
    for table in report.tables():
        (path := folder / f"{prefix}{table.name}.tex").write_text(as_latex(table, report.context), encoding="utf-8")
        yield path


def texts_in(chart):
    return [html.unescape(text) for text in re.findall("<!-- (.*) -->", plots.draw(chart).svg.decode())]


@pytest.fixture
def figures(monkeypatch):
    """The axes of each plot, as it is saved."""
    seen, saved = [], plots._saved
    monkeypatch.setattr(plots, "_saved", lambda axes, caption: seen.append(axes) or saved(axes, caption))
    return seen


@pytest.mark.latex
def test_small_and_stored_results_fit_an_article_with_no_package(tmp_path):
    reports = [
        *(report_of(made_up.long_rows(count)) for count in (2, 15)),
        made_up.report_of(made_up.stored("875cdeb-study")),
        made_up.report_of(made_up.stored("cross-entropy-0.test")),
    ]
    files = [path for at, report in enumerate(reports) for path in written(report, tmp_path, f"{at}-")]
    assert complaints(files, tmp_path) == []


@pytest.mark.latex
def test_a_table_can_go_inside_the_papers_own_and_one_too_wide_would_be_noticed(tmp_path):
    files = list(written(report_of(made_up.grid_rows()[:4]), tmp_path))
    assert complaints(files, tmp_path, r"\begin{table}\caption{Mine}%s\end{table}\clearpage") == []
    assert "Overfull" in complaints(files[:1], tmp_path, r"\columnwidth=100pt\textwidth=100pt %s")[0]


@pytest.mark.latex
@pytest.mark.parametrize("around", ["Text. %s", r"Text. \begin{table*}\caption{Mine}%s\end{table*}\clearpage"])
def test_tables_and_plots_fit_two_columns_of_a_conference_paper(tmp_path, around):
    chat, long = made_up.report_of(made_up.stored("chat")), report_of(made_up.long_rows(30))
    files = [*written(chat, tmp_path, "chat-"), *written(long, tmp_path, "long-")]
    for number, chart in enumerate([chat.chart, long.chart]):
        files.append(tmp_path / f"plot-{number}.pdf")
        files[-1].write_bytes(plots.draw(chart).pdf)
    columns = r"\textwidth=16cm \columnsep=0.6cm"  # each is 7.7 cm wide
    assert complaints(files, tmp_path, around, "twocolumn", columns) == []
    assert complaints(files, tmp_path, around, "twocolumn,11pt", columns + r"\textheight=24.7cm") == []


@pytest.mark.latex
@pytest.mark.parametrize(("options", "floats"), [("twocolumn", 1), ("onecolumn", 2), ("twocolumn,12pt", 2)])
def test_twenty_three_rows_stay_one_table_where_the_page_can_hold_them(tmp_path, options, floats):
    files = written(made_up.report_of(made_up.stored("chat")), tmp_path)
    assert complaints([path for path in files if path.stem == "ranking"], tmp_path, options=options) == []
    assert (tmp_path / "paper.aux").read_text().count(r"\newlabel") == floats


@pytest.mark.latex
def test_the_parts_that_the_papers_own_table_cannot_hold_follow_it(tmp_path):
    files = [path for path in written(report_of(made_up.long_rows(60)), tmp_path) if path.stem == "judge"]
    assert complaints(files, tmp_path, r"\begin{table}\caption{Mine}%s\end{table}") == []
    labels = re.findall(r"\\label\{(tab:.*?)\}", files[0].read_text(encoding="utf-8"))
    assert len(labels) > 2
    assert re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text()) == labels[1:]


@pytest.mark.latex
def test_any_letter_compiles_and_signs_stay_readable(tmp_path):
    letters = [chr(code) for code in (*range(0x20, 0x530), *range(0x2000, 0x2300))]
    names = ["τ≥0.5", *(" ".join(letters[start : start + 40]) for start in range(0, len(letters), 40))]
    source = as_latex(Table("letters", "Letters", [], [Row(Label(name, "A"), []) for name in names]), "a test")
    assert r"\ensuremath{\tau}\ensuremath{\geq}0.5" in source
    (tmp_path / "letters.tex").write_text(source, encoding="utf-8")
    assert complaints([tmp_path / "letters.tex"], tmp_path) == []


def test_a_table_explains_itself_and_keeps_every_row_and_value():
    report = report_of(made_up.long_rows(60))
    table = named(report.tables(), "judge")
    source = as_latex(table, report.context).replace(r"\allowbreak{}", "")
    captions = re.findall(r"\\caption\{(.*)\}\\label", source)
    assert captions
    for caption in captions:
        assert all(words in caption for words in ("40 prompts of", r"95\% intervals", "Lower is better", "Letters"))
    names = re.findall(r"^\\name\{(?!setting)(.*?)\} & ", source, re.MULTILINE)
    assert names[:3] == [r"\ensuremath{\beta} \ensuremath{\tau}=0.7", r"B: {\textellipsis}", r"C: {\textellipsis}"]
    assert names[6:] == [row.label.name for row in table.rows[6:]]
    assert all(cell.value in source for row in table.rows for cell in row.cells)
    assert not re.search(r"\\tiny|\\scriptsize|U\+", source)


def test_long_names_are_whole_in_the_ranking_plot():
    rows = made_up.long_rows(21)[6:]
    shown = "".join(texts_in(report_of(rows).chart)).replace(" ", "")
    assert [name for name, *_ in rows if name.replace(" ", "") not in shown] == []


def test_names_that_must_be_cut_keep_whole_words_and_differ_by_more_than_their_letters():
    labels = [Label(name, "A") for name, *_ in made_up.long_rows(60)[6:]]
    names = [name.removeprefix("A: ") for name in plots.FONT.short_names(labels, 196)]
    assert len(set(names)) == len(labels)
    for name, label in zip(names, labels, strict=True):
        assert set(re.findall(r"[\w.]+", name)) < set(re.findall(r"[\w.]+", label.name))


@pytest.mark.filterwarnings("error")
def test_a_script_that_the_font_lacks_gets_a_letter():
    texts = texts_in(report_of(made_up.long_rows(3)).chart)
    assert {"A: β τ=0.7", "B: …", "C: …"} <= set(texts)


@pytest.mark.parametrize("count", [3, 12])
def test_among_users_families_every_curve_has_a_name_or_a_letter(count):
    run = made_up.stored("cross-entropy-0.tune")
    names, first = [name for name, *_ in made_up.long_rows(count)], run["decoders"][0]
    own = [{**first, "family": name, "decoder": f"{name}:1"} for name in names]
    report = made_up.report_of({**run, "decoders": [*own, first]})
    texts = texts_in(named(report.charts(), "sparsemax-score-by-support"))
    assert {"top-k", "eta", "B", "C"} <= set(texts)
    assert "…" not in texts


def test_each_point_of_a_short_curve_is_named():
    rows = [(spec, "top-p", "model", spec) for spec in ("top-p:0.8", "top-p:0.95")]
    assert {"top-p", "0.8", "0.95"} <= set(texts_in(named(report_of(rows).charts(), "quality-self-bleu")))


def test_a_family_has_one_colour_and_marker_whatever_stands_beside_it():
    rows = made_up.grid_rows()
    reports = (
        report_of(rows, task=True),
        report_of(rows[::-1]),
        made_up.report_of(made_up.stored("cross-entropy-0.tune")),
    )
    charts = [chart for report in reports for chart in report.charts()]
    parts = [part for chart in charts for part in getattr(chart, "curves", None) or chart.bars]
    looks = {part.label.look[:3] for part in parts if part.label.look.family}
    assert len(looks) > 5
    assert all(len(set(each)) == len(looks) for each in zip(*looks, strict=True))


def test_curves_that_look_alike_in_grey_get_letters():
    rows = [(name, name, name, "top-h:0.4") for name in ("small", "large")]  # its marker is a cross, which has no fill
    assert {"A", "B"} <= set(texts_in(named(report_of(rows).charts(), "quality-self-bleu")))


@pytest.mark.parametrize("share", [0, 1])
def test_ticks_stay_apart_and_show_no_impossible_share_where_all_settings_have_one(figures, share):
    curve = Curve(Label("a"), [Point(700, share), Point(50_000, share)], is_flat=True)
    plots.draw(Curves("shares", "", Scale("support", is_log=True), Scale("accuracy"), [curve]))
    (axes,) = figures
    low, high = axes.get_ylim()
    assert [tick for tick in axes.get_yticks() if low <= tick <= high] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])
    boxes = [label.get_window_extent().padded(2) for label in axes.get_xticklabels()]
    assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


def test_with_sixty_rows_no_name_covers_another_or_leaves_the_figure(figures):
    report = report_of(made_up.long_rows(60))
    for chart in report.chart, named(report.charts(), "quality-self-bleu"):
        plots.draw(chart)
    for axes, count in zip(figures, (15, 60), strict=True):
        boxes, whole = [text.get_window_extent().padded(-1) for text in axes.texts], axes.figure.bbox
        assert len(boxes) == count
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
        assert all(whole.contains(*corner) for box in boxes for corner in box.corners())
        assert axes.figure.get_figwidth() == 3
        assert axes.bbox.height / axes.figure.dpi > 2
        assert min(text.get_fontsize() for text in axes.texts) >= 7
