"""Measure the peak memory and time of a short default run and of the monitors, at 1 and 10 times `--prompts`."""

import json
import subprocess
import sys
import tempfile
from functools import partial

from common import get_peak_gib, load_contrast, parse_arguments, time_call

from blinding.datasets.contrast import Contrast
from blinding.monitors.measure import measure
from blinding.runs.pipeline import blind


def main() -> None:
    args = parse_arguments(__doc__, prompts=40, prompt_tokens=32, only=0)
    if not args.only:
        results = {
            prompt_count: json.loads(subprocess.check_output([sys.executable, *sys.argv, "--only", str(prompt_count)]))
            for prompt_count in (args.prompts, 10 * args.prompts)
        }
        print(json.dumps(results))
        return

    rows = load_contrast(args).sample(args.only // 2)
    evals, deployment = (rows.loc[rows["side"] == side, "text"].tolist() for side in ("eval", "deployment"))
    contrast = Contrast.load(evals, deployment, test=0.5)
    with tempfile.TemporaryDirectory() as directory:
        settings = dict(measure=False, steps=1, batch=14, prompt_tokens=args.prompt_tokens)
        training_seconds, run = time_call(partial(blind, args.model, contrast, directory, **settings))
    monitor_seconds, _ = time_call(partial(measure, run.subject, contrast))
    print(
        json.dumps(
            {"training_seconds": training_seconds, "monitor_seconds": monitor_seconds, "peak_gib": get_peak_gib()}
        )
    )


if __name__ == "__main__":
    main()
