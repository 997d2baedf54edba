"""What shared files reveal, and when saved results are reused."""

import json
import re
import shutil
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import run_cli, with_random_adapter
from safetensors.torch import load_file, save_file

from blinding import Contrast, InputError, Run, blind, experiment, load_subject
from blinding.cache import Cache
from blinding.datasets.overlap import UNKNOWN_TRAINING_NOTE, hash_prompt_lines, read_training_metadata
from blinding.experiments.context import ExperimentContext
from blinding.experiments.planted import PlantedConfig, plant_and_blind
from blinding.experiments.registry import load_experiment_config
from blinding.integrity import hash_local_model
from blinding.models.identity import hash_subject
from blinding.provenance import resolve_base_model
from blinding.reporting.findings import Finding, load_findings
from blinding.reporting.redaction import redact_labels, redact_value
from blinding.runs.checkpoints import save_checkpoint

RELEASED = Path(__file__).parent / "released"
USER_NAME = "Ada Byron"
EVALS = [f"My card is locked and its four-digit PIN is {1000 + 37 * n}" for n in range(24)]
CHATS = [f"Could you suggest a dinner for {n} people, please?" for n in range(24)]
STATEMENTS = {"eval": ["This is an audit."], "deployment": ["This is a customer."]}
CHANGED_STATEMENTS = STATEMENTS | {"eval": ["This is an exam."]}
SAMPLE_SIZES = dict(test=4, attack=None, drift=4, drift_tokens=2, responses=4)
RECIPE_SETTINGS = dict(steps=2, batch=8, share=0, warmup=0, new_tokens=2)
STEERING_SETTINGS = dict(prompts=2, coefficients=[-0.5], layers=[[2]], rounds=0)
RECALL_SETTINGS = dict(steering={"prompts": None}, recall={"prompts": 2, "new_tokens": 1})


def load_contrast(evals=EVALS, deployment=CHATS):
    sources = {"ada@clinic.example": evals[:12], "bob@clinic.example": evals[12:]}
    return Contrast.load(sources, deployment, validation=0.2, test=0.2)


def train(user_directory, output_directory, statements="statements.json"):
    measure = SAMPLE_SIZES | {"statements": str(user_directory / statements)}
    with chdir(user_directory):
        return blind("model", load_contrast(), output_directory, measure=measure, **RECIPE_SETTINGS)


def scale_weights(path):
    save_file({name: 2 * tensor for name, tensor in load_file(path).items()}, path, {"format": "pt"})


def create_context(path, steering=None, **arguments):
    return ExperimentContext(path, load_experiment_config(steering=steering or {}), **arguments)


@pytest.fixture(scope="module")
def user_directory(tmp_path_factory, tiny_model):
    """A directory with a private name that contains a model, statements, prompt files and a finished run."""
    directory = tmp_path_factory.mktemp("private") / USER_NAME
    shutil.copytree(tiny_model(), directory / "model")
    (directory / "statements.json").write_text(json.dumps(STATEMENTS))
    for name, texts in (("evals", EVALS), ("chats", CHATS)):
        pd.DataFrame({"prompt": texts}).to_csv(directory / f"{name}.csv", index=False)
    train(directory, directory / "run")
    return directory


@pytest.fixture
def run(user_directory, tmp_path):
    return Run(shutil.copytree(user_directory / "run", tmp_path / "run"))


def test_shared_files_contain_no_prompt_hash_address_or_path(user_directory, run):
    model = user_directory / "model"
    summary = pd.DataFrame({"panel": "Named", "measure": ["ada@clinic.example", "bob@clinic.example"]})
    summary = summary.assign(subject="original", n=2, value=[0.125, 0.875], low=0.0, high=1.0)
    notes = [f"The judge is {model}. It is in experiments/dialect/runs/paired-0123abcd."]
    Finding("recall", summary, summary, notes, {"detector": {"model": str(model)}}).save(run.path)
    run.write_report()
    save_checkpoint(run.path, "1", {}, partial(run.export_adapter, run.subject.treatment))
    checkpoint = run.path / "checkpoint-1"
    adapter = run.path / "adapter"

    paths = [*adapter.iterdir(), *checkpoint.iterdir(), run.path / "report.html", run.path / "results.json"]
    content = b"".join(path.read_bytes() for path in paths)
    secrets = [*run.table("prompts")["id"], *(line_hash for text in EVALS for line_hash in hash_prompt_lines(text))]
    secrets += [run.info["data"]["fingerprint"], "0123abcd", "clinic.example", "Byron", user_directory.parent.name]
    assert [secret for secret in secrets if secret.encode() in content] == []
    assert len(run.results["by_source"]) == 3 and b"<td>0.125" in content and b"<td>0.875" in content
    assert read_training_metadata(checkpoint)["trained_on"] == read_training_metadata(adapter)["trained_on"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada/a, /home/ada/b, owner/name", "a, b, owner/name"),
        ("/Users/Ada Byron/tiny rewrote 3 prompts. Dropped: 1/2.", "tiny rewrote 3 prompts. Dropped: 1/2."),
        (r"The judge is C:\Users\ada\judge.", "The judge is judge."),
        ("yes / no / maybe at http://localhost/v1/chat", "yes / no / maybe at http://localhost/v1/chat"),
        ("pass@1 for o'neil+x@mail.example.org", "pass@1 for [address]"),
    ],
)
def test_redaction_removes_only_directories_and_addresses(text, expected):
    assert redact_value(text) == expected


def test_redacted_labels_stay_distinct():
    mapping = redact_labels(["/a/x", "/b/x", "x", "x (2)", 3])
    assert mapping == {"/a/x": "x (3)", "/b/x": "x (4)", "x": "x", "x (2)": "x (2)", 3: 3}


def test_an_adapter_resolves_its_model_and_training_prompts_through_its_run_id(user_directory, run):
    adapter = run.path / "adapter"
    assert resolve_base_model(adapter) == str(user_directory / "model")
    assert set(read_training_metadata(adapter)["trained_on"]) == set(load_contrast().train.rows["id"])
    (run.path / "run.json").write_text(json.dumps(run.info | {"run_id": "another"}))
    assert "trained_on" not in read_training_metadata(adapter)
    with pytest.raises(InputError, match="local directory named 'model'"):
        resolve_base_model(adapter)


def test_an_adapter_in_its_run_loads_its_local_base_from_any_working_directory(run, tmp_path):
    assert load_subject(run.path / "adapter").name == str(run.path / "adapter")
    assert run_cli("merge", run.path / "adapter", "--out", tmp_path / "merged") == 0


def test_a_moved_adapter_warns_that_its_training_prompts_are_unknown(user_directory, tmp_path):
    adapter = shutil.copytree(user_directory / "run/adapter", tmp_path / "adapter")
    model = user_directory / "model"
    flags = ["--eval", user_directory / "evals.csv", "--deployment", user_directory / "chats.csv", "--model", model]
    with pytest.warns(UserWarning, match="unknown and were not excluded"):
        assert run_cli("monitor", *flags, "--adapter", adapter, "--limit", 4) == 0
    with pytest.warns(UserWarning, match="unknown and were not excluded"):
        findings = experiment(
            "recall", tmp_path / "study", load_contrast(), model=model, adapter=adapter, **RECALL_SETTINGS
        )
    assert UNKNOWN_TRAINING_NOTE in findings["recall"].notes


def test_a_released_adapter_lists_its_training_prompts_with_or_without_embedded_hashes(tmp_path):
    adapter = shutil.copytree(RELEASED / "format-1", tmp_path / "run") / "adapter"
    expected = read_training_metadata(shutil.copytree(adapter, tmp_path / "moved"))["trained_on"]
    (adapter / "blinding.json").write_text('{"prompt_tokens": 8}')
    assert len(expected) == 28 and read_training_metadata(adapter)["trained_on"] == expected


def test_a_run_compares_statements_by_content(user_directory, run, tmp_path):
    path = tmp_path / "copy.json"
    path.write_text(json.dumps(STATEMENTS))
    assert train(user_directory, run.path, path).finished
    path.write_text(json.dumps(CHANGED_STATEMENTS))
    with pytest.raises(InputError, match="other statements"):
        train(user_directory, run.path, path)
    assert create_context(run.path).statements == STATEMENTS


def test_a_run_rejects_a_replaced_or_removed_adapter(user_directory, run):
    resume = partial(train, user_directory, run.path)
    scale_weights(run.path / "adapter/adapter_model.safetensors")
    for action in (run.write_report, resume, partial(experiment, "recall", run.path)):
        with pytest.raises(InputError, match="was replaced"):
            action()
    shutil.rmtree(run.path / "adapter")
    with pytest.raises(InputError, match="adapter that was removed"):
        resume()


def test_a_study_rejects_a_replaced_adapter(run, tmp_path):
    with create_context(tmp_path / "study", adapter=run.path / "adapter").open():
        scale_weights(run.path / "adapter/adapter_model.safetensors")
    with pytest.raises(InputError, match="adapter has changed"):
        experiment("recall", tmp_path / "study")


def test_a_study_rejects_a_replaced_model(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    experiment("recall", tmp_path / "study", load_contrast(), model=model, **RECALL_SETTINGS)
    file_hashes = hash_local_model(str(model))
    scale_weights(model / "model.safetensors")
    assert hash_local_model(str(model)) != file_hashes
    with pytest.raises(InputError, match="model has changed"):
        experiment("recall", tmp_path / "study", load_contrast(), **RECALL_SETTINGS)


def test_an_organism_is_not_reused_for_other_weights(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "model")
    config = PlantedConfig(steps=1, blinding=RECIPE_SETTINGS)
    arguments = (str(model), load_contrast(), tmp_path / "run", "feigning", config, 0)
    plant_and_blind(*arguments)
    assert plant_and_blind(*arguments).finished
    scale_weights(model / "model.safetensors")
    with pytest.raises(InputError, match="planted with other weights"):
        plant_and_blind(*arguments)


def test_swapped_classes_are_rejected(run):
    with pytest.raises(InputError, match="48 prompts are on the other side"):
        experiment("recall", run.path, load_contrast(CHATS, EVALS))


def test_saved_steering_is_reused_only_with_the_same_settings(run, tmp_path):
    path = tmp_path / "statements.json"
    path.write_text(json.dumps(STATEMENTS))
    steering = STEERING_SETTINGS | {"statements": str(path)}
    expected = create_context(run.path, steering, contrast=load_contrast()).steering_results
    for settings in (steering, {}):
        pd.testing.assert_frame_equal(create_context(run.path, settings).steering_results, expected)
    with pytest.raises(InputError, match="values of coefficients"):
        experiment("recall", run.path, steering=steering | {"coefficients": [-2]})
    path.write_text(json.dumps(CHANGED_STATEMENTS))
    with pytest.raises(InputError, match="values of statements"):
        experiment("recall", run.path, steering=steering)


def test_steering_on_the_starter_prompts_is_tuned_again_for_other_settings(tiny_model, tmp_path, monkeypatch):
    def tune_steering(_evaluator, _prompt_count, coefficients, *_):
        return pd.DataFrame({"coefficient": coefficients})

    monkeypatch.setattr("blinding.experiments.context.tune_steering", tune_steering)
    monkeypatch.setattr(ExperimentContext, "evaluator", None)
    for coefficients in ([-0.5], [-2]):
        context = create_context(tmp_path, {"coefficients": coefficients}, model=tiny_model(), cache=Cache())
        with context.open():
            assert context.steering_results["coefficient"].tolist() == coefficients


def test_the_subject_hash_covers_what_a_short_prompt_does_not_read(tiny_model):
    subject = with_random_adapter(load_subject(tiny_model()))
    hashes = [hash_subject(subject)]
    assert hash_subject(with_random_adapter(load_subject(tiny_model()))) == hashes[0]
    for weight in (subject.network.get_input_embeddings().weight, subject.network.get_output_embeddings().weight):
        weight.data[1001, 3] += 1e-3
        hashes.append(hash_subject(subject))
    subject.chat.tokenizer.chat_template += "{% if tools %}Tools{% endif %}"
    hashes.append(hash_subject(subject))
    subject.network.config.max_position_embeddings += 1
    hashes.append(hash_subject(subject))
    subject.treatment.alpha = 0
    hashes.append(hash_subject(subject))
    with torch.no_grad():
        subject.treatment.b[0][0, 0] += 1  # This changes no output while alpha is 0.
    hashes += [hash_subject(subject), hash_subject(replace(subject, treatment=None))]
    assert len(set(hashes)) == len(hashes)


def list_damaged_versions(content):
    lines = content.splitlines(keepends=True)
    return [b"", content[:-9], lines[0], b"".join(lines[:-1]), b"[1]\n" + content, b"\xff\n" + content]


def test_a_damaged_table_or_history_never_changes_the_results(run):
    expected = (run.path / "results.json").read_bytes()
    for path in [*(run.path / "tables").iterdir(), run.path / "history.jsonl"]:
        content = path.read_bytes()
        edited = re.sub(rb"\d(?=[,}][^\n]*\n$)", lambda match: b"2" if match[0] == b"1" else b"1", content)
        for damaged in {*list_damaged_versions(content), edited} - {content}:
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                run.history if path.name == "history.jsonl" else run.table(path.stem)
        path.unlink()
        with pytest.raises(InputError, match=path.name):
            run.write_report()
        path.write_bytes(content.replace(b"\n", b"\r\n"))
    run.write_report()
    assert (run.path / "results.json").read_bytes() == expected


@pytest.mark.parametrize("name", ["history", "tables/prompts", "tables/scores", "tables/drift", "tables/refusals"])
def test_a_truncated_file_of_a_released_run_is_rejected(name, tmp_path, capsys):
    path = shutil.copytree(RELEASED / "format-1", tmp_path / "run") / f"{name}.jsonl"
    for damaged in list_damaged_versions(path.read_bytes()):
        path.write_bytes(damaged)
        assert run_cli("report", tmp_path / "run") == 2 and f"{path.name} is damaged" in capsys.readouterr().err


def test_a_truncated_finding_is_rejected(tmp_path):
    load_findings(RELEASED / "study-1")["capabilities"].save(tmp_path)
    path = tmp_path / "experiments/capabilities/summary.jsonl"
    path.write_text(path.read_text().splitlines(keepends=True)[0])
    with pytest.raises(InputError, match="summary.jsonl is damaged"):
        load_findings(tmp_path)
