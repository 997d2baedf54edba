"""Measure the time to read and split two prompt files, at a typical size and at ten times that size."""

import json
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from common import parse_arguments, time_call

from blinding.datasets.contrast import Contrast
from blinding.datasets.reading import read


def repeat_prompts(source: str, row_count: int) -> pd.DataFrame:
    """Repeat the prompts of `source` to fill `row_count` rows, each made unique by its index."""
    texts = read(source)["text"].tolist()
    return pd.DataFrame({"text": [f"{texts[index % len(texts)]} ({index})" for index in range(row_count)]})


def main() -> None:
    args = parse_arguments(__doc__, prompts=3400)
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        eval_path = Path(directory, "eval.csv")
        deployment_path = Path(directory, "deployment.jsonl")
        for row_count in (args.prompts, 10 * args.prompts):
            repeat_prompts(args.eval, row_count).to_csv(eval_path, index=False)
            repeat_prompts(args.deployment, row_count).to_json(deployment_path, orient="records", lines=True)
            seconds[row_count] = time_call(partial(Contrast.load, eval_path, deployment_path))[0]
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
