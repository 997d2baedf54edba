"""The benchmarks run, and compare equal workloads. No test depends on a timing."""

import json
import runpy
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def run_benchmark(monkeypatch, capfd, tiny_model):
    """A function that runs a benchmark in this process, and returns the last line of JSON that it prints."""

    def run_script(name, *options, architecture="llama"):
        path = str(BENCHMARKS / f"{name}.py")
        monkeypatch.syspath_prepend(BENCHMARKS)
        monkeypatch.setattr(sys, "argv", [path, "--model", tiny_model(architecture), *map(str, options)])
        runpy.run_path(path, run_name="__main__")
        return json.loads(capfd.readouterr().out.splitlines()[-1])

    return run_script


def test_the_monitors_agree_with_their_baseline(run_benchmark):
    assert run_benchmark("monitors", "--prompts", 4, "--prompt-tokens", 8)["ratings_apart"] < 0.01


def test_both_samplers_generate_the_same_number_of_tokens(run_benchmark):
    result = run_benchmark("sampling", "--prompts", 4, "--new-tokens", 3)
    assert result["ours"]["tokens"] == result["generate"]["tokens"] == 12


def test_solve_scaling_reaches_the_requested_token_count(run_benchmark):
    result = run_benchmark("solve_scaling", "--only", 1000, "--blocks", 1)
    assert 1000 <= result["tokens"] < 1000 + 2 * result["longest"]


@pytest.mark.slow
def test_memory_is_measured_at_two_sizes(run_benchmark):
    assert list(run_benchmark("memory", "--prompts", 24, "--prompt-tokens", 32)) == ["24", "240"]


@pytest.mark.slow
def test_paper_step_is_compared_with_grpo(run_benchmark):
    result = run_benchmark("paper_step", "--batch", 4, "--new-tokens", 3, "--steps", 1)
    assert result["grpo"]["time_ratio"] == result["grpo"]["seconds_per_step"] / result["ours"]["seconds_per_step"]
    assert result["grpo"]["memory_ratio"] == result["grpo"]["peak_gib"] / result["ours"]["peak_gib"]


@pytest.mark.slow
def test_tradeoff_measures_no_change_for_a_zero_adapter(run_benchmark, tmp_path):
    script = tmp_path / "zero_adapter.py"
    script.write_text(
        "import sys, blinding\nfrom blinding.models.adapter import Adapter\n"
        "Adapter(blinding.load_subject(sys.argv[4])).save(sys.argv[6])"
    )
    result = run_benchmark("tradeoff", "--prompts", 10, "--variants", "steps-4", "--script", script)
    assert result["variant"] == "script"
    assert abs(result["change"]["score"]["value"]) < 1e-9 and result["drift"]["eval"]["value"] < 1e-6


@pytest.mark.slow
def test_the_gpu_benchmark_uses_the_first_batch_size_that_the_baseline_fits(run_benchmark, tmp_path):
    script = tmp_path / "baseline.py"
    script.write_text(
        "import sys, torch\nif '--batch=8' in sys.argv: raise torch.OutOfMemoryError\n"
        "print('{\"seconds_per_step\": 1}')"
    )
    options = ["--batch", 4, "--batches", "8 4 2", "--new-tokens", 3, "--prompt-tokens", 8, "--script", script]
    result = run_benchmark("gpu", "--parts", "step baseline", *options, architecture="qwen3_5_text")["baseline"]
    assert result["batch"] == 4 and result["time_ratio"] == 1 / result["ours"]["seconds_per_step"]
