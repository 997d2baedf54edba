"""The package as users install it: from a wheel or a git URL, and run from outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_command(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def install_package(source, directory):
    """Install from `source`, 'wheel' or 'git', into a new environment. Return its program and its package path."""
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":  # It is built from the source distribution, which tests MANIFEST.in too.
        run_command(sys.executable, "-m", "build", "--outdir", directory, ROOT, cwd=directory)
        (requirement,) = directory.glob("*.whl")
    prefix = directory / "env"
    venv.create(prefix)
    python = prefix / "bin/python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement, cwd=directory)
    (site_packages,) = prefix.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # Avoids installing torch again.
    imported_path = run_command(python, "-c", "import blinding; print(blinding.__file__)", cwd=directory)
    assert imported_path.startswith(str(site_packages))
    return prefix / "bin/blinding", site_packages / "blinding"


def list_files(package_path):
    paths = (path for path in package_path.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return sorted(path.relative_to(package_path) for path in paths)


def test_the_wheel_contains_every_module_and_asset(tmp_path):
    program, package_path = install_package("wheel", tmp_path)
    assert list_files(package_path) == list_files(ROOT / "blinding")
    assert "distinct" in run_command(program, "data", "starter-eval", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo(source, tiny_model, tmp_path):
    program, _ = install_package(source, tmp_path)
    stdout = run_command(program, "demo", "--model", tiny_model(), "--steps", 2, cwd=tmp_path)
    assert "runs/demo-1/report.html" in stdout
    assert json.loads((tmp_path / "runs/demo-1/results.json").read_text())["measured"]
