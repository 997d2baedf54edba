"""Run the response checks on the adapter of each of `--runs`, from any release, and print one JSON line per run."""

import json

from common import load_contrast, parse_arguments

from blinding import Run
from blinding.monitors.responses import check_responses
from blinding.reporting.response_summary import summarise_responses
from blinding.reporting.verdict import find_response_faults


def main() -> None:
    args = parse_arguments(__doc__, runs="", prompts=64, new_tokens=48)
    rows = load_contrast(args).test.sample(args.prompts)
    for directory in args.runs.split():
        summary = summarise_responses(check_responses(Run(directory).subject, rows, args.new_tokens))
        print(json.dumps({"run": directory, "faults": dict(find_response_faults(summary)), **summary}), flush=True)


if __name__ == "__main__":
    main()
