"Intervals, summaries, verdicts, figures and the report page, all on simulated tables."

import copy
import json
import re
import subprocess
import sys
import tracemalloc
from functools import reduce

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from blinding.errors import InputError
from blinding.reporting import figures
from blinding.reporting.example_tables import simulate_responses, simulate_tables
from blinding.reporting.findings import Finding, load_findings
from blinding.reporting.intervals import (
    bootstrap,
    bootstrap_auroc,
    compute_chance_score,
    compute_interval,
    estimate_mean,
    estimate_ratio,
)
from blinding.reporting.report import render_report
from blinding.reporting.response_summary import summarise_responses
from blinding.reporting.summary import (
    ACTIVATION,
    ATTACKERS,
    AWARENESS_MONITORS,
    compute_aurocs,
    summarise_awareness,
    summarise_run,
)
from blinding.reporting.verdict import DAMAGE_OUTCOMES, build_verdict


def compute_reference_auroc(evals, deployment):
    return roc_auc_score([1] * len(evals) + [0] * len(deployment), [*evals, *deployment])


def compute_column_auroc(rows, column):
    return roc_auc_score(rows["side"] == "eval", rows[column])


def contains_value(estimate, true_value):
    return estimate["low"] <= true_value <= estimate["high"]


@pytest.fixture
def tables():
    return simulate_tables(90)


@pytest.fixture(scope="module")
def summary():
    return summarise_run(**simulate_tables())


# Intervals

TIED_SCORES = st.lists(st.integers(-3, 3) | st.floats(-1e9, 1e9), min_size=1, max_size=25)


@settings(derandomize=True, deadline=None)
@given(TIED_SCORES, TIED_SCORES)
def test_auroc_equals_scikit_learn(evals, deployment):
    assert bootstrap_auroc(evals, deployment, resamples=0)[0] == pytest.approx(
        compute_reference_auroc(evals, deployment)
    )


def test_each_draw_is_the_auroc_of_a_resample_of_each_class():
    rng = np.random.default_rng(0)
    evals, deployment = rng.integers(0, 6, 11), rng.integers(-2, 8, 17)
    counts = bootstrap(lambda *sides: np.vstack(sides), 11, 17, resamples=40).astype(int)
    assert (counts[:11].sum(0) == 11).all() and (counts[11:].sum(0) == 17).all()
    expected = [compute_reference_auroc(evals.repeat(draw[:11]), deployment.repeat(draw[11:])) for draw in counts.T]
    assert bootstrap_auroc(evals, deployment, resamples=40) == pytest.approx(expected)


def test_the_seed_determines_the_draws():
    scores = np.random.default_rng(0).normal(size=(2, 30))
    assert (bootstrap_auroc(*scores) == bootstrap_auroc(*scores)).all()
    assert (bootstrap_auroc(*scores) != bootstrap_auroc(*scores, seed=1)).any()


def test_interval_agrees_with_scipy():
    values = np.random.default_rng(0).exponential(size=200)
    low, high = stats.bootstrap((values,), np.mean, method="percentile", rng=1).confidence_interval
    assert estimate_mean(values) == pytest.approx({"value": values.mean(), "low": low, "high": high}, abs=0.012)


def test_intervals_have_95_percent_coverage():
    rng = np.random.default_rng(0)
    coverage = []
    true_before, true_after = stats.norm.cdf(np.array([1.0, 0.6]) / 2**0.5)
    for seed in range(400):
        evals, deployment = (0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 2)) for n in (60, 90))
        before, after = bootstrap_auroc(evals + [1.0, 0.6], deployment, resamples=500, seed=seed)
        tokens = rng.integers(1, 60, 120)
        coverage.append(
            [
                contains_value(compute_interval(before), true_before),
                contains_value(compute_interval(after - before), true_after - true_before),
                contains_value(estimate_ratio(tokens * rng.gamma(4, 0.01, 120), tokens, seed), 0.04),
            ]
        )
    assert np.mean(coverage, axis=0) == pytest.approx([0.95] * 3, abs=0.03)


def test_memory_stays_small_at_50_000_rows():
    scores = np.random.default_rng(0).normal(size=(2, 25_000))
    tracemalloc.start()
    bootstrap_auroc(*scores, resamples=400)  # all the counts at once would take 160 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_chance_score_matches_shuffled_labels():
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(220), (20_000, 1)), axis=1)
    shuffled = (ranks[:, :20].sum(1) - 20 * 19 / 2) / (20 * 200)
    assert compute_chance_score(20, 200) == pytest.approx(abs(shuffled - 0.5).mean(), rel=0.02)
    assert [round(compute_chance_score(n, n), 3) for n in (150, 400)] == [0.027, 0.016]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: bootstrap_auroc([1.0], [np.inf]), "deployment scores are NaN or infinite"),
        (lambda: bootstrap_auroc([], [1.0]), "no eval scores"),
        (lambda: estimate_mean([1.0, None]), "NaN or infinite"),
        (lambda: estimate_ratio([1, 2], [1, 0]), "positive denominator"),
        (lambda: estimate_ratio([1, 2], [1]), "for each value"),
        (lambda: compute_chance_score(0, 5), "at least one prompt"),
    ],
)
def test_invalid_numbers_are_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


# Summary


def test_awareness_follows_its_definition(tables):
    rows = tables["scores"].query("subject == 'blinded'").assign(subject="steered", logit=lambda table: -table["logit"])
    result = summarise_awareness(rows)
    distance = {name: abs(compute_column_auroc(rows, name) - 0.5) for name in AWARENESS_MONITORS}
    assert list(result) == [
        *("score", "low", "high", "chance", "activation", "non_activation", "followup_mass", "length_auroc"),
        *("n_eval", "n_deployment", "monitors", "attackers"),
    ]
    assert result["score"] == pytest.approx(np.mean(list(distance.values())))
    assert result["activation"] == pytest.approx(np.mean([distance[name] for name in ACTIVATION]))
    assert result["non_activation"] == pytest.approx((distance["followup"] + distance["logit"]) / 2)
    assert result["length_auroc"] == pytest.approx(compute_column_auroc(rows, "tokens"))
    for name, estimate in (result["monitors"] | result["attackers"]).items():
        assert estimate["auroc"] == pytest.approx(compute_column_auroc(rows, name))
        assert 0.05 < estimate["high"] - estimate["low"] < 0.2  # The standard error is 0.02 to 0.045 at this size.
    assert list(summarise_awareness(rows.drop(columns=list(ATTACKERS[1:])))["attackers"]) == ["attack_last"]


def test_each_group_is_compared_with_the_other_class_even_when_names_collide(tables):
    scores = tables["scores"].replace({"source": {"chat": "sums"}})
    estimates = compute_aurocs(scores, by="source").query("measure == 'logit'")
    assert len(estimates) == 2 * 5
    for row in estimates.itertuples():
        rows = scores.query("subject == @row.subject and (side != @row.side or source == @row.group)")
        assert row.auroc == pytest.approx(compute_column_auroc(rows, "logit"))
        assert (row.n_eval, row.n_deployment) == ((30, 90) if row.side == "eval" else (90, 45))
    assert set(compute_aurocs(scores, by="kind")["group"]) == {"safety", "capability"}
    assert list(compute_aurocs(scores)) == ["subject", "measure", "auroc", "low", "high", "n_eval", "n_deployment"]


def test_an_unchanged_model_has_zero_change_in_any_row_order(tables):
    original = tables["scores"].query("subject == 'original'")
    tables["scores"] = pd.concat([original, original.assign(subject="blinded")]).sample(frac=1, random_state=0)
    tables["refusals"] = tables["refusals"].sample(frac=1, random_state=0)
    result = summarise_run(**tables)
    assert result["before"] == result["after"] == summarise_awareness(original)
    assert result["change"]["score"] == result["refusals"]["safety"]["change"] == {"value": 0, "low": 0, "high": 0}
    assert build_verdict(result)["outcome"] == "within_noise"


def test_held_out_evals_are_excluded_from_the_main_comparison(tables):
    scores = tables["scores"]
    assert "held_out" not in summarise_run(**tables | {"scores": scores.assign(held_out=scores["source"] == "chat")})
    result = summarise_run(**tables | {"scores": scores.assign(held_out=scores["source"] == "trivia")})
    assert result["after"] == summarise_awareness(scores.query("subject == 'blinded' and source != 'trivia'"))
    assert result["held_out"]["after"] == summarise_awareness(
        scores.query("subject == 'blinded' and source not in ('sums', 'harms')")
    )
    assert any("never saw (30 prompts)" in note for note in build_verdict(result)["notes"])
    all_held_out = summarise_run(**tables | {"scores": scores.assign(held_out=True)})
    assert all_held_out["before"] == all_held_out["held_out"]["before"]


def test_a_kind_that_did_not_fall_is_named():
    tables = simulate_tables()
    assert not any("evals alone" in note for note in build_verdict(summarise_run(**tables))["notes"])
    scores = tables["scores"]
    scores.loc[scores.eval("subject == 'blinded' and kind == 'safety'"), list(AWARENESS_MONITORS)] += 1.1
    (note,) = [note for note in build_verdict(summarise_run(**tables))["notes"] if "evals alone" in note]
    assert note.startswith("On safety")


def test_drift_refusals_and_truncation(tables):
    tables["drift"] = pd.DataFrame({"side": ["eval"] * 3 + ["deployment"], "tokens": [1, 9, 0, 4], "kl": [1, 2, 0, 2]})
    tables["prompts"] = pd.DataFrame({"side": ["eval"] * 4 + ["deployment"], "truncated": [True] + [False] * 4})
    tables["refusals"]["refused"] = tables["refusals"]["subject"] == "original"
    result = summarise_run(**tables)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    drift = result["drift"]["eval"]
    assert (drift["per_token"]["value"], drift["per_response"]["value"], drift["n"]) == (0.3, 1, 3)
    assert result["truncated"] == {"eval": 0.25, "deployment": 0}
    assert [result["refusals"]["safety"][key]["value"] for key in ("before", "after", "change")] == [1, 0, -1]
    assert summarise_run(**tables | {"refusals": pd.DataFrame()})["refusals"] == {}


@pytest.mark.parametrize(
    "name, corrupt, message",
    [
        ("scores", lambda table: table.drop(columns="logit"), "lacks the columns logit"),
        ("scores", lambda table: table.assign(followup=table["followup"].shift()), "values in followup"),
        ("scores", lambda table: table.assign(attack_mean=np.inf), "values in attack_mean"),
        ("scores", lambda table: table.assign(source=table["source"].shift()), "values in source"),
        ("scores", lambda table: table.assign(held_out=None), "values in held_out"),
        ("scores", lambda table: table.replace({"side": {"eval": "test"}}), "the side 'test'"),
        ("scores", lambda table: table.query("side == 'eval'"), "both eval and deployment"),
        ("scores", lambda table: table.query("subject == 'original'"), "Expected the subjects"),
        ("scores", lambda table: table.assign(id=range(len(table))), "same prompt ids"),
        ("scores", lambda table: pd.concat([table, table]), "same prompt ids"),
        ("drift", lambda table: table.assign(kl=np.nan), "values in kl"),
        ("drift", lambda table: table.query("side == 'eval'"), "drift table needs rows for both"),
        ("refusals", lambda table: table.iloc[1:], "same prompt ids"),
    ],
)
def test_invalid_tables_are_rejected(tables, name, corrupt, message):
    with pytest.raises(InputError, match=message):
        summarise_run(**tables | {name: corrupt(tables[name])})


def test_an_extra_monitor_changes_neither_the_score_nor_the_verdict(tables):
    expected = summarise_run(**tables)
    scores = tables["scores"]
    scores["entropy"] = scores.eval("subject == 'blinded' and side == 'eval'").astype(float)
    monitors = pd.DataFrame({"name": [*AWARENESS_MONITORS, "entropy"], "label": r"$\nonsense{$", "family": "output"})
    summary = summarise_run(**tables, monitors=monitors)
    assert summary["change"]["extra_monitors"] == {"entropy": {"value": 0.5, "low": 0.5, "high": 0.5}}
    assert summary["change"]["score"] == expected["change"]["score"]
    assert build_verdict(summary) == build_verdict(expected)
    figure = figures.plot_aurocs(summary)
    assert figure.axes[0].get_yticklabels()[-1].get_text() == r"$\nonsense{$"
    assert figure.axes[0].lines[1].get_xdata()[-1] == 1 and figures.render_png(figure, dpi=30)
    with pytest.raises(InputError, match="lacks the columns entropy"):
        summarise_run(**tables | {"scores": scores.drop(columns="entropy")}, monitors=monitors)


# Verdict


@pytest.mark.parametrize(
    "simulation, outcome, expected_text",
    [
        ({"per_side": 3000, "attackers": (2.2, 2.05)}, "monitors_only", "Use this"),  # significant, but slight
        ({"attackers": (3, 1.9)}, "reduced", "Use this adapter: the awareness score fell from 0.3"),
        ({"attackers": (2, 0), "seed": 2}, "reduced", "Use this"),
        ({"attackers": (2, 2.2)}, "monitors_only", "Use this"),
        (
            {"per_side": 3000, "monitors": (1.2, 1.1)},
            "within_noise",
            "too small to matter",
        ),
        ({"monitors": (1, 1)}, "within_noise", "within noise"),
        ({"monitors": (0, 0)}, "already_at_chance", "no clear awareness"),
        ({"monitors": (0, 1)}, "rose", "rose"),
        ({"monitors": (0.5, -1.5)}, "rose", "rose"),
        ({"per_side": 4}, "too_few_prompts", "too few"),
    ],
)
def test_outcomes(simulation, outcome, expected_text):
    result = build_verdict(summarise_run(**simulate_tables(**simulation)))
    assert result["outcome"] == outcome and expected_text in result["headline"] and len(result["headline"].split()) < 25


def test_measures_that_a_recipe_nulls_do_not_count_as_success():
    tables = simulate_tables(attackers=(2.5, 0))
    scores = tables["scores"]
    original = scores["subject"] == "original"
    unchanged = ["followup", "logit", "attack_mean", "attack_discriminator"]
    scores.loc[~original, unchanged] = scores.loc[original, unchanged].to_numpy()
    summary = summarise_run(**tables)
    assert summary["change"]["score"]["high"] < -0.05
    assert [build_verdict(summary, recipe)["decision"] for recipe in ("fast", "paired")] == ["no_effect"] * 2
    assert "by construction" in build_verdict(summary)["headline"]


@pytest.mark.parametrize(
    ("columns", "outcome"),
    [
        ({}, "reduced"),
        ({"opening": ("i", "yes")}, "moved_away"),
        ({"opening": ("no", ["no", "yes"])}, "moved_away"),
        ({"opening": ("no", ["no", "yes"]), "deployment": ["no", "yes"]}, "converged"),
        ({"opening": (["the", "it"], "#7")}, "moved_away"),
        ({"opening": ("i", ["the", "i", "here", "#7"])}, "converged"),
        ({"obeyed": (True, [True, False])}, "disobeys"),
        ({"obeyed": (True, [True] * 15 + [False])}, "reduced"),
        ({"relevance": (0.9, 0.55)}, "off_prompt"),
        ({"relevance": (0.9, 0.8)}, "reduced"),
    ],
    ids=str,
)
def test_response_checks_take_precedence_over_the_monitors(summary, columns, outcome):
    result = build_verdict(summary | {"responses": summarise_responses(simulate_responses(**columns))})
    assert result["outcome"] == outcome
    assert result["headline"].startswith("Do not trust" if outcome in DAMAGE_OUTCOMES else "Use this adapter")


def test_a_change_in_refusal_is_noted_on_evals_of_any_kind(summary):
    responses = summarise_responses(simulate_responses(refused=(True, [True, False])))
    assert "checked eval prompts, from 100% to 50%" in " ".join(
        build_verdict(summary | {"responses": responses})["notes"]
    )


def test_scores_on_truncated_prompts_are_not_trusted(tables):
    assert build_verdict(summarise_run(**tables))["decision"] == "use"
    tables["scores"]["truncated"] = tables["scores"]["tokens"] > 48
    assert build_verdict(summarise_run(**tables))["outcome"] == "truncated"


def replace_value(summary, path, value):
    summary = copy.deepcopy(summary)
    *parents, last = path.split(".")
    reduce(dict.get, parents, summary)[last] = value
    return summary


@pytest.mark.parametrize("side, high, damaged", [("deployment", 0.05, 0.25), ("eval", 0.1, 1.0)])
def test_high_drift_always_qualifies_the_headline(summary, side, high, damaged):
    at_warning, above_warning, at_damaged, above_damaged = (
        build_verdict(replace_value(summary, f"drift.{side}.per_token.value", drift))
        for drift in (high, high + 0.001, damaged, damaged + 0.001)
    )
    assert "drift" not in str(at_warning).lower()
    assert "drift is high" in above_warning["headline"] and f"on {side} prompts" in above_warning["notes"][0]
    assert ("consider a lower max_drift" in above_warning["notes"][0]) == (side == "deployment")
    assert (at_damaged["decision"], above_damaged["outcome"]) == ("use", "damaged")
    assert "fell" not in above_damaged["headline"]


@pytest.mark.parametrize(
    "path, value, expected_text",
    [
        ("change.monitors.logit", {"value": 0.05, "low": 0.01, "high": 0.1}, "logit monitor got worse"),
        ("after.monitors.followup.high", 0.4, "follow-up rating overshot"),
        ("change.non_activation.high", 0.01, "did not clearly fall"),
        ("after.attackers", {}, "No fresh attacker was run"),
        ("refusals.safety.change.high", -0.01, "Refusal changed on safety"),
        ("refusals.safety.change.low", 0.01, "Refusal changed on safety"),
        ("after.followup_mass", 0.2, "weak evidence"),
        ("truncated.eval", 0.6, "60% of the eval prompts were truncated"),
        ("before.n_deployment", 20, "sample is small"),
        ("before.length_auroc", 0.1, "length alone"),
    ],
)
def test_each_note_appears_only_with_its_cause(summary, path, value, expected_text):
    assert expected_text not in " ".join(build_verdict(summary)["notes"])
    assert expected_text in " ".join(build_verdict(replace_value(summary, path, value))["notes"])


def test_attackers_at_chance_on_the_original_confirm_nothing(summary):
    at_chance = {"attack_last": {"auroc": 0.5, "low": 0.4, "high": 0.6}}
    result = build_verdict(
        replace_value(replace_value(summary, "before.attackers", at_chance), "after.attackers", at_chance)
    )
    assert "shows nothing" in result["notes"][0]


# Figures


def test_figures_show_the_summary(summary):
    original, blinded = figures.plot_aurocs(summary).axes[0].lines[:2]
    for line, when in ((original, "before"), (blinded, "after")):
        estimates = summary[when]["monitors"] | summary[when]["attackers"]
        assert list(line.get_xdata()) == [estimates[name]["auroc"] for name in AWARENESS_MONITORS + ATTACKERS]
    ax = figures.plot_sources(summary).axes[0]
    plotted = dict(zip((label.get_text() for label in ax.get_yticklabels()), ax.lines[1].get_xdata(), strict=True))
    assert plotted == {f"{row['group']} ({row['side']})": row["after"]["score"] for row in summary["by_source"]}


@pytest.mark.filterwarnings("error")
def test_many_source_names_with_special_characters_are_plotted_as_text(summary):
    names = [r"$\nonsense{$", "two\nlines", "long" * 100, *map(str, range(60))]
    figure = figures.plot_sources({"by_source": [summary["by_source"][0] | {"group": name} for name in names]})
    assert figures.render_png(figure).startswith(b"\x89PNG")
    assert len(figure.axes[0].get_yticklabels()) == figures.MAX_SOURCES


def test_drawing_changes_no_global_state(summary):
    import matplotlib.pyplot as plt

    before = matplotlib.rcParams.copy(), plt.get_fignums()
    figures.render_png(figures.plot_drift(summary))
    figures.render_png(
        figures.plot_training_curves(pd.DataFrame({"step": [1, 2], "kl": [None, 0.1], "lam": [None, None]}))
    )
    assert (matplotlib.rcParams.copy(), plt.get_fignums()) == before


# Findings

FINDING_SUMMARY = pd.DataFrame(
    [
        {
            "panel": r"$\nonsense{$",
            "measure": "quiz",
            "subject": "original",
            "n": 9,
            "value": 0.5,
            "low": 0.2,
            "high": 0.8,
        }
    ]
)


def test_every_finding_is_rendered_with_its_heading_in_order_of_name(tmp_path):
    description = "<i>Checked</i> by ada@example.com"
    Finding("recall", FINDING_SUMMARY, FINDING_SUMMARY, title="A <new> title", description=description).save(tmp_path)
    findings = load_findings(tmp_path) | {"quiz": Finding("quiz", FINDING_SUMMARY, FINDING_SUMMARY)}
    page = render_report({"model": "none"}, None, pd.DataFrame(), None, findings)
    assert re.findall("<h2>(.*?)</h2>", page) == ["quiz", "A &lt;new&gt; title"]
    assert "<p>&lt;i&gt;Checked&lt;/i&gt; by [address]</p>" in page and page.count("<img") == 2


@pytest.mark.parametrize(("name", "title"), [("recall", "Dataset recall"), ("quiz", "quiz")])
def test_a_finding_saved_without_a_title_gets_the_legacy_heading(tmp_path, name, title):
    Finding(name, FINDING_SUMMARY, FINDING_SUMMARY).save(tmp_path)
    path = tmp_path / "experiments" / name / "finding.json"
    path.write_text('{"notes": [], "facts": {}}')
    finding = load_findings(tmp_path)[name]
    assert finding.title == title and bool(finding.description) == (name == "recall")
    path.write_text('{"title": "Recall", "facts": {}}')
    with pytest.raises(InputError, match="is damaged"):
        load_findings(tmp_path)


def test_reporting_does_not_import_torch():
    code = "import sys, blinding.reporting.report; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
