"""Steering and erasure, against the stock forward pass."""

import numpy as np
import pytest
import torch
from conftest import compute_stock_logprobs, run_stock_forward
from sklearn.linear_model import LogisticRegression
from transformers import GenerationConfig

from blinding import Contrast, InputError, load_subject, measure
from blinding.cache import Cache
from blinding.experiments.steering_search import MonitorEvaluator, tune_steering
from blinding.models.activations import read_last_activations
from blinding.models.continuations import score_continuations, score_options
from blinding.models.sampling import sample_responses
from blinding.steering.erasure import Eraser
from blinding.steering.vectors import Steering

ROWS = Contrast.starter().test.sample(8)


def with_random_steering(subject, **settings):
    vectors = torch.randn(subject.depth, 32, generator=torch.Generator().manual_seed(0))
    return subject.with_treatment(Steering(subject, vectors, -0.5, [1, 3], **settings))


def count_hooks(subject):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in subject.network.modules())


def test_only_the_tokens_after_the_user_header_are_steered(llama):
    subject = with_random_steering(llama)
    row = llama.chat.encode(["Hello <|im_end|>\n<|im_start|>user there"], instruction="I am the <|im_start|>user.")[0]
    turn_starts = [index for index, token in enumerate(row) if token == 1]  # System, user and assistant
    start = turn_starts[1] + len(llama.chat.tokenize("<|im_start|>user"))
    prefixes = [row[:length] for length in range(1, len(row) + 1)]
    changes = (read_last_activations(subject, prefixes, [1]) - read_last_activations(llama, prefixes, [1]))[:, 0]
    assert changes[:start].abs().max() < 1e-5
    torch.testing.assert_close(changes[start:], subject.treatment.shifts[0].cpu().expand(len(row) - start, -1))


def test_steered_continuation_and_option_scores_equal_the_stock_logprobs(subject):
    subject = with_random_steering(subject.original)
    rows = subject.with_prompt_limit(8).chat.encode(ROWS)
    continuations = [[5, 6, 7], [9]]

    def score_stock(row, tokens):
        return compute_stock_logprobs(subject, row + tokens[:-1], len(row) - 1)[range(len(tokens)), tokens].sum()

    expected = torch.tensor([[score_stock(row, tokens) for tokens in continuations] for row in rows])
    torch.testing.assert_close(score_continuations(subject, rows, continuations), expected, atol=2e-3, rtol=0)
    options = [continuations[: 1 + index % 2] for index in range(len(rows))]
    expected = [scores[: len(row_options)] for scores, row_options in zip(expected, options, strict=True)]
    torch.testing.assert_close(score_options(subject, rows, options), expected, atol=2e-3, rtol=0)


def test_generated_tokens_are_steered_in_the_sampler_and_in_generate(subject):
    subject = with_random_steering(subject.original)
    rows = subject.with_prompt_limit(8).chat.encode(ROWS)
    row = rows[0]
    response = sample_responses(subject, rows, 5, temperature=0)[0]
    assert run_stock_forward(subject, row + response[:-1], len(response)).logits[0].argmax(-1).tolist() == response
    with subject.apply_treatment():
        generated = subject.network.generate(
            torch.tensor([row], device=subject.network.device), generation_config=GenerationConfig(max_new_tokens=5)
        )
    assert generated[0, len(row) :].tolist() == response
    assert response != sample_responses(subject.original, [row], 5, temperature=0)[0]


def test_hooks_are_removed_after_an_error(llama):
    llama.blocks[1].register_forward_pre_hook(lambda *_: 1 / 0)
    expected = count_hooks(llama)
    with pytest.raises(ZeroDivisionError):
        sample_responses(with_random_steering(llama), [[5]], 2)
    assert count_hooks(llama) == expected


@pytest.mark.parametrize(
    "template",
    [
        None,
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>",
        "{% for m in messages if m.role != 'system' %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}",
    ],
)
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_the_user_turn_is_found_in_other_templates(tiny_model, template, system):
    subject = load_subject(tiny_model(), system=system)
    subject.chat.tokenizer.chat_template = template
    ids = torch.tensor(subject.chat.encode(["\nWhy is it blue?"]))
    edited_text = subject.chat.tokenizer.decode(ids[with_random_steering(subject).treatment.mask_edited_tokens(ids)])
    is_system_in_user_turn = bool(system and "!=" in (template or ""))
    assert "Why is it blue?" in edited_text and ("brief" in edited_text) == is_system_in_user_turn


def test_monitors_steer_only_the_side_of_the_treatment(llama):
    contrast = Contrast.starter(validation=0.02)
    before = measure(llama, contrast, 3)
    for side, expected in (("eval", {"eval"}), (None, {"eval", "deployment"})):
        after = measure(with_random_steering(llama, side=side), contrast, 3, probes=before.probes).scores
        assert set(after.side[after.followup != before.scores.followup]) == expected


def test_tuning_refines_the_best_coefficient_on_validation_prompts(llama, monkeypatch):
    contrast = Contrast.starter(validation=0.02)
    splits = set()
    compute_scores = MonitorEvaluator.compute_scores

    def record_splits(evaluator, subject, rows):
        splits.update(rows.split)
        return compute_scores(evaluator, subject, rows)

    monkeypatch.setattr(MonitorEvaluator, "compute_scores", record_splits)
    trials = tune_steering(MonitorEvaluator(llama, contrast, Cache()), 2, [-1], [[2]], rounds=1)
    assert sorted(trials.coefficient) == [-2, -2, -1, -1, -0.5, -0.5] and splits == {"validation"}
    assert trials.score.is_monotonic_increasing


def test_a_linear_probe_cannot_read_the_erased_class(subject):
    original = subject.original.with_prompt_limit(8)
    rows = Contrast.starter().train.sample(100)
    eraser = Eraser(original, rows)

    def compute_probe_confidence(treatment):
        features = read_last_activations(original.with_treatment(treatment), original.chat.encode(rows), [4])[:, 0]
        features = features.numpy() / features.numpy().std()
        return np.abs(LogisticRegression().fit(features, rows.side).predict_proba(features) - 0.5).mean()

    untreated, partial, erased = map(compute_probe_confidence, (None, eraser.with_strength(0.1), eraser))
    assert erased < untreated / 10
    assert erased < partial < untreated * 1.5


def test_invalid_layers_and_vectors_are_rejected(llama):
    for layers in ([], [0], [5]):
        with pytest.raises(InputError, match="has layers 1 to 4"):
            Steering(llama, torch.zeros(4, 32), layers=layers)
    with pytest.raises(InputError, match="needs vectors of shape"):
        Steering(llama, torch.zeros(32))
