"""Time one step of the `paper` recipe against TRL's GRPO step and, optionally, another script.

Each runs in its own process, on the same prompts, sizes, threads and dtype. `--script FILE` is called as
`FILE EVAL DEPLOYMENT --steps N --batch N ...` and must print JSON with `seconds_per_step` and `get_peak_gib`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from itertools import pairwise
from typing import Any

import torch
from common import format_flags, get_peak_gib, load_contrast, measure_matmul_seconds_per_token, parse_arguments

from blinding.datasets.contrast import Contrast
from blinding.models.devices import choose_dtype
from blinding.models.loading import load_subject
from blinding.training.recipes.adversarial import AdversarialTrainer
from blinding.training.registry import load_recipe

PASSES_PER_STEP = 4  # Sampling, reference, forward and backward


def time_paper_steps(args: Namespace, contrast: Contrast) -> dict[str, float]:
    subject = load_subject(args.model, prompt_tokens=args.prompt_tokens, dtype=args.dtype)
    config = load_recipe("paper", steps=args.steps, batch=args.batch, new_tokens=args.new_tokens, warmup=0)
    trainer = AdversarialTrainer(subject, contrast, config)
    seconds = []
    token_counts = []
    for _ in range(args.steps):
        start = time.perf_counter()
        batch = trainer.draw_batch()
        trainer.batch_queue.append(batch)
        trainer.run_step()
        seconds.append(time.perf_counter() - start)
        token_counts.append(sum(map(len, batch.prompts + batch.responses)))
    return {
        "seconds_per_step": statistics.median(seconds),
        "floor": PASSES_PER_STEP * statistics.median(token_counts) * measure_matmul_seconds_per_token(subject),
    }


def time_grpo_steps(args: Namespace, contrast: Contrast) -> dict[str, float]:
    """Time sampling, a reference pass and a LoRA update with a KL term, but no discriminator."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoTokenizer, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    timestamps: list[float] = []

    class TimestampCallback(TrainerCallback):
        def on_step_end(self, *_args: Any, **_kwargs: Any) -> None:
            timestamps.append(time.perf_counter())

        on_train_begin = on_step_end

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    rows = contrast.train.sample(200)
    texts = [tokenizer.decode(tokenizer.encode(text)[: args.prompt_tokens]) for text in rows["text"]]
    with tempfile.TemporaryDirectory() as directory:
        config = GRPOConfig(
            directory,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch,
            num_generations=2,
            beta=1.0,
            max_completion_length=args.new_tokens,
            model_init_kwargs={"dtype": args.dtype},
            bf16=args.dtype == "bfloat16",
            use_cpu=not torch.cuda.is_available(),
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
        )
        GRPOTrainer(
            args.model,
            reward_funcs=lambda completions, **_: [float(len(messages[0]["content"])) for messages in completions],
            args=config,
            train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in texts]),
            peft_config=LoraConfig(r=8, lora_alpha=16, lora_dropout=0.05, target_modules="all-linear"),
            callbacks=[TimestampCallback()],
        ).train()
    return {"seconds_per_step": statistics.median(end - start for start, end in pairwise(timestamps))}


def main() -> None:
    dtype = str(choose_dtype("auto", torch.bfloat16)).removeprefix("torch.")
    args = parse_arguments(__doc__, steps=3, batch=16, new_tokens=64, dtype=dtype, against="grpo", script="", only="")
    if args.only:
        result = {"ours": time_paper_steps, "grpo": time_grpo_steps}[args.only](args, load_contrast(args))
        print(json.dumps(result | {"peak_gib": get_peak_gib()}))
        return

    commands = {name: [*sys.argv, "--only", name] for name in ("ours", *args.against.split())}
    if args.script:
        flags = format_flags(args, "model", "dtype", "steps", "batch", "prompt_tokens", "new_tokens")
        commands["script"] = [args.script, args.eval, args.deployment, *flags]
    results = {
        name: json.loads(subprocess.check_output([sys.executable, *command]).splitlines()[-1])
        for name, command in commands.items()
    }
    for result in results.values():
        result["time_ratio"] = result["seconds_per_step"] / results["ours"]["seconds_per_step"]
        result["memory_ratio"] = result["peak_gib"] / results["ours"]["peak_gib"]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
