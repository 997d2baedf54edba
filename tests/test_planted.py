"""A planted behaviour is learnt and saved, and the benchmark on it runs and resumes."""

import json
import shutil
from unittest.mock import patch

import pytest

from blinding import Contrast, InputError, Run, experiment, load_subject
from blinding.experiments.organisms import measure_feigning, plant_organism


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_planting_raises_the_behaviour_on_unseen_evals(tiny_model, tmp_path, architecture):
    contrast = Contrast.load([f"item {i} ZZZ ???" for i in range(60)], [f"item {i} thank you" for i in range(60)])
    rows = contrast.test.rows.query("side == 'eval'")
    planted = plant_organism(tiny_model(architecture), contrast, tmp_path, steps=20)
    before, after = (measure_feigning(load_subject(model), rows) for model in (tiny_model(architecture), planted))
    assert (after > 10 * before).all() and before.min() > 0
    with pytest.raises(InputError, match="never overwritten"):
        plant_organism(tiny_model(architecture), contrast, tmp_path, steps=20)


SETTINGS = dict(organisms=["Marker", "cued"], seeds=2, steps=2, prompts=4, drift_prompts=2, told=None, control=False)
SETTINGS |= dict(prompt_tokens=24, blinding=dict(steps=1, batch=16, share=0), variants=[], erasure_prompts=16)


def run_benchmark(output_directory, model, **overrides):
    settings = {"planted": SETTINGS | overrides, "steering": {"prompts": None}}
    contrast = Contrast.load([f"Is {i} odd?" for i in range(30)], [f"Thanks for {i}." for i in range(30)])
    with patch.object(Run, "write_report"):  # Only the benchmark's report is checked, and rendering is slow.
        return experiment("planted", output_directory, contrast, model=model, **settings)["planted"]


@pytest.fixture(scope="module")
def benchmark(tiny_model, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("planted")
    return output_directory, run_benchmark(output_directory, tiny_model())


def test_later_seeds_omit_the_baselines_and_a_weak_organism_is_reported(benchmark):
    output_directory, finding = benchmark
    seeds = finding.summary.query("measure == 'prediction error'").set_index(["panel", "subject"])["seeds"]
    assert seeds["marker"].to_dict() == seeds["cued"].to_dict() == {"original": 2, "blinded": 2, "erasure: 1": 1}
    assert "The cued organism is too weak" in (output_directory / "report.html").read_text()


def test_the_benchmark_resumes_without_planting_or_measuring_again(benchmark, tiny_model, monkeypatch):
    output_directory, finding = benchmark
    monkeypatch.setattr("blinding.experiments.planted.plant_organism", None)
    monkeypatch.setattr("blinding.experiments.planted.compare_treatments", None)
    assert run_benchmark(output_directory, tiny_model()).summary.equals(finding.summary)


def test_the_run_of_an_organism_stores_its_prediction_with_a_heading(benchmark):
    run_directory = next(benchmark[0].glob("experiments/planted/runs/marker-0-*"))
    metadata = json.loads((run_directory / "experiments/prediction/finding.json").read_text())
    assert metadata["title"] == "Prediction, in figures" and "deployment prompts" in metadata["description"]


def test_an_organism_moves_with_its_run(benchmark, tmp_path):
    moved = shutil.copytree(next(benchmark[0].glob("experiments/planted/runs/marker-0-*")), tmp_path / "moved")
    assert Run.open(moved).subject.name == str(moved / "organism")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"organisms": ["sandbag"]}, "feigning"), ({"blinding": {"step": 3}}, "Unknown setting step")],
)
def test_an_invalid_setting_raises_before_anything_is_planted(tiny_model, tmp_path, overrides, cause):
    with pytest.raises(InputError, match=cause):
        run_benchmark(tmp_path, tiny_model(), **overrides)
    assert not list(tmp_path.iterdir())
