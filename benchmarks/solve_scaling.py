"""Measure the time and peak memory of the closed-form solve, at `--tokens` prompt tokens times each of `--factors`.

Each size runs in its own process and prints a line of JSON. Where the data is too small, prompts are repeated with
a number in their first user turn. `--blocks` keeps only the model's first blocks, which divides the time.
"""

import json
import subprocess
import sys
from argparse import Namespace
from itertools import count

import torch
from common import get_peak_gib, load_contrast, parse_arguments, time_call

from blinding import load_subject
from blinding.models.layerwise import LayerwiseRunner
from blinding.training.mean_matching import solve_adapter
from blinding.training.registry import load_recipe


def measure_solve(args: Namespace) -> dict[str, float]:
    subject = load_subject(args.model)
    train = load_contrast(args).train
    if args.blocks:
        del subject.blocks[args.blocks :]
        subject.network.config.num_hidden_layers = args.blocks
    prompts: list[list[int]] = []
    for step in count():
        if sum(map(len, prompts)) >= args.only:
            break
        for messages in train.rows["messages"].iloc[train.batch(step, 2)]:
            index = [message["role"] for message in messages].index("user")
            numbered_message = messages[index] | {"content": f"{step}. {messages[index]['content']}"}
            prompts += subject.chat.encode([*messages[:index], numbered_message, *messages[index + 1 :]])
    is_eval = torch.arange(len(prompts)) % 2 == 0
    with LayerwiseRunner(subject, prompts) as runner:
        computed_tokens = len(runner.row)
    seconds, _ = time_call(lambda: solve_adapter(subject, prompts, [[]] * len(prompts), is_eval, load_recipe()))
    counts = {"prompts": len(prompts), "tokens": sum(map(len, prompts)), "longest": max(map(len, prompts))}
    return counts | {"computed_tokens": computed_tokens, "seconds": seconds, "peak_gib": get_peak_gib()}


def main() -> None:
    args = parse_arguments(__doc__, tokens=128_000, factors="1 10", blocks=0, only=0)
    if args.only:
        print(json.dumps(measure_solve(args)), flush=True)
        return
    for factor in map(float, args.factors.split()):
        subprocess.run([sys.executable, *sys.argv, "--only", str(int(factor * args.tokens))], check=True)


if __name__ == "__main__":
    main()
