"""Nothing imports from a layer above its own, and no imports form a circle."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
LAYERS = [
    ["common"],
    ["ops.backends"],
    ["ops"],
    ["decoding", "answers", "compat"],
    ["models", "data", "integrations.trl"],  # an enabled model guards itself against trainers
    ["generation"],
    ["studies", "dialogue"],
    ["training", "integrations", "serving", "studies.report"],
    ["rating"],
    ["studies.study", "studies.demo", "studies.inspection"],  # these also rate, report or train
    [""],  # the package's own __init__
    ["cli", "__main__"],
]


def layer(module):
    parts = module.split(".")[1:]
    for name in (".".join(parts[:2]), ".".join(parts[:1])):
        for height, names in enumerate(LAYERS):
            if name in names:
                return height
    raise AssertionError(f"{module} is on no layer")


def imports():
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name] |= {module if module in paths else node.module for module in inner}
    return found


def own(modules):
    return {module for module in modules if module.partition(".")[0] == "sparsetext"}


def test_imports_point_down_and_form_no_circle():
    graph = {name: own(modules) for name, modules in imports().items()}
    assert len(graph) > 50
    assert not [(name, other) for name, others in graph.items() for other in others if layer(other) > layer(name)]
    TopologicalSorter(graph).prepare()


def test_reports_read_the_result_and_know_nothing_of_ratings_or_how_a_study_runs():
    used = {other for name, others in imports().items() if "studies.report" in name for other in own(others)}
    assert "sparsetext.studies.result" in used
    assert not [
        module for module in used if re.search(r"\.(rating|providers|scorers|run)\b", module.replace("report.", "_"))
    ]


def test_operations_know_nothing_of_transformers():
    used = {other for name, others in imports().items() if name.startswith("sparsetext.ops") for other in others}
    assert "torch" in used
    assert not [module for module in used if module.startswith("transformers")]


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sparsetext", "--help"], capture_output=True, text=True
    )
    assert run.returncode == 0
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "transformers", "datasets", "matplotlib", "numba", "scipy"}
