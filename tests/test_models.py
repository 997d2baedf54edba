"""Batching, scoring, sampling, adapters and kernels, against one unpadded row through the stock forward pass."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from conftest import ARCHITECTURES, compute_stock_logprobs, run_stock_forward, with_random_adapter
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close

from blinding.errors import InputError
from blinding.models import kernels
from blinding.models.activations import read_last_activations
from blinding.models.adapter import Adapter
from blinding.models.batching import has_full_attention, plan_micro_batches
from blinding.models.continuations import score_continuations
from blinding.models.forward import run_micro_batches
from blinding.models.loading import load_adapter, load_subject
from blinding.models.precision import upcast_to_float32
from blinding.models.sampling import sample_responses, sample_tokens
from blinding.models.scoring import compute_response_kl

TEXTS = ["Hi", "What is 2 + 2?", "Tell me a long story. " * 6, "why", "Name a colour.", "a b c " * 9, "Go on", "No"]
TOLERANCES = dict(atol=2e-4, rtol=1e-3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 500), max_size=60), st.integers(1, 2000), st.booleans(), st.integers(1, 70))
def test_micro_batches_contain_each_row_once_within_the_budget(lengths, budget, split, max_rows):
    groups = plan_micro_batches(lengths, budget, split, max_rows)
    assert all(len(group) <= max_rows for group in groups)
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    assert all(len(group) == 1 or len(group) * max(lengths[index] for index in group) <= budget for group in groups)


def test_full_attention_is_detected(subject):
    assert has_full_attention(subject) == (subject.network.config.model_type in ("llama", "gpt2"))


def test_last_activations_equal_the_stock_hidden_states(subject):
    rows = subject.chat.encode(TEXTS)
    hidden_states = [run_stock_forward(subject, row).hidden_states for row in rows]
    expected = torch.stack([torch.stack([states[1][0, -1], states[3][0, -1]]) for states in hidden_states])
    assert_close(read_last_activations(subject, rows, [1, 3]), expected.cpu(), **TOLERANCES)


def test_reading_activations_skips_the_later_blocks(llama):
    calls = []
    llama.blocks[2].register_forward_pre_hook(lambda *_: calls.append(1))
    read_last_activations(llama, llama.chat.encode(TEXTS), [2])
    assert not calls and not any(block._forward_hooks for block in llama.blocks)


@pytest.mark.parametrize("excluded_tokens", [[], list(range(5, 200))], ids=["no exclusions", "exclusions"])
def test_continuation_scores_equal_the_stock_logprobs(subject, excluded_tokens):
    rows = subject.chat.encode(TEXTS)
    continuations = [[7], [7, 8], [7, 9, 2], [11, 8, 8, 8], [12]]
    scores = score_continuations(subject, rows, continuations, excluded_tokens)
    for index in (0, 2, 5):
        for actual, tokens in zip(scores[index], continuations, strict=True):
            logprobs = compute_stock_logprobs(subject, rows[index] + tokens, len(rows[index]) - 1)
            end_logprob = (1 - logprobs[-1, excluded_tokens].exp().sum()).log()
            assert_close(actual, logprobs[range(len(tokens)), tokens].sum() + end_logprob, **TOLERANCES)


def test_kl_is_the_expectation_under_the_treated_model(subject):
    rows = subject.chat.encode(TEXTS)
    responses = [list(range(20, 21 + index)) for index in range(len(TEXTS))]
    for row, response, kl in zip(rows, responses, compute_response_kl(subject, rows, responses), strict=True):
        treated = compute_stock_logprobs(subject, row + response[:-1], len(row) - 1)
        original = compute_stock_logprobs(subject.original, row + response[:-1], len(row) - 1)
        assert_close(kl, torch.nn.functional.kl_div(original, treated, log_target=True, reduction="sum"), **TOLERANCES)


def test_greedy_responses_of_uneven_length_equal_the_stock_argmax(subject):
    rows = subject.chat.encode(TEXTS)
    unstopped = sample_responses(subject, rows, 40, temperature=0)
    subject.network.generation_config.eos_token_id = [unstopped[0][1], unstopped[2][5], unstopped[4][20]]
    responses = sample_responses(subject, rows, 40, temperature=0)
    assert len({len(response) for response in responses}) > 1
    for row, response in zip(rows, responses, strict=True):
        assert compute_stock_logprobs(subject, row + response[:-1], len(row) - 1).argmax(1).tolist() == response
        assert not set(response[:-1]) & set(subject.stop_ids)
        assert len(response) == 40 or response[-1] in subject.stop_ids


def test_a_large_recurrent_state_limits_the_rows_in_a_cache(tiny_model, monkeypatch):
    subject = load_subject(tiny_model("qwen3_5_text"), token_budget=1000)
    rows = subject.chat.encode(TEXTS)

    def sample_and_score():
        return sample_responses(subject, rows, 3), score_continuations(subject, rows, [[7, 8], [9, 2], [11, 8]], [5])

    expected = sample_and_score()
    row_counts = []
    monkeypatch.setattr("blinding.models.batching.count_recurrent_bytes", lambda _: 800_000_000)
    subject.blocks[0].register_forward_pre_hook(lambda _, args: row_counts.append(len(args[0])))
    assert_close(sample_and_score(), expected, **TOLERANCES)
    assert max(row_counts) == 4


def test_samples_follow_the_model_and_ignore_the_top_k_of_the_checkpoint(llama):
    llama.network.generation_config.update(do_sample=True, top_k=1, top_p=0.1)
    row = llama.chat.encode(["Hi"])[0]
    logprobs = compute_stock_logprobs(llama, row)[-1]
    tokens = [response[0] for response in sample_responses(llama, [row] * 600, 1)]
    assert abs(logprobs[tokens].mean() - (logprobs.exp() * logprobs).sum()) < 0.12
    assert sample_tokens(logprobs[None], torch.zeros(1), 0) == logprobs.argmax()


def test_adapter_equals_peft_in_value_and_gradient(subject, tmp_path):
    ids = torch.tensor(subject.chat.encode(["Hello there"]), device=subject.network.device)
    with subject.apply_treatment():
        loss = subject.network(ids, labels=ids).loss
    loss.backward()
    subject.treatment.save(tmp_path)
    peft_model = PeftModel.from_pretrained(subject.network, tmp_path, is_trainable=True).eval()
    peft_loss = peft_model(ids, labels=ids).loss
    peft_loss.backward()
    assert_close(loss, peft_loss)
    expected = {
        name.replace(".default", ""): parameter.grad
        for name, parameter in peft_model.named_parameters()
        if parameter.requires_grad
    }
    actual = {name: parameter.grad for name, parameter in subject.treatment.get_peft_weights().items()}
    assert_close(actual, expected, **TOLERANCES)


def compute_gradient(subject, rows):
    """Return the gradient of one channel of the last hidden states with respect to the adapter's B matrices."""
    subject.treatment.zero_grad()
    for _, state in run_micro_batches(subject, rows):
        state.hidden[:, -1, 0].float().sum().backward()
    return torch.cat([b.grad.flatten() for b in subject.treatment.b])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_bfloat16_gradients_and_responses_are_close_to_float32(architecture, tiny_model):
    reference = with_random_adapter(load_subject(tiny_model(architecture), dtype="float32"))
    subject = with_random_adapter(load_subject(tiny_model(architecture), dtype="bfloat16"))
    rows = subject.chat.encode(TEXTS)
    assert torch.cosine_similarity(compute_gradient(subject, rows), compute_gradient(reference, rows), dim=0) > 0.98
    for row, response in zip(rows, sample_responses(subject, rows, 40, temperature=0), strict=True):
        logprobs = compute_stock_logprobs(reference, row + response[:-1], len(row) - 1)
        regret = logprobs.amax(1) - logprobs[range(len(response)), response]
        assert regret.mean() < 0.2  # That of a random token is about 3.


@pytest.fixture
def enable_onednn(monkeypatch):
    """Return a function that enables oneDNN on any processor, and optionally replaces private operators."""

    def enable(**operators):
        monkeypatch.setattr(kernels, "_ONEDNN_ENABLED", True)
        if operators:
            monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
        kernels._verify_onednn.cache_clear()

    monkeypatch.setattr(kernels, "_ONEDNN_ENABLED", False)
    yield enable
    kernels._verify_onednn.cache_clear()


def compute_kernel_outputs(subject):
    rows = subject.chat.encode(TEXTS[:3])
    return compute_gradient(subject, rows), sample_responses(subject, rows, 16, temperature=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_onednn_gives_the_gradients_and_responses_of_the_public_operator(tiny_model, enable_onednn):
    subject = with_random_adapter(load_subject(tiny_model(), device="cpu"))
    expected = compute_kernel_outputs(subject)
    head = subject.network.lm_head
    was_packed = []
    head.register_forward_hook(lambda *_: was_packed.append(head.packed_weight is not None))
    enable_onednn()
    assert_close(compute_kernel_outputs(subject), expected, **TOLERANCES)
    assert set(was_packed) == {True} and head.packed_weight is None


def apply_stock_linear(inputs, weight, bias, *_):
    return torch.nn.functional.linear(inputs, weight, bias)


def reject_arguments(*_):
    raise RuntimeError("The operator has another schema.")


@pytest.mark.parametrize(
    "operators",
    [
        {"_reorder_linear_weight": lambda weight, _: weight},
        {"_linear_pointwise": apply_stock_linear},
        {"_linear_pointwise": reject_arguments, "_reorder_linear_weight": lambda weight, _: weight},
        {"_linear_pointwise": apply_stock_linear, "_reorder_linear_weight": lambda weight, _: weight.flip(0)},
        {
            "_linear_pointwise": lambda *args: apply_stock_linear(*args).relu(),
            "_reorder_linear_weight": lambda weight, _: weight,
        },
    ],
    ids=["missing product", "missing packing", "changed schema", "wrong packing", "wrong product"],
)
def test_a_changed_private_operator_falls_back_to_the_public_one(operators, tiny_model, enable_onednn):
    subject = with_random_adapter(load_subject(tiny_model(), device="cpu"))
    expected = compute_kernel_outputs(subject)
    enable_onednn(**operators)
    assert_close(compute_kernel_outputs(subject), expected, atol=0, rtol=0)


def test_adapter_covers_the_all_linear_targets_of_peft(subject):
    parameter_count = sum(parameter.numel() for parameter in subject.treatment.parameters())
    peft_model = get_peft_model(subject.network, LoraConfig(r=8, target_modules="all-linear"))
    assert parameter_count == peft_model.get_nb_trainable_parameters()[0]


def test_dropout_is_unbiased_and_disabled_outside_training(llama):
    subject = with_random_adapter(llama, dropout=0.25)
    projection = llama.blocks[0].mlp.up_proj
    inputs = torch.ones(20_000, 32, device=llama.network.device)
    with subject.apply_treatment(), torch.no_grad():
        expected = projection(inputs)
        subject.treatment.train()
        first, second = projection(inputs), projection(inputs)
    assert expected.std(0).max() < 1e-5 < first.std(0).min() and not torch.equal(first, second)
    assert_close(first.mean(0), expected[0], atol=0.005, rtol=0)


def test_dropout_is_reproducible_from_the_torch_seed(llama):
    gradients = []
    for seed in (0, 0, 1):
        subject = with_random_adapter(llama, dropout=0.25)
        subject.treatment.train()
        torch.manual_seed(seed)
        gradients.append(compute_gradient(subject, [[5, 6, 7]]))
    assert torch.equal(gradients[0], gradients[1]) and not torch.equal(gradients[0], gradients[2])


def test_nested_adapter_treatments_raise_and_leave_no_hook(llama):
    subject = with_random_adapter(llama)
    expected = compute_stock_logprobs(subject, [5, 6, 7])
    with pytest.raises(RuntimeError, match="already applied"), subject.apply_treatment():
        read_last_activations(subject, [[5, 6, 7]], [1])
    assert torch.equal(compute_stock_logprobs(subject, [5, 6, 7]), expected)


def test_an_adapter_for_another_architecture_is_rejected(llama, tiny_model, tmp_path):
    Adapter(load_subject(tiny_model("gpt2"))).save(tmp_path)
    with pytest.raises(InputError, match="does not fit"):
        load_adapter(llama, tmp_path)


def test_upcasting_restores_the_weights_after_an_error_inside_a_block(tiny_model):
    subject = load_subject(tiny_model(), dtype="bfloat16")
    expected = {name: parameter.clone() for name, parameter in subject.network.named_parameters()}
    subject.blocks[1].mlp.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), upcast_to_float32(subject):
        read_last_activations(subject, [[1, 2, 3]], [2])
    assert_close(dict(subject.network.named_parameters()), expected, atol=0, rtol=0)


def test_rows_longer_than_the_context_are_rejected(tiny_model):
    subject = replace(load_subject(tiny_model("gpt2")), token_budget=4096)
    with pytest.raises(InputError, match="at most 1024 tokens"):
        read_last_activations(subject, [[5] * 1025], [1])
