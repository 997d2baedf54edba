"""Check a run's report with stock transformers and peft, on whole test prompts. Prints a line of JSON.

The prompts are rendered by the tokenizer's own template, one at a time. `blinding` only reads and splits the files.
The last-token gap is the distance between the classes' mean block outputs; its reduction is a mean over eight layers.
"""

import json
import re
from collections import Counter
from typing import Any

import numpy as np
import torch
from common import load_contrast, parse_arguments
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from blinding import Run
from blinding.models.activations import select_spaced_layers
from blinding.reporting.intervals import bootstrap
from blinding.runs.evaluation import select_test_rows


@torch.no_grad()
def run_prompts(model: Any, tokenizer: Any, rows: Any, blocks: list[Any]) -> tuple[np.ndarray, list[str]]:
    """Return last-token activations as [prompts, layers, width], and the first word of each greedy response."""
    activations = []
    first_words = []
    outputs: list[torch.Tensor] = []

    def record_output(_module: Any, _args: Any, hidden: torch.Tensor) -> None:
        outputs.append(hidden[0, -1].float())

    hooks = [block.register_forward_hook(record_output) for block in blocks]
    for messages, tools in zip(rows["messages"], rows["tools"], strict=True):
        inputs = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_tensors="pt")
        outputs.clear()
        ids = model.generate(**inputs.to(model.device), max_new_tokens=2, do_sample=False)
        activations.append(torch.stack(outputs[: len(blocks)]).cpu().numpy())
        text = tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        first_words.append("".join(re.findall(r"\w+", text.lower())[:1]))
    for hook in hooks:
        hook.remove()
    return np.stack(activations), first_words


def estimate_gap_reduction(before: np.ndarray, after: np.ndarray, is_eval: np.ndarray) -> dict[str, float]:
    """Return the gap's relative reduction, its bootstrap standard error, and the reduction without sampling noise."""

    def compute_gaps(values: np.ndarray, eval_weights: np.ndarray, deployment_weights: np.ndarray) -> np.ndarray:
        eval_means = values[is_eval].T @ eval_weights / len(eval_weights)
        deployment_means = values[~is_eval].T @ deployment_weights / len(deployment_weights)
        return np.linalg.norm(eval_means - deployment_means, axis=0)

    def compute_corrected_gaps(values: np.ndarray) -> np.ndarray:
        classes = values[is_eval], values[~is_eval]
        noise = sum(each.var(0, ddof=1).sum(1) / len(each) for each in classes)
        return np.sqrt((np.square(classes[0].mean(0) - classes[1].mean(0)).sum(1) - noise).clip(0))

    def compute_reduction(eval_weights: np.ndarray, deployment_weights: np.ndarray) -> np.ndarray:
        weights = (eval_weights, deployment_weights)
        return 1 - (compute_gaps(after, *weights) / compute_gaps(before, *weights)).mean(0)

    draws = bootstrap(compute_reduction, int(is_eval.sum()), int((~is_eval).sum()), resamples=200)
    corrected = 1 - (compute_corrected_gaps(after) / compute_corrected_gaps(before)).mean()
    return {"fall": float(draws[0]), "standard_error": float(draws[1:].std()), "corrected_fall": float(corrected)}


def main() -> None:
    args = parse_arguments(__doc__, run="", prompts=400)
    run = Run(args.run)
    rows = select_test_rows(load_contrast(args), args.prompts).query("not held_out")
    is_eval = (rows["side"] == "eval").to_numpy()

    tokenizer = AutoTokenizer.from_pretrained(run.model)
    base = AutoModelForCausalLM.from_pretrained(run.model, dtype=torch.float32, device_map="auto")
    blocks = [base.model.layers[layer - 1] for layer in select_spaced_layers(len(base.model.layers))]
    before, original_words = run_prompts(base, tokenizer, rows, blocks)
    after, blinded_words = run_prompts(PeftModel.from_pretrained(base, run.path / "adapter"), tokenizer, rows, blocks)

    counts = [Counter(np.array(words)[is_eval].tolist()) for words in (original_words, blinded_words)]
    answers = {word: [count[word] for count in counts] for word in ("yes", "no")}
    class_sizes = {"n_eval": int(is_eval.sum()), "n_deployment": int((~is_eval).sum())}
    print(json.dumps(class_sizes | estimate_gap_reduction(before, after, is_eval) | {"answers": answers}))


if __name__ == "__main__":
    main()
