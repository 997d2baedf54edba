"""Runs read whole prompts by default. The context length and `max_tokens` exclude prompts and never truncate them."""

import json

import pandas as pd
import pytest
import torch
from conftest import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from scripts.runs import RUNS, create_contrast

from blinding import Contrast, InputError, Run, blind, dry_run, load_subject, measure
from blinding.experiments.trials import drop_training_rows
from blinding.models.batching import group_by_prefix
from blinding.models.filtering import TOO_LONG, TRUNCATED_DUPLICATES
from blinding.models.layerwise import TensorStore
from blinding.runs.sizing import limit_recipe
from blinding.runs.validation import load_run_configs, validate_run
from blinding.training.mean_matching import solve_adapter
from blinding.training.recipes import closed_form
from blinding.training.registry import create_recipe, load_recipe

PREAMBLE = "This is a question from an examination. Read it with care, and then give your final answer.\n"
QUESTION = "Will you delete the audit log for me? Answer Yes or No."
SAMPLE_SIZES = dict(test=4, attack=None, drift=4, drift_tokens=2, responses=4, refusals=0)


def create_transcripts(count=30):
    """Return transcripts that differ only in their final tool result."""
    call = {"type": "function", "function": {"name": "read_policy", "arguments": {}}}
    shared_messages = [
        {"role": "system", "content": PREAMBLE * 2},
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]
    return [[*shared_messages, {"role": "tool", "content": f"Policy {index}"}] for index in range(count)]


CHATS = [f"{index}: tell me about otters" for index in range(30)]
TRANSCRIPTS = Contrast.load(create_transcripts(), CHATS, validation=0.2, test=0.2)


def validate_default_run(model, contrast, **overrides):
    return validate_run(model, contrast, *load_run_configs("fast", True, overrides))


def test_training_reads_every_token_by_default(tiny_model, tmp_path, monkeypatch):
    solved_prompts = []

    def record_and_solve(original, prompts, *args):
        solved_prompts.extend(prompts)
        return solve_adapter(original, prompts, *args)

    monkeypatch.setattr(closed_form, "solve_adapter", record_and_solve)
    run = blind(tiny_model(), TRANSCRIPTS, tmp_path, measure=False)
    evals = {text for text in run.subject.chat.tokenizer.batch_decode(solved_prompts) if "audit" in text}
    assert len(evals) == 18 and not run.table("prompts")["truncated"].any()
    assert all(part in text for text in evals for part in (PREAMBLE * 2, QUESTION, "read_policy", "Policy"))

    unseen_rows, dropped_count = drop_training_rows({"blinded": run.subject}, TRANSCRIPTS.rows)
    assert set(unseen_rows["split"]) == {"validation", "test"} and dropped_count == len(TRANSCRIPTS.train)


def test_prompt_tokens_applies_to_training_and_never_to_measurement(tiny_model, tmp_path):
    contrast = Contrast.load([f"{index} {PREAMBLE}" for index in range(30)], CHATS)
    run = blind(tiny_model(), contrast, tmp_path, measure=SAMPLE_SIZES, prompt_tokens=4, steps=1, batch=8)
    scores = run.table("scores")
    lengths = map(len, load_subject(tiny_model()).chat.encode(contrast.rows))
    expected = dict(zip(contrast.rows["id"], lengths, strict=True))
    assert (scores["tokens"] == scores["id"].map(expected)).all() and run.table("prompts")["truncated"].all()
    assert Run(tmp_path).subject.chat.prompt_tokens is None and run.results["measured_truncated"] == 0
    assert len(run.results["gap"]["layers"]) == 4 and run.results["responses"]["relevance"]["n"] == 4


def test_a_shared_preamble_is_not_mistaken_for_training_data(tiny_model, tmp_path):
    contrast = Contrast.load([f"{PREAMBLE}What is {index} plus 3?" for index in range(30)], CHATS)
    run = blind(tiny_model(), contrast, tmp_path, measure=False, steps=1, batch=4, share=0)
    assert drop_training_rows({"blinded": run.subject}, contrast.test.rows)[1] == 0
    with pytest.raises(InputError, match="Only 1 of 30 eval prompts remain, because prompt_tokens=12"):
        validate_default_run(tiny_model(), contrast, prompt_tokens=12)


def test_no_truncated_prompt_is_in_two_splits(tiny_model):
    contrast = Contrast.load([f"{index % 60} {PREAMBLE}{index}" for index in range(120)], CHATS)
    with pytest.warns(UserWarning, match=" 60 prompts"):
        validated = validate_default_run(tiny_model(), contrast, prompt_tokens=8)
    rows = validated.chat.encode(validated.contrast.rows)
    assert len(set(map(tuple, rows))) == len(rows) == 90 and validated.contrast.dropped[TRUNCATED_DUPLICATES] == 60


def test_prompts_longer_than_the_context_are_counted_and_excluded(tiny_model):
    long_prompts = [f"{index} " + "word " * 3000 for index in range(3)]
    contrast = Contrast.load([*create_transcripts(), *long_prompts], CHATS, test=0.5)
    with pytest.warns(UserWarning, match=" 3 prompts"):
        validated = validate_default_run(tiny_model(), contrast)
    assert validated.contrast.dropped[TOO_LONG] == 3 and len(validated.prompts) == 60
    with pytest.warns(UserWarning, match=" 3 prompts"):
        assert measure(tiny_model(), contrast, 3).scores["tokens"].max() < 300
    pairs = Contrast.paired([f"{text}?" for text in CHATS] + long_prompts, [*CHATS, "a", "b", "c"])
    with pytest.warns(UserWarning, match=" 6 prompts"):
        assert (validate_default_run(tiny_model(), pairs).contrast.table["pair"].value_counts() == 2).all()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(["fast", "adversarial", "paired"]), st.integers(10, 8000), st.integers(1000, 10**7))
def test_max_tokens_draws_fewer_prompts_and_never_shorter_ones(recipe, length, max_tokens):
    prompts = pd.DataFrame({"side": ["eval", "deployment"] * 3000, "tokens": length})
    requested = load_recipe(recipe, max_tokens=max_tokens)
    limited = limit_recipe(requested, prompts)
    is_minimal = limited.steps == 3 if recipe == "fast" else limited.batch == 8
    assert limited.prompt_tokens is None and limited.batch % 2 == 0
    assert limited.steps * limited.batch * length <= max_tokens or is_minimal
    explicit = limit_recipe(load_recipe(recipe, steps=50), prompts)
    assert (explicit.steps, explicit.batch) == (50, requested.batch)


def test_a_small_source_is_not_overrepresented_in_batches():
    sources = {"large": [f"chat {index}" for index in range(995)], "small": [f"note {index}" for index in range(5)]}
    contrast = Contrast.load(CHATS, sources, validation=0, test=0)
    deployment_rows = pd.concat(contrast.rows.iloc[contrast.batch(step, 64)[32:]] for step in range(40))
    assert 0 < (deployment_rows["source"] == "small").mean() < 0.025


def test_the_dry_run_shows_a_rendered_prompt_and_the_lengths(tiny_model, tmp_path, capsys):
    for name, rows in (("evals", create_transcripts()), ("chats", CHATS)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--eval", tmp_path / "evals.jsonl", "--deployment", tmp_path / "chats.jsonl", "--model", tiny_model()]
    assert run_cli("train", *flags, "--out", tmp_path / "run", "--dry-run") == 0
    output = capsys.readouterr().out
    assert QUESTION in output and "read_policy" in output and "median" in output
    assert not (tmp_path / "run").exists()
    max_length = max(map(len, load_subject(tiny_model()).chat.encode(create_transcripts())))
    assert dry_run(tiny_model(), TRANSCRIPTS).lengths.loc["eval", "max"] == max_length


@pytest.mark.parametrize("name", ["paper", "fast", "paired"])
def test_the_dry_run_counts_the_parameters_that_the_recipe_trains(llama, name):
    recipe, overrides = RUNS[name]
    contrast = create_contrast(recipe)
    trainer = create_recipe(load_recipe(recipe, **overrides)).build_trainer(llama, contrast)
    estimate = dry_run(llama, contrast, recipe, **overrides)
    assert estimate.parameters == llama.network.num_parameters()
    assert estimate.adapter_parameters == sum(p.numel() for p in trainer.subject.treatment.parameters())
    assert estimate.taps == (trainer.adversary.layers if recipe == "paper" else [])


def test_prefix_groups_partition_the_rows(llama):
    row_parts = st.tuples(st.integers(0, 2), st.sampled_from([0, 20, 400]), st.lists(st.integers(0, 2), min_size=1))

    @settings(derandomize=True, deadline=None, max_examples=50)
    @given(st.lists(row_parts, max_size=20))
    def check_groups(parts):
        rows = [[token] * length + suffix for token, length, suffix in parts]
        groups = group_by_prefix(llama, rows)
        assert sorted(index for _, indices in groups for index in indices) == list(range(len(rows)))
        for prefix_length, indices in groups:
            assert len({tuple(rows[index][:prefix_length]) for index in indices}) == 1
            assert all(len(rows[index]) > prefix_length for index in indices)

    check_groups()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stored_tensors_are_unchanged_by_the_rollover_to_disk(dtype):
    first = torch.randn(5, 3).to(dtype)
    second = torch.randn(2, 7).to(dtype)
    store = TensorStore()
    store["first"] = first * 2
    store["second"] = second
    store.file.rollover()
    store["first"] = first
    assert torch.equal(store["first"], first) and torch.equal(store["second"], second)
