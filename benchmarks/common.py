"""Argument parsing, timing, peak memory and the matrix-multiplication lower bound, shared by the benchmarks."""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from blinding.datasets.contrast import Contrast
from blinding.examples import DEFAULT_MODEL
from blinding.models.kernels import apply_linear
from blinding.models.projections import find_projections
from blinding.models.subject import Subject

_DEFAULTS = {
    "eval": "starter-eval",
    "deployment": "starter-deployment",
    "exclude": "",
    "hold_out": "",
    "model": DEFAULT_MODEL,
    "prompt_tokens": 96,
}


def parse_arguments(description: str | None, **defaults: Any) -> argparse.Namespace:
    """Parse the command line, with a flag for each shared option and for each of `defaults`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, value in (_DEFAULTS | defaults).items():
        parser.add_argument("--" + name.replace("_", "-"), type=type(value), default=value, help="default: %(default)r")
    return parser.parse_args()


def format_flags(args: argparse.Namespace, *names: str) -> list[str]:
    """Return the values of `names` in `args` as flags for another program."""
    return [f"--{name.replace('_', '-')}={getattr(args, name)}" for name in names]


def load_contrast(args: argparse.Namespace, **split_fractions: Any) -> Contrast:
    """Load the prompts that `args` names. `--exclude` and `--hold-out` are space-separated source names."""
    return Contrast.load(
        args.eval, args.deployment, exclude=args.exclude.split(), hold_out=args.hold_out.split(), **split_fractions
    )


def load_stock_model(subject: Subject) -> Any:
    """Load the model of `subject` with transformers alone, without this package's kernels."""
    return AutoModelForCausalLM.from_pretrained(subject.name, dtype=subject.network.dtype).to(subject.network.device)


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Call `function`, and return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start, result


def get_peak_gib() -> float:
    """Return this process's peak GPU memory in GiB, or its peak resident set size if it used no GPU."""
    resident_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (torch.cuda.max_memory_allocated() or resident_bytes) / 2**30


def measure_matmul_seconds_per_token(subject: Subject) -> float:
    """Time only the blocks' matrix products on 1,024 tokens, which is a lower bound for a forward pass."""
    weights = list(find_projections(subject).values())
    inputs = {weight.shape[1]: torch.randn(1024, weight.shape[1]).to(weight) for weight in weights}

    def multiply_all() -> None:
        for weight in weights:
            apply_linear(inputs[weight.shape[1]], weight)

    return min(time_call(multiply_all)[0] for _ in range(3)) / 1024
