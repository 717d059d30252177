"""A plain article, set by pdflatex."""

import base64
import re
import subprocess


def held_files(page):
    """Those that a page offers for download."""
    links = re.findall(r'href="data:[^,]*,([^"]*)" download="([^"]*)"', page.read_text(encoding="utf-8"))
    return {name: base64.b64decode(content) for content, name in links}


def complaints(files, folder, around="%s", options="", preamble=""):
    """What pdflatex says of boxes that are too wide or too tall, of letters that it lacks, and of errors."""
    tables = [around % rf"\input{{{path}}}" for path in files if path.suffix == ".tex"]
    figures = [rf"\noindent\includegraphics{{{path}}}" for path in files if path.suffix == ".pdf"]
    packages = r"\usepackage{graphicx}" * bool(figures)
    opening = rf"\documentclass[{options}]{{article}}{packages}{preamble}\begin{{document}}"
    (folder / "paper.tex").write_text("\n\n".join([opening, *tables, r"\clearpage", *figures, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder, capture_output=True, input=b"")
    log = (folder / "paper.log").read_text(errors="replace")
    return re.findall(r"^(?:Overfull|!|Missing character|.*too large|No pages).*", log, re.MULTILINE)
