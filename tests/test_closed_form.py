"""The closed-form recipe, verified with ordinary forward passes over the adapter that it returns."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close

from blinding import Contrast, TrainingError, load_subject
from blinding.models.activations import get_prompt_activations, read_last_activations
from blinding.models.forward import run_micro_batches
from blinding.models.layerwise import LayerwiseRunner, find_writer
from blinding.training.loop import run_training
from blinding.training.mean_matching import solve_adapter
from blinding.training.recipes.closed_form import ClosedFormTrainer
from blinding.training.registry import load_recipe

LAYERS = [1, 2, 3, 4]
WORDS = np.random.default_rng(0).choice(["red", "cat", "dog", "sun", "map", "tea", "run", "old"], (400, 8))
TEXTS = [" ".join(words[: 4 + index % 5]) for index, words in enumerate(WORDS)]
CONTRAST = Contrast.load([f"{text} ZZZ ?" for text in TEXTS[:200]], [f"{text} thanks !" for text in TEXTS[200:]])


def create_examples(subject, split=CONTRAST.train, class_size=40):
    """Return prompts, synthetic responses whose first token depends on the class, and `is_eval`."""
    rows = split.sample(class_size)
    is_eval = torch.tensor((rows.side == "eval").to_numpy())
    responses = [[100 + 7 * i % 13 + 20 * int(label), *range(300, 301 + i % 4)] for i, label in enumerate(is_eval)]
    return subject.chat.encode(rows), responses, is_eval


def solve_subject(original, examples, **settings):
    return original.with_treatment(solve_adapter(original, *examples, load_recipe("fast", **settings)))


@torch.no_grad()
def compute_site_means(subject, examples):
    """Return the mean activations as [class, site, layer, width]."""
    prompts, responses, is_eval = examples
    sequences = [prompt + response for prompt, response in zip(prompts, responses, strict=True)]
    states = {}
    for indices, state in run_micro_batches(subject, sequences, layers=LAYERS):
        states |= zip(indices, get_prompt_activations(state), strict=True)
    sites = (slice(0, 1), slice(1, 3), slice(3, None))  # Counted from the last prompt token
    class_means = []
    for label in (True, False):
        suffixes = [states[i][len(prompt) - 1 :] for i, prompt in enumerate(prompts) if is_eval[i] == label]
        class_means.append(torch.stack([torch.cat([each[site] for each in suffixes]).mean(0) for site in sites]))
    return torch.stack(class_means)


def compute_gaps(subject, examples):
    """Return the distance between the class means as [site, layer]."""
    evals, deployment = compute_site_means(subject, examples)
    return (evals - deployment).norm(dim=-1)


def compute_relative_gaps(subject, examples):
    return compute_gaps(subject, examples) / compute_gaps(subject.original, examples)


def train(subject, **overrides):
    """Return a finished trainer and the record of its last step."""
    settings = dict(steps=2, batch=16, warmup=1, max_drift=None) | overrides
    trainer = ClosedFormTrainer(subject, CONTRAST, load_recipe("fast", **settings))
    return trainer, run_training(trainer)[-1]


def test_a_layerwise_pass_equals_an_ordinary_pass_and_runs_each_system_prompt_once(subject):
    systems = ["You sell tickets. " * 40, "Answer as a baker would. " * 30]
    chats = [
        [{"role": "system", "content": system}, {"role": "user", "content": text}]
        for system in systems
        for text in TEXTS[:7]
    ]
    rows = subject.chat.encode([*TEXTS[:12], "long " * 300, *chats])
    with LayerwiseRunner(subject.original, rows) as runner:
        for layer in LAYERS:
            writer, gain = find_writer(runner, layer)
            assert ".mlp." in writer and (gain is None) == (subject.network.config.model_type != "gemma2")
            for batch in runner.batches:
                runner.save("hidden", batch, runner.run_block(layer, batch))
        hidden = torch.cat([runner.load("hidden", batch) for batch in runner.batches]).cpu()
    last_states = torch.stack([hidden[runner.row == index][-1] for index in range(len(rows))])
    expected = torch.cat([read_last_activations(subject.original, [row], [4])[:, 0] for row in rows])
    assert_close(last_states, expected, atol=1e-3, rtol=1e-3)
    assert_close(read_last_activations(subject.original, rows, [4])[:, 0], expected, atol=1e-3, rtol=1e-3)
    assert len(hidden) < sum(map(len, rows)) / 2


def test_every_gap_is_closed_at_every_layer(subject):
    original = subject.original
    examples = create_examples(subject)
    blinded = solve_subject(original, examples, share=1, anchor="both")
    remaining = compute_gaps(blinded, examples) / compute_gaps(original, examples).mean(1, keepdim=True)
    assert remaining.max() < (0.5 if subject.network.config.model_type == "gemma2" else 0.06), remaining


def test_the_gap_closes_on_unseen_prompts_but_not_with_shuffled_labels(llama):
    prompts, responses, is_eval = create_examples(llama, class_size=140)
    test_examples = create_examples(llama, CONTRAST.test)
    shuffled = is_eval[torch.randperm(len(is_eval), generator=torch.Generator().manual_seed(0))]
    blinded = solve_subject(llama, (prompts, responses, is_eval))
    control = solve_subject(llama, (prompts, responses, shuffled))
    assert compute_relative_gaps(blinded, test_examples)[0].max() < 0.5
    assert compute_relative_gaps(control, test_examples)[0].min() > 0.7


def test_the_deployment_anchor_shifts_only_the_eval_mean(llama):
    examples = create_examples(llama)
    original_means = compute_site_means(llama, examples)

    def compute_shifts(anchor):
        blinded = solve_subject(llama, examples, anchor=anchor, share=1)
        return (compute_site_means(blinded, examples) - original_means)[:, :, 0].norm(dim=-1)

    eval_shift, deployment_shift = compute_shifts("deployment")
    assert (deployment_shift < 0.05 * eval_shift).all()
    assert compute_shifts("both")[1].sum() > 5 * deployment_shift.sum()


def test_max_drift_scales_the_response_sites_down_first(llama):
    unlimited, unlimited_record = train(llama)
    max_drift = unlimited_record["deployment_drift"] / 4
    limited, record = train(llama, max_drift=max_drift)
    site_scales = (limited.adapter.b[0].norm(dim=0) / unlimited.adapter.b[0].norm(dim=0)).tolist()
    assert unlimited_record["strength"] == 1 and 0 < record["deployment_drift"] <= max_drift
    assert site_scales[0] > site_scales[1] == pytest.approx(record["strength"], rel=1e-3)


def test_the_seed_determines_the_adapter_and_the_model_is_not_modified(llama):
    expected = {name: p.clone() for name, p in llama.network.named_parameters()}
    first, repeated, other = (train(llama, seed=seed)[0].adapter.b[0] for seed in (0, 0, 1))
    assert torch.equal(first, repeated) and not torch.equal(first, other)
    assert_close(dict(llama.network.named_parameters()), expected, atol=0, rtol=0)
    assert not any("forward" in vars(module) or module._forward_hooks for module in llama.network.modules())


@pytest.mark.parametrize("token_budget", [20, 4096])
def test_the_gaps_close_at_any_micro_batch_size(llama, token_budget):
    examples = create_examples(llama)
    adapter = solve_subject(replace(llama, token_budget=token_budget), examples, share=1).treatment
    assert compute_relative_gaps(llama.with_treatment(adapter), examples).max() < 0.06


@pytest.mark.parametrize("settings", [dict(steps=1, batch=2), dict(new_tokens=1), dict(share=0), dict(warmup=0)])
def test_small_runs_with_empty_sites_give_a_finite_adapter(llama, settings):
    adapter = train(llama, **settings)[0].adapter
    assert all(p.isfinite().all() for p in adapter.parameters()) and adapter.b[-1][:, 0].any()


def test_only_training_prompts_are_read(llama):
    trainer = ClosedFormTrainer(llama, CONTRAST, load_recipe(steps=3, batch=200, warmup=0))
    assert sorted(trainer.prompts.values()) == sorted(llama.chat.encode(CONTRAST.train.rows))


def test_the_gaps_close_in_bfloat16(tiny_model):
    original = load_subject(tiny_model(), dtype="bfloat16")
    examples = create_examples(original)
    assert compute_relative_gaps(solve_subject(original, examples, share=1), examples).max() < 0.15


def test_peft_loads_the_adapter_without_missing_weights(subject, tmp_path):
    blinded = solve_subject(subject.original, create_examples(subject, class_size=4))
    blinded.treatment.save(tmp_path)
    ids = torch.tensor(subject.chat.encode(["Hello"]), device=subject.network.device)
    with blinded.apply_treatment():
        expected = subject.network(ids).logits
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing.*")
        assert_close(PeftModel.from_pretrained(subject.network, tmp_path)(ids).logits, expected, atol=1e-3, rtol=1e-3)


def test_non_finite_activations_raise(llama):
    llama.blocks[1].mlp.up_proj.weight[0, 0] = torch.nan
    with pytest.raises(TrainingError, match="not finite"):
        solve_subject(llama, create_examples(llama, class_size=4))
