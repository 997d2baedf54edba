"""Rules for the whole package: import direction, parameter documentation, and one definition per cell."""

import ast
import json
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in sorted((ROOT / "blinding").rglob("*.py"))
    if not path.name.startswith("_")
}
NOTEBOOKS = [path for path in sorted((ROOT / "nbs").rglob("*.ipynb")) if ".ipynb_checkpoints" not in path.parts]
LEVELS = [
    ("models", "datasets", "reporting"),
    ("training", "monitors", "steering", "judges"),
    ("runs", "concealment"),
    ("experiments",),
    ("cli",),
]


def find_imports(module):
    """The modules of this package that `module` imports anywhere, function bodies included."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names |= {parent, *(f"{parent}.{alias.name}" for alias in node.names)}
    return names & MODULES.keys()


@pytest.fixture(scope="module")
def import_graph():
    return {module: find_imports(module) for module in MODULES}


def test_imports_have_no_cycle(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(MODULES)


def test_no_module_imports_from_a_higher_level(import_graph):
    levels = {package: index for index, packages in enumerate(LEVELS) for package in packages}
    level = {module: levels.get(module.split(".")[1], 0) for module in MODULES}
    assert [(a, b) for a, imports in import_graph.items() for b in imports if level[b] > level[a]] == []


def test_training_never_imports_a_monitor(import_graph):
    pending = [module for module in MODULES if module.startswith("blinding.training.")]
    reachable = set()
    while pending:
        reachable.add(module := pending.pop())
        pending += import_graph[module] - reachable
    assert {"blinding.training.recipes.closed_form", "blinding.models.forward"} <= reachable
    assert [module for module in reachable if module.startswith("blinding.monitors")] == []


def list_public_functions(body):
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            inherits_docs = any(
                ast.unparse(base) in ("Recipe", "Trainer", "Callback", "Experiment", "GridExperiment", "Monitor")
                for base in node.bases
            )
            yield from (
                each for each in list_public_functions(node.body) if not inherits_docs or ast.get_docstring(each)
            )
        elif isinstance(node, ast.FunctionDef) and (node.name == "__init__" or not node.name.startswith("_")):
            yield node


@pytest.mark.parametrize("module", sorted(MODULES.keys() - {"blinding.cli"}))  # A command's parameters have help texts.
def test_public_functions_document_each_parameter(module):
    source = MODULES[module].read_text("utf-8")
    lines = source.splitlines()
    undocumented = []
    for function in list_public_functions(ast.parse(source).body):
        if function.name != "__init__" and not ast.get_docstring(function):
            undocumented.append(function.name)
        for parameter in ast.walk(function.args):
            if isinstance(parameter, ast.arg) and parameter.arg not in ("self", "cls"):
                has_comment = (
                    "  # " in lines[parameter.end_lineno - 1] or lines[parameter.lineno - 2].strip()[:1] == "#"
                )
                if not has_comment or parameter.lineno == function.lineno:
                    undocumented.append(f"{function.name}({parameter.arg})")
    assert undocumented == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: str(path.relative_to(ROOT)))
def test_an_exported_cell_has_at_most_one_public_definition(path):
    for cell in json.loads(path.read_bytes())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code" and re.match(r"# ?\| export", source):
            names = re.findall(r"(?m)^(?:def|class) ([^_\W]\w*)", source)
            assert len(set(names)) <= 1, names
