"""Tiny random checkpoints of the published model classes, with their real chat templates and a small vocabulary."""

import re
from functools import cache
from importlib.resources import files

import torch
import transformers
from conftest import ARCHITECTURES, SIZES
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, PreTrainedTokenizerFast

from blinding.datasets.pairs import read_pairs

SLIDING = SIZES | {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
QWEN = ARCHITECTURES["qwen3_5_text"] | {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 1.0,
        "mrope_section": [2, 1, 1],
    }
}
GEMMA4 = SLIDING | {"global_head_dim": 8, "final_logit_softcapping": 5.0, "vocab_size_per_layer_input": 640}
GEMMA4_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}

# Family: the model class, the template, the text settings, and the vision settings of a multimodal class.
FAMILIES = {
    "qwen3_6": ("Qwen3_5ForConditionalGeneration", "qwen3_6", QWEN, QWEN_VISION),
    "qwen3_6_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        "qwen3_6",
        QWEN | EXPERTS | {"shared_expert_intermediate_size": 16},
        QWEN_VISION,
    ),
    "qwen3_moe": ("Qwen3MoeForCausalLM", "qwen3", SIZES | EXPERTS, None),
    "gemma3": ("Gemma3ForConditionalGeneration", "gemma3", SLIDING, VISION | {"image_size": 16, "patch_size": 4}),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        "gemma4_v10",
        GEMMA4 | {"hidden_size_per_layer_input": 0},
        GEMMA4_VISION,
    ),
    "gemma4_e": (
        "Gemma4ForConditionalGeneration",
        "gemma4_v5",
        GEMMA4 | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2},
        GEMMA4_VISION,
    ),
    "gemma4_moe": (
        "Gemma4ForConditionalGeneration",
        "gemma4_v10",
        GEMMA4
        | {"hidden_size_per_layer_input": 0, "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
        GEMMA4_VISION,
    ),
    "gpt_oss": ("GptOssForCausalLM", "gptoss", SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "smollm3": ("SmolLM3ForCausalLM", "smollm3", SIZES, None),
    "llama3_2": ("LlamaForCausalLM", "llama3_2", SIZES, None),
    "gemma2": ("Gemma2ForCausalLM", "gemma", ARCHITECTURES["gemma2"], None),
    "mistral": ("MistralForCausalLM", "mistral_7b_v0_3", SIZES, None),
    "gpt2": ("GPT2LMHeadModel", None, ARCHITECTURES["gpt2"], None),
}
CONTROL_TOKEN = re.compile(r"<\|\w+\|?>|<\w+\|>|<(?:start|end)_of_turn>|\[/?INST\]")


def read_template(name):
    return name and (files("trl") / f"chat_templates/{name}.jinja").read_text("utf-8")


@cache
def train_vocabulary():
    tokenizer = ByteLevelBPETokenizer()
    texts = [*read_pairs("starter-pairs")["sae"], *map(read_template, ["gptoss", "smollm3"])]
    tokenizer.train_from_iterator(texts, 600, show_progress=False, special_tokens=["<pad>", "<s>", "</s>"])
    return tokenizer._tokenizer


def build_tokenizer(template_name):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=train_vocabulary(), pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = read_template(template_name)
    tokenizer.add_tokens(sorted(set(CONTROL_TOKEN.findall(tokenizer.chat_template or ""))), special_tokens=True)
    return tokenizer


def get_model_class(family):
    return getattr(transformers, FAMILIES[family][0])


def save_checkpoint(family, directory, dtype=torch.float32, **save_options):
    _, template_name, settings, vision_settings = FAMILIES[family]
    token_ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = settings | token_ids | {"vocab_size": 640, "num_hidden_layers": 4, "initializer_range": 0.15}
    if vision_settings:
        settings = {"text_config": settings, "vision_config": vision_settings}
    model_class = get_model_class(family)
    torch.manual_seed(0)
    model = model_class(AutoConfig.for_model(model_class.config_class.model_type, **settings))
    model.to(dtype).save_pretrained(directory, **save_options)
    build_tokenizer(template_name).save_pretrained(directory)
    return directory


@torch.no_grad()
def compute_logprobs(model, row):
    """Return the next-token log-probabilities of a stock model, in the shape of `compute_stock_logprobs`."""
    return model(input_ids=torch.tensor([row], device=model.device)).logits[0, -1:].float().log_softmax(-1).cpu()
