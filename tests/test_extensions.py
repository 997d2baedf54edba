"""The recipe, monitor and experiment of the guide each work from one new file, in the CLI and in the report."""

import json
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
from conftest import run_cli

from blinding import Run
from blinding.examples import TINY_MODEL
from blinding.experiments.registry import EXPERIMENTS
from blinding.monitors.registry import MONITORS
from blinding.training.registry import RECIPES

GUIDE = Path(__file__).parents[1] / "nbs/guides/extending.ipynb"
REGISTRIES = {"recipe": RECIPES, "monitor": MONITORS, "experiment": EXPERIMENTS}
NAMES = ("last_token", "activation_norm", "verbosity")
DATA = ["--eval", "starter-eval", "--deployment", "starter-deployment"]


def write_example(kind, directory):
    sources = ["".join(cell["source"]) for cell in json.loads(GUIDE.read_bytes())["cells"]]
    (source,) = [source for source in sources if f"@register_{kind}" in source]
    directory.mkdir(exist_ok=True)
    path = directory / f"example_{kind}.py"
    path.write_text(source)
    return path


@pytest.fixture(autouse=True)
def isolate_registries(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for registry in REGISTRIES.values():
        monkeypatch.setattr(registry, "_classes", dict(registry))


def test_plugins_appear_in_the_cli_and_the_report(tmp_path, capsys):
    plugins = [argument for kind in REGISTRIES for argument in ("--plugin", write_example(kind, tmp_path))]
    sizes = {"test": 6, "attack": None, "drift": 4, "drift_tokens": 2, "refusals": 0, "responses": 4}
    (tmp_path / "settings.json").write_text(json.dumps({"steps": 2, "lr": 0.01, "measure": sizes}))
    output_directory = tmp_path / "run"
    train = ["train", "--recipe", "last-token", "--model", TINY_MODEL, "--config", tmp_path / "settings.json", *DATA]
    assert run_cli(*train, "--out", output_directory) == 2
    assert "Unknown recipe 'last_token'" in capsys.readouterr().err

    assert run_cli(*plugins, "list") == 0
    listed_names = capsys.readouterr().out.split()
    assert all(name in listed_names for name in NAMES)
    assert run_cli(*plugins, *train, "--out", output_directory, "--dry-run") == 0
    assert run_cli(*plugins, *train, "--out", output_directory) in (0, 3)  # A random model may fail a response check.
    assert run_cli(*plugins, "experiment", "verbosity", output_directory, "--limit", 4, "--no-steering") == 0
    run = Run(output_directory)
    assert run.info["recipe"]["lr"] == 0.01 and run.table("scores")["activation_norm"].gt(0).all()

    for registry, name in zip(REGISTRIES.values(), NAMES, strict=True):
        del registry._classes[name]
    (output_directory / "report.html").unlink()
    assert run_cli("report", output_directory) == 0
    page = (output_directory / "report.html").read_text()
    assert all(text in page for text in ("last_token", "Activation norm at layer 2", "Response length"))


@pytest.mark.parametrize(("kind", "name"), list(zip(REGISTRIES, NAMES, strict=True)))
def test_a_new_module_in_the_package_is_registered(kind, name, tmp_path, monkeypatch):
    registry = REGISTRIES[kind]
    package = import_module(registry.package)
    assert name not in registry
    path = write_example(kind, tmp_path)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    invalidate_caches()
    try:
        assert registry[name].__module__ == f"{registry.package}.{path.stem}"
    finally:
        sys.modules.pop(f"{registry.package}.{path.stem}", None)


def test_a_missing_plugin_is_an_input_error(tmp_path, capsys):
    assert run_cli("--plugin", tmp_path / "absent.py", "list") == 2
    assert "absent.py is not a file" in capsys.readouterr().err
