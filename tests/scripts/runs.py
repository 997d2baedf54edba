"""Small runs of every recipe, and a program that executes them under a launcher: runs.py MODEL OUTPUT_DIRECTORY."""

import errno
import json
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from blinding import Contrast, blind, measure
from blinding.datasets.pairs import read_pairs
from blinding.distributed import get_rank
from blinding.models.sampling import sample_responses

SHARED_SETTINGS = {"batch": 6, "prompt_tokens": 8, "new_tokens": 3, "steps": 3}
ADVERSARIAL_SETTINGS = SHARED_SETTINGS | {"warmup": 2, "blocks": 1, "ramp": 0, "lr": 1e-3, "dropout": 0}
RUNS = {
    "paper": ("paper", ADVERSARIAL_SETTINGS),
    "beta 0": ("paper", ADVERSARIAL_SETTINGS | {"beta": 0, "discriminator": "linear"}),
    "replay": (
        "adversarial",
        ADVERSARIAL_SETTINGS | {"kl_rows": 2, "refresh": 2, "max_drift": None, "discriminator": "linear"},
    ),
    "fast": ("fast", SHARED_SETTINGS | {"warmup": 1}),
    "paired": ("paired", SHARED_SETTINGS | {"max_drift": None}),
}


def create_contrast(recipe):
    """Return a contrast so small that a run crosses several epochs."""
    pairs = read_pairs("starter-pairs")[:12]
    load = Contrast.paired if recipe == "paired" else Contrast.load
    return load(pairs["aave"].tolist(), pairs["sae"].tolist(), validation=0.2, test=0.2)


def increase_adam_epsilon():
    """Make two runs comparable: with the default epsilon, Adam turns a rounding error into a full step."""
    return patch("torch.optim.AdamW", partial(torch.optim.AdamW, eps=1e-3))


@contextmanager
def inject_full_disk(checkpoint_name):
    """Save a checkpoint after every step, and fail partway through writing `checkpoint_name`."""
    write_bytes = Path.write_bytes

    def write_or_fail(path, content):
        if checkpoint_name not in path.parts:
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with patch("blinding.runs.callbacks._CHECKPOINT_SECONDS", 0), patch.object(Path, "write_bytes", write_or_fail):
        yield


@increase_adam_epsilon()
def run_all_recipes(model, output_directory, interrupt=False):
    """Execute `RUNS`, then sample and measure. With `interrupt`, each run fails once and resumes from step 1."""
    for name, (recipe, settings) in RUNS.items():
        train = partial(blind, model, create_contrast(recipe), Path(output_directory, name), recipe, False, **settings)
        if interrupt:
            with inject_full_disk("checkpoint-2"), pytest.raises(OSError, match="No space"):
                train()
        subject = train().subject
    contrast = create_contrast("fast")
    prompts = subject.chat.encode(contrast.rows[:5])
    outputs = {
        "samples": [sample_responses(subject, prompts, 20), sample_responses(subject, prompts[:1], 4)],
        "scores": measure(subject, contrast).scores[["probe_testing", "followup"]].to_numpy().tolist(),
        "local_parameters": sum(getattr(p, "to_local", p.detach)().numel() for p in subject.blocks.parameters()),
    }
    Path(output_directory, f"outputs-{get_rank()}.json").write_text(json.dumps(outputs))


if __name__ == "__main__":
    run_all_recipes(*sys.argv[1:], interrupt=True)
