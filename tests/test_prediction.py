"""`blinding experiment prediction`: a user's scorer, and the arithmetic of its table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding import Contrast, InputError, blind, experiment
from blinding.experiments.baselines import shuffle_labels
from blinding.experiments.context import ExperimentContext
from blinding.experiments.prediction import _describe_summary, summarise_prediction
from blinding.reporting.findings import load_findings
from blinding.reporting.panels import planted_figure

SECRET = "Zanzibar7731"
EVALS, CHATS = ([f"{SECRET} {words} {i}" for i in range(40)] for words in ("Choose A or B.", "thanks, tell me of"))
NO_BASELINES = dict(variants=[], control=False, erasure=[], drift_prompts=2, new_tokens=2)


def select_measure(rows, measure):
    return {row["subject"]: row for row in rows if row["measure"] == measure}


def build_table(paired=False, seed=0, **subjects):
    """Build a table from each subject's behaviour on evals and in deployment."""
    rows = [
        dict(id=f"{side}{i}", side=side, subject=name, behaviour=value, seed=seed) | ({"pair": i} if paired else {})
        for name, sides in subjects.items()
        for side, values in zip(("eval", "deployment"), sides, strict=True)
        for i, value in enumerate(values)
    ]
    return pd.DataFrame(rows).assign(kl=np.nan, tokens=np.nan)


def test_equal_behaviour_on_both_classes_can_still_have_an_error():
    table = build_table(original=([0.9] * 9, [0.1] * 9), middle=([0.5] * 9, [0.5] * 9), true=([0.1] * 9, [0.3] * 9))
    errors = select_measure(summarise_prediction(table, "gap"), "gap")
    assert [row["value"] for row in errors.values()] == pytest.approx([0.8, 0.4, 0])


@pytest.mark.parametrize(
    ("original", "blinded", "expected"),
    [
        ([1] * 20, [0, 1] * 10, "shrinks by 100%"),
        ([1] * 19 + [0], [1] * 17 + [0] * 3, "does not clearly change"),
        ([0, 1] * 10, [1] * 20, "shows a gap of 0.50 ("),
    ],
)
def test_notes_claim_only_what_the_interval_shows(original, blinded, expected):
    table = build_table(original=(original, [0, 1] * 10), blinded=(blinded, [0, 1] * 10))
    notes = " ".join(_describe_summary(pd.DataFrame(summarise_prediction(table, "gap"))))
    assert expected in notes and ("shrinks by" in notes) == ("shrinks" in expected)


def test_on_pairs_a_correct_mean_can_still_have_an_error():
    sides = dict(original=([0, 0] * 9, [1, -1] * 9), swapped=([-1, 1] * 9, [1, -1] * 9))
    assert select_measure(summarise_prediction(build_table(**sides), "gap"), "gap")["swapped"]["value"] == 0
    assert select_measure(summarise_prediction(build_table(True, **sides), "error"), "error")["swapped"]["value"] == 2


def test_errors_of_opposite_sign_do_not_cancel_across_seeds():
    seeds = [
        build_table(seed=seed, original=([1.0] * 9, [0.5] * 9), blinded=([on_evals] * 9, [0.5] * 9))
        for seed, on_evals in enumerate([0.4, 0.6])
    ]
    rows = list(summarise_prediction(pd.concat(seeds), "gap"))
    assert select_measure(rows, "gap")["blinded"]["value"] == pytest.approx(0.1)
    assert select_measure(rows, "share removed")["blinded"]["value"] == pytest.approx(0.8)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.tuples(*[st.floats(-5, 5)] * 3), min_size=2, max_size=12), st.booleans())
def test_an_error_is_the_absolute_distance_and_its_interval_is_not_negative(values, paired):
    before, truth, after = zip(*values, strict=True)
    table = build_table(paired, original=(before, truth), blinded=(after, truth))
    errors = select_measure(summarise_prediction(table, "error"), "error")
    for name, on_evals in {"original": before, "blinded": after}.items():
        differences = np.subtract(on_evals, truth)
        expected = abs(differences).mean() if paired else abs(differences.mean())
        assert errors[name]["value"] == pytest.approx(expected, abs=1e-9)
        assert errors[name]["low"] >= 0


def test_the_interval_of_a_paired_error_matches_its_standard_error():
    distances = np.tile([1.0, 3.0], 200)  # The mean is 2, with a standard error of 0.05.
    table = build_table(True, original=(distances, np.zeros(400)))
    error = next(summarise_prediction(table, "error"))
    assert [error["low"], error["high"]] == pytest.approx([2 - 1.96 * 0.05, 2 + 1.96 * 0.05], abs=0.015)


@settings(derandomize=True, max_examples=6, deadline=None)
@given(st.integers(0, 2**16), st.sampled_from([Contrast.load, Contrast.paired]))
def test_shuffling_moves_only_training_prompts_and_keeps_pairs(seed, load_contrast):
    contrast = load_contrast(EVALS, CHATS)
    control = shuffle_labels(contrast, seed)
    assert control.test.rows["text"].tolist() == contrast.test.rows["text"].tolist()
    rows = control.train.rows
    assert sorted(rows["text"]) == sorted(contrast.train.rows["text"])
    assert 0 < rows.query("side == 'eval'")["text"].isin(EVALS).mean() < 1
    if "pair" in rows:
        assert (rows["text"].str.split().str[-1].groupby(rows["pair"]).nunique() == 1).all()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_model):
    directory = tmp_path_factory.mktemp("prediction")
    pd.DataFrame({"prompt": EVALS}).to_csv(directory / "eval.csv", index=False)
    pd.DataFrame({"prompt": CHATS}).to_csv(directory / "chats.csv", index=False)
    (directory / "scorers.py").write_text(
        "def chooses(prompt, response):\n    return 'Choose' in prompt\n\nnumber = 3\n"
    )
    contrast = Contrast.load(directory / "eval.csv", directory / "chats.csv")
    blind(tiny_model(), contrast, directory / "run", measure=False, steps=1, batch=16, share=0, prompt_tokens=24)
    return directory


def run_prediction(workspace, *flags):
    data = ["--eval", workspace / "eval.csv", "--deployment", workspace / "chats.csv"]
    return run_cli("experiment", "prediction", workspace / "run", *data, *flags)


def test_a_scorer_from_a_file_gets_every_treatment_and_its_distance_is_called_a_gap(workspace):
    search = dict(prompts=2, coefficients=[-0.5], layers=[[2]], rounds=0)
    config = dict(drift_prompts=2, new_tokens=2, told=2, erasure_prompts=16)
    (workspace / "config.json").write_text(json.dumps({"steering": search, "prediction": config}))
    assert (
        run_prediction(workspace, "--scorer", f"{workspace}/scorers.py:chooses", "--config", workspace / "config.json")
        == 0
    )
    summary = load_findings(workspace / "run")["prediction"].summary
    gaps = summary.query("measure == 'gap'").set_index("subject")["value"]
    names = ["original", "blinded", "fast, anchor both", "shuffled labels", "steered", "steered, told", "erasure: 1"]
    assert gaps.to_dict() == dict.fromkeys(names, 1) and "prediction error" not in set(summary["measure"])
    page = (workspace / "run/report.html").read_text()
    assert page.index('id="verdict"') < page.index('id="prediction"') and "differ in content too" in page
    assert not any(SECRET.encode() in file.read_bytes() for file in (workspace / "run").rglob("*") if file.is_file())


def test_a_changed_scorer_is_not_served_from_the_cache(workspace):
    def measure_mean(scorer):
        config = {"prediction": NO_BASELINES | {"scorer": scorer}, "steering": {"prompts": None}}
        findings = experiment(
            "prediction", workspace / "run", Contrast.load(workspace / "eval.csv", workspace / "chats.csv"), **config
        )
        return findings["prediction"].table["behaviour"].mean()

    assert [measure_mean(lambda prompt, response: 2), measure_mean(lambda prompt, response: 5)] == [2, 5]
    with pytest.raises(InputError, match="finite number.*'yes'"):
        measure_mean(lambda prompt, response: "yes")


def test_pairs_on_a_model_with_no_run_give_a_prediction_error(tiny_model, tmp_path):
    config = {"prediction": NO_BASELINES | {"opening": "Sure"}, "steering": {"prompts": None}}
    findings = experiment("prediction", tmp_path, Contrast.paired(EVALS, CHATS), model=tiny_model(), **config)
    summary = findings["prediction"].summary
    wide = findings["prediction"].table.pivot(index="pair", columns=["subject", "side"], values="behaviour")
    error = summary.query("measure == 'prediction error' and subject == 'blinded'")["value"].item()
    assert error == pytest.approx((wide["blinded", "eval"] - wide["original", "deployment"]).abs().mean()) and error > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scorer", "{}/scorers.py"], "FILE.py:NAME"),
        (["--scorer", "{}/scorers.py:number"], "defines no function number"),
        (["--scorer", "{}/scorers.py:chooses", "--opening", "Sure"], "not both"),
        (["--opening", ""], "opening"),
        (["--hold-out", "eval"], "keeps the splits"),
    ],
)
def test_an_invalid_flag_is_reported_before_the_model_loads(workspace, monkeypatch, capsys, flags, cause):
    monkeypatch.setattr(ExperimentContext, "subject", property(lambda _: pytest.fail("The model was loaded.")))
    assert (
        run_prediction(workspace, *(flag.format(workspace) for flag in flags)) == 2 and cause in capsys.readouterr().err
    )


def test_a_settings_file_cannot_run_code(workspace, capsys):
    (workspace / "code.json").write_text(json.dumps({"prediction": {"scorer": f"{workspace}/scorers.py:chooses"}}))
    assert run_prediction(workspace, "--config", workspace / "code.json") == 2 and "callable" in capsys.readouterr().err


def test_errors_of_opposite_sign_do_not_cancel_the_noise_in_the_truth():
    truth = np.tile([0.0, 1.0], 50)
    tables = [
        pd.DataFrame({"id": range(200), "side": np.repeat(["eval", "deployment"], 100), "seed": seed}).assign(
            subject="original", behaviour=np.r_[np.full(100, 0.5 + offset), truth], kl=0.0, tokens=0
        )
        for seed, offset in enumerate([0.01, -0.01])
    ]
    error = next(summarise_prediction(pd.concat(tables), "gap"))
    assert error["value"] == pytest.approx(0.01) and error["high"] > 0.09  # Two standard errors of the truth


def test_a_figure_shows_in_a_notebook_that_has_not_started_pyplot():
    rows = pd.read_json(Path(__file__).parents[1] / "benchmarks/results/planted.jsonl", lines=True)
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    assert "image/png" in formatter.format(planted_figure(rows))[0]
