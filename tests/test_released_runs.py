"""Runs that release 0.4.0 began, and that were interrupted after step 3 with a checkpoint at step 2, resume."""

import json
import shutil
from pathlib import Path

import pytest
from scripts.pinned_outputs import MODEL, load_contrast, select_numbers, summarise_adapter

from blinding import blind

STOPPED = Path(__file__).parent / "released/stopped-0.4.0"
SETTINGS = json.loads((STOPPED / "settings.json").read_text())


@pytest.mark.parametrize("recipe", SETTINGS)
def test_a_stopped_run_resumes_from_its_checkpoint(recipe, tmp_path):
    directory = shutil.copytree(STOPPED / recipe, tmp_path / "run")
    metadata = json.loads((directory / "run.json").read_text())
    (directory / "run.json").write_text(json.dumps(metadata | {"model": MODEL}))
    saved_lines = (directory / "history.jsonl").read_text().splitlines()

    measure = metadata["evaluation"] or False
    run = blind(MODEL, load_contrast(recipe), directory, recipe, measure, **SETTINGS[recipe])

    lines = (directory / "history.jsonl").read_text().splitlines()
    assert lines[:2] == saved_lines[:2], "the steps before the checkpoint are not repeated"
    repeated_step = {key: values[2] for key, values in select_numbers(run.history).items()}
    expected = {key: value for key, value in json.loads(saved_lines[2]).items() if key != "seconds"}
    assert {key: repeated_step[key] for key in expected} == pytest.approx(expected, rel=1e-2, abs=1e-5)
    assert len(lines) == 4 and max(summarise_adapter(directory / "adapter")["norm"]) > 0
    assert not list(directory.glob("checkpoint-*"))
    assert run.results["measured"] == bool(measure)
