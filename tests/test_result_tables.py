"""The tables stored in the README's notebook and in `nbs/results/` match `benchmarks/results/`."""

import ast
import json
import sys
from importlib import import_module
from pathlib import Path

import pytest
from IPython.display import Markdown

ROOT = Path(__file__).parents[1]
NOTEBOOKS = [ROOT / "nbs/index.ipynb", *sorted((ROOT / "nbs/results").glob("*.ipynb"))]


@pytest.fixture
def result_tables(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    return import_module("result_tables")


def run_cell(source, namespace):
    """Execute `source` in `namespace`, and return the value of its final expression, or None."""
    module = ast.parse(source)
    expression = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    exec(compile(module, "<cell>", "exec"), namespace)
    return eval(ast.unparse(expression), namespace)


@pytest.mark.usefixtures("result_tables")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_tables_match_the_result_files(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    namespace = {}
    values = [run_cell("".join(cell["source"]), namespace) for cell in cells]
    expected = [value.data for value in values if isinstance(value, Markdown)]
    outputs = [output.get("data", {}) for cell in cells for output in cell["outputs"]]
    stored = ["".join(output["text/markdown"]) for output in outputs if "text/markdown" in output]
    assert expected
    assert stored == expected, f"Run {path.name} again, and save its outputs."


@pytest.mark.parametrize(
    ("record", "style", "expected"),
    [
        ({"value": 0.703, "low": 0.6729, "high": 0.7327}, {"scale": 100, "digits": 1}, "70.3 (67.3 to 73.3)"),
        ({"value": 0.7, "low": -1.3, "high": 3.3, "digits": 1, "is_signed": True}, {}, "+0.7 (−1.3 to 3.3)"),
        ({"value": 78, "standard_error": 5, "digits": 0, "unit": "%"}, {}, "78% ± 5"),
        ({"value": -0.0004, "low": -1, "high": 1}, {"digits": 2, "has_interval": False}, "0.00"),
        ({"value": 2906, "ratio": 2.6, "digits": 0}, {}, "2,906 (2.6x)"),
        ({"text": "not run"}, {"digits": 2}, "not run"),
    ],
)
def test_format_estimate(result_tables, record, style, expected):
    assert result_tables.format_estimate(record, **style) == expected


def test_a_duplicate_key_or_an_unknown_panel_is_an_error(result_tables):
    with pytest.raises(ValueError, match="repeats the key"):
        result_tables.load_results("speed", "speed")
    with pytest.raises(KeyError, match="missing"):
        result_tables.format_panel(result_tables.load_results("speed"), "missing")
