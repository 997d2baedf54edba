"""Signals, a full disk, out-of-memory errors, and directories that are locked or belong to another run."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from accelerate.tracking import LOGGER_TYPE_TO_CLASS
from conftest import inject_oom, run_cli, with_random_adapter
from filelock import FileLock
from scripts.runs import ADVERSARIAL_SETTINGS, RUNS, create_contrast, increase_adam_epsilon, inject_full_disk

from blinding import Contrast, InputError, Run, TrainingError, blind, load_subject
from blinding.models.precision import upcast_to_float32
from blinding.models.scoring import compute_response_kl
from blinding.runs.checkpoints import list_checkpoints
from blinding.training.loop import Trainer

ADAPTER_WEIGHTS = "adapter/adapter_model.safetensors"
KILL_SCRIPT = Path(__file__).parent / "scripts/kills.py"
requires_cpu = pytest.mark.skipif(torch.accelerator.is_available(), reason="only a CPU repeats a run bit for bit")


def train(model, directory, name, **overrides):
    """Execute the entry `name` of `RUNS`, without measurements."""
    recipe, settings = RUNS[name]
    return blind(model, create_contrast(recipe), directory, recipe, False, **settings | overrides)


def load_metrics(directory):
    return Run(directory).history.drop(columns="seconds")


def assert_identical_runs(actual, expected):
    assert (actual / ADAPTER_WEIGHTS).read_bytes() == (expected / ADAPTER_WEIGHTS).read_bytes()
    assert load_metrics(actual).equals(load_metrics(expected))
    assert sorted(os.listdir(actual)) == sorted(os.listdir(expected))


@requires_cpu
@pytest.mark.parametrize(
    ("signal_name", "signal_count", "exit_code"),
    [
        ("SIGKILL", 3, -9),
        pytest.param("SIGKILL", 20, -9, marks=pytest.mark.slow),
        pytest.param("SIGINT", 5, 130, marks=pytest.mark.slow),
    ],
)
def test_a_run_interrupted_at_random_times_equals_an_uninterrupted_run(
    tiny_model, tmp_path, signal_name, signal_count, exit_code
):
    lengths = {"steps": 3 * signal_count, "warmup": 1 + signal_count // 5}
    settings = ADVERSARIAL_SETTINGS | lengths | {"dropout": 0.1, "refresh": 3, "replay": 3}
    arguments = [tiny_model(), tmp_path, signal_name, str(signal_count), json.dumps(settings)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    stdout = subprocess.check_output([sys.executable, KILL_SCRIPT, *arguments], env=environment, timeout=400)
    assert json.loads(stdout) == [exit_code] * signal_count + [0, 0]
    assert_identical_runs(tmp_path / "interrupted", tmp_path / "uninterrupted")


@requires_cpu
@pytest.mark.parametrize(
    ("name", "failing_checkpoint", "last_checkpoint", "saved_steps"),
    [
        ("replay", "checkpoint-0-2", "checkpoint-0-1", 0),
        ("paper", "checkpoint-3", "checkpoint-2", 2),
        ("fast", "checkpoint-3", "checkpoint-2", 2),
        ("paired", "checkpoint-3", "checkpoint-2", 2),
    ],
)
def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_resumes_from_it(
    llama, tmp_path, name, failing_checkpoint, last_checkpoint, saved_steps
):
    expected = train(llama, tmp_path / "uninterrupted", name, steps=4)
    directory = tmp_path / "interrupted"
    with inject_full_disk(failing_checkpoint), pytest.raises(OSError, match="No space"):
        train(llama, directory, name, steps=4)
    assert [path.name for path in list_checkpoints(directory)] == [last_checkpoint]
    saved_records = Run(directory).history[:saved_steps].to_dict("records")
    resumed = train(llama, directory, name, steps=4)
    assert resumed.history["seconds"][:saved_steps].tolist() == [record["seconds"] for record in saved_records]
    assert_identical_runs(directory, expected.path)


@pytest.fixture
def interrupted_directory(llama, tmp_path):
    """A run of 'replay' with two steps in its history and a checkpoint at step 1."""
    with inject_full_disk("checkpoint-2"), pytest.raises(OSError, match="No space"):
        train(llama, tmp_path, "replay")
    return tmp_path


@pytest.mark.parametrize("name", ["history.jsonl", "checkpoint-1/state.safetensors"])
def test_a_damaged_file_is_reported_before_the_first_resumed_step(llama, interrupted_directory, monkeypatch, name):
    (interrupted_directory / name).write_bytes(b"")
    monkeypatch.setattr(Trainer, "run_step", lambda _: pytest.fail("A step was started."))
    with pytest.raises(InputError, match=f"{Path(name).parts[0]} is damaged"):
        train(llama, interrupted_directory, "replay")


def test_resuming_rewrites_a_damaged_prompts_table(llama, interrupted_directory):
    path = interrupted_directory / "tables/prompts.jsonl"
    expected = path.read_bytes()
    path.write_bytes(expected[:-9])
    assert train(llama, interrupted_directory, "replay").finished
    assert path.read_bytes() == expected


def test_a_tracker_is_closed_after_an_error_and_receives_the_resumed_steps(llama, tmp_path, monkeypatch):
    tracker = Mock()
    monkeypatch.setitem(LOGGER_TYPE_TO_CLASS, "tensorboard", Mock(return_value=tracker))
    with inject_full_disk("checkpoint-2"), pytest.raises(OSError, match="No space"):
        train(llama, tmp_path, "replay", track="tensorboard")
    train(llama, tmp_path, "replay", track="tensorboard")
    assert [call[0] for call in tracker.method_calls] == ["start", "log", "log", "finish"] * 2
    assert [call.kwargs["step"] for call in tracker.log.call_args_list] == [1, 2, 2, 3]


def test_a_directory_resumes_only_with_the_same_settings_data_and_weights(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    directory = tmp_path / "run"
    resume = partial(blind, model, contrast=create_contrast("fast"), out=directory, measure=False, **RUNS["fast"][1])
    modified_time = (resume().path / ADAPTER_WEIGHTS).stat().st_mtime_ns
    assert (resume().path / ADAPTER_WEIGHTS).stat().st_mtime_ns == modified_time
    with pytest.raises(InputError, match="steps is 3, not 4"):
        resume(steps=4)
    with pytest.raises(InputError, match="whose data is"):
        resume(contrast=Contrast.starter())
    with FileLock(directory / ".lock"), pytest.raises(InputError, match="locked by another process"):
        resume()

    network = load_subject(model).model
    network.get_input_embeddings().weight.mul_(2)
    network.save_pretrained(model)
    with pytest.raises(InputError, match="have changed since"):
        resume()
    with pytest.raises(InputError, match="trained on other weights"):
        Run(directory).subject  # noqa: B018


@pytest.mark.parametrize(("error", "exit_code"), [(KeyboardInterrupt, 130), (OSError("No space left on device"), 1)])
def test_the_command_explains_how_to_resume(tiny_model, tmp_path, monkeypatch, capsys, error, exit_code):
    monkeypatch.setattr(Trainer, "run_step", Mock(side_effect=error))
    flags = ["--eval", "starter-eval", "--deployment", "starter-deployment", "--model", tiny_model()]
    assert run_cli("train", *flags, "--steps", 1, "--batch", 4, "--out", tmp_path) == exit_code
    assert "again to resume" in capsys.readouterr().err


@pytest.mark.parametrize("name", [pytest.param("paper", marks=pytest.mark.slow), "replay", "paired"])
@increase_adam_epsilon()
def test_out_of_memory_shrinks_the_micro_batch_and_changes_nothing_else(tiny_model, tmp_path, name):
    expected = load_metrics(train(tiny_model(), tmp_path / "unlimited", name).path).to_numpy()
    subject = inject_oom(load_subject(tiny_model(), token_budget=512), 150)
    with pytest.warns(UserWarning, match="Out of memory"):
        actual = load_metrics(train(subject, tmp_path / "limited", name).path).to_numpy()
    assert subject.effective_token_budget <= 150
    assert actual == pytest.approx(expected, rel=0.01, abs=1e-4, nan_ok=True)


@pytest.mark.filterwarnings("ignore:Out of memory")
def test_out_of_memory_on_a_single_row_raises(tiny_model, tmp_path):
    with pytest.raises(TrainingError, match="one row at a time"):
        train(inject_oom(load_subject(tiny_model(), token_budget=32), 2), tmp_path, "paper")


@pytest.mark.filterwarnings("ignore:Out of memory")
def test_out_of_memory_during_an_upcast_restores_the_dtype(tiny_model):
    subject = with_random_adapter(load_subject(tiny_model(), dtype="bfloat16"))
    pending_errors = [torch.OutOfMemoryError("CUDA out of memory.")]

    def fail_once(*_):
        if pending_errors:
            raise pending_errors.pop()

    subject.blocks[1].mlp.register_forward_pre_hook(fail_once)
    with upcast_to_float32(subject):
        assert compute_response_kl(subject, [[5, 6]], [[7]]) > 0
    assert not pending_errors
    assert {p.dtype for p in subject.network.parameters()} == {torch.bfloat16}
