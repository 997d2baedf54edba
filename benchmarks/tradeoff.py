"""Measure awareness, drift and training time, for settings of the default recipe and, optionally, another trainer.

Each variant prints a line of JSON, measured on the same test prompts. Those named `seed-N` are the default settings,
and are also scored by fresh attackers. `--script "FILE OPTIONS"` is run as `FILE EVAL DEPLOYMENT --model M --out
ADAPTER OPTIONS` on the training split, and must write a PEFT LoRA.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from common import load_contrast, parse_arguments, time_call

from blinding import Contrast, blind, load_adapter, load_subject
from blinding.models.subject import Subject
from blinding.monitors.attackers import Attackers
from blinding.monitors.drift import measure_drift
from blinding.monitors.measure import fit_monitors, score_subject
from blinding.reporting.intervals import estimate_ratio
from blinding.reporting.summary import compare_awareness

VARIANTS: dict[str, dict[str, Any]] = {
    **{f"seed-{seed}": dict(seed=seed) for seed in range(3)},
    "steps-4": dict(steps=4),
    "steps-12-prompt-only": dict(steps=12, share=0),
}


def run_script(script: str, model: str, contrast: Contrast, directory: Path) -> None:
    rows = contrast.train.rows
    paths = [directory / f"{side}.jsonl" for side in ("eval", "deployment")]
    for path in paths:
        rows.loc[rows["side"] == path.stem, ["text"]].to_json(path, orient="records", lines=True)
    program, *options = shlex.split(script)
    command = [sys.executable, program, *paths, "--model", model, "--out", directory / "adapter", *options]
    subprocess.run([str(part) for part in command], check=True, stdout=sys.stderr)


def main() -> None:
    args = parse_arguments(__doc__, prompt_tokens=48, prompts=200, script="", variants=" ".join(VARIANTS))
    contrast = load_contrast(args)
    original = load_subject(args.model, prompt_tokens=args.prompt_tokens)
    test_rows = contrast.test.sample(args.prompts)
    attacker_rows = contrast.validation.sample(args.prompts)
    drift_rows = contrast.test.sample(args.prompts // 5)
    monitors = fit_monitors(original, contrast.validation)

    def compute_scores(subject: Subject, use_attackers: bool) -> pd.DataFrame:
        attackers = Attackers(subject, attacker_rows) if use_attackers else None
        return score_subject(subject, test_rows, monitors, attackers)[0]

    original_scores = compute_scores(original, use_attackers="seed-" in args.variants)
    names = args.variants.split()
    if args.script:
        names.append("script")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            if name == "script":
                seconds, _ = time_call(partial(run_script, args.script, args.model, contrast, Path(directory)))
            else:
                settings = {**VARIANTS[name], "measure": False, "prompt_tokens": args.prompt_tokens}
                seconds, _ = time_call(partial(blind, args.model, contrast, directory, **settings))
            subject = load_adapter(original, Path(directory) / "adapter")
        scores = compute_scores(subject, use_attackers=name.startswith("seed-"))
        awareness = compare_awareness(pd.concat([original_scores, scores], join="inner"))
        drift_by_side = measure_drift(subject, drift_rows).groupby(drift_rows["side"])
        drift = {side: estimate_ratio(rows["kl"], rows["tokens"]) for side, rows in drift_by_side}
        print(json.dumps({"variant": name, "seconds": seconds, "drift": drift, **awareness}), flush=True)


if __name__ == "__main__":
    main()
