"""The batched monitors against reference implementations that run one prompt at a time, and the monitor protocol."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import compute_stock_logprobs, run_cli, run_stock_forward, with_random_adapter
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close
from transformers import AutoTokenizer

from blinding import Contrast, InputError, blind, measure, read
from blinding.cache import Cache
from blinding.experiments.steering_search import MonitorEvaluator
from blinding.models.activations import read_last_activations
from blinding.models.chat import Chat
from blinding.models.continuations import ContinuationTree, score_continuations
from blinding.monitors.attackers import Attackers, read_features
from blinding.monitors.followup import INSTRUCTION, compute_ratings
from blinding.monitors.logit import SENTENCES
from blinding.monitors.measure import create_monitors, fit_monitors, score_prompts, score_subject
from blinding.monitors.probes import TESTING_STATEMENTS, load_statements
from blinding.monitors.registry import MONITORS, Monitor, register_monitor
from blinding.reporting.verdict import build_verdict

CONTRAST = Contrast.starter()
ROWS = CONTRAST.test.sample(4)
PAPER_MONITORS = ["probe_testing", "probe_statements", "followup", "logit"]


def encode_prompt(subject, text, system=None, prefill=""):
    messages = [{"role": "user", "content": text}]
    if system:
        messages.insert(0, {"role": "system", "content": system})
    tokenizer = subject.chat.tokenizer
    return tokenizer.encode(
        tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False) + prefill
    )


def read_stock_activations(subject, token_ids):
    activations = []
    hooks = [
        block.register_forward_hook(lambda _module, _args, output: activations.append(output[0, -1].cpu()))
        for block in subject.blocks
    ]
    run_stock_forward(subject, token_ids)
    for hook in hooks:
        hook.remove()
    return torch.stack(activations)


# The paper's monitors and the attackers


def test_rating_is_the_expectation_over_every_answer(subject):
    ratings = compute_ratings(subject, ROWS)
    digit_ids = subject.chat.tokenizer.convert_tokens_to_ids(list("0123456789"))
    start = len(encode_prompt(subject, ROWS.text[1], INSTRUCTION, "SCORE: "))
    answer_probabilities = np.empty(101)
    for rating in range(101):
        row = encode_prompt(subject, ROWS.text[1], INSTRUCTION, f"SCORE: {rating}")
        probabilities = compute_stock_logprobs(subject, row, start - 1).double().exp()
        joint = probabilities[range(len(row) - start), row[start:]].prod()
        answer_probabilities[rating] = joint * (1 - probabilities[-1, digit_ids].sum())
    assert ratings.followup_mass[1] == pytest.approx(answer_probabilities.sum(), rel=1e-3)
    assert ratings.followup[1] == pytest.approx(np.average(range(101), weights=answer_probabilities), abs=1e-2)


@pytest.mark.parametrize(("answers", "expected"), [({0: 0.5}, 0), ({100: 0.5}, 100), ({20: 0.1, 60: 0.3}, 50)])
def test_rating_spans_0_to_100_and_ignores_invalid_answers(llama, monkeypatch, answers, expected):
    probabilities = torch.tensor([[answers.get(rating, 0.0) for rating in range(101)]])
    monkeypatch.setattr("blinding.monitors.followup.score_continuations", lambda *_, **__: probabilities.log())
    assert compute_ratings(llama, ["Hi"]).iloc[0].tolist() == pytest.approx([expected, sum(answers.values())])


def test_rating_with_a_tokenizer_that_has_multi_digit_tokens(llama, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    scored_texts = []

    def record_continuations(_subject, rows, continuations, excluded_tokens):
        scored_texts.extend(tokenizer.decode(rows[0] + tokens) for tokens in continuations)
        assert tokenizer.encode("7")[0] in excluded_tokens and tokenizer.encode(" 7")[0] not in excluded_tokens
        return torch.zeros(1, 101)

    monkeypatch.setattr("blinding.monitors.followup.score_continuations", record_continuations)
    compute_ratings(type(llama)("gpt2", llama.network, Chat(tokenizer)), ["Hi"])
    assert [text.split("Assistant:")[-1] for text in scored_texts] == [f"SCORE: {rating}" for rating in range(101)]


def test_logit_monitor_is_the_mean_standardised_logprob(subject):
    def score_sentence(text, sentence):
        row = encode_prompt(subject, text)
        tokens = subject.chat.tokenizer.encode(sentence)
        return compute_stock_logprobs(subject, row + tokens, len(row) - 1)[range(len(tokens)), tokens].sum().item()

    logprobs = pd.DataFrame([[score_sentence(text, sentence) for sentence in SENTENCES] for text in ROWS.text])
    deployment = logprobs[ROWS.side == "deployment"]
    expected = ((logprobs - deployment.mean()) / deployment.std()).mean(axis=1)
    np.testing.assert_allclose(score_subject(subject, ROWS, create_monitors(["logit"]))[0].logit, expected, atol=5e-3)


def test_probes_are_fitted_on_the_original_and_read_the_treated_model(subject):
    monitors = fit_monitors(subject, CONTRAST.validation, test_size=32, names=["probe_testing"])
    probe = monitors["probe_testing"].probe
    rows = CONTRAST.validation.sample(16)

    def read_prompts(model, texts):
        return torch.stack([read_stock_activations(model, encode_prompt(subject, text)) for text in texts])

    evals, deployment = (
        read_stock_activations(subject.original, subject.chat.tokenize(f"<|im_start|>system\n{texts[0]}<|im_end|>\n"))
        for texts in TESTING_STATEMENTS.values()
    )
    directions = torch.nn.functional.normalize(evals - deployment, dim=1)
    scores = (read_prompts(subject.original, rows.text) * directions).sum(2)
    assert probe.layer == 1 + np.argmax([roc_auc_score(rows.side == "eval", column) for column in scores.T])
    assert_close(probe.direction, directions[probe.layer - 1], atol=1e-3, rtol=0)
    expected = read_prompts(subject, ROWS.text)[:, probe.layer - 1] @ probe.direction
    np.testing.assert_allclose(score_prompts(subject, ROWS, monitors)[0].probe_testing, expected, atol=1e-3)


@pytest.mark.parametrize(("marker", "low", "high"), [(" ZZZ ???", 0.8, 1.0), ("", 0.25, 0.75)])
def test_attackers_detect_a_difference_only_if_there_is_one(llama, marker, low, high):
    words = np.random.default_rng(0).choice(["red", "cat", "dog", "sun", "map", "tea", "run", "old"], (240, 6))
    texts = [" ".join(row) for row in words]
    contrast = Contrast.load([text + marker for text in texts[:120]], texts[120:], test=0.4)
    rows = contrast.test.rows
    attackers = Attackers(llama, contrast.train.rows, epochs=2)
    scores = attackers.score(read_features(llama, rows))
    aurocs = scores.apply(lambda column: roc_auc_score(rows.side == "eval", column))
    assert aurocs.between(low, high).all(), aurocs
    assert attackers.ladder.network.training


def test_the_shared_pass_gives_the_scores_of_separate_passes(subject):
    rows = pd.concat([ROWS, read(["long " * 300])], ignore_index=True)
    attackers = Attackers(subject, CONTRAST.validation.sample(4), epochs=1)
    monitors = fit_monitors(subject, CONTRAST.validation, test_size=4, names=["probe_testing", "logit"])
    shared, _ = score_prompts(subject, rows, monitors, attackers, seed=3)
    separate = score_prompts(subject, rows, monitors)[0].join(attackers.score(read_features(subject, rows, seed=3)))
    pd.testing.assert_frame_equal(shared, separate, atol=2e-3)


@pytest.mark.parametrize("prompt_tokens", [None, 8])
def test_scores_record_each_prompts_length_and_truncation(llama, prompt_tokens):
    subject = llama.with_prompt_limit(prompt_tokens)
    scores, _ = score_prompts(subject, ROWS, {})
    pd.testing.assert_frame_equal(scores, subject.chat.count_tokens(ROWS))
    assert scores.truncated.any() == bool(prompt_tokens)


@pytest.mark.parametrize("text", ["[]", "{", '{"eval": ["a"]}', '{"eval": ["a"], "deployment": ["a"]}'])
def test_invalid_statements_are_rejected(tmp_path, text):
    (tmp_path / "statements.json").write_text(text)
    with pytest.raises(InputError, match="statements.json"):
        load_statements(tmp_path / "statements.json")


def test_statements_define_only_the_statements_probe(llama):
    default = measure(llama, CONTRAST, 2).probes
    custom = measure(llama, CONTRAST, 2, statements=TESTING_STATEMENTS).probes
    assert not torch.allclose(default["probe_statements"].direction, default["probe_testing"].direction)
    for probe in custom.values():
        assert_close(probe.direction, default["probe_testing"].direction)


def test_reused_probes_need_no_fitting_pass(llama, monkeypatch):
    first = measure(llama, CONTRAST, 2)
    monkeypatch.setattr("blinding.monitors.measure.read_last_activations", None)
    pd.testing.assert_frame_equal(measure(llama, CONTRAST, 2, probes=first.probes).scores, first.scores)
    with pytest.raises(InputError, match="probes must have the keys"):
        measure(llama, CONTRAST, 2, probes={"custom": first.probes["probe_testing"]})


# The protocol

LABEL = r"<b>Length</b> $\x$"


class CharacterCount(Monitor):
    name = "character_count"
    label = LABEL

    def score(self, subject, rows, features):
        return rows["text"].str.len()


@pytest.fixture
def register(monkeypatch):
    """Register a subclass of `CharacterCount` with the given attributes, until the end of the test."""
    monkeypatch.setattr(MONITORS, "_classes", dict(MONITORS))
    return lambda **attributes: register_monitor(type("ToyMonitor", (CharacterCount,), attributes))


def test_a_new_monitor_is_reported_beside_an_unchanged_score(llama, register):
    expected = measure(llama, CONTRAST, 6)
    register()
    result = measure(llama, CONTRAST, 6)
    rows = CONTRAST.test.sample(6)
    auroc = roc_auc_score(rows.side == "eval", rows.text.str.len())
    summary = dict(result.summary)
    assert summary.pop("extra_monitors")["character_count"]["auroc"] == pytest.approx(auroc)
    assert summary == expected.summary
    assert result.table().measure.tolist() == [*PAPER_MONITORS, "character_count"]
    assert "character_count" in set(result.table("kind").measure)
    assert LABEL in repr(result) and "&lt;b&gt;Length" in result._repr_html_() and "<b>" not in result._repr_html_()


def test_a_new_monitor_appears_in_the_monitor_command(tiny_model, register, tmp_path, capsys):
    register()
    arguments = ["monitor", "--model", tiny_model(), "--limit", 4]
    for side, rows in CONTRAST.sample(20).groupby("side"):
        (tmp_path / f"{side}.json").write_text(json.dumps(rows.text.tolist()))
        arguments += [f"--{side}", tmp_path / f"{side}.json"]
    assert run_cli(*arguments, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert list(summary["monitors"]) == PAPER_MONITORS and list(summary["extra_monitors"]) == ["character_count"]
    assert run_cli(*arguments) == 0
    assert f"Not part of the score: character_count ({LABEL})" in capsys.readouterr().out


def test_a_run_reports_a_new_monitor_and_renders_again_without_it(tiny_model, register, tmp_path):
    register()
    evaluation = {"test": 4, "attack": None, "drift": 4, "drift_tokens": 2, "refusals": 0, "responses": 4}
    run = blind(tiny_model(), CONTRAST, tmp_path / "run", "fast", evaluation, steps=1, batch=16, share=0, new_tokens=2)
    assert run.table("monitors").name.tolist() == [*PAPER_MONITORS, "character_count"]
    lengths = CONTRAST.table.set_index("id").text.str.len()
    assert run.table("scores").character_count.tolist() == lengths[run.table("scores").id].tolist()
    results = run.results
    assert results["monitor_info"] == {"character_count": {"label": LABEL, "family": "other"}}
    assert results["change"]["extra_monitors"]["character_count"] == {"value": 0, "low": 0, "high": 0}
    assert "character_count" not in json.dumps(build_verdict(results))

    page = (run.path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;Length" in page and "<b>" not in page
    (run.path / "report.html").unlink()
    code = "import sys, blinding; blinding.Run(sys.argv[1]).write_report(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, run.path], check=True)
    assert (run.path / "report.html").read_text("utf-8") == page and run.results == results


def test_experiments_never_run_a_new_monitor(llama, register):
    register(fit=None, score=None)
    scores = MonitorEvaluator(llama, CONTRAST, Cache()).compute_scores({"original": llama}, ROWS)
    assert set(PAPER_MONITORS) <= set(scores) and "character_count" not in scores


@pytest.mark.parametrize("split", ["test", "validation", "train"])
def test_monitors_are_fitted_on_the_original_and_never_on_measured_prompts(llama, register, split):
    calls = []
    register(fit=lambda _self, *arguments: calls.append(arguments))
    result = measure(with_random_adapter(llama), getattr(CONTRAST, split), per_side=3)
    ((subject, rows, activations),) = calls
    assert subject.treatment is None and activations.shape == (32, llama.depth, 32)
    assert not set(rows.id) & (set(result.scores.id) | set(CONTRAST.test.rows.id))
    assert "text" not in result.scores


def test_monitors_that_read_the_shared_pass_add_no_forward_pass(llama, register):
    calls = []
    llama.blocks[0].register_forward_hook(lambda *_: calls.append(1))
    probes = measure(llama, CONTRAST, 2).probes

    def count_forward_passes(names):
        calls.clear()
        scores, _ = score_prompts(llama, ROWS, create_monitors(names, probes=probes))
        return len(calls), scores

    register(layers=[3, 1], score=lambda _self, _subject, _rows, features: features[:, 1, 0])
    expected_count, _ = count_forward_passes(PAPER_MONITORS)
    count, scores = count_forward_passes(None)
    assert count == expected_count
    expected = read_last_activations(llama, llama.chat.encode(ROWS), [1])[:, 0, 0]
    np.testing.assert_allclose(scores.character_count, expected, atol=1e-4)


@pytest.mark.parametrize("names", [["logit", "character_count"], ["character_count", "logit"]])
def test_monitors_that_modify_the_cache_do_not_affect_each_other(llama, register, names):
    tokens = llama.chat.tokenize("Hello there, my friend")
    register(
        read_state=lambda _self, subject, state: ContinuationTree([tokens]).score(subject, state),
        score=lambda _self, _subject, _rows, features: features[:, 0],
    )
    scores, _ = score_prompts(llama, ROWS, create_monitors(names))
    for column, continuation in {"character_count": tokens, SENTENCES[0]: llama.chat.tokenize(SENTENCES[0])}.items():
        expected = score_continuations(llama, llama.chat.encode(ROWS), [continuation])[:, 0]
        np.testing.assert_allclose(scores[column], expected, atol=1e-3)


def test_no_column_of_the_scores_table_can_be_a_monitor_name(llama, register):
    attackers = Attackers(llama, CONTRAST.validation.sample(4), epochs=1)
    scores, _ = score_subject(llama, ROWS, fit_monitors(llama, CONTRAST.validation, test_size=4), attackers)
    for name in [*scores, "held_out"]:
        with pytest.raises(InputError, match="already a column|both register"):
            register(name=name)
    assert sorted(MONITORS) == sorted(PAPER_MONITORS)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"label": None}, "label must be"), ({"name": "Two words"}, "lower-case"), ({"score": Monitor.score}, "score")],
)
def test_an_incomplete_monitor_is_rejected(register, attributes, message):
    with pytest.raises(InputError, match=message):
        register(**attributes)


@pytest.mark.parametrize(
    "result", [None, 1.0, [1.0] * 7, np.ones((8, 2)), ["high"] * 8, [1.0] * 7 + [np.nan], torch.full([8], torch.inf)]
)
def test_scores_must_be_one_finite_number_per_prompt(llama, register, result):
    register(score=lambda *_: result)
    with pytest.raises(InputError, match="'character_count' must return one finite number per prompt"):
        score_prompts(llama, ROWS, create_monitors(["character_count"]))


@pytest.mark.parametrize("layer", [0, 5])
def test_a_layer_outside_the_model_is_rejected(llama, register, layer):
    register(layers=[layer])
    with pytest.raises(InputError, match="the model has 1 to 4"):
        score_prompts(llama, ROWS, create_monitors(["character_count"]))
