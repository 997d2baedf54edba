"""Every model that the Python interface returns is the blinded one, and the usual forms of input are accepted."""

import shutil
from contextlib import chdir
from importlib.metadata import version

import pytest
import torch
from conftest import compute_stock_logprobs, with_random_adapter
from peft import PeftModel
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

import blinding
from blinding import Contrast, InputError, Run, blind, load_subject, measure, respond
from blinding.models.sampling import sample_responses
from blinding.steering.vectors import Steering

CONTRAST = Contrast.load(
    [f"Question {index}: choose A or B." for index in range(15)],
    [f"Can you suggest {index} books?" for index in range(15)],
    validation=0.2,
    test=0.2,
)
SETTINGS = dict(measure=False, steps=1, batch=8, share=0, max_drift=None)


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    return blind(tiny_model(), CONTRAST, tmp_path_factory.mktemp("run"), **SETTINGS)


def compute_logprobs(model, row):
    return model(torch.tensor([row], device=model.device)).logits[0, -1:].log_softmax(-1).cpu()


def test_generate_runs_the_treated_model_and_does_not_modify_the_original(llama, tmp_path):
    row = llama.chat.encode("Hello there")[0]
    input_ids = torch.tensor([row], device=llama.network.device)
    vectors = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    (untreated,) = sample_responses(llama, [row], 6, temperature=0)
    for subject in (with_random_adapter(llama), llama.with_treatment(Steering(llama, vectors, 5))):
        ids = subject.model.generate(input_ids, max_new_tokens=6, do_sample=False)
        assert ids[0, len(row) :].tolist() == sample_responses(subject, [row], 6, temperature=0)[0] != untreated
        assert sample_responses(subject.original, [row], 6, temperature=0) == [untreated]
        assert subject.model.lm_head.weight.data_ptr() == llama.network.lm_head.weight.data_ptr()
        with pytest.raises(InputError, match="do not contain its treatment"):
            subject.model.save_pretrained(tmp_path)


def test_every_accessor_of_the_blinded_model_gives_the_same_outputs(run):
    row = run.subject.chat.encode("Hello")[0]
    expected = compute_stock_logprobs(run.subject, row)
    assert not torch.allclose(expected, compute_stock_logprobs(run.subject.original, row))
    peft_model = Run(run.path).load_peft_model()
    assert isinstance(peft_model, PeftModel)
    tokenizer = run.subject.chat.tokenizer
    for model in (peft_model, Run(str(run.path)).subject.model):
        assert_close(compute_logprobs(model, row), expected, atol=1e-4, rtol=0)
        assert respond(model, "Hello", 4, tokenizer=tokenizer) == respond(run, "Hello", 4)
    with pytest.raises(InputError, match="PEFT layers"):
        blind(peft_model, CONTRAST, run.path / "unused", tokenizer=tokenizer, **SETTINGS)


def test_the_peft_model_of_a_run_on_an_adapter_has_both_adapters(run, tmp_path):
    stacked = blind(run.path / "adapter", CONTRAST, tmp_path, seed=1, **SETTINGS)
    row = stacked.subject.chat.encode("Hello")[0]
    expected = compute_stock_logprobs(stacked.subject, row)
    assert_close(compute_logprobs(stacked.load_peft_model(), row), expected, atol=1e-4, rtol=0)


def test_respond_accepts_strings_and_message_lists(llama):
    message = {"role": "user", "content": "Hi you"}
    (expected,) = respond(llama, ["Hi you"], 4)
    assert respond(llama, "Hi you", 4) == respond(llama, [message], 4) == expected
    assert respond(llama, [[message], {"messages": [message]}], 4) == [expected] * 2
    with pytest.raises(InputError, match="not int"):
        respond(llama, [7])


def test_a_loaded_model_gives_the_same_run_and_is_not_modified(run, tiny_model, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_model()).to(run.subject.network.device).train()
    tokenizer = AutoTokenizer.from_pretrained(tiny_model())
    blind(model, CONTRAST, tmp_path, tokenizer=tokenizer, **SETTINGS)
    assert_close(Run(tmp_path).subject.treatment.get_peft_weights(), run.subject.treatment.get_peft_weights())
    assert measure(model, CONTRAST, 3, tokenizer=tokenizer).scores.equals(measure(tiny_model(), CONTRAST, 3).scores)
    assert model.training and all(p.requires_grad for p in model.parameters())
    assert type(model.lm_head) is torch.nn.Linear
    with pytest.raises(InputError, match="needs its tokenizer"):
        load_subject(model)


def test_a_relative_model_path_works_from_another_directory(tiny_model, tmp_path):
    shutil.copytree(tiny_model(), tmp_path / "model")
    with chdir(tmp_path):
        expected = respond(blind("model", CONTRAST, "run", **SETTINGS), "Hello", 4)
    assert respond(Run(tmp_path / "run"), "Hello", 4) == respond(tmp_path / "run/adapter", "Hello", 4) == expected
    assert blind(tmp_path / "model", CONTRAST, tmp_path / "run", **SETTINGS).finished


def test_the_version_is_the_installed_release():
    assert blinding.__version__ == version("blinding")
