import re

from experiments import build_page
from experiments.lab import RESULTS


def test_the_results_page_is_what_the_committed_results_give():
    assert (build_page.DOCS / "results.md").read_text(encoding="utf-8") == build_page.page()


def test_committed_results_hold_no_corpus_text():
    paths = list(RESULTS.rglob("*.json"))
    assert paths
    for path in paths:
        strings = re.findall(r'"([^"]*)"', path.read_text(encoding="utf-8"))
        assert not [text for text in strings if len(text.split()) > 7 and not text.startswith("sparsetext ")], path
