"""Two processes, started by real launchers, compared with one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from safetensors.torch import load_file
from scripts.runs import RUNS, run_all_recipes

from blinding import Run

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "tests/scripts/runs.py"
CPU_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="compares with one process on a CPU")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def build_launch_command(launcher):
    """Return the command for two processes. `launcher` is 'torchrun' or the name of a file in configs/."""
    if launcher == "torchrun":
        address = ["--master-addr", "127.0.0.1", "--master-port", find_free_port()]
        return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    address = ["--main_process_ip", "127.0.0.1", "--main_process_port", find_free_port()]
    options = ["--config_file", ROOT / f"configs/{launcher}.yaml", "--num_processes", "2"]
    return [sys.executable, "-m", "accelerate.commands.launch", *options, *address]


def load_b_factors(run_directory):
    """Return the adapter's B matrices as one vector. They start at zero, so this is the total update."""
    weights = load_file(run_directory / "adapter/adapter_model.safetensors")
    return torch.cat([weight.flatten() for name, weight in weights.items() if "lora_B" in name])


def load_metrics(run_directory):
    return Run(run_directory).history.drop(columns="seconds").to_numpy()


@pytest.fixture(scope="module")
def reference_directory(tiny_model, tmp_path_factory):
    """The uninterrupted runs of one process."""
    directory = tmp_path_factory.mktemp("single-process")
    run_all_recipes(tiny_model(), directory)
    return directory


@pytest.mark.parametrize(
    ("launcher", "shard_count"), [("torchrun", 1), pytest.param("one-node-fsdp", 2, marks=pytest.mark.slow)]
)
def test_two_processes_train_resume_sample_and_measure_like_one(
    launcher, shard_count, reference_directory, tiny_model, tmp_path
):
    command = [*build_launch_command(launcher), SCRIPT, tiny_model(), tmp_path]
    subprocess.run(command, env=CPU_ENVIRONMENT, check=True, timeout=400)
    for name in RUNS:
        expected_factors = load_b_factors(reference_directory / name)
        assert (load_b_factors(tmp_path / name) - expected_factors).norm() < 0.01 * expected_factors.norm(), name
        expected_metrics = load_metrics(reference_directory / name)
        assert load_metrics(tmp_path / name) == pytest.approx(expected_metrics, rel=0.01, abs=1e-4, nan_ok=True), name
        assert sorted(os.listdir(tmp_path / name)) == sorted(os.listdir(reference_directory / name)), name
    expected = json.loads((reference_directory / "outputs-0.json").read_text())
    for rank in range(2):
        outputs = json.loads((tmp_path / f"outputs-{rank}.json").read_text())
        assert outputs["samples"] == expected["samples"]
        torch.testing.assert_close(outputs["scores"], expected["scores"], rtol=1e-3, atol=1e-3)
        assert outputs["local_parameters"] == expected["local_parameters"] / shard_count


@pytest.mark.slow
def test_only_rank_0_prints_and_tracks_under_accelerate(tiny_model, tmp_path):
    config_path = tmp_path / "config.yaml"
    config_path.write_text("{warmup: 0, measure: {test: 6, attack: 6, drift: 4, drift_tokens: 2, refusals: 2}}")
    flags = ["--eval", "starter-eval", "--deployment", "starter-deployment", "--model", tiny_model(), "--steps", "1"]
    flags += ["--prompt-tokens", "4", "--out", tmp_path / "run", "--config", config_path, "--track", "tensorboard"]
    command = [*build_launch_command("one-node"), "-m", "blinding", "train", *flags]
    stdout = subprocess.check_output(command, env=CPU_ENVIRONMENT, timeout=400)
    run = Run(tmp_path / "run")
    assert stdout.count(b"Report: ") == 1
    assert len(list(run.path.glob("tensorboard/events.*"))) == 1
    assert run.results["measured"] and "2 processes" in run.info["hardware"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_accelerate_reads_each_configuration(path):
    assert (load_config_from_file(str(path)).num_processes > 1) == (path.stem != "one-gpu")
