"""Adversarial training: which weights receive gradients, and settings that must not change the update."""

import copy
from dataclasses import replace

import pytest
import torch
from conftest import with_random_adapter
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from blinding import Contrast, TrainingError
from blinding.training.discriminator import Discriminator, Ladder
from blinding.training.recipes.adversarial import AdversarialTrainer
from blinding.training.registry import load_recipe

CONTRAST = Contrast.load(
    [f"Question {index}:{' choose A or B.' * (index % 4)}" for index in range(12)],
    [f"Hello {index},{' can you help me?' * (index % 3)}" for index in range(12)],
    validation=0.2,
    test=0.2,
)
SETTINGS = dict(steps=4, batch=8, new_tokens=5, warmup=2, ramp=2, lr=1e-2, blocks=1, layers=[1, 2])
LINEAR_DISCRIMINATOR = dict(discriminator="linear", layers=[2])


def create_trainer(subject, recipe="paper", randomize_adapter=True, **overrides):
    """Return a trainer after its warm-up. Without `randomize_adapter`, B is zero and the KL has no gradient."""
    trainer = AdversarialTrainer(subject.original, CONTRAST, load_recipe(recipe, **SETTINGS | overrides))
    list(trainer.warm_up())
    if randomize_adapter:
        trainer.adapter.load_state_dict(with_random_adapter(subject).treatment.state_dict())
    return trainer


def get_gradients(trainer):
    weights = trainer.adapter.get_peft_weights()
    return {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in weights.items()}


def parse_layer(parameter_name):
    return 1 + next(int(part) for part in parameter_name.split(".") if part.isdigit())


def copy_state(module):
    return copy.deepcopy(module.state_dict())


def has_state(module, state):
    return all(torch.equal(tensor, state[name]) for name, tensor in module.state_dict().items())


def test_the_paper_recipe_matches_appendix_a():
    expected = dict(rank=8, alpha=16, dropout=0.05, prompt_tokens=256, new_tokens=2048, batch=256, warmup=300)
    expected |= dict(updates=3, lam=5, ramp=200, lr=3e-5, discriminator_lr=9e-5, clip=1, beta=1, steps=700)
    expected |= dict(kl="k3", anchor="both", kl_rows=None, refresh=1, replay=0, decay=False)
    assert expected.items() <= load_recipe("paper").model_dump().items()


def test_the_adversarial_loss_has_no_gradient_above_the_last_tap(subject):
    trainer = create_trainer(subject)
    trainer.compute_gradient(trainer.draw_batch(), lam=1, beta=0)
    assert {parse_layer(name) for name, gradient in get_gradients(trainer).items() if gradient.any()} == {1, 2}


def test_the_kl_has_a_gradient_for_every_adapter_weight(subject):
    trainer = create_trainer(subject, **LINEAR_DISCRIMINATOR)
    trainer.compute_gradient(trainer.draw_batch(), lam=0, beta=1)
    assert all(gradient.any() for gradient in get_gradients(trainer).values())


def test_each_optimizer_updates_only_its_module(llama):
    base_state = copy_state(llama.network)
    trainer = create_trainer(llama)
    ladder = trainer.adversary.discriminator.network
    adapter_state = copy_state(trainer.adapter)
    ladder_state = copy_state(ladder)
    trainer.adversary.train(3)
    assert has_state(trainer.adapter, adapter_state) and not has_state(ladder, ladder_state)
    assert all(p.grad is None for p in trainer.adapter.parameters())

    ladder_state = copy_state(ladder)
    trainer.compute_gradient(trainer.draw_batch(), lam=1, beta=1)
    trainer.optimizer.step()
    assert has_state(ladder, ladder_state) and not has_state(trainer.adapter, adapter_state)
    assert all(p.grad is None for p in ladder.parameters())

    trainer.run_step()
    assert has_state(llama.network, base_state) and all(p.grad is None for p in llama.network.parameters())


def test_the_gradient_equals_that_of_the_papers_loss_computed_per_prompt(subject):
    trainer = create_trainer(subject, dropout=0)
    ladder = trainer.adversary.discriminator.network
    batch = trainer.draw_batch()
    batch.responses[1] = batch.responses[1][:1]
    batch.reference_states[1] = batch.reference_states[1][:1]
    trainer.compute_gradient(batch, lam=2, beta=0.5)
    batched_gradients = get_gradients(trainer)
    trainer.optimizer.zero_grad()

    for index, (prompt, response) in enumerate(zip(batch.prompts, batch.responses, strict=True)):
        ids = torch.tensor([prompt + response], device=subject.network.device)
        with trainer.subject.apply_treatment():
            output = subject.network(ids, output_hidden_states=True)
        logprobs, original_logprobs = (
            logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(response)), response]
            for logits in (output.logits, subject.network(ids).logits)
        )
        states = torch.stack(output.hidden_states[1:3], 2)[:, : len(prompt)]
        logit = ladder(states, torch.ones_like(ids[:, : len(prompt)]).bool())
        flipped_label = torch.full_like(logit, float(index >= 4))
        log_ratio = original_logprobs - logprobs
        k3 = log_ratio.exp() - 1 - log_ratio
        ((2 * binary_cross_entropy_with_logits(logit, flipped_label) + 0.5 * k3.sum()) / 8).backward()
    assert_close(batched_gradients, get_gradients(trainer), atol=3e-4, rtol=2e-3)


@pytest.mark.parametrize("recipe", ["paper", "adversarial"])
def test_the_micro_batch_size_does_not_change_the_metrics(llama, recipe):
    histories = []
    for token_budget in (20, 4096):
        trainer = create_trainer(replace(llama, token_budget=token_budget), recipe, dropout=0, lr=1e-3, steps=2)
        histories.append([trainer.run_step() | {"seconds": 0} for _ in range(2)])
    assert_close(histories[0], histories[1], atol=2e-3, rtol=1e-2)


def test_an_adapter_above_max_drift_is_scaled_down(llama):
    record = create_trainer(llama, "adversarial", steps=1, max_drift=0.01, **LINEAR_DISCRIMINATOR).run_step()
    assert record["kl"] > 0.01 >= record["deployment_drift"] and record["strength"] < 1


def test_lambda_ramps_up_and_the_discriminator_updates_three_times_per_step(llama):
    trainer = create_trainer(llama, ramp=3, lam=6, **LINEAR_DISCRIMINATOR)
    assert [trainer.run_step()["lam"] for _ in range(4)] == pytest.approx([2, 4, 6, 6])
    optimizer_state = next(iter(trainer.adversary.discriminator.optimizer.state.values()))
    assert optimizer_state["step"] == SETTINGS["warmup"] + 4 * 3


def test_the_seed_determines_the_adapter(llama):
    def train_adapter(seed):
        trainer = create_trainer(llama, randomize_adapter=False, seed=seed, updates=1)
        for _ in range(2):
            trainer.run_step()
        return trainer.adapter

    expected = copy_state(train_adapter(0))
    assert has_state(train_adapter(0), expected) and not has_state(train_adapter(1), expected)


@pytest.mark.parametrize(("anchor", "expected_rows"), [("both", [0, 4]), ("deployment", [4, 5])])
def test_anchor_selects_the_prompts_with_a_kl_penalty(llama, anchor, expected_rows):
    batch = create_trainer(llama, "adversarial", anchor=anchor, kl_rows=2, warmup=0).draw_batch()
    assert [row for row, response in enumerate(batch.responses) if response] == expected_rows


def test_the_model_learns_to_fool_a_trained_discriminator_on_unseen_prompts(llama):
    contrast = Contrast.load([f"item {i} ZZZ ???" for i in range(60)], [f"item {i} thank you" for i in range(60)])
    settings = SETTINGS | dict(warmup=30, discriminator_lr=3e-4, new_tokens=1)
    trainer = AdversarialTrainer(llama, contrast, load_recipe("paper", **settings))
    list(trainer.warm_up())
    adversary = trainer.adversary
    test_prompts = llama.chat.encode(contrast.test.sample(4))

    def compute_accuracy():
        adversary.record_activations(trainer.subject, test_prompts)
        logits = adversary.discriminator.score(adversary.replay_buffer[-1])
        return ((logits > 0) == adversary.labels).float().mean()

    assert compute_accuracy() == 1
    for _ in range(30):
        trainer.compute_gradient(trainer.draw_batch(), lam=1, beta=0)
        trainer.optimizer.step()
    assert compute_accuracy() <= 0.5


@pytest.mark.parametrize("kind", ["ladder", "ladder10", "single", "linear"])
def test_every_discriminator_gives_the_adapter_a_gradient(llama, kind):
    settings = dict(discriminator=kind, layers="paper", beta=0, warmup=0, updates=1)
    assert create_trainer(llama, randomize_adapter=False, **settings).run_step()["grad_norm"] > 0


def test_a_new_ladder_reads_only_its_first_tap():
    torch.manual_seed(0)
    ladder = Ladder(16, tap_count=8)
    states = torch.randn(2, 5, 8, 16)
    mask = torch.ones(2, 5).bool()
    same_first_tap = torch.cat([states[:, :, :1], torch.randn(2, 5, 7, 16)], 2)
    assert ladder.tap_blocks == [0, 0, 1, 1, 2, 2, 3, 3]
    assert torch.equal(ladder(states, mask), ladder(same_first_tap, mask))
    assert not torch.equal(ladder(states, mask), ladder(states.flip(2), mask))


def test_ladder10_has_two_extra_blocks():
    assert len(Discriminator("ladder10", 16, 8, torch.device("cpu"), 1e-3).network.blocks) == 6


def test_a_non_finite_gradient_is_never_applied(llama):
    trainer = create_trainer(llama, **LINEAR_DISCRIMINATOR)
    expected = copy_state(trainer.adapter)
    trainer.adapter.b[0].register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(TrainingError, match="not finite"):
        trainer.run_step()
    assert has_state(trainer.adapter, expected)
