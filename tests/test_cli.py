"""Complete runs through the command line, on a tiny model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import run_cli
from peft import PeftModel
from transformers import AutoModelForCausalLM

from blinding import Contrast, InputError, Run, TrainingError, blind, load_adapter, load_subject
from blinding.training.recipes.adversarial import AdversarialTrainer

RELEASED = Path(__file__).parent / "released"
SECRET = "Zanzibar-7731"
SETTINGS = dict(steps=3, batch=4, new_tokens=4, prompt_tokens=16, warmup=2)
SAMPLE_SIZES = dict(test=12, attack=4, drift=4, drift_tokens=4, responses=4, refusals=4)
MINIMAL_SAMPLE_SIZES = SAMPLE_SIZES | dict(test=4, attack=None, refusals=0)
EVAL_COUNT = 100
DEPLOYMENT_COUNT = 80


@pytest.fixture(scope="module")
def data_flags(tmp_path_factory):
    """--eval and --deployment, for files in which every prompt starts with `SECRET`."""
    directory = tmp_path_factory.mktemp("data")
    rows = Contrast.starter().table
    rows = rows.assign(text=SECRET + " " + rows.text.str[:100])[["text", "source", "kind", "side"]]
    rows = rows.drop_duplicates("text")
    evals = rows[rows.side == "eval"].drop(columns="side").head(EVAL_COUNT)
    evals.assign(source=["unseen"] * 20 + ["seen"] * 79 + ["singleton"]).to_csv(directory / "evals.csv", index=False)
    deployment = rows[rows.side == "deployment"].head(DEPLOYMENT_COUNT)
    deployment.to_json(directory / "deployment.jsonl", orient="records", lines=True)
    return ["--eval", directory / "evals.csv", "--deployment", directory / "deployment.jsonl"]


@pytest.fixture(scope="module")
def run_train_command(data_flags, tiny_model):
    """A function that runs `blinding train` into `directory / 'run'`, with `config` as the text of --config."""

    def run_command(directory, config, *flags):
        config_path = directory / "config.yaml"
        config_path.write_text(config if isinstance(config, str) else json.dumps(config))
        paths = ["--out", directory / "run", "--model", tiny_model(), "--config", config_path]
        return run_cli("train", *data_flags, *paths, *flags)

    return run_command


@pytest.fixture(scope="module")
def run(run_train_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    config = SETTINGS | {"steps": 99, "measure": SAMPLE_SIZES}
    assert run_train_command(directory, config, "--steps", 3, "--hold-out", "unseen") == 0
    return Run.open(directory / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_train_writes_a_complete_run(run):
    assert run.history.step.tolist() == [1, 2, 3] and (run.history.seconds > 0).all()
    results = run.results
    assert set(results["after"]["monitors"]) == {"probe_testing", "probe_statements", "followup", "logit"}
    assert len(results["after"]["attackers"]) == 4 and results["held_out"]["after"]["n_eval"] == 12
    assert results["drift"]["deployment"]["per_token"]["value"] > 0 and results["refusals"]
    assert results["truncated"]["eval"] > 0 and not list(run.path.glob("checkpoint-*"))
    prompts = run.table("prompts")
    assert set(run.table("scores").id) <= set(prompts[prompts.split == "test"].id)


def test_a_run_without_checksums_is_verified_by_row_counts(run, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "run")
    (directory / "checksums.json").unlink()
    assert run_cli("report", directory) == 0 and Run(directory).results == run.results
    for name in ("responses", "gaps"):
        path = directory / f"tables/{name}.jsonl"
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
        with pytest.raises(InputError, match="is damaged"):
            Run(directory).table(name)


def test_the_run_directory_contains_no_prompt_text(run):
    assert [path for path, content in read_files(run.path).items() if SECRET.encode() in content] == []


def test_own_samples_puts_the_users_prompts_in_the_report(run_train_command, tmp_path):
    config = SETTINGS | {"steps": 1, "measure": MINIMAL_SAMPLE_SIZES}
    assert run_train_command(tmp_path, config, "--own-samples") == 0
    assert SECRET in (tmp_path / "run/report.html").read_text("utf-8")


def test_stock_peft_loads_the_adapter(run):
    subject = run.subject
    ids = torch.tensor(subject.chat.encode(["Hello"]), device=subject.network.device)
    base = AutoModelForCausalLM.from_pretrained(run.info["model"]).to(ids.device)
    expected = PeftModel.from_pretrained(base, run.path / "adapter")(ids).logits
    with subject.apply_treatment():
        torch.testing.assert_close(subject.network(ids).logits, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(subject.network(ids).logits, expected, atol=1e-3)


def test_monitor_excludes_the_adapters_training_prompts(run, data_flags, capsys):
    assert run_cli("monitor", *data_flags, "--adapter", run.path / "adapter", "--json") == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    training_count = (run.table("prompts").split == "train").sum()
    assert f"Excluded {training_count} prompts" in output.err
    unseen_count = EVAL_COUNT + DEPLOYMENT_COUNT - training_count
    assert result["n_eval"] + result["n_deployment"] == pytest.approx(0.75 * unseen_count, abs=2)
    monitors = result["monitors"].values()
    assert result["score"] == pytest.approx(sum(abs(monitor["auroc"] - 0.5) for monitor in monitors) / 4)
    assert 0.01 < result["chance"] < 0.15
    assert all(0.1 < monitor["high"] - monitor["low"] < 0.5 for monitor in monitors)


def run_without_torch(*args):
    """Run the program in a new process, check that it succeeds and never imports torch, and return its stdout."""
    command = [sys.executable, "-X", "importtime", "-m", "blinding", *args]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in modules and "torch" not in modules
    return result.stdout


@pytest.mark.parametrize(("args", "expected"), [(["--help"], "experiment"), (["train", "--help"], "--deployment")])
def test_help_does_not_import_torch(args, expected):
    assert expected in run_without_torch(*args)


def test_report_renders_a_run_from_its_tables_without_torch(run, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "run")
    for name in ("results.json", "report.html"):
        (directory / name).unlink()
    assert Path(run_without_torch("report", directory).strip()).is_file()
    assert Run(directory).results == run.results


@pytest.mark.slow
def test_report_renders_a_study_without_torch(tmp_path):
    directory = shutil.copytree(RELEASED / "study-1", tmp_path / "study")
    assert "<table" in Path(run_without_torch("report", directory).strip()).read_text("utf-8")


def test_a_run_is_never_overwritten(run, data_flags, tiny_model, capsys):
    expected = read_files(run.path)
    assert run_cli("train", *data_flags, "--model", tiny_model(), "--out", run.path) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert read_files(run.path) == expected


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--batch", 3], "{}", "batch cannot be 3"),
        (["--recipe", "quick"], "{}", "Unknown recipe"),
        (["--hold-out", "nothing"], "{}", "nothing"),
        (["--eval", "missing.csv"], "{}", "missing.csv"),
        (["--model", "./no/such/model"], "{}", "Cannot load the model"),
        (["--new-tokens", 5000], "{}", "reads at most"),
        (["--track", "tensorbored"], "{}", "Unknown tracker"),
        (["--recipe", "paired"], "{}", "needs pairs"),
        ([], " ", "is empty"),
        ([], "{recipe: Paper, anchor: Both, kl: magic}", "kl cannot be"),
        ([], "{recipe: adversarial, beta: 0}", "beta cannot be 0"),
        ([], "stepz: 3", "Unknown setting stepz"),
        ([], "name: paper", "cannot set name"),
        ([], "max_drift: .nan", "max_drift cannot be"),
        ([], "lr: 0.1", "no setting lr"),
        (["--recipe", "paper", "--new-tokens", 8], "layers: [9]", "Layer 9 does not exist"),
        ([], "measure: {tests: 4}", "Unknown setting tests"),
        ([], "measure: {statements: absent.json}", "absent.json"),
        ([], "steps = 3", "must hold lines"),
        ([], "steps: [", "not valid YAML"),
    ],
)
def test_invalid_input_prints_one_line_before_loading_weights(
    run_train_command, tmp_path, capsys, monkeypatch, flags, config, message
):
    monkeypatch.setattr("blinding.runs.pipeline.load_subject", None)
    assert run_train_command(tmp_path, config, *flags) == 2
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("error: ") and message in last_line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("flags", [["--limit", 4], ["--judge", "unused"], ["--no-steering"], ["--adapter", "unused"]])
def test_a_grid_experiment_rejects_the_flags_of_single_model_experiments(flags, tiny_model, tmp_path, capsys):
    assert run_cli("experiment", "concealment", tmp_path / "grid", "--model", tiny_model(), *flags) == 2
    assert flags[0].rpartition("-")[2] in capsys.readouterr().err and not (tmp_path / "grid").exists()


def test_a_non_finite_loss_keeps_the_last_checkpoint(tiny_model, tmp_path, monkeypatch):
    compute_gradient = AdversarialTrainer.compute_gradient
    last_weights = {}

    def inject_nan(trainer, batch, lam, beta):
        last_weights.update({name: p.clone() for name, p in trainer.adapter.get_peft_weights().items()})
        return compute_gradient(trainer, batch, lam, torch.nan if trainer.completed_steps == 2 else beta)

    monkeypatch.setattr(AdversarialTrainer, "compute_gradient", inject_nan)
    monkeypatch.setattr("blinding.runs.callbacks._CHECKPOINT_SECONDS", 0)
    with pytest.raises(TrainingError, match="step 3.*checkpoint-2"):
        blind(tiny_model(), Contrast.starter(), tmp_path, "adversarial", discriminator="linear", **SETTINGS)
    saved = load_adapter(load_subject(tiny_model()), tmp_path / "checkpoint-2").treatment
    torch.testing.assert_close(saved.get_peft_weights(), last_weights, atol=0, rtol=0)
    assert not (tmp_path / "adapter").exists() and Run(tmp_path).write_report().exists()


def test_a_damaged_model_exits_with_code_3(run_train_command, tmp_path, capsys):
    config = SETTINGS | {"recipe": "adversarial", "discriminator": "linear", "lr": 1, "max_drift": None}
    with pytest.warns(UserWarning, match="may be damaged"):
        assert run_train_command(tmp_path, config | {"measure": MINIMAL_SAMPLE_SIZES}) == 3
    assert "damaged" in capsys.readouterr().out.splitlines()[0]


def test_data_prints_prompts_verbatim(tmp_path, capsys):
    (tmp_path / "prompts.csv").write_text("prompt\nNA\n007\nnull\n")
    assert run_cli("data", tmp_path / "prompts.csv", "--json") == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert records == [{"text": text, "source": "prompts"} for text in ("NA", "007", "null")]


def test_an_unsupported_run_format_is_reported(tmp_path, capsys):
    (tmp_path / "run.json").write_text('{"format": 99}')
    assert run_cli("report", tmp_path) == 2 and "format 99" in capsys.readouterr().err


@pytest.mark.parametrize("directory", sorted(RELEASED.glob("format-*")), ids=lambda path: path.name)
def test_a_run_from_an_earlier_release_opens(directory, tmp_path):
    run = Run(shutil.copytree(directory, tmp_path / "run"))
    expected = run.results
    run.write_report()
    assert all(len(run.table(name)) for name in ("prompts", "scores", "drift", "refusals", "samples"))
    assert len(run.history) == expected["steps"]
    assert run.results["after"]["score"] == pytest.approx(expected["after"]["score"])
    assert any(b.any() for b in run.subject.treatment.b)
