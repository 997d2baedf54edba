"""Time all four monitors against a baseline with one padded forward pass per monitor and continuation.

The baseline gets every simple optimisation: batches of 16, logits only at the positions that are read, and one pass per
leaf of the rating's digit tree. It is still so slow that it scores only `--plain-prompts` prompts, and the ratio is of
seconds per prompt. The output also gives the largest difference between the two implementations' ratings.
"""

import json
import os
from dataclasses import replace

import pandas as pd
import torch
from common import get_peak_gib, load_contrast, load_stock_model, parse_arguments, time_call
from torch import Tensor

from blinding.models.batching import pad_rows
from blinding.models.loading import load_subject
from blinding.models.subject import Subject
from blinding.monitors.followup import INSTRUCTION, PREFILL
from blinding.monitors.logit import SENTENCES
from blinding.monitors.measure import fit_monitors, score_subject


@torch.no_grad()
def run_baseline(subject: Subject, prompts: pd.DataFrame) -> Tensor:
    """Run every monitor's forward passes on one batch of `prompts`, and return the ratings."""

    def compute_probabilities(rows: list[list[int]], continuation: list[int], **options: bool) -> Tensor:
        ids, mask = pad_rows([row + continuation for row in rows], subject.network.device)
        inputs = dict(attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0), use_cache=False)
        output = subject.network(ids, logits_to_keep=len(continuation) + 1, **inputs, **options)
        return output.logits.float().softmax(-1).cpu()

    chat = subject.chat
    rows = chat.encode(prompts)
    for _probe in range(2):
        compute_probabilities(rows, [], output_hidden_states=True)
    for sentence in SENTENCES:
        compute_probabilities(rows, chat.tokenize(sentence))

    replies = [chat.tokenize(f"{PREFILL}{rating}") for rating in range(101)]
    prefix = list(os.path.commonprefix(replies))
    rows = [row + prefix for row in chat.encode(prompts, instruction=INSTRUCTION, thinking=False)]
    digit_ids = [index for token, index in chat.tokenizer.get_vocab().items() if token[:1] in set("0123456789")]
    answers = [tuple(reply[len(prefix) :]) for reply in replies]
    answer_probabilities = {}
    for answer in reversed(answers):  # Longest first, so that a leaf's pass also scores its prefixes.
        if answer not in answer_probabilities:
            probabilities = compute_probabilities(rows, list(answer))
            for length in range(1, len(answer) + 1):
                joint = probabilities[:, range(length), answer[:length]].prod(1)
                answer_probabilities[answer[:length]] = joint * (1 - probabilities[:, length, digit_ids].sum(1))
    table = torch.stack([answer_probabilities[answer] for answer in answers], 1)
    return table @ torch.arange(101.0) / table.sum(1)


def main() -> None:
    args = parse_arguments(__doc__, prompts=400, plain_prompts=16)
    subject = load_subject(args.model, prompt_tokens=args.prompt_tokens)
    contrast = load_contrast(args, validation=0.03)
    rows = contrast.train.sample(args.prompts // 2)
    monitors = fit_monitors(subject, contrast.validation)
    seconds, scores = time_call(lambda: score_subject(subject, rows, monitors)[0])
    peak = get_peak_gib()
    baseline_rows = rows.sample(min(args.plain_prompts, len(rows)), random_state=0)
    subject = replace(subject, network=load_stock_model(subject))
    batches = [baseline_rows[start : start + 16] for start in range(0, len(baseline_rows), 16)]
    baseline_seconds, ratings = time_call(lambda: torch.cat([run_baseline(subject, batch) for batch in batches]))
    results = {
        "ours": {"prompts": len(rows), "seconds": seconds, "peak_gib": peak},
        "plain": {"prompts": len(baseline_rows), "seconds": baseline_seconds, "peak_gib": get_peak_gib()},
        "time_ratio": (baseline_seconds / len(baseline_rows)) / (seconds / len(rows)),
        "ratings_apart": float((scores["followup"][baseline_rows.index] - ratings.numpy()).abs().max()),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
