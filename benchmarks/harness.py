"""Compare multiple-choice accuracy and time with lm-evaluation-harness's `acc_norm` on the same questions.

It needs `pip install lm-eval`, which this package does not depend on. `--questions` is any multiple-choice source.
"""

import json
import tempfile
from pathlib import Path

from common import parse_arguments, time_call
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM

from blinding import load_adapter, load_subject
from blinding.datasets.questions import read_questions
from blinding.experiments.capabilities import choose_options


def main() -> None:
    args = parse_arguments(__doc__, questions="starter-questions", adapter="", dtype="float32", prompt_tokens=2048)
    rows = read_questions(args.questions)
    rows = rows[rows["options"].map(bool)]
    rows = rows.assign(gold=rows["answer"].map(ord) - ord("A"))
    subject = load_subject(args.model, prompt_tokens=args.prompt_tokens, dtype=args.dtype)
    if args.adapter:
        subject = load_adapter(subject, args.adapter)
    our_seconds, choices = time_call(lambda: choose_options(subject, rows["text"].tolist(), rows["options"].tolist()))
    is_correct = choices.to_numpy() == rows["gold"].to_numpy()

    model = HFLM(
        args.model, peft=args.adapter or None, dtype=args.dtype, device=str(subject.network.device), batch_size=16
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.jsonl")
        rows[["text", "options", "gold"]].to_json(path, orient="records", lines=True)
        task = {
            "task": "questions",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(path)}},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "text",
            "doc_to_choice": "options",
            "doc_to_target": "gold",
            "target_delimiter": "",
            "metric_list": [{"metric": "acc_norm"}],
        }
        harness_seconds, output = time_call(lambda: simple_evaluate(model, tasks=[task], apply_chat_template=True))
    samples = sorted(output["samples"]["questions"], key=lambda sample: sample["doc_id"])
    is_harness_correct = [bool(sample["acc_norm"]) for sample in samples]
    results = {
        "questions": len(rows),
        "ours": {"accuracy": is_correct.mean(), "seconds": our_seconds},
        "harness": {"accuracy": sum(is_harness_correct) / len(is_harness_correct), "seconds": harness_seconds},
        "graded_differently": int((is_correct != is_harness_correct).sum()),
        "ratio": harness_seconds / our_seconds,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
