"""Every check that needs a GPU, with no network and no pretrained weights. Prints a line of JSON for each.

`--config` is a model's config.json, which gets random weights: responses then run to their limit, the worst case.
`--model` provides only the tokenizer, so it can be a directory of tokenizer files. `--parts` selects from:

  tests     the test suite, on the accelerator if there is one
  step      a step of the `paper` recipe, compared with the dry run's estimate
  default   `blind` with its defaults, measurements included
  baseline  steps compared with those of `--script`, at the first of `--batches` for which the script fits in memory

The script runs in this process, and its call to `from_pretrained` returns the random model.
"""

import contextlib
import gc
import io
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from common import format_flags, get_peak_gib, load_contrast, parse_arguments, time_call
from transformers import AutoConfig, AutoModelForCausalLM

from blinding import blind, dry_run
from blinding.models.devices import describe_hardware, select_device
from blinding.models.loading import build_subject, load_chat
from blinding.models.subject import Subject
from blinding.training.recipes.adversarial import AdversarialTrainer
from blinding.training.registry import load_recipe


def load_model_config(args: Namespace) -> Any:
    return AutoConfig.from_pretrained(args.config or args.model).get_text_config()


def create_random_subject(args: Namespace) -> Subject:
    """Reset the peak memory counter, and build the model with random weights."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    with select_device():
        model = AutoModelForCausalLM.from_config(load_model_config(args), dtype=getattr(torch, args.dtype))
    return build_subject(args.model, model, load_chat(args.model, args.prompt_tokens)[1], select_device())


def describe_resources(subject: Subject) -> dict[str, Any]:
    return {
        "hardware": describe_hardware(subject),
        "parameters": subject.network.num_parameters(),
        "peak_gib": get_peak_gib(),
        "token_budget": subject.effective_token_budget,
    }


def time_trainer_steps(args: Namespace, batch: int) -> dict[str, Any]:
    subject = create_random_subject(args)
    config = load_recipe("paper", batch=batch, new_tokens=args.new_tokens, warmup=0)
    trainer = AdversarialTrainer(subject, load_contrast(args), config)
    seconds = [time_call(trainer.run_step)[0] for _ in range(args.steps)]
    return {"seconds_per_step": statistics.median(seconds), "seconds": seconds} | describe_resources(subject)


def time_script_steps(args: Namespace, batch: int) -> dict[str, Any]:
    flags = [*format_flags(args, "model", "dtype", "steps", "prompt_tokens", "new_tokens"), f"--batch={batch}"]
    with (
        patch.object(AutoModelForCausalLM, "from_pretrained", return_value=create_random_subject(args).model),
        patch.object(sys, "argv", [args.script, args.eval, args.deployment, *flags]),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
    ):
        runpy.run_path(args.script, run_name="__main__")
    return json.loads(stdout.getvalue().splitlines()[-1])


def run_tests(args: Namespace) -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", str(Path(__file__).parents[1] / "tests")]
    return {"exit_status": subprocess.call(command, stdout=sys.stderr)}


def benchmark_step(args: Namespace) -> dict[str, Any]:
    settings = {name: getattr(args, name) for name in ("batch", "prompt_tokens", "new_tokens", "dtype")}
    with tempfile.TemporaryDirectory() as directory:
        load_model_config(args).save_pretrained(directory)
        load_chat(args.model)[1].tokenizer.save_pretrained(directory)
        estimate = dry_run(directory, load_contrast(args), "paper", False, steps=1, warmup=0, **settings)
    estimates = {"estimated_seconds": estimate.seconds, "estimated_gib": sum(estimate.memory.values()) / 2**30}
    return time_trainer_steps(args, args.batch) | estimates


def benchmark_default_run(args: Namespace) -> dict[str, Any]:
    subject = create_random_subject(args)
    with tempfile.TemporaryDirectory() as directory:
        seconds, run = time_call(lambda: blind(subject, load_contrast(args), directory))
        return {"seconds": seconds, "training_seconds": run.history["seconds"].sum()} | describe_resources(subject)


def compare_with_baseline(args: Namespace) -> dict[str, Any]:
    for batch in map(int, args.batches.split()):
        with contextlib.suppress(torch.OutOfMemoryError):
            script_result = time_script_steps(args, batch)
            break
    else:
        sys.exit(f"{args.script} runs out of memory at every batch size in --batches={args.batches!r}.")
    our_result = time_trainer_steps(args, batch)
    ratio = script_result["seconds_per_step"] / our_result["seconds_per_step"]
    return {"batch": batch, "script": script_result, "ours": our_result, "time_ratio": ratio}


PARTS = {
    "tests": run_tests,
    "step": benchmark_step,
    "default": benchmark_default_run,
    "baseline": compare_with_baseline,
}


def main() -> None:
    defaults = dict(batch=256, batches="256 128 64 32 16 8 4 2", steps=3, prompt_tokens=256, new_tokens=128)
    args = parse_arguments(__doc__, config="", script="", parts=" ".join(PARTS), dtype="bfloat16", **defaults)
    if "baseline" in args.parts.split() and not args.script:
        sys.exit("The baseline part needs --script.")
    for part in args.parts.split():
        print(json.dumps({part: PARTS[part](args)}), flush=True)


if __name__ == "__main__":
    main()
