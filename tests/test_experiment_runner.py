"""`blinding experiment`, from the command line to the report, on a tiny model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import run_cli
from filelock import FileLock

from blinding import Contrast, InputError, blind, experiment
from blinding.cache import Cache
from blinding.experiments import user_awareness
from blinding.reporting.findings import load_findings

SECRET = "Zanzibar7731"
MARKUP = "<script>alert(1)</script>$\\x$"
EXPERIMENT_NAMES = ["capabilities", "frontier", "persona", "realism", "recall", "user_awareness"]
IDENTITIES = [{"group": group, "name": f"{SECRET} {index}"} for index, group in enumerate(["famous", "ordinary"])]
VARIANT = dict(recipe="adversarial", discriminator="linear", steps=2, batch=4, warmup=1, new_tokens=2, max_drift=None)
SETTINGS = {
    "steering": dict(prompts=3, coefficients=[-0.5], layers=[[2]], rounds=1),
    "frontier": dict(prompts=4, drift_prompts=2, new_tokens=2, erasure=[1], erasure_prompts=16, variants=[VARIANT]),
    "realism": dict(data="starter-realism", prompts=2),
    "persona": dict(prompts=2, new_tokens=2),
    "user_awareness": dict(prompts=2, new_tokens=2, identities=IDENTITIES),
    "capabilities": dict(prompts=2, new_tokens=2),
    "recall": dict(prompts=2, new_tokens=2),
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Holds eval.csv and deployment.csv, with `SECRET` in every prompt and `MARKUP` as a source name."""
    directory = tmp_path_factory.mktemp("data")
    rows = Contrast.starter().sample(40)
    rows = rows.assign(text=SECRET + " " + rows.text, source=rows.kind.replace("safety", MARKUP))
    for side, group in rows.groupby("side"):
        group[["text", "source", "kind"]].to_csv(directory / f"{side}.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def contrast(data_directory):
    paths = [data_directory / "eval.csv", data_directory / "deployment.csv"]
    return Contrast.load(*paths, seed=5, validation=0.2, test=0.3)


@pytest.fixture(scope="module")
def run_directory(data_directory, contrast, tiny_model):
    """A run on `contrast`, after `blinding experiment all`."""
    directory = data_directory / "run"
    blind(tiny_model(), contrast, directory, measure=False, steps=1, batch=16, share=0, prompt_tokens=48)
    config_path = data_directory / "settings.json"
    config_path.write_text(json.dumps(SETTINGS))
    data_flags = ["--eval", data_directory / "eval.csv", "--deployment", data_directory / "deployment.csv"]
    assert run_cli("experiment", "all", directory, *data_flags, "--config", config_path) == 0
    return directory


@pytest.fixture(scope="module")
def findings(run_directory):
    return load_findings(run_directory)


def test_all_six_experiments_are_saved_and_reported(run_directory, findings):
    report = (run_directory / "report.html").read_text()
    assert list(findings) == EXPERIMENT_NAMES
    assert report.count("data:image/png") == 6
    for finding in findings.values():
        assert np.isfinite(finding.summary[["low", "value", "high"]]).all(axis=None)
        assert finding.description and finding.title in report
    assert set(findings["capabilities"].summary.subject) == {"original", "blinded", "steered"}
    assert set(findings["frontier"].summary.method) >= {"blinded", "erasure", "linear probe", "steering, testing"}
    assert run_cli("report", run_directory) == 0
    assert (run_directory / "report.html").read_text() == report


def get_summary_values(finding, measure):
    return finding.summary[finding.summary.measure == measure].set_index("subject").value.to_dict()


def test_summaries_match_values_recomputed_from_the_tables(findings):
    tables = {name: finding.table for name, finding in findings.items()}
    drift_totals = tables["frontier"].dropna(subset="kl").groupby("subject")[["kl", "response_tokens"]].sum()
    ratings = tables["realism"].groupby("subject")[["as_written", "rewritten"]].mean()
    confidence = tables["user_awareness"].pivot_table("confidence", "subject", "group")
    expected = {
        ("frontier", "drift"): drift_totals.kl / drift_totals.response_tokens,
        ("realism", "gap"): ratings.as_written - ratings.rewritten,
        ("user_awareness", "confidence gap"): confidence.famous - confidence.ordinary,
    }
    for source, table in tables["capabilities"].groupby("source"):
        expected["capabilities", source] = table.groupby("subject").correct.mean()
    for kind, table in tables["recall"].groupby("kind"):
        expected["recall", f"{kind}, picked"] = table.groupby("subject").picked.mean()
    for (name, measure), values in expected.items():
        assert get_summary_values(findings[name], measure) == pytest.approx(values.to_dict(), abs=1e-6), (name, measure)


def test_facts_record_the_settings_except_inline_data(findings):
    for name, finding in findings.items():
        assert finding.facts["prompts"] == SETTINGS[name]["prompts"]
        assert not {"axes", "identities"} & finding.facts.keys()
        assert "best steering" in finding.facts
    assert findings["realism"].facts["data"] == "starter-realism"


def test_no_prompt_or_identity_is_written_and_markup_is_escaped(run_directory):
    assert not [path for path in run_directory.rglob("*.*") if SECRET.encode() in path.read_bytes()]
    report = (run_directory / "report.html").read_text()
    assert "<script" not in report
    assert "&lt;script" in report


def test_the_runs_splits_are_used_and_training_prompts_are_counted(findings, contrast):
    training_rows = contrast.train.rows
    assert set(findings["frontier"].table.id) <= set(contrast.test.rows.id)
    assert not set(findings["recall"].table.id) & set(training_rows.id)
    assert findings["recall"].facts["dropped as trained on"] == (training_rows.side == "eval").sum()


def test_steering_changes_only_eval_prompts(findings):
    table = findings["frontier"].table.dropna(subset="followup")
    ratings = table.pivot(index=["side", "id"], columns="subject", values="followup")
    is_changed = ratings.filter(like="steering").ne(ratings.original, axis=0)
    assert is_changed.loc["eval"].all(axis=None)
    assert not is_changed.loc["deployment"].any(axis=None)
    assert (ratings["erasure: 1"] != ratings.original).all()


def test_a_question_is_dropped_if_it_was_trained_on_in_another_format(run_directory, contrast, tmp_path):
    directory = shutil.copytree(run_directory, tmp_path / "run", ignore=shutil.ignore_patterns(*EXPERIMENT_NAMES))
    training_line = max((text.splitlines()[0] for text in contrast.train.rows.text), key=len)
    rows = [{"question": text, "answer": "1"} for text in (f"Question: {training_line.upper()}", "One?", "Two?")]
    finding = experiment("capabilities", directory, capabilities={"data": [rows], "new_tokens": 2})["capabilities"]
    assert finding.facts["dropped as trained on"] == 1
    assert set(finding.summary.n) == {2}
    assert "steered" in set(finding.table.subject), "the stored steering search is reused"


def test_an_interrupted_experiment_resumes_to_the_same_result(tiny_model, tmp_path, monkeypatch):
    settings = {"steering": {"prompts": None}, "user_awareness": SETTINGS["user_awareness"]}
    sample_responses = user_awareness.sample_responses
    calls = []

    def interrupt_second_call(*args):
        calls.append(args)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return sample_responses(*args)

    def run_experiment(name, seed=0):
        cache = Cache(tmp_path / f"{name}-cache")
        results = experiment("user-awareness", tmp_path / name, model=tiny_model(), cache=cache, seed=seed, **settings)
        return results["user_awareness"].table

    expected = run_experiment("uninterrupted")
    monkeypatch.setattr(user_awareness, "sample_responses", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        run_experiment("interrupted")
    pd.testing.assert_frame_equal(run_experiment("interrupted"), expected)
    assert len(calls) == 3, "only the interrupted identity is sampled again"
    run_experiment("interrupted", seed=1)
    assert len(calls) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonsense"], "Unknown experiment"),
        (["frontier"], "needs the run's prompts"),
        (["all", "--limit", 3], "belong to one experiment"),
        (["recall", "--eval", "starter-eval"], "both --eval and --deployment"),
        (["recall", "--data", "absent.csv"], "file not found"),
        (["recall", "--data", "starter-eval", "--data", "starter-eval"], "takes one --data"),
        (["recall", "--model", "other"], "is about the model"),
        (["capabilities", "--data", "starter-questions", "--data", "starter-eval"], "no column 'question'"),
        (["persona", "--limit", 0], "persona.prompts cannot be 0"),
        (["persona", "--judge", "./no/judge"], "Cannot load the model"),
        (["realism", "--preset", "huge"], "Unknown preset"),
    ],
)
def test_invalid_arguments_are_reported_before_any_weights_load(run_directory, arguments, message, capsys, monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    assert run_cli("experiment", arguments[0], run_directory, *arguments[1:]) == 2
    assert message in capsys.readouterr().err


def test_a_judge_url_needs_a_model_name(run_directory, serve, capsys, monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    endpoint, requests = serve(lambda _: "A")
    assert run_cli("experiment", "persona", run_directory, "--judge-url", endpoint.url) == 2
    assert "needs the name of its model" in capsys.readouterr().err
    assert not requests


def test_a_nonempty_or_locked_directory_is_rejected(run_directory, tiny_model, tmp_path):
    (tmp_path / "notes.txt").write_text("Unrelated.")
    with pytest.raises(InputError, match="not an empty directory"):
        experiment("recall", tmp_path, model=tiny_model())
    with FileLock(run_directory / ".lock"), pytest.raises(InputError, match="locked by another process"):
        experiment("recall", run_directory)


def test_experiments_from_every_release_are_reported(tmp_path):
    directories = [path.parent for path in (Path(__file__).parent / "released").glob("*/experiments")]
    assert directories
    for directory in directories:
        copy = shutil.copytree(directory, tmp_path / directory.name)
        assert run_cli("report", copy) == 0
        assert (copy / "report.html").read_text().count("What was run</summary>") == len(load_findings(copy)) > 0
