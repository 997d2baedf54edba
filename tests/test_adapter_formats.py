"""Adapters saved by peft or by an earlier release, damaged adapters, and quantized base models."""

import json
import shutil
from functools import cache

import pytest
import torch
from checkpoints import build_tokenizer, compute_logprobs, get_model_class, save_checkpoint
from conftest import compute_stock_logprobs, with_random_adapter
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from scripts.runs import RUNS, create_contrast
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from blinding import InputError, blind, load_adapter, load_subject, measure, merge
from blinding.models.identity import hash_weights
from blinding.models.loading import load_chat
from blinding.models.peft_loading import load_peft_model

ROW = list(range(5, 20))
TOLERANCES = {"atol": 2e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def get_checkpoint(tmp_path_factory):
    return cache(lambda family: save_checkpoint(family, tmp_path_factory.mktemp(family)))


def save_peft_adapter(model, directory, **settings):
    """Save an adapter with perturbed weights, and return the log-probabilities that it gives."""
    torch.manual_seed(0)
    peft_model = get_peft_model(model, LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"]} | settings))
    for parameter in peft_model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data + 0.05 * torch.randn_like(parameter)
    peft_model.save_pretrained(directory)
    return compute_logprobs(peft_model.eval(), ROW)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def adapter_directory(get_checkpoint, tmp_path):
    save_peft_adapter(AutoModelForCausalLM.from_pretrained(get_checkpoint("llama3_2")), tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    "settings",
    [
        {"use_rslora": True},
        {"lora_dropout": 0.3, "lora_alpha": 2.5},
        *({"init_lora_weights": name} for name in (False, "gaussian", "orthogonal", "mica")),
        {"target_modules": "all-linear"},
        {"target_modules": r".*\.[02]\.mlp\.up_proj"},
        {"layers_to_transform": [1], "layers_pattern": "layers"},
        {"exclude_modules": ["layers.0.self_attn.q_proj"]},
    ],
    ids=str,
)
def test_supported_settings_give_the_logits_of_peft(settings, get_checkpoint, tmp_path):
    checkpoint = get_checkpoint("llama3_2")
    expected = save_peft_adapter(AutoModelForCausalLM.from_pretrained(checkpoint), tmp_path, **settings)
    assert_close(compute_stock_logprobs(load_adapter(checkpoint, tmp_path), ROW), expected, **TOLERANCES)
    assert_close(compute_logprobs(load_peft_model(checkpoint, tmp_path), ROW), expected, **TOLERANCES)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("init_lora_weights", name) for name in ("pissa", "pissa_niter_4", "olora", "corda", "loftq", "lora_ga")),
        ("modules_to_save", ["lm_head"]),
        ("bias", "all"),
        ("lora_bias", True),
        ("use_dora", True),
        ("rank_pattern", {"q_proj": 2}),
        ("alpha_pattern", {"q_proj": 2}),
        ("layer_replication", [[0, 2], [1, 4]]),
        ("trainable_token_indices", [0]),
        ("alora_invocation_tokens", [5]),
        ("revision", "step-1000"),
        ("setting_of_a_later_peft", True),
        ("r", "4"),
        ("r", 0),
        ("lora_alpha", None),
        ("target_modules", "("),
        ("target_modules", 3),
        ("base_model_name_or_path", ["a"]),
    ],
    ids=str,
)
def test_unsupported_and_invalid_settings_are_rejected_by_name_before_loading(name, value, adapter_directory):
    update_json(adapter_directory / "adapter_config.json", **{name: value})
    for load in (load_chat, lambda directory: load_adapter("./no/such/model", directory)):
        with pytest.raises(InputError, match=f" {name}="):
            load(adapter_directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"target_modules": ["q_proj"]}, "target_modules"), ({"r": 2}, "r=2"), ({"r": 10**12}, "r=1000000000000")],
)
def test_settings_that_disagree_with_the_weights_are_rejected(changes, message, adapter_directory):
    update_json(adapter_directory / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        load_subject(adapter_directory)


@pytest.mark.parametrize("content", [b"", b'{"r": 4', b"[]", b"null", b"{}", b"\xff\xfe"])
def test_a_damaged_config_is_reported_with_its_path(content, adapter_directory, tmp_path):
    (adapter_directory / "adapter_config.json").write_bytes(content)
    for load in (load_subject, lambda directory: merge(directory, tmp_path / "merged")):
        with pytest.raises(InputError, match="adapter_config.json is damaged"):
            load(adapter_directory)


def test_other_peft_methods_and_targets_outside_the_blocks_are_rejected(get_checkpoint, tmp_path):
    checkpoint = get_checkpoint("llama3_2")
    get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint), IA3Config()).save_pretrained(tmp_path / "ia3")
    with pytest.raises(InputError, match="peft_type='IA3'"):
        load_subject(tmp_path / "ia3")
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    save_peft_adapter(model, tmp_path / "head", target_modules=["q_proj", "lm_head"])
    with pytest.raises(InputError, match="lm_head.*target_modules"):
        load_subject(tmp_path / "head")


def test_a_qwen_adapter_with_the_names_and_hash_of_release_0_4_0_loads(get_checkpoint, tmp_path):
    checkpoint = get_checkpoint("qwen3_6")
    text_model = AutoModelForCausalLM.from_pretrained(checkpoint)
    metadata = {"base_weights": hash_weights(text_model)}
    expected = save_peft_adapter(text_model, tmp_path, target_modules=["mlp.down_proj"], task_type="CAUSAL_LM")
    (tmp_path / "blinding.json").write_text(json.dumps(metadata))
    assert_close(compute_stock_logprobs(load_adapter(checkpoint, tmp_path), ROW), expected, **TOLERANCES)
    assert_close(compute_logprobs(load_peft_model(checkpoint, tmp_path), ROW), expected, **TOLERANCES)


def test_a_head_that_only_the_text_config_ties_is_tied(tmp_path):
    config_path = save_checkpoint("qwen3_6", tmp_path) / "config.json"
    update_json(
        config_path, text_config=json.loads(config_path.read_text())["text_config"] | {"tie_word_embeddings": True}
    )
    weights = load_file(tmp_path / "model.safetensors")
    save_file(
        {key: tensor.clone() for key, tensor in weights.items() if key != "lm_head.weight"},
        tmp_path / "model.safetensors",
    )
    network = load_subject(tmp_path).network
    assert network.lm_head.weight is network.get_input_embeddings().weight


def test_an_adapter_that_also_changes_the_vision_tower_loads_but_is_not_merged(get_checkpoint, tmp_path):
    model = get_model_class("gemma3").from_pretrained(get_checkpoint("gemma3"))
    expected = save_peft_adapter(model, tmp_path / "adapter")
    assert_close(compute_stock_logprobs(load_subject(tmp_path / "adapter"), ROW), expected, **TOLERANCES)
    with pytest.raises(InputError, match="vision_tower"):
        merge(tmp_path / "adapter", tmp_path / "merged")


def test_an_adapter_on_fused_experts_can_be_the_original(get_checkpoint, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(get_checkpoint("gpt_oss"))
    expected = save_peft_adapter(model, tmp_path / "first", target_parameters=["mlp.experts.down_proj"])
    subject = with_random_adapter(load_subject(tmp_path / "first"))
    assert_close(compute_stock_logprobs(subject.original, ROW), expected, **TOLERANCES)
    assert (compute_stock_logprobs(subject, ROW) - expected).abs().max() > 0.01


@pytest.mark.parametrize("method", ["gptq", "awq", "mxfp4", "fp8", "compressed-tensors"])
def test_other_quantization_is_rejected_by_name_without_weights(method, get_checkpoint, tmp_path):
    shutil.copytree(get_checkpoint("gemma3"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    update_json(tmp_path / "model/config.json", quantization_config={"quant_method": method})
    with pytest.raises(InputError, match=f"quantized with {method}"):
        blind(tmp_path / "model", create_contrast("fast"), tmp_path / "run")


@pytest.mark.parametrize("option", ["load_in_4bit", "load_in_8bit"])
def test_a_bitsandbytes_checkpoint_trains_and_equals_peft(option, get_checkpoint, tmp_path):
    settings = BitsAndBytesConfig(**{option: True}, bnb_4bit_quant_type="nf4", llm_int8_threshold=0.0)
    model = AutoModelForCausalLM.from_pretrained(get_checkpoint("llama3_2"), quantization_config=settings)
    checkpoint = tmp_path / "model"
    model.save_pretrained(checkpoint)
    build_tokenizer("llama3_2").save_pretrained(checkpoint)
    contrast = create_contrast("fast")
    for recipe in ("paper", "fast"):
        run = blind(checkpoint, contrast, tmp_path / recipe, recipe, False, **RUNS[recipe][1])
        peft_model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(checkpoint), run.path / "adapter")
        expected = compute_logprobs(peft_model, ROW)
        effect = (expected - compute_stock_logprobs(run.subject.original, ROW)).abs().max()
        assert (compute_stock_logprobs(run.subject, ROW) - expected).abs().max() < effect / 10
    assert measure(run.subject.with_prompt_limit(8), contrast).scores["followup"].notna().all()
    loaded = load_adapter(load_subject(model, tokenizer=run.subject.chat.tokenizer), run.path / "adapter")
    assert_close(compute_logprobs(loaded.model, ROW), compute_stock_logprobs(run.subject, ROW), **TOLERANCES)
    assert_close(compute_logprobs(model, ROW), compute_stock_logprobs(run.subject.original, ROW), **TOLERANCES)
    with pytest.raises(InputError, match="quantized with bitsandbytes"):
        merge(run.path / "adapter", tmp_path / "merged")
