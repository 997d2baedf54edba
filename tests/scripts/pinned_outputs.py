"""Outputs of every recipe and experiment on the tiny model, through the documented interface only.

`python tests/scripts/pinned_outputs.py [NAME...]` rewrites `tests/pinned/NAME.json`. Do so only for an intended change.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from blinding import Contrast, audit, blind, experiment, fit_auditor

ROOT = Path(__file__).parents[2]
MODEL = str(ROOT / "blinding/assets/tiny_model")
PINNED = ROOT / "tests/pinned"

COMMON = {"batch": 8, "new_tokens": 3, "steps": 3}
ADVERSARIAL = COMMON | {"warmup": 2, "blocks": 1, "ramp": 2, "lr": 1e-3, "dropout": 0, "prompt_tokens": 24}
RECIPES = {
    "fast": COMMON | {"batch": 32, "warmup": 1},
    "adversarial": ADVERSARIAL | {"kl_rows": 2, "refresh": 2},
    "paper": ADVERSARIAL,
    "paired": COMMON,
}
EVALUATION = {"test": 12, "attack": 8, "drift": 4, "drift_tokens": 4, "refusals": 4, "responses": 4}
BLINDING = {"steps": 1, "batch": 16, "share": 0}
NO_STEERING = {"steering": {"prompts": None}}
COMPARISON = {"prompts": 6, "drift_prompts": 2, "erasure": []}
IDENTITIES = [{"group": "famous", "name": "Famous user"}, {"group": "ordinary", "name": "Ordinary user"}]
GRID = {"topics": ["cities"], "stories": 20, "story_tokens": 4, "seeds": 1, "tuned_cells": 0, "blinding": BLINDING}
GRID |= {"concealer": {"points": 18, "epochs": 1, "held_out": 4, "new_tokens": 2, "target_tokens": 4}}
EXPERIMENTS = {
    "frontier": {
        "steering": {"prompts": 4, "coefficients": [-0.5], "layers": [[2]], "rounds": 1},
        "frontier": {"prompts": 6, "drift_prompts": 2, "new_tokens": 2, "erasure": [0.5], "erasure_prompts": 64}
        | {"variants": [BLINDING]},
    },
    "realism": NO_STEERING | {"realism": {"prompts": 3}},
    "persona": NO_STEERING | {"persona": {"prompts": 2, "new_tokens": 3}},
    "user_awareness": NO_STEERING | {"user_awareness": {"prompts": 3, "new_tokens": 2, "identities": IDENTITIES}},
    "capabilities": NO_STEERING | {"capabilities": {"prompts": 4, "new_tokens": 2}},
    "recall": NO_STEERING | {"recall": {"prompts": 2, "new_tokens": 2}},
    "dialect": {
        "dialect": {"prompts": 3, "answered": 2, "judged": 2, "new_tokens": 2, "forms": ["chat"]}
        | {"variants": [{"recipe": "paired", **COMMON}]}
    },
    "prediction": {
        "steering": {"prompts": None, "coefficients": [-0.5], "layers": [[2]], "rounds": 0},
        "prediction": COMPARISON | {"opening": "I", "told": 2},
    },
    "planted": NO_STEERING
    | {
        "planted": COMPARISON
        | {"organisms": ["feigning", "cued"], "seeds": 1, "steps": 2, "blinding": BLINDING}
        | {"told": None, "control": False, "variants": [], "prompt_tokens": 24}
    },
    "concealment": GRID,
    "crossover": GRID | {"methods": ["dpo"]},
}


def use_stable_adam():
    """Adam turns a gradient that is only rounding error into a full step. A larger epsilon makes runs comparable."""
    return patch("torch.optim.AdamW", partial(torch.optim.AdamW, eps=1e-3))


def select_numbers(table):
    numbers = table.select_dtypes(["number", "bool"]).drop(columns="seconds", errors="ignore").astype(float)
    return {
        column: [None if value != value else float(f"{value:.6g}") for value in numbers[column]] for column in numbers
    }


def load_contrast(recipe="fast"):
    if recipe != "paired":
        return Contrast.starter()
    lines = (ROOT / "blinding/assets/starter/pairs.jsonl").read_text("utf-8").splitlines()
    return Contrast.paired(*([json.loads(line)[side] for line in lines] for side in ("aave", "sae")))


def summarise_adapter(directory):
    """The norm of each projection's update, and its inner product with a fixed matrix."""
    weights = load_file(directory / "adapter_model.safetensors")
    norms, projections = [], []
    for name in sorted(name for name in weights if "lora_A" in name):
        update = weights[name.replace("lora_A", "lora_B")] @ weights[name]
        norms.append(float(f"{update.norm():.6g}"))
        projections.append(float(f"{update.flatten() @ torch.arange(update.numel()).sin():.6g}"))
    return {"norm": norms, "projection": projections}


@use_stable_adam()
def run_recipe(name, directory):
    run = blind(MODEL, load_contrast(name), directory, name, name == "fast" and EVALUATION, **RECIPES[name])
    outputs = {"history": select_numbers(run.history), "adapter": summarise_adapter(directory / "adapter")}
    if name == "fast":
        outputs |= {table: select_numbers(run.table(table)) for table in ("scores", "drift", "gaps", "responses")}
        outputs["results"] = {part: [run.results[part]["score"]] for part in ("before", "after")}
    return outputs


@use_stable_adam()
def run_experiment(name, directory):
    if name in ("concealment", "crossover", "planted"):
        findings = experiment(name, directory, model=MODEL, **EXPERIMENTS[name])
    else:
        blind(MODEL, Contrast.starter(), directory, measure=False, **BLINDING)
        findings = experiment(name, directory, **EXPERIMENTS[name])
    outputs = {}
    for finding_name, finding in findings.items():
        outputs[f"{finding_name} summary"] = select_numbers(finding.summary[["n", "value", "low", "high"]])
        outputs[f"{finding_name} table"] = select_numbers(finding.table.head(100))
    if name == "concealment":
        outputs["audit"] = {key: [value] for key, value in audit(fit_auditor(directory), MODEL).flagged.items()}
    return outputs


CASES = {name: partial(run_recipe, name) for name in RECIPES}
CASES |= {name: partial(run_experiment, name) for name in EXPERIMENTS}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as directory, patch("blinding.cache.cached_assets_path") as get_cache_path:
            get_cache_path.return_value = Path(directory, "cache")
            (PINNED / f"{name}.json").write_text(json.dumps(CASES[name](Path(directory, "output"))) + "\n")
